"""Short names for runs, their data sets and their settings, in tables, legends and TensorBoard."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from pathlib import PurePath
from typing import TypeVar

from htl.app.runs import UNCHANGED, Run, is_number, is_seed, short_names, varied_keys

_PLACES = ("data.root", "data.target", "data.captions")
"""The first of these that is set names a data set."""
_PARTS = ("data.pair", "data.language", "data.domain", "data.target_domain")
"""The keys that choose a part of a benchmark."""
_DATA_SET = ("data", *_PLACES, *_PARTS, "data.target_language")
"""The keys that say which data set a run is on. One name stands for them all."""
_DIGITS, _LIST_LENGTH = 3, 24
"""The significant digits of a number and the characters of a list, unless more are needed."""
_MOST_DETAIL = 20

Value = TypeVar("Value", bound=Hashable)


class Labels:
    """Names that are as short as they can be while they tell these runs apart.

    Attributes:
        keys: The settings that differ among the runs.
        settings: Those of the keys that are neither a seed nor say which data set it is.
        has_data_sets: Whether the runs are on several data sets.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.keys = varied_keys(runs)
        self._names = short_names(key for key in self.keys if key not in _DATA_SET)
        self._values: dict[str, dict[str, str]] = {}
        for key in self._names:
            values = {run.setting_text(key): run.settings.get(key) for run in runs}
            self._values[key] = _shortest(values, partial(_abridged_setting, values))
        self._data_sets = _shortest(map(_data_settings, runs), _data_set_name)
        self.has_data_sets = len({_data_settings(run) for run in runs if run.ok}) > 1
        keys = [key for key in self._names if not is_seed(key)]
        self.settings = [key for key in keys if not _is_file_of_data_set(key, runs)]

    def data_set(self, run: Run) -> str:
        """The name of the run's data set, such as ``flickr`` or ``webis de-books``."""
        return self._data_sets[_data_settings(run)]

    def name(self, key: str) -> str:
        """A varied key's short name, such as ``shots``."""
        return self._names.get(key, key)

    def value(self, run: Run, key: str) -> str:
        """The run's value of a varied key; empty if the run lacks the key or does not read it."""
        is_read = key in run.settings and run.depends_on(key)
        return self._values[key][run.setting_text(key)] if is_read else ""

    def words(self, run: Run, keys: Iterable[str]) -> list[str]:
        """The run's values of the keys, as in ``rank=5``, without those that change nothing."""
        words = []
        for key in keys:
            value = self.value(run, key)
            if key != "method" and value not in ("", "null") and (key, value) not in UNCHANGED:
                is_group = key in run.results["choices"] and "." not in key
                words.append(value if is_group else f"{self.name(key)}={value}")
        return words

    def label(self, run: Run, keys: Iterable[str] | None = None) -> str:
        """A name such as ``pca, flickr, rank=5``. The keys are by default all `settings`."""
        data_set = [self.data_set(run)] if self.has_data_sets else []
        words = self.words(run, self.settings if keys is None else keys)
        return ", ".join([run.method, *data_set, *words])

    def columns(self, runs: Sequence[Run], keys: Iterable[str]) -> dict[str, list[str]]:
        """The first columns of a table with a row for each run: its data set, method and keys."""
        columns = {"data set": [*map(self.data_set, runs)]} if self.has_data_sets else {}
        columns["method"] = [run.method for run in runs]
        for key in (key for key in keys if key != "method"):
            if any(values := [self.value(run, key) for run in runs]):
                columns[self.name(key)] = values
        return columns


def _shortest(values: Iterable[Value], abridge: Callable[[Value, int], str]) -> dict[Value, str]:
    """Each value's name, with no more detail than tells it from the others."""
    details = dict.fromkeys(values, 0)
    while True:
        names = {value: abridge(value, detail) for value, detail in details.items()}
        taken = list(names.values())
        alike = [v for v, name in names.items() if taken.count(name) > 1]
        if not (alike := [value for value in alike if details[value] < _MOST_DETAIL]):
            return names
        details |= {value: details[value] + 1 for value in alike}


def _abridged_setting(values: dict[str, object], text: str, detail: int) -> str:
    return text if detail == _MOST_DETAIL else abridged(values[text], detail) or text


def abridged(value: object, detail: int = 0) -> str:
    """A number, path or list in few characters, and longer with more ``detail``; else empty.

    Example:
        >>> [abridged(value) for value in (0.123456, 0.03125, 51234.5, "/a/long/path/flickr")]
        ['0.123', '0.03125', '51234', 'flickr']
        >>> abridged(["tennis-racket", "american-flag", "school-bus", "cake"])
        '[tennis-racket and 3 more]'
    """
    if isinstance(value, str):
        return str(PurePath(*PurePath(value).parts[-1 - detail :])) if "/" in value else value
    if is_number(value):
        if float(f"{value:.{_DIGITS + 2}g}") == value or abs(value) >= 10**_DIGITS:
            return f"{value:.{detail}f}" if abs(value) >= 10**_DIGITS else f"{value:g}"
        return f"{value:.{_DIGITS + detail}g}"
    if not isinstance(value, list):
        return ""
    items = [abridged(item, detail) or str(item) for item in value]
    if len(whole := f"[{','.join(items)}]") <= _LIST_LENGTH or len(items) <= detail + 2:
        return whole
    return f"[{','.join(items[: detail + 1])} and {len(items) - detail - 1} more]"


def _data_settings(run: Run) -> tuple[tuple[str, str], ...]:
    """Those of the keys of `_DATA_SET` that the run sets, with their values."""
    return tuple((key, str(run.settings[key])) for key in _DATA_SET if run.settings.get(key))


def _is_file_of_data_set(key: str, runs: Sequence[Run]) -> bool:
    """Whether the key names a file, of which each data set has just one."""
    files = {(_data_settings(run), run.setting_text(key)) for run in runs if run.depends_on(key)}
    is_file = key.startswith("data.") and any(re.search(r"/|\.[a-z]", text) for _, text in files)
    return is_file and len(files) == len(dict(files))


def _data_set_name(settings: tuple[tuple[str, str], ...], detail: int) -> str:
    """The data's folder and the benchmark's part. Details are parent folders, and then all keys."""
    values = dict(settings)
    place = next((values[key] for key in _PLACES if key in values), "")
    if detail == _MOST_DETAIL:
        return " ".join(values.values())
    if detail == _MOST_DETAIL - 1:
        return " ".join(map(abridged, values.values()))
    name = abridged(place, detail).strip(".") or values.get("data", "data")
    return " ".join([name, *(values[key] for key in _PARTS if key in values)])
