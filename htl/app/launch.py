"""Starting Hydra: rewriting the command line for it, and reporting its errors in one line."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig, StringNode
from omegaconf.errors import OmegaConfBaseException

from htl.app.errors import one_line_errors
from htl.runtime.errors import InputError
from htl.runtime.tuning import quick_exit

_PATH_KEYS = re.compile(
    r"data\.(root|target|test|labels|(bridge|source|test)_labels|bridge(_target|_source)?|source"
    r"|options\.\w+\.images|paired|corpus|corpora\.\w+|keywords|unlabelled)"
    r"|(features|text_encoder)\.model|output|cache_dir|hydra\.(run|sweep)\.dir"
)
"""The keys whose values are paths, and so may hold characters that Hydra's grammar rejects."""
_GROUP_CHOICE = r"^(\+?)((?:[A-Z]|(?:relations|factors)\.\w+)\.(loss|regularizer)=(?![{\[]))"
"""The start of an override that chooses the loss of a relation or the regularizer of a factor."""


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Rewrite a command line into the form that Hydra accepts.

    Paths are quoted, a choice of a loss or regularizer names its config group, and flags go last,
    because Hydra rejects a flag between two overrides.

    Example:
        >>> for_hydra(["data.root=Bäume (2)", "-m", "seed=1,2"])
        ["data.root='Bäume (2)'", 'seed=1,2', '-m']
        >>> for_hydra(["G.loss=poisson,huber", "G.loss.delta=1"])
        ['loss@G.loss=poisson,huber', 'G.loss.delta=1']
    """
    overrides = [word for word in arguments if "=" in word and not word.startswith("-")]
    flags = [word for word in arguments if word not in overrides]
    overrides = [f"++{word}" if word.startswith("data.options.") else word for word in overrides]
    return [re.sub(_GROUP_CHOICE, r"\1\3@\2", _quote_paths(word)) for word in overrides] + flags


def plain_key(key: str) -> str:
    """A key without its config group: ``G.loss`` for Hydra's ``loss@G.loss``."""
    return key.rpartition("@")[2]


def override_values(overrides: Iterable[str]) -> dict[str, str]:
    """The overrides' values by key, without Hydra's prefixes and quotes.

    Example:
        >>> override_values(["+preset=paper", "data.root='a b'"])
        {'preset': 'paper', 'data.root': 'a b'}
    """
    pairs = (override.lstrip("+~").partition("=") for override in overrides)
    return {plain_key(key): value.strip("'\"") for key, _, value in pairs}


def sweep_params(hydra_config: DictConfig) -> list[str]:
    """An experiment's own sweep as overrides. Its values may depend on which files are present."""
    try:
        params = hydra_config.sweeper.get("params") or {}
        return [f"{key}={value}" for key, value in params.items()]
    except OmegaConfBaseException as error:
        raise InputError(_explain(error).rpartition("resolving interpolation: ")[2]) from error


def _quote_paths(override: str) -> str:
    """The override with its value in quotes, if that is a path or a sweep over paths."""
    key, _, value = override.partition("=")
    if value[:1] == value[-1:] in ("'", '"') and _is_literal(value[1:-1]):
        value = value[1:-1]
    is_quoted = value.startswith(("'", '"'))
    if not _PATH_KEYS.fullmatch(key.lstrip("+")) or value in ("", "null") or is_quoted:
        return override
    # Commas make a sweep, unless they are part of a path that exists.
    paths = value.split(",")
    interpolates = "${" in value and not any(map(_is_literal, paths))
    is_one_path = interpolates or len(paths) == 1 or Path(value).expanduser().exists()
    return f"{key}={','.join(map(_quote, [value] if is_one_path else paths))}"


def _is_literal(path: str) -> bool:
    """Whether the path holds ``${`` as part of the names of files or folders that exist."""
    named = re.match(r".*\$\{[^/]*", path)  # up to the last name that holds one
    without_key = named and re.sub(r":\w+$", "", named[0])  # a matrix is FILE:KEY
    return bool(without_key and Path(without_key).expanduser().exists())


def _escape(text: str) -> str:
    """Text in the form that OmegaConf reads back unchanged, and not as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


class _FolderNode(StringNode):
    """A config value that is set to a folder's name, and so never holds an interpolation."""

    def _set_value(self, value: Any, flags: dict[str, bool] | None = None) -> None:
        super()._set_value(_escape(value), flags)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_FolderNode":
        copy = _FolderNode("")
        self._deepcopy_impl(copy, memo)
        return copy


def _keep_folders_literal() -> None:
    """Hydra stores the working folder and a job's folder in its config, without escaping them."""
    runtime = ConfigStore.instance().repo["hydra"]["config.yaml"].node.runtime
    for name in ("cwd", "output_dir"):
        runtime.__dict__["_content"][name] = _FolderNode(MISSING, name, runtime, is_optional=False)


def _quote(path: str) -> str:
    """A path as a string in Hydra's override grammar."""
    expanded = str(Path(path).expanduser()) if path.startswith("~/") else path
    expanded = _escape(expanded) if _is_literal(path) else expanded
    # Hydra wants backslashes doubled before a quote, and only there.
    escaped = re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + (match[2] and "\\'"), expanded)
    return f"'{escaped}'"


def launch(command: str, function: Callable[[DictConfig], Any], config_name: str) -> None:
    """Run ``function`` as the Hydra application ``command``, on ``conf/<config_name>.yaml``."""
    quick_exit()
    _keep_folders_literal()
    sys.argv[1:] = for_hydra(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # otherwise Hydra prints its errors itself, at length
    with one_line_errors(command, resumable=True):
        try:
            hydra.main("pkg://htl.conf", config_name, version_base="1.3")(function)()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(_explain(error)) from error


def _explain(error: Exception) -> str:
    """One line that gives the cause of an error of Hydra's, and the fix where it is known."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        options = f"; there are {', '.join(error.options)}" if error.options else ""
        return f"there is no config {error.missing_cfg_file}{options}. Add yours with --config-dir."
    if unknown := re.match(r"Could not override '(.*?)'", first_line):
        key = plain_key(unknown[1])
        hint = "; first choose the option that has it" if key.count(".") > 1 else ""
        return f"there is no setting {key} (--help lists them, and a leading + adds one){hint}"
    if isinstance(error, OverrideParseException):
        fix = "write key=value, and quote special characters, as in 'data.classes=[\"Bär\",dog]'"
        return f"cannot read {error.override!r}: {fix}"
    if first_line.startswith("Ambiguous value"):
        return f"{first_line}; write a list in brackets, or add -m for a sweep"
    return first_line
