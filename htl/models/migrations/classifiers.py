"""What the classifiers of format 1 lack."""

from collections.abc import Callable
from typing import Any

import torch


def _fusion(fields: dict[str, Any]) -> dict[str, Any]:
    """Its sharpness would need the labelled instances, so it gives no probabilities."""
    return fields | {"sharpness": torch.full_like(fields["biases"][..., :1], torch.nan)}


FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {"fusion": _fusion}
