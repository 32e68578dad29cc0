"""Turning the values that the readers yield into text and weights."""

import re
from contextlib import suppress

from htl.data.files import MAX_CHARACTERS
from htl.runtime.errors import InputError

_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d\d?|\d{4,})")
"""A number whose comma cannot be one that separates thousands."""


def as_text(value: object, location: str, column: str) -> str:
    """A value as stripped text. A list, such as of tags or of columns, is joined by spaces."""
    if isinstance(value, list):
        return " ".join([as_text(item, location, column) for item in value]).strip()
    if isinstance(value, dict | bytes):
        raise InputError(f"{location}: the {column} must hold text, not an object or bytes")
    is_missing = value is None or value != value  # pandas writes a missing value as NaN
    if len(text := "" if is_missing else str(value)) > MAX_CHARACTERS:
        raise InputError(f"{location}: over the limit of {MAX_CHARACTERS:,} characters; split it")
    # JSON can hold a lone surrogate, which no later step could encode.
    return (text if text.isascii() else text.encode(errors="replace").decode()).strip()


def as_weight(text: str, location: str) -> float:
    """A bridge row's weight, which is 1 if the text is empty.

    >>> as_weight("0,25", "line 2"), as_weight("", "line 3")
    (0.25, 1.0)
    """
    number = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
    with suppress(ValueError):
        if 0 <= (weight := float(number or 1)) < 1e30:
            return weight
    raise InputError(f"{location}: the weight must be a number from 0, such as 0.5, not {text!r}")
