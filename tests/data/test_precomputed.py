from unittest.mock import Mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from sklearn.svm import SVC

from htl import InputError
from htl.data import Features
from htl.data.arrays import read_labels, read_matrix
from htl.sparse import dense

from helpers import counts, results, small_problem


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_of_file_gives_the_same_matrix(tmp_path, seed):
    matrix = counts(3 + seed, 6 - seed, seed=seed)
    np.save(tmp_path / "a.npy", np.asfortranarray(matrix.numpy().astype(">i2")))
    np.savez(tmp_path / "b.npz", x=matrix, other=[1])
    scipy.sparse.save_npz(tmp_path / "c.npz", scipy.sparse.csc_array(matrix.numpy()))
    scipy.io.savemat(
        tmp_path / "d.mat", {"x": matrix.numpy(), "s": scipy.sparse.csr_array(matrix.numpy())}
    )
    torch.save({"x": matrix.half(), "s": matrix.to_sparse_coo()}, tmp_path / "e.pt")
    for name in ("a.npy", "b.npz:x", "c.npz", "d.mat:x", "d.mat:s", "e.pt:x", "e.pt:s"):
        assert torch.equal(dense(read_matrix(tmp_path / name)), matrix.float()), name


def test_labels_from_arrays_columns_and_lines(tmp_path):
    scipy.io.savemat(
        tmp_path / "a.mat", {"n": np.array([[1.0], [10.0]]), "s": np.array(["NA", "b c"], object)}
    )
    (tmp_path / "b.list").write_text("x\ty\t001\nx\ty\t2\n")
    (tmp_path / "c.txt").write_text("hot dog\n\ncat, wild\n")
    found = [read_labels(tmp_path / name) for name in ("a.mat:n", "a.mat:s", "b.list:3", "c.txt")]
    assert found == [["1", "10"], ["NA", "b c"], ["001", "2"], ["hot dog", "cat, wild"]]


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Trap(), tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    for name in ("a.pt", "a.npy"):
        with pytest.raises(InputError, match="as plain arrays"):
            read_matrix(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def features(htl):
    problem, labels = small_problem()
    x, bridge, source = problem.target, problem.bridge, problem.source
    arrays = {"x": x, "y": labels, "z": bridge.target, "t": dense(bridge.source) - 1}
    arrays |= {"s": dense(source.documents) - 1, "c": source.labels, "wrong": source.labels + 1}
    arrays |= {"train": x[::2], "train_y": labels[::2], "nan": x / 0}
    np.savez("m.npz", **arrays)
    roles = "target=x labels=y bridge_target=z bridge_source=t source=s source_labels=c"
    given = [f"data.{role.replace('=', '=m.npz:')}" for role in roles.split()]

    def run(*more):
        read = 2 if "method=orig" in more else 4 if "method=htlic" in more else 6
        return htl("data=features", *given[:read], *more)

    return run


def test_a_fixed_split_is_one_episode_without_the_training_rows(features):
    training = "data.target=m.npz:train", "data.labels=m.npz:train_y"
    tested = "data.test=m.npz:x", "data.test_labels=m.npz:y"
    features(*training, *tested, "method=orig", "method.svm_cost=1")
    problem, y = small_problem()
    x = (problem.target / problem.target.sum(1, keepdim=True)).sqrt()
    expected = SVC(kernel="linear").fit(x[::2], y[::2]).score(x[1::2], y[1::2])
    assert (results()["repeats"], results()["accuracy"]) == (1, pytest.approx(expected))
    assert results()["left_out"]["target instances that are copies of others"] == 25
    assert results()["config"]["protocol"]["ways"] == "all"


def test_by_default_the_matrices_that_are_given_are_read(tmp_path):
    np.savez(tmp_path / "m.npz", x=np.eye(4), y=[0, 0, 1, 1], s=np.ones((4, 3)))
    roles = {"target": "x", "labels": "y", "source": "s", "source_labels": "y"}
    data = Features(root=tmp_path, **{role: f"m.npz:{key}" for role, key in roles.items()})
    matrices = data.read().matrices
    assert (matrices.source.shape, matrices.bridge, matrices.corpus) == ((4, 3), None, None)


def test_a_failure_without_a_message_is_still_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "load", Mock(side_effect=ValueError))
    with pytest.raises(InputError, match="as plain arrays: it is damaged"):
        read_matrix(tmp_path / "a.npy")


def test_a_signed_source_transfers(features):
    features("protocol.shots=0")
    assert results()["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("data.target=m.npz", "name one as m.npz:KEY"),
        ("data.target=m.npz:nan", "m.npz:nan holds an infinite or NaN value"),
        ("data.target=m.npz:y", "not rows by features"),
        ("data.labels=m.npz:c", "data.labels has 24 labels, and data.target 50 rows"),
        ("data.bridge_source=m.npz:s", "data.bridge_target has 42 rows, and data.bridge_source 24"),
        ("data.bridge_target=m.npz:t", "bridge.target has the shape (42, 18), where (rows, 14)"),
        ("data.source_labels=m.npz:wrong", "differ in the labels '0', '4'"),
        ("method=htlic", "this run reads data.corpus"),
        ("method=tlrisk", "negative values"),
    ],
)
def test_what_does_not_fit_is_refused(features, change, cause):
    assert cause in features(change).err


@pytest.mark.parametrize(("target", "source", "least"), [("I", "T", 0.2), ("T", "I", 0.5)])
def test_wikipedia_in_both_directions_without_target_labels(htl, real_data, target, source, least):
    roles = {"target": f"{target}_te", "bridge_target": f"{target}_tr"}
    roles |= {"bridge_source": f"{source}_tr", "source": f"{source}_tr"}
    given = [f"data.{role}=raw_features.mat:{key}" for role, key in roles.items()]
    given += [
        "data.labels=testset_txt_img_cat.list:3",
        "data.source_labels=trainset_txt_img_cat.list:3",
    ]
    htl(
        "data=features",
        f"data.root={real_data / 'wikipedia'}",
        *given,
        "protocol.ways=all",
        "protocol.shots=0",
    )
    assert results()["accuracy"] > least  # of ten classes
