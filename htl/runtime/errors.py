"""The errors for bad input, and the checks of settings that raise them."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real


class InputError(ValueError):
    """Bad data or a bad setting. The commands print it without a traceback.

    Args:
        message: One line that names the cause and the fix.

    Example:
        >>> from htl import Protocol
        >>> try:
        ...     Protocol(repeats=0)
        ... except InputError as error:
        ...     print(error)
        repeats must be a whole number from 1 to 10,000, not 0
    """


class SettingError(InputError):
    """A bad argument. The message starts with its name, so a caller can prefix a config group."""


def check_integer(name: str, value: object, low: int, high: int = 10**9) -> None:
    """Raise `SettingError` unless the value is an integer from ``low`` to ``high``, inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_seed(value: object) -> None:
    """Raise `SettingError` unless the value is an unsigned 32-bit integer."""
    check_integer("seed", value, 0, 2**32 - 1)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Raise `SettingError` unless the value is a finite number from ``low`` to ``high``."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise SettingError(f"{name} must be a number {bounds}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `SettingError` unless the value is one of the choices."""
    if value not in list(choices):
        raise SettingError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def check_names(name: str, value: object) -> list[str]:
    """Check a list of distinct class names, and return them as strings: YAML reads 7 as an int."""
    if isinstance(value, str) or not isinstance(value, Sequence) or not value:
        raise SettingError(f"{name} must be a list of class names, as in [cat,dog], not {value!r}")
    names = [unicodedata.normalize("NFKC", str(item)) for item in value]
    if len(set(names)) < len(names):
        raise SettingError(f"{name} names a class twice: {listing(names)}")
    return names


def listing(names: Iterable[str], most: int = 5) -> str:
    """The first few names, quoted, for a one-line message.

    Example:
        >>> listing("abc", most=2)
        "'a', 'b' and 1 more"
    """
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
