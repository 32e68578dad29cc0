"""With small networks of random weights, saved as the hub's are."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from htl import InputError, fit_model, load_model
from htl.data import Toy
from htl.data.images import Photo
from htl.features import Backbone
from htl.methods import Orig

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
        "classifier": "fc",
        "num_classes": 1000,
    }
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(module.state_dict(), folder / "model.safetensors")
    return module


def test_timm_features_are_the_networks_and_follow_its_weights(tmp_path, toy_folder, cache):
    photo = Photo.at(toy_folder / "bridge/000.jpg")
    pixels = (
        torch.tensor(np.array(Image.open(photo.path))) / 255 - torch.tensor([0.4, 0.5, 0.6])
    ) / 0.2
    for seed in (0, 1):
        module = save_timm(tmp_path / "model", seed)
        expected = module.forward_head(
            module.forward_features(pixels.permute(2, 0, 1)[None]), pre_logits=True
        )
        (ours,) = Backbone(model=str(tmp_path / "model")).extract([[photo]], [], cache, CPU)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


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
