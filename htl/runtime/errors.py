"""Errors that a user can mend, and the checks of settings that raise them."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real


class InputError(ValueError):
    """Bad data or a bad setting. The message is one line that names the cause."""


class SettingError(InputError):
    """A bad argument. The message starts with its name, so a caller can prefix the group."""


def check_integer(name: str, value: object, low: int, high: int = 10**9) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_seed(value: object) -> None:
    check_integer("seed", value, 0, 2**32 - 1)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (low <= float(value) <= high and math.isfinite(value))
    ):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise SettingError(f"{name} must be a number {bounds}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise SettingError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def check_names(name: str, value: object) -> list[str]:
    """A list of distinct class names, as text: a config reads the name 7 as a number."""
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise SettingError(f"{name} must be a list of class names, as in [cat,dog], not {value!r}")
    names = [unicodedata.normalize("NFKC", str(item)) for item in value]
    if len(set(names)) < len(names):
        raise SettingError(f"{name} names a class twice: {listing(names)}")
    return names


def listing(names: Iterable[str], most: int = 5) -> str:
    """The first few names, quoted, for a one-line message.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
