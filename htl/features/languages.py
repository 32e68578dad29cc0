"""What differs between languages: their stemmers, stop lists and capital letters."""

from collections.abc import Sequence

import Stemmer

from htl.runtime.errors import InputError

_WITHOUT_STEMMER = """azerbaijani azeri burmese chinese japanese khmer korean lao thai tibetan
vietnamese""".split()
_WITH_DOTLESS_I = ("turkish", "azerbaijani", "azeri")
_WITH_NLTK_LIST = """danish dutch french german italian norwegian portuguese russian spanish swedish
turkish""".split()
_CONTENT_WORDS = """estado estados sentid sentida sentidas sentido sentidos siente sintiendo хорошо
лучше""".split()
"""NLTK's lists hold these too: Spanish for "state" and "feel", and Russian for "good"."""
_OLDER_STEMMERS = {"porter": "english", "dutch_porter": "dutch"}

_ENGLISH_STOP_LIST = """a about above after again against all am an and any are aren't as at be
because been before being below between both but by can't cannot could couldn't did didn't do does
doesn't doing don't down during each few for from further had hadn't has hasn't have haven't having
he he'd he'll he's her here here's hers herself him himself his how how's i i'd i'll i'm i've if in
into is isn't it it's its itself let's me more most mustn't my myself no nor not of off on once only
or other ought our ours ourselves out over own same shan't she she'd she'll she's should shouldn't
so some such than that that's the their theirs them themselves then there there's these they they'd
they'll they're they've this those through to too under until up very was wasn't we we'd we'll we're
we've were weren't what what's when when's where where's which while who who's whom why why's with
won't would wouldn't you you'd you'll you're you've your yours yourself yourselves""".split()
"""Snowball's. NLTK's is for text that is split at apostrophes, and so drops "won" and "don"."""


def check_language(language: str) -> None:
    """Refuse a name that is neither a known language nor ``none``."""
    known = sorted([*Stemmer.algorithms(), *_WITHOUT_STEMMER])
    if language not in ["none", *known]:
        raise InputError(f"the language {language!r} is not none or one of {', '.join(known)}")


def stemmed(language: str, words: list[str]) -> list[str]:
    """The words' Snowball stems, or the words themselves in a language without a stemmer."""
    if language in ["none", *_WITHOUT_STEMMER]:
        return words
    return Stemmer.Stemmer(language, 0).stemWords(words)


def stop_list(language: str) -> Sequence[str]:
    """The language's function words, from Snowball or NLTK. It is empty where they have no list."""
    language = _OLDER_STEMMERS.get(language, language)
    if language not in _WITH_NLTK_LIST:
        return _ENGLISH_STOP_LIST if language == "english" else []
    from bm25s import stopwords

    listed = getattr(stopwords, f"STOPWORDS_{language.upper()}")
    return [word for word in listed if word not in _CONTENT_WORDS]


def special_capitals(language: str) -> dict[str, str]:
    """The capitals that `str.lower` gets wrong in the language, each with its small letter."""
    dotless = {"I": "\N{LATIN SMALL LETTER DOTLESS I}"} if language in _WITH_DOTLESS_I else {}
    return {"\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}": "i", **dotless}
