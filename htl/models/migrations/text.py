"""How models of format 1 read text."""

import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any

_NO_CHARACTER = r"[^\s\S]"


def _analyzer(fields: dict[str, Any]) -> dict[str, Any]:
    """Every script was split at spaces only, and all languages had the same case rules."""
    lists = json.loads(files(__package__).joinpath("stop_lists_1.json").read_bytes())["lists"]
    stop_words = lists.get(fields["language"], []) if fields["stop_words"] else []
    rules = {"capitals": {}, "unspaced": _NO_CHARACTER, "letter_words": False}
    return fields | rules | {"stop_words": stop_words}


FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {"analyzer": _analyzer}
