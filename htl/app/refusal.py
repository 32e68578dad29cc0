"""The Hydra callback that refuses a typed setting which no job of the command reads."""

import itertools
import random
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from htl.app.errors import one_line_errors
from htl.app.launch import plain_key, sweep_params
from htl.app.runs import flatten, is_number, is_under
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_imports

if TYPE_CHECKING:
    from htl.app.unread import Reader, Unread

Compose = Callable[[Sequence[str]], DictConfig]
"""Gives the config of the job that has these overrides."""


class RefuseUnread(Callback):
    """Builds the jobs' objects before any job starts, until each typed setting has a reader.

    Args:
        command: ``htl`` or ``htl-fit``.
    """

    def __init__(self, command: str) -> None:
        self.command = command

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._check([], _as_written(config.hydra.overrides.task), lambda overrides: config)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hydra, loader = config.hydra, GlobalHydra.instance().config_loader()
        with one_line_errors(self.command):
            given = sweep_params(hydra)
        params = " ".join(w for w in _as_written(hydra.overrides.hydra) if "sweeper.params" in w)
        typed = [each for each in given if each.partition("=")[0] in params]
        typed += _as_written(hydra.overrides.task)
        self._check(given, typed, lambda overrides: loader.load_sweep_config(config, [*overrides]))

    def _check(self, given: list[str], typed: list[str], compose: Compose) -> None:
        """Exit unless each ``typed`` value is read. ``given`` is an experiment's own sweep."""
        with one_line_errors(self.command):
            axes = {each.get_key_element(): _values(each) for each in _parse([*given, *typed])}
            typed_axes = [axes[each.get_key_element()] for each in _parse(typed)]
            keys = {value: _keys(value) for axis in typed_axes for value in axis}
            pending: dict[tuple[str, str], Reader | None] = {
                (value, name): None for value in keys for name in keys[value]
            }
            # In Hydra's order, the one method that reads a setting may come after all other jobs.
            jobs = list(itertools.product(*axes.values()))
            for job in random.Random(0).sample(jobs, len(jobs)):
                if not (asked := {(v, name): keys[v][name] for v, name in pending if v in job}):
                    continue
                unread = self._unread(compose, job, [k for each in asked.values() for k in each])
                for setting, each in asked.items():
                    if not all(is_under(key, unread) for key in each):
                        del pending[setting]
                    elif not isinstance(pending[setting], str):  # words name the nearer cause
                        readers = [unread[key] for key in unread if is_under(each[-1], [key])]
                        pending[setting] = readers[-1]
            if pending:
                raise InputError(_message(pending))

    def _unread(self, compose: Compose, job: Sequence[str], keys: Collection[str]) -> "Unread":
        """What one job does not read, as far as it bears on these keys."""
        with quick_imports():
            from htl.app.components import build_components
            from htl.app.unread import KNOWN_DATA, NEED_RECORDS

        try:
            parts = build_components(compose(job), fits=self.command == "htl-fit")
            is_own = not isinstance(parts.data, KNOWN_DATA)
            if is_own and any(is_under(key, NEED_RECORDS) for key in keys):
                parts.read()
            return parts.unread
        except Exception:  # this job will fail, and its own error is the one to show
            return {}


def _as_written(overrides: Any) -> list[str]:
    """A list of overrides in Hydra's config, with their interpolations unresolved."""
    return list(map(str, OmegaConf.to_container(overrides) or ()))


def _parse(overrides: list[str]) -> list[Override]:
    return OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(overrides)


def _values(override: Override) -> list[str]:
    """An override for each value of a sweep.

    Of numbers, the two ends and the middle stand for all: only 0 and 1 switch anything off.
    """
    sweep: Any = override.value()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if override.is_interval_sweep():
        values = [sweep.start, (sweep.start + sweep.end) / 2, sweep.end]
    elif all(map(is_number, numbers := list[Any](override.sweep_iterator()))):
        values = [min(numbers), sorted(numbers)[len(numbers) // 2], max(numbers)]
    else:
        values = list(override.sweep_string_iterator())
    return [f"{override.get_key_element()}={value}" for value in dict.fromkeys(values)]


def _keys(text: str) -> dict[str, list[str]]:
    """The settings that an override makes, by name. Each is read if one of its keys is.

    A dictionary makes several settings, and a file such as a preset makes one with many keys.
    """
    (override,) = _parse([text])
    key, value = override.package or override.key_or_group, override.value()
    if override.is_delete():
        return {}
    if override.is_add() and (keys := _keys_of_file(key, str(value))):
        return {text: keys}
    is_option = key in ("control", "method.without")  # another of its values may be read
    return {text: [key]} if is_option else {name: [name] for name in flatten({key: value})}


def _keys_of_file(group: str, option: str) -> list[str]:
    """The groups and keys that a config such as ``preset/paper`` sets, if its package is global."""
    sources, path = GlobalHydra.instance().config_loader().get_sources(), f"{group}/{option}"
    files = [s.load_config(path) for s in sources if s.is_group(group) and s.is_config(path)]
    if not files or files[0].header["package"] != "_global_":
        return []
    content: Any = OmegaConf.to_container(files[0].config)
    choices = (each for each in content.pop("defaults", ()) if each != "_self_")
    groups = [next(iter(each)) if isinstance(each, dict) else each for each in choices]
    return [*(plain_key(name.rpartition("/")[2]) for name in groups), *flatten(content)]


def _message(pending: "dict[tuple[str, str], Reader | None]") -> str:
    """One line that names each unread setting, and what would read it."""
    from htl.app.components import built_in_methods

    by_reader: dict[str, dict[str, None]] = {}
    for (_, name), reader in pending.items():
        if callable(reader):
            names = [each for each, method in built_in_methods().items() if reader(method)]
            reader = f"method={' or '.join(names)}" if names else "a method of your own"
        by_reader.setdefault(str(reader), {})[name] = None
    causes = (f"{', '.join(keys)} (read only with {reader})" for reader, keys in by_reader.items())
    return f"nothing in this command reads {' or '.join(causes)}"
