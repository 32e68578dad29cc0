"""On CUDA, simulated or real, everything stays on the device and gives the CPU's results.

All is in float32. The tolerances leave room for a real device's rounding.
"""

import csv
import gzip
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import scipy.sparse
import torch
from lightning.pytorch import Callback, Trainer
from PIL import Image
from torch import nn

import htl
from htl import Protocol, controls, evaluate, fit_model, load_model
from htl.data import Features, Photos, Texts
from htl.data.photos import write_layout
from htl.factorization import (
    L1,
    L2,
    ConjugateGradient,
    Cooccurrence,
    Exact,
    FactorOptions,
    Laplacian,
    Orthogonality,
    Proximal,
    Relation,
    TorchOptimizer,
    fold_in,
    make_cmf,
    starts,
    train,
)
from htl.features import Backbone, VisualWords, build_problem
from htl.features.keypoints import KeypointSIFT
from htl.methods import HTLIC
from htl.problem import BridgeKind
from htl.runtime.cache import Cache
from htl.sparse import dense
from htl.sparse.gram import Gram

from helpers import LOSSES, METHODS, ROW_LOSSES, counts, curve, results, small_problem, write_texts

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
CPU = torch.device("cpu")
LAYOUTS = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
PLAIN_METHODS = [name for name in METHODS if "-" not in name]


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    """A function that gives the device. Until it is called, nothing is simulated."""
    if request.param == "real":
        return lambda: torch.device("cuda", 0)
    return lambda: request.getfixturevalue("simulated_cuda").device


def assert_agree(on_cuda, on_cpu, share=1e-3):
    """The first is on the device, and the two differ by at most this share of their size."""
    assert (on_cuda.device.type, on_cpu.device.type) == ("cuda", "cpu")
    assert (on_cuda.shape, on_cuda.dtype) == (on_cpu.shape, on_cpu.dtype)
    assert (on_cuda.cpu() - on_cpu).abs().sum() <= share * on_cpu.abs().sum()


def assert_same_on_both(work, cuda, share=1e-3):
    """``work(device)`` gives a tensor."""
    on_cpu = work(CPU)
    assert_agree(work(cuda()), on_cpu, share)


# Methods


def shortened(name):
    """The method, with a factorization cut short: further steps would run the same code."""
    method = METHODS[name]
    if isinstance(getattr(method, "solver", None), TorchOptimizer):
        method = replace(method, solver=replace(method.solver, max_steps=2))
    return replace(method, max_iterations=1) if isinstance(method, HTLIC) else method


def assert_same_accuracies(name, cuda, ways=2, change=controls.none, **settings):
    method = shortened(name)

    def accuracies(device):
        problem, labels = small_problem(device=device, dtype=torch.float32, **settings)
        return evaluate(method, change(problem), labels, Protocol(repeats=2, ways=ways)).accuracies

    assert_same_on_both(accuracies, cuda, share=0.03)  # rounding may turn a close decision


@pytest.mark.parametrize("ways", [2, "all"])
@LAYOUTS
@pytest.mark.parametrize("name", METHODS)
def test_every_method(name, sparse, ways, cuda):
    assert_same_accuracies(name, cuda, ways, sparse=sparse)


@pytest.mark.parametrize("kind", get_args(BridgeKind))
@pytest.mark.parametrize("name", ["tlrisk", "tlrisk_plus"])
def test_every_kind_of_bridge(name, kind, cuda):
    assert_same_accuracies(name, cuda, kind=kind, sparse=True)


@pytest.mark.parametrize(
    "control", ["shuffle_tags", "shuffle_documents", "no_documents", "drop_class_keywords"]
)
def test_every_control(control, cuda):
    def change(problem):
        keywords = torch.arange(18, device=problem.device) < 4
        problem = replace(problem, bridge=replace(problem.bridge, keywords=keywords))
        return getattr(controls, control)(problem)

    assert_same_accuracies("htlic", cuda, change=change)


# The factorization

SOLVERS = {
    "exact": Exact(),
    "cg": ConjugateGradient(max_steps=2),
    "prox": Proximal(max_steps=2),
    "adam": TorchOptimizer(max_steps=2, batch_rows=10),
}
REFUSED = {("exact", name) for name in LOSSES if name != "squared"} | {("cg", "poisson-identity")}
MATRIX, SIDE = counts(25, 9).sign().float(), counts(7, 9, seed=1).sign().float()
GRAPH = (SIDE.T @ SIDE).fill_diagonal_(0)
REGULARIZERS = {
    "l1": lambda: FactorOptions(regularizers=[L1(0.1)]),
    "l2": lambda: FactorOptions(regularizers=[L2(0.1)]),
    "orthogonality": lambda: FactorOptions(regularizers=[Orthogonality(0.1)]),
    "laplacian": lambda: FactorOptions(regularizers=[Laplacian(0.1, graph=GRAPH)]),
    "sparse-laplacian": lambda: FactorOptions(regularizers=[Laplacian(0.1, 5, GRAPH.to_sparse())]),
    "nonnegative": lambda: FactorOptions(nonnegative=True),
}


def fitted(device, solver, loss=None, factors=None):
    """Two iterations on a sparse and a dense relation."""
    relations = [
        Relation("F", "W", "V", MATRIX.to(device).to_sparse_coo(), 3.0, loss),
        Relation("G", "U", "V", SIDE.to(device), 2.0, loss),
    ]
    module = make_cmf(relations, 3, factors, solver=SOLVERS[solver])
    train(module, 2)
    assert devices_of(module) == {device}
    return module


def devices_of(module):
    return {tensor.device for tensor in (*module.parameters(), *module.buffers())}


@pytest.mark.parametrize(
    ("solver", "loss"), [(s, loss) for s in SOLVERS for loss in LOSSES if (s, loss) not in REFUSED]
)
def test_every_loss_with_every_solver(solver, loss, cuda):
    assert_same_on_both(lambda device: fitted(device, solver, LOSSES[loss]).objective, cuda, 0.01)


@pytest.mark.parametrize("loss", ROW_LOSSES)
def test_every_loss_over_rows(loss, cuda):
    def objective(device):
        return fitted(device, "cg", ROW_LOSSES[loss]).objective

    # A device has random numbers of its own, which one seed repeats.
    assert_same_on_both(objective, cuda, 0.25 if loss in ("bpr", "warp") else 0.01)
    torch.testing.assert_close(objective(cuda()), objective(cuda()), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", REGULARIZERS)
def test_every_regularizer(name, cuda):
    def objective(device):
        return fitted(device, "prox", factors={"V": REGULARIZERS[name]()}).objective

    assert_same_on_both(objective, cuda, 0.01)


def test_a_fit_does_not_depend_on_the_signs_that_a_device_gives_eigenvectors(cuda, monkeypatch):
    factors, real = {"V": FactorOptions(nonnegative=True)}, starts.top_eigenvectors
    expected = fitted(CPU, "prox", factors=factors).objective
    monkeypatch.setattr(starts, "top_eigenvectors", lambda *args, **kwargs: -real(*args, **kwargs))
    assert_agree(fitted(cuda(), "prox", factors=factors).objective, expected, 0.01)


@LAYOUTS
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_folding_in(loss, sparse, cuda):
    def reconstruction(device):
        module, rows = fitted(device, "cg", LOSSES[loss]), MATRIX[:12].to(device)
        folded = fold_in(module, "F", rows.to_sparse_coo() if sparse else rows, 3)
        return folded @ module.model.entries("V").mT  # the factors' signs are arbitrary

    assert_same_on_both(reconstruction, cuda, 0.02)


class ScaledLoss(nn.Module):
    """Its buffer has a dimension, and so cannot stay behind as a CPU's scalar could."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor([0.5]))

    def forward(self, prediction, target):
        return (1 + (self.scale * (prediction - target)).square()).sqrt()


class Devices(Callback):
    """Notes where the module's tensors are after each iteration."""

    def __init__(self):
        self.seen = []

    def on_train_epoch_end(self, trainer, module):
        self.seen.append(devices_of(module))


def cpu_module(kind):
    """With a relation of each kind of matrix. All is built on the CPU."""
    loss = None if kind == "squared" else ScaledLoss()
    relations = [
        Relation("dense", "A", "V", SIDE, 2.0, loss),
        Relation("sparse", "B", "V", MATRIX.to_sparse_coo(), 3.0, loss),
        Relation("pairs", "C", "V", Cooccurrence(SIDE[None, :, :4], SIDE[None]), 1.0, loss),
    ]
    if kind == "squared":
        relations.append(Relation("gram", "D", "V", Gram(MATRIX.T @ MATRIX, len(MATRIX))))
        return make_cmf(relations, 3, solver=SOLVERS["cg"], tolerance=0, start="random")
    factors = {"V": REGULARIZERS["sparse-laplacian" if kind == "cg" else "laplacian"]()}
    return make_cmf(relations, 3, factors, solver=SOLVERS[kind], tolerance=0)


def own_fit(module, device, iterations, checkpoint=None):
    """The Trainer, and how many iterations it ran, each of them wholly on the device."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = Trainer(
        accelerator=device.type, devices=1, max_epochs=iterations, callbacks=Devices(), **quiet
    )
    trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
    seen = trainer.callbacks[0].seen
    assert set().union(*seen) == {device}
    assert devices_of(module) == {CPU}
    return trainer, len(seen)


@pytest.mark.parametrize("kind", ["squared", "cg", "adam"])
def test_a_trainer_of_ones_own_fits_and_resumes(kind, cuda, tmp_path):
    expected = cpu_module(kind)
    own_fit(expected, CPU, 3)
    device = cuda()
    moved = cpu_module(kind).to(device)
    assert devices_of(moved) == {device}
    trainer, _ = own_fit(moved, device, 1)
    trainer.save_checkpoint(tmp_path / "fit.ckpt")
    # Lightning moves the first of these itself.
    for module, place in [(cpu_module(kind), device), (cpu_module(kind), CPU), (moved, device)]:
        assert own_fit(module, place, 3, tmp_path / "fit.ckpt")[1] == 2
        objectives = [[row["objective"] for row in each.history] for each in (module, expected)]
        assert objectives[0] == pytest.approx(objectives[1], rel=0.01)


@LAYOUTS
@pytest.mark.parametrize("transductive", [False, True])
def test_the_unlabelled_stage(transductive, sparse, cuda):
    def accuracies(device):
        problem, labels = small_problem(sparse=sparse, device=device, dtype=torch.float32)
        problem = replace(problem, unlabelled=problem.bridge.target)
        protocol = htl.Protocol(shots=1, repeats=4, transductive=transductive)
        return htl.evaluate(METHODS["tlrisk_plus"], problem, labels, protocol).accuracies.to(device)

    assert_same_on_both(accuracies, cuda, 0.01)


# Features and saved models

WORDS = VisualWords(words=8, longer_side=64, sample=600, iterations=3)
KEYPOINTS = replace(WORDS, descriptor=KeypointSIFT(keypoints=30), words=4)


@pytest.fixture(scope="module")
def photos(toy_folder, tmp_path_factory):
    """A few of the toy's photographs, in three sizes of which two share a padded batch."""
    root, bridge = tmp_path_factory.mktemp("photos"), []
    texts = {"dots": "dots polka wall", "stripes": "stripes zebra wall"}
    for label, text in texts.items():
        for number in range(9):
            name = f"target/{label}/{number}.png" if number < 6 else f"bridge/{label}{number}.png"
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with Image.open(toy_folder / "target" / label / f"{number:02}.jpg") as image:
                image.crop((0, 0, 128, (128, 116, 96)[number % 3])).save(root / name)
            bridge += [(name, text)] * (number >= 6)
    keywords = {label: label for label in texts}
    write_layout(root, bridge, list(texts.items()), keywords, list(texts.values()) * 3)
    return root


def timm_backbone(folder):
    import timm
    from safetensors.torch import save_file

    settings = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.2] * 3}
    settings |= {"classifier": "fc", "num_classes": 1000}
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")
    return Backbone(model=str(folder))


def transformers_backbone(folder):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    small = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    Dinov2Model(small).save_pretrained(folder)
    BitImageProcessor(crop_size={"height": 28, "width": 28}).save_pretrained(folder)
    return Backbone(model=str(folder), library="transformers")


def arrays():
    """The small problem's roles as NumPy's arrays: the target, its labels, and the others."""
    problem, labels = small_problem("paired", dtype=torch.float32)
    roles = {
        "bridge_target": problem.bridge.target,
        "bridge_source": problem.bridge.source,
        "bridge_labels": torch.arange(42) % 4,
        "source": problem.source.documents,
        "source_labels": problem.source.labels,
        "corpus": problem.corpus,
    }
    others = {name: dense(matrix).numpy() for name, matrix in roles.items()}
    return problem.target.numpy(), labels.numpy(), others


def given_features(folder):
    """Records of precomputed features, and new instances for a model of them."""
    target, labels, others = arrays()
    roles = {"target": target, "labels": labels, **others}
    np.savez(folder / "roles.npz", **roles)
    return Features(root=folder, **{name: f"roles.npz:{name}" for name in roles}).read(), target


@pytest.fixture(params=["sift", "keypoints", "timm", "transformers", "text", "given"])
def data(request, photos, tmp_path):
    """For each featurizer: records, the settings for images, and new instances."""
    if request.param == "given":
        records, instances = given_features(tmp_path)
        return records, None, instances
    if request.param == "text":
        write_texts(tmp_path, corpus="text\nball and goal\ncomputer network\nnetwork ball")
        records = Texts(root=tmp_path, target_language="german").read()
        return records, None, records.target
    records = Photos(root=photos).read()
    if request.param == "keypoints":  # each further size of image would cost a slow batch
        records = replace(
            records,
            **{role: getattr(records, role)[::3] for role in ("target", "labels", "names")},
            **{role: getattr(records, role)[::3] for role in ("bridge_target", "bridge_source")},
        )
    images = {"sift": WORDS, "keypoints": KEYPOINTS}.get(request.param)
    if images is None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            images = (timm_backbone if request.param == "timm" else transformers_backbone)(tmp_path)
    return records, images, records.names[::3]


def test_every_featurizer_from_a_cold_and_a_warm_cache(data, cuda, tmp_path):
    records, images, _ = data

    def matrices(device):
        cache = Cache(tmp_path / device.type)
        problem, labels = build_problem(records, images=images, device=device, cache=cache)
        found = [problem.target, problem.bridge.target]
        if isinstance(images, VisualWords):  # k-means amplifies rounding, but keeps the totals
            found = [histograms.sum(1) for histograms in found]
        found += [problem.bridge.source, problem.source.documents, problem.corpus]
        return [*map(dense, found), problem.bridge.matches.long(), problem.source.labels, labels]

    expected = matrices(CPU)
    for _ in ("cold", "warm"):
        for on_cuda, on_cpu in zip(matrices(cuda()), expected, strict=True):
            assert_agree(on_cuda, on_cpu, 0.05 if images is KEYPOINTS else 1e-3)


def test_one_codebook_gives_the_same_histograms_of_images_of_mixed_sizes(photos, cuda):
    target = Photos(root=photos).read(()).target
    codebook = WORDS.codebook(target, CPU)
    assert_same_on_both(lambda device: WORDS.histograms(target, codebook.to(device)), cuda, 0.005)


def assert_a_model_travels(fit, instances, cuda, path, share):
    """Fitted on either device and loaded on the other, a model gives the scores that it gave."""
    model = fit(device=CPU)
    model.save(path)
    on_cpu = model.scores(instances)
    assert_agree(load_model(path, cuda()).scores(instances), on_cpu, share)
    model = fit(device=cuda())
    model.save(path)
    assert_agree(model.scores(instances), load_model(path, CPU).scores(instances), share)


def test_a_model_of_every_featurizer_travels(data, cuda, tmp_path):
    records, images, instances = data
    fit = partial(fit_model, METHODS["orig"], records, images=images, cache=Cache(tmp_path))
    share = 0.2 if images is KEYPOINTS else 0.02  # an image has few keypoints, and one may differ
    assert_a_model_travels(fit, instances, cuda, tmp_path / "model.pt", share)


@pytest.mark.parametrize("name", [name for name in PLAIN_METHODS if name != "lowerbound"])
def test_a_model_of_every_method_travels(name, cuda, tmp_path):
    records, instances = given_features(tmp_path)
    fit = partial(fit_model, shortened(name), records, cache=Cache(tmp_path))
    assert_a_model_travels(fit, instances, cuda, tmp_path / "model.pt", 0.01)


# The estimators and the command


def assert_same_geometry(found, expected):
    """Arrays of features, whose axes may differ in sign, have the same inner products."""
    found, expected = found @ found.T, expected @ expected.T
    assert np.abs(found - expected).sum() <= 0.02 * np.abs(expected).sum()


@pytest.mark.parametrize(
    "name",
    """Orig PCA Tag SearchImage CCA APLSA TLRisk HTLIC TLRiskPlus HTLICPlus Propagation Centroid
    Logistic ASIF""".split(),
)
def test_every_estimator(name, cuda):
    X, y, others = arrays()
    taken = getattr(htl, name)().get_params()
    small = {"rank": 4, "max_iterations": 2, "neighbours": 5}
    small = {key: value for key, value in small.items() if key in taken}
    estimator = partial(getattr(htl, name), **others, **small)
    expected = estimator(device="cpu").fit(X[::3], y[::3])
    labels, features = expected.predict(X), expected.transform(X)
    X, y = (torch.tensor(array, device=cuda()) for array in (X, y))
    found = estimator(device="cuda").fit(X[::3], y[::3])
    assert found.predictor_.scores(X[None]).is_cuda
    assert (found.predict(X) == labels).mean() > 0.95
    assert_same_geometry(found.transform(scipy.sparse.csr_array(X.cpu().numpy())), features)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_cmf_estimator(loss, cuda, monkeypatch):
    def factors(device):
        side = scipy.sparse.csr_array(SIDE.numpy())
        cmf = htl.CMF(rank=3, side=side, loss=LOSSES[loss], max_iterations=2, device=device.type)
        return cmf.fit(MATRIX.numpy()).embedding_, cmf.transform(SIDE.to(device))

    def noting_train(module, *settings):
        train(module, *settings)
        trained_on.append(devices_of(module))

    trained_on = []
    monkeypatch.setattr("htl.models.cmf.train", noting_train)
    expected = factors(CPU)
    for found, on_cpu in zip(factors(cuda()), expected, strict=True):
        assert_same_geometry(found, on_cpu)
    assert trained_on == [{CPU}, {CPU}, {cuda()}, {cuda()}]


@pytest.mark.parametrize("method", ["htlic", "tlrisk_plus"])
def test_the_command(method, htl, photos, cuda):
    iterating = "method.rank=3", "method.max_iterations=2", "log.accuracy_by_iteration=true"

    def predictions(device):
        outcome = htl(
            *("data=photos", f"data.root={photos}", "features.words=8", "features.longer_side=64"),
            *(f"method={method}", "protocol.repeats=4", "log.predictions=true", "cache_dir=cache"),
            *(iterating if method == "htlic" else ()),
            *(f"device={device.type}", f"hydra.run.dir={device.type}"),
        )
        assert outcome.code == 0, outcome.err
        assert results(device.type)["device"] == str(device)
        with gzip.open(Path(device.type, "predictions.csv.gz"), "rt", encoding="utf-8") as file:
            return list(csv.reader(file))

    expected = predictions(CPU)
    assert np.mean([a == b for a, b in zip(predictions(cuda()), expected, strict=True)]) > 0.85
    if method == "htlic":
        by_iteration = list(curve("cuda", "accuracy/by_iteration").values())
        assert len(by_iteration) > 1
        assert by_iteration[-1] == pytest.approx(results("cuda")["accuracy"])
