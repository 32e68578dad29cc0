"""Loading pretrained networks, each with its own preprocessing and pooling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

Framing = Literal["own", "square"]
Pooling = Literal["own", "first_token"]
Inputs = Mapping[str, Tensor]
"""A network's arguments by name, each with a row for each image."""
_USUAL_SIDE = 512
"""Stands in for the side of a network that takes images of any shape."""
_ONLY_NORMALISE = {
    "do_resize": False,
    "do_center_crop": False,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "rescale_offset": False,
    "do_normalize": True,
    "include_top": False,
}
"""The settings with which an image processor only scales values by its mean and deviation."""


@dataclass
class Network:
    """A loaded network.

    Args:
        module: Holds the weights.
        side: The side of the images that it takes, in pixels.
        prepare: Maps one RGB image to its inputs.
        embed: Maps the inputs of B images to features (B, d).
    """

    module: torch.nn.Module
    side: int
    prepare: Callable[[Image.Image], Inputs]
    embed: Callable[[Inputs], Tensor]


def from_timm(folder: Path, framing: Framing) -> Network:
    """Load a timm model without its classifier."""
    import timm

    module: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(module)
    side = config["input_size"][-1]
    if framing == "square":
        config |= {"input_size": (3, side, side), "crop_pct": 1.0}
    transform = timm.data.create_transform(**config)
    return Network(
        module, side, lambda image: {"x": transform(image)[None]}, lambda i: module(i["x"])
    )


def from_transformers(folder: Path, framing: Framing, pooling: Pooling) -> Network:
    """Load a transformers model, or its vision tower if it has several. It can bring no code."""
    from transformers import AutoImageProcessor, AutoModel

    settings = _ONLY_NORMALISE if framing == "square" else {}
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, **settings)
    whole, report = AutoModel.from_pretrained(
        folder, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    module = getattr(whole, "vision_model", whole)
    missing = {id(p) for name, p in whole.named_parameters() if name in report["missing_keys"]}
    untrained = {name: p for name, p in module.named_parameters() if id(p) in missing}
    for name, weights in untrained.items():
        if weights.ndim > 1 and not name.startswith("pooler.") and "mask_token" not in name:
            raise ValueError(f"its files lack the weights {name}, which would be random")
    # A classifier's checkpoint, such as ViT's, often lacks the pooler of the bare network.
    use_pooler = pooling == "own" and not any(name.startswith("pooler.") for name in untrained)
    has_class_token = any("cls_token" in name for name, _ in module.named_parameters())
    if masks_patches := module.config.model_type == "vit_mae":
        module.config.mask_ratio = 0.0

    def embed(inputs: Inputs) -> Tensor:
        """The pooler's output, or else the class token, or else the mean over all positions."""
        if masks_patches:  # it shuffles them too, by sorting noise that is otherwise random
            pixels = inputs["pixel_values"]
            order = torch.arange(module.embeddings.patch_embeddings.num_patches).to(pixels)
            inputs = {**inputs, "noise": order.expand(len(pixels), -1)}
        output = module(**inputs)
        if use_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        if (hidden := output.last_hidden_state).ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if has_class_token or pooling == "first_token" else hidden.mean(1)

    size = getattr(processor, "crop_size", None) or getattr(processor, "size", None) or {}
    side = size.get("height") or size.get("shortest_edge") or _USUAL_SIDE
    return Network(module, side, lambda image: processor(image, return_tensors="pt"), embed)
