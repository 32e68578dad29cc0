"""Starting Hydra so that a mistake on the command line gets one line."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from htl.app.arguments import for_hydra, plain_key
from htl.app.markup import one_line


def launch(command: str, function: Callable[[DictConfig], Any], config_name: str) -> None:
    atexit.register(gc.freeze)  # or the interpreter spends a second on collecting as it exits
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
