"""How models of format 1 read images."""

from collections.abc import Callable
from typing import Any


def _backbone(fields: dict[str, Any]) -> dict[str, Any]:
    pooling = "first_token" if fields["library"] == "transformers" else "own"
    return fields | {"framing": "square", "pooling": pooling}


FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "backbone": _backbone,
    "visual_words": lambda fields: fields | {"panorama_side": 0.0, "rounded": False},
}
