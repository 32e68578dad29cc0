"""Starting Hydra so that a mistake on the command line gets one line."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from htl.app.markup import one_line
from htl.runtime.tuning import quick_exit

_PATH_KEYS = re.compile(
    r"data\.(root|target|test|labels|(bridge|source|test)_labels|bridge(_target|_source)?|source|options\.\w+\.images|corpus|corpora\.\w+|keywords)|features\.model|output|cache_dir|hydra\.(run|sweep)\.dir"
)


def for_hydra(arguments: Sequence[str]) -> list[str]:
    """Overrides first, as Hydra refuses a flag between two, and with paths in quotes.

    >>> for_hydra(["data.root=Bäume (2)", "-m", "seed=1,2"])
    ["data.root='Bäume (2)'", 'seed=1,2', '-m']
    """
    overrides = [word for word in arguments if "=" in word and not word.startswith("-")]
    flags = [word for word in arguments if word not in overrides]
    return [
        *(
            _name_group(_quote_paths(re.sub(r"^(?=data\.options\.)", "++", override)))
            for override in overrides
        ),
        *flags,
    ]


def plain_key(key: str) -> str:
    """``G.loss`` for Hydra's ``loss@G.loss``."""
    return key.rpartition("@")[2]


def _name_group(override: str) -> str:
    """
    >>> _name_group("G.loss=poisson,huber"), _name_group("G.loss.delta=1")
    ('loss@G.loss=poisson,huber', 'G.loss.delta=1')
    """
    found = re.match(
        r"(\+?)((?:[A-Z]|(?:relations|factors)\.\w+)\.(loss|regularizer)=(?![{\[]).*)", override
    )
    return f"{found[1]}{found[3]}@{found[2]}" if found else override


def override_values(overrides: Iterable[str]) -> dict[str, str]:
    """
    >>> override_values(["+preset=paper", "data.root='a b'"])
    {'preset': 'paper', 'data.root': 'a b'}
    """
    pairs = (override.lstrip("+~").partition("=") for override in overrides)
    return {plain_key(key): value.strip("'\"") for key, _, value in pairs}


def _quote_paths(override: str) -> str:
    key, _, value = override.partition("=")
    if (
        not _PATH_KEYS.fullmatch(key.lstrip("+"))
        or value in ("", "null")
        or value.startswith(("'", '"'))
    ):
        return override
    # Commas make a sweep, unless they are part of a path that exists.
    whole = "," not in value or "${" in value or Path(value).expanduser().exists()
    return f"{key}={','.join(map(_quoted, [value] if whole else value.split(',')))}"


def _quoted(path: str) -> str:
    expanded = str(Path(path).expanduser()) if path.startswith("~/") else path
    # Hydra wants backslashes doubled before a quote, and only there.
    escaped = re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + (found[2] and "\\'"), expanded)
    return f"'{escaped}'"


def launch(command: str, function: Callable[[DictConfig], Any], config_name: str) -> None:
    quick_exit()
    sys.argv[1:] = for_hydra(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints its errors itself, at length
    try:
        hydra.main("pkg://htl.conf", config_name, version_base="1.3")(function)()
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"{command}: error: {_explain(error)}")
    except OSError as error:
        sys.exit(f"{command}: error: {one_line(str(error))}")
    except KeyboardInterrupt:
        kept = "Features and jobs that were finished are kept for the next run."
        print(f"{command}: stopped. {kept}", file=sys.stderr)
        sys.exit(130)


def _explain(error: Exception) -> str:
    first = str(error).strip().splitlines()[0]
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        options = f"; there are {', '.join(error.options)}" if error.options else ""
        return f"there is no config {error.missing_cfg_file}{options}. Your own need --config-dir."
    if unknown := re.match(r"Could not override '(.*?)'", first):
        key = plain_key(unknown[1])
        hint = "; first choose the option that has it" if key.count(".") > 1 else ""
        return f"there is no setting {key} (--help lists them, and a leading + adds one){hint}"
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override!r}: write key=value, and quote odd values"
    return first
