"""With small networks of random weights, saved as the hub's are."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from htl import InputError, fit_model, load_model
from htl.data import Toy
from htl.data.images import Photo
from htl.features import Backbone
from htl.methods import Orig
from htl.models.migrations import FROM_FORMAT_1

from helpers import results

CPU = torch.device("cpu")


def save_timm(folder, seed):
    import timm

    torch.manual_seed(seed)
    module = timm.create_model("test_resnet").eval()
    folder.mkdir(exist_ok=True)
    settings = {
        "input_size": [3, 128, 128],
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2] * 3,
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "classifier": "fc",
        "num_classes": 1000,
    }
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(module.state_dict(), folder / "model.safetensors")
    return module


@pytest.fixture
def photos(toy_folder, tmp_path):
    """Of three shapes."""
    for index, size in enumerate([(128, 128), (171, 90), (60, 101)]):
        Image.open(toy_folder / f"bridge/0{index}0.jpg").resize(size).save(
            tmp_path / f"{index}.png"
        )
    return [Photo.at(tmp_path / f"{index}.png") for index in range(3)]


def opened(photos):
    return [Image.open(photo.path) for photo in photos]


def squares(photos, side, mean, std):
    """The normalised middle squares, which models of format 1 were fitted on."""
    from torchvision.transforms.v2 import functional

    def square(image):
        shorter = min(image.size)
        top, left = (image.height - shorter) // 2, (image.width - shorter) // 2
        pixels = functional.pil_to_tensor(image)
        return functional.resized_crop(pixels, top, left, shorter, shorter, [side, side])

    return functional.normalize(torch.stack(list(map(square, opened(photos)))) / 255, mean, std)


def of_format_1(folder, library):
    return Backbone(**FROM_FORMAT_1["backbone"]({"model": str(folder), "library": library}))


def test_timm_features_are_the_librarys_and_follow_its_weights(photos, tmp_path, cache):
    from timm.data import create_transform

    transform = create_transform(
        128, crop_pct=0.8, interpolation="bicubic", mean=[0.4, 0.5, 0.6], std=[0.2] * 3
    )
    pixels = torch.stack([transform(image) for image in opened(photos)])
    for seed in (0, 1):
        module = save_timm(tmp_path / "model", seed)
        expected = module.forward_head(module.forward_features(pixels), pre_logits=True)
        (ours,) = Backbone(model=str(tmp_path / "model")).extract([photos], [], cache, CPU)
        torch.testing.assert_close(ours, expected)


def test_timm_in_format_1_takes_the_middle_square(photos, tmp_path, cache):
    module = save_timm(tmp_path / "model", 0)
    maps = module.forward_features(squares(photos, 128, [0.4, 0.5, 0.6], [0.2] * 3))
    Backbone(model=str(tmp_path / "model")).extract([photos], [], cache, CPU)
    (ours,) = of_format_1(tmp_path / "model", "timm").extract([photos], [], cache, CPU)
    torch.testing.assert_close(ours, module.forward_head(maps, pre_logits=True))


LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = LAYERS | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
TOWERS = {"vision_config": VIT, "text_config": LAYERS | {"intermediate_size": 16}}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
SQUASH = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
SHORTER = {"size": {"shortest_edge": 32}}


def pooled(module, inputs):
    return module(**inputs).pooler_output.flatten(1)


def vision_tower(module, inputs):
    return pooled(module.vision_model, inputs)


def unmasked(module, inputs):
    module.config.mask_ratio = 0.0
    return module(**inputs).last_hidden_state[:, 0]


def classifiers_token(module, inputs):
    return module.vit(**inputs).last_hidden_state[:, 0]


def mean_token(module, inputs):
    return module(**inputs).last_hidden_state.mean(1)


NETWORKS = {
    "swin": ("SwinModel", SWIN, "ViT", SQUASH, pooled),
    "clip": ("CLIPModel", TOWERS, "CLIP", CROP, vision_tower),
    "clip's tower": ("CLIPVisionModel", VIT, "CLIP", CROP, pooled),
    "siglip": ("SiglipModel", TOWERS, "Siglip", SQUASH, vision_tower),
    "mae": ("ViTMAEModel", VIT, "ViT", SQUASH, unmasked),
    "dinov2": ("Dinov2Model", VIT, "Bit", CROP, pooled),
    "dinov2, uncropped": ("Dinov2Model", VIT, "Bit", SHORTER | {"do_center_crop": False}, pooled),
    "resnet": ("ResNetModel", RESNET, "ConvNext", SHORTER, pooled),
    "vit": ("ViTModel", VIT, "ViT", SQUASH, pooled),
    "vit without a pooler": ("ViTForImageClassification", VIT, "ViT", SQUASH, classifiers_token),
    "ijepa": ("IJepaModel", VIT, "ViT", SQUASH, mean_token),
}


def save_transformer(name, folder):
    import transformers

    kind, config, processor_kind, settings, _ = NETWORKS[name]
    torch.manual_seed(0)
    module = (kind := getattr(transformers, kind))(kind.config_class(**config)).eval()
    processor = getattr(transformers, f"{processor_kind}ImageProcessor")(**settings)
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    return module, processor


@pytest.mark.parametrize("name", NETWORKS)
def test_transformers_features_are_the_librarys(name, photos, tmp_path):
    module, processor = save_transformer(name, tmp_path / "model")
    inputs = [processor(image, return_tensors="pt") for image in opened(photos)]
    expected = torch.cat([NETWORKS[name][-1](module, each) for each in inputs])
    backbone = Backbone(model=str(tmp_path / "model"), library="transformers")
    state = torch.get_rng_state()
    torch.testing.assert_close(backbone.embed(photos, CPU), expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["swin", "dinov2", "resnet", "vit"])
def test_transformers_in_format_1_take_the_middle_squares_first_token(name, photos, tmp_path):
    module, processor = save_transformer(name, tmp_path / "model")
    pixels = squares(photos, 32, processor.image_mean, processor.image_std)
    hidden = module(pixel_values=pixels).last_hidden_state
    expected = hidden.mean((2, 3)) if name == "resnet" else hidden[:, 0]
    ours = of_format_1(tmp_path / "model", "transformers").embed(photos, CPU)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def test_a_checkpoint_that_lacks_weights_is_refused(photos, tmp_path):
    save_transformer("vit", tmp_path / "model")
    weights = load_file(file := tmp_path / "model/model.safetensors")
    save_file({name: value for name, value in weights.items() if "patch" not in name}, file)
    with pytest.raises(InputError, match=r"lack the weights .*patch"):
        Backbone(model=str(tmp_path / "model"), library="transformers").embed(photos, CPU)


def test_files_that_change_after_hashing_do_not_reach_the_cache(photos, tmp_path, cache):
    save_timm(tmp_path / "model", 2)
    backbone = Backbone(model=str(tmp_path / "model"))
    assert backbone.fingerprint
    save_timm(tmp_path / "model", 3)
    with pytest.raises(InputError, match="model has changed"):
        backbone.extract([photos], [], cache, CPU)
    shutil.copy(photos[1].path, photos[0].path)
    with pytest.raises(InputError, match=r"0\.png has changed"):
        replace(backbone).extract([photos], [], cache, CPU)


def test_a_saved_model_carries_its_network(tmp_path, cache):
    save_timm(tmp_path / "network", 0)
    records = Toy(cache=cache).read(())
    model = fit_model(
        Orig(), records, images=Backbone(model=str(tmp_path / "network")), cache=cache
    )
    expected = model.predict(records.names[::20])
    model.save(tmp_path / "model.pt")
    shutil.rmtree(tmp_path / "network")
    assert load_model(tmp_path / "model.pt").predict(records.names[::20]) == expected


def test_a_transformers_signed_features_through_the_command(command, tmp_path):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    from htl.app.main import main

    torch.manual_seed(0)
    small = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    Dinov2Model(small).save_pretrained(tmp_path / "model")
    BitImageProcessor(crop_size={"height": 28, "width": 28}).save_pretrained(tmp_path / "model")
    command(
        main,
        "-m",
        "features=dinov2",
        "features.model=model",
        "method=tlrisk_plus,tlrisk",
        "hydra.sweep.dir=sweep",
    )
    assert results("sweep/method=tlrisk_plus")["status"] == "ok"
    assert "negative values" in results("sweep/method=tlrisk")["error"]


def test_a_folder_without_weights_is_refused(tmp_path, cache):
    with pytest.raises(InputError, match=r"no \.safetensors file"):
        Backbone(model=str(tmp_path)).extract([], [], cache, CPU)
