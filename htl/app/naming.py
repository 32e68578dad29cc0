"""The name of a job's folder within its sweep."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from htl.app.arguments import override_values
from htl.app.runs import read_run, short_names
from htl.runtime.errors import InputError

_NO_EFFECT = ("cache_dir", "device")


def run_name(*keys: str, _root_: DictConfig) -> str:
    """A resolver: the job's values of the swept keys.

    Where that folder holds a job with other settings, the settings that differ are added.
    """
    hydra = _root_.hydra
    values, shown = override_values(hydra.overrides.task), list(keys)
    while more := _differences(Path(hydra.sweep.dir, _name(shown, values)), values):
        if set(more) <= set(shown):
            return f"{_name(shown, values)}-{_hash(str(sorted(values.items())))}"
        shown += [key for key in more if key not in shown]
    return _name(shown, values)


def subdir_override(keys: Sequence[str]) -> str:
    quoted = ",".join(f'"{key}"' for key in keys)
    return f"hydra.sweep.subdir='${{run_name:{quoted}}}'"


def swept_keys(subdir: str) -> list[str]:
    """The keys that `subdir_override` was given."""
    return re.findall(r'"(.*?)"', subdir) if subdir.startswith("${run_name:") else []


def _differences(folder: Path, values: Mapping[str, str]) -> list[str]:
    with suppress(InputError):
        other = read_run(folder).results["overrides"]
        keys = dict.fromkeys([*values, *other])
        return [key for key in keys if key not in _NO_EFFECT and values.get(key) != other.get(key)]
    return []


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _name(keys: Sequence[str], values: Mapping[str, str]) -> str:
    names = short_names(keys)
    parts = (f"{names[key]}={_folder_safe(values.get(key, 'default'))}" for key in keys)
    name = ",".join(parts) or "run"
    return name if len(name.encode()) <= 200 else f"{name[:48]}-{_hash(name)}"


def _folder_safe(value: str) -> str:
    """A path gives its last part. Whatever had to change gets a hash, so that no two meet."""
    safe = re.sub(r"[^\w.+-]+", "_", Path(value).name).strip("_")[:40]
    return safe if safe == value else f"{safe}-{_hash(value)}"
