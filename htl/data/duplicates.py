"""Finding copies among instances, including those that were saved or typed again."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import cast

from htl.data.images import Photo
from htl.data.thumbnails import picture_groups
from htl.runtime.cache import Cache


def identities(instances: Sequence[Photo | str], cache: Cache) -> list[Hashable]:
    """A key for each instance, equal for instances that are copies of each other.

    Photos are copies if they differ only in quality, size or format, and texts if they differ only
    in case, spacing or punctuation.

    Args:
        instances: All photos, or all texts.
        cache: Keeps what is derived from the photos, so that each is decoded once.

    Returns:
        The keys, which can be compared only with those of the same call.

    Example:
        >>> first, second, third = identities(["Tor, Tor!", "tor tor", "Netz"], Cache())
        >>> first == second, first == third
        (True, False)
    """
    if instances and isinstance(instances[0], Photo):
        return list(picture_groups(cast(Sequence[Photo], instances), cache))
    return list(_wordings(cast(Sequence[str], instances)))


def _wordings(texts: Sequence[str]) -> list[str]:
    """Each text without case, spacing and punctuation. One without a letter loses only spacing."""
    table = {ord(character): _fold(character) or None for character in set().union(*texts)}
    # The lower case of the Turkish dotted capital I is an i with a second dot.
    folded = (text.translate(table).replace("i\N{COMBINING DOT ABOVE}", "i") for text in texts)
    return [
        wording if any(map(str.isalpha, wording)) else "".join(text.split())
        for text, wording in zip(texts, folded, strict=True)
    ]


def _fold(character: str) -> str:
    """A letter, accent, digit or pictograph in one case and one Unicode form, and else nothing."""
    if not unicodedata.category(character).startswith(("L", "M", "N", "So")):
        return ""
    # By way of upper case, so that the dotless i meets its capital.
    return unicodedata.normalize("NFKD", character).upper().casefold()
