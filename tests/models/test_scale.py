"""Results do not depend on the units of the features."""

import numpy as np
import pytest
import scipy.sparse
import torch

import htl
from htl import InputError, fit_model
from htl.data import Features
from htl.methods import TLRiskPlus

RNG, Y = np.random.default_rng(0), np.arange(60) % 3
SCALES = [1e20, 1e-20, 1e100, 1e-100]
SIGNED = "Orig PCA Tag SearchImage CCA HTLIC TLRiskPlus HTLICPlus".split()


def rows(width):
    """Values from 0 to 1, with columns that each class favours."""
    values = RNG.poisson(0.3 + 4 * (np.arange(width) % 3 == Y[:, None]))
    values = values * RNG.uniform(0.7, 1, values.shape)  # rounding would decide an exact tie
    return values / values.max()


COUNTS = {"X": rows(9), "bridge_target": rows(9)}
COUNTS |= {name: rows(12) for name in ("bridge_source", "source", "corpus")}
CENTRED = COUNTS | {name: COUNTS[name] - 0.15 for name in ("X", "bridge_target")}


def decisions(name, matrices, scale, convert=np.asarray, **settings):
    given = {key: convert(scale * matrix) for key, matrix in matrices.items()}
    X, settings = given.pop("X"), settings | ({"neighbours": 5} if name == "Tag" else {})
    estimator = getattr(htl, name)(**given, **settings, source_labels=Y, bridge_labels=Y)
    return estimator.fit(X[:12], Y[:12]).decision_function(X)


@pytest.mark.parametrize(
    ("name", "matrices"),
    [pytest.param(name, COUNTS, id=name) for name in [*SIGNED, "APLSA", "TLRisk"]]
    + [pytest.param(name, CENTRED, id=f"{name}-signed") for name in SIGNED],
)
def test_a_classifier_has_the_same_scores_at_any_scale(name, matrices):
    expected = decisions(name, matrices, 1)
    assert (expected.argmax(1) == Y).mean() > 0.9
    for scale in [0.01, *SCALES]:
        np.testing.assert_allclose(decisions(name, matrices, scale), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("convert", "scale"),
    [
        (scipy.sparse.csr_array, 1e100),
        (torch.tensor, 1e-100),
        (np.float32, 1e-30),
        (np.float32, 3e38),
    ],
)
@pytest.mark.parametrize("kind", ["paired", "dictionary"])
def test_any_container_and_kind_of_bridge(convert, scale, kind):
    found = decisions("TLRisk", COUNTS, scale, convert, bridge_kind=kind)
    np.testing.assert_allclose(found, decisions("TLRisk", COUNTS, 1, bridge_kind=kind), atol=1e-5)


@pytest.mark.parametrize("scale", SCALES)
def test_cmf_reconstructs_at_any_scale(scale):
    X, side = COUNTS["source"], COUNTS["corpus"]
    expected = htl.CMF(rank=3, side=side).fit(X)
    fitted = htl.CMF(rank=3, side=scale * side).fit(scale * X)
    np.testing.assert_allclose(fitted.transform(scale * side), expected.transform(side), atol=1e-4)
    np.testing.assert_allclose(fitted.components_ / scale, expected.components_, atol=1e-4)
    with pytest.raises(InputError, match="same units"):
        fitted.transform(1e60 * scale * X)


def test_the_idf_counts_documents_whatever_their_weights():
    found = decisions("HTLICPlus", COUNTS | {"corpus": 1000 * COUNTS["corpus"]}, 1)
    np.testing.assert_allclose(found, decisions("HTLICPlus", COUNTS, 1), atol=2e-3)


def test_huge_values_are_refused_where_they_are_not_to_be_scaled():
    with pytest.raises(InputError, match="beyond 1e12"):
        decisions("TLRiskPlus", CENTRED, 1e20, scaling="none")


def features_model(folder, matrices, scale):
    np.savez(folder / "m.npz", y=Y, **{key: scale * matrix for key, matrix in matrices.items()})
    files = {key: f"m.npz:{key}" for key in ("bridge_target", "bridge_source", "source")}
    data = Features(
        root=folder, target="m.npz:X", labels="m.npz:y", source_labels="m.npz:y", **files
    )
    return fit_model(TLRiskPlus(), data.read(TLRiskPlus().roles), device="cpu")


@pytest.mark.parametrize("matrices", [COUNTS, CENTRED], ids=["counts", "signed"])
@pytest.mark.parametrize("scale", SCALES)
def test_a_model_of_given_features_and_each_of_its_inputs_may_have_any_scale(
    tmp_path, matrices, scale
):
    expected = features_model(tmp_path, matrices, 1).scores(matrices["X"])
    (tmp_path / "scaled").mkdir()
    mixed = matrices["X"] * np.resize([1, *SCALES], (60, 1))
    found = features_model(tmp_path / "scaled", matrices, scale).scores(mixed)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
