"""How models of format 1 read images."""

from collections.abc import Callable
from typing import Any

FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {}
