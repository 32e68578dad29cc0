"""Reading the XML files of rated reviews that Webis-CLS-10 is published in."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from htl.data.files import open_bytes, reading
from htl.runtime.errors import InputError

CLASSES = ("negative", "positive")
"""The labels of a rating below 3, and of one above."""


def _items(path: Path) -> Iterator[tuple[Element, str]]:
    """Stream the file's reviews, each with its location."""
    number = 0
    try:
        with reading(path), open_bytes(path) as file:
            for _, element in iterparse(file):
                if element.tag == "item":
                    number += 1
                    yield element, f"{path}, review {number}"
                    element.clear()
    except (ParseError, LookupError, ValueError) as error:  # the last two are for its encoding
        raise InputError(f"{path} is not valid XML ({error}); download it again") from error
    if not number:
        raise InputError(f"{path} holds no <item>; give the unprocessed reviews of Webis-CLS-10")


def _text(item: Element, location: str) -> str:
    """A review's summary, followed by its text."""
    if not (parts := [*item.iterfind("summary"), *item.iterfind("text")]):
        raise InputError(f"{location} has neither a <summary> nor a <text>")
    return "\n".join("".join(part.itertext()).strip() for part in parts).strip()


def _label(item: Element, location: str) -> str:
    rating = item.findtext("rating", "").strip()
    if (stars := rating.removesuffix(".0")) not in ("1", "2", "4", "5"):
        raise InputError(f"{location}: the rating must be 1, 2, 4 or 5, not {rating!r}")
    return CLASSES[int(stars) > 3]


def review_texts(path: Path) -> list[str]:
    """The texts of a file's reviews. No rating is read."""
    return [_text(*item) for item in _items(path)]


def rated_reviews(path: Path) -> list[tuple[str, str, str]]:
    """(text, label, location) for each review of a file, which must have both labels."""
    rows = [(_text(item, where), _label(item, where), where) for item, where in _items(path)]
    if absent := set(CLASSES) - {label for _, label, _ in rows}:
        raise InputError(f"{path} has no {absent.pop()} review")
    return rows
