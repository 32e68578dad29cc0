from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from htl import Bridge, InputError, Protocol, controls, evaluate
from htl.data import Webis
from htl.evaluation import predict
from htl.factorization import Huber, Logistic
from htl.features import build_problem
from htl.methods import APLSA, CCA, HTLIC, HTLICPlus, Orig, Tag, TLRisk, TLRiskPlus
from htl.methods.aplsa import em_step
from htl.problem import scale
from htl.sparse import dense, distributions, unit_rows
from htl.sparse.rows import Rows

from helpers import counts, small_problem

ONE = Protocol(shots=1, repeats=10)
BOTH = pytest.mark.parametrize("method", [TLRiskPlus(), HTLICPlus()], ids=["tlrisk", "htlic"])


def gain(method, problem, labels, protocol=ONE):
    own, orig = (evaluate(each, problem, labels, protocol).accuracy for each in (method, Orig()))
    return 100 * (own - orig)


@BOTH
@pytest.mark.parametrize("ways", [2, "all"])
def test_the_gain_comes_from_the_tags(method, toy, ways):
    protocol = replace(ONE, ways=ways)
    real, shuffled = (
        gain(method, *toy, protocol),
        gain(method, controls.shuffle_tags(toy[0]), toy[1], protocol),
    )
    assert real > shuffled + 4
    assert shuffled > -3


@BOTH
@pytest.mark.parametrize("shots", [1, 16])
def test_shuffled_tags_cost_nothing_on_real_photographs(method, flickr, shots):
    assert gain(method, controls.shuffle_tags(flickr[0]), flickr[1], replace(ONE, shots=shots)) > -1


@pytest.mark.parametrize(
    ("method", "data", "classes", "many"),
    [
        (TLRiskPlus(), "toy", ("dots", "rings"), 25),
        (TLRiskPlus(), "flickr", ("dog", "surf"), 60),
        (HTLICPlus(), "flickr", ("dog", "surf"), 60),
        (TLRiskPlus(), "news", ("tech", "business"), 167),
    ],
)
def test_more_labels_of_one_class_do_not_erase_the_other(method, data, classes, many, request):
    problem, labels = request.getfixturevalue(data)
    task = torch.tensor([[problem.classes.index(name) for name in classes]])
    episodes = Protocol(shots=3, repeats=2).draw(problem.classes, labels, task)
    is_common = episodes.labels[0] == 0
    episodes.training[0, 1] = episodes.training[0, 0] | is_common & (is_common.cumsum(0) <= many)
    rare = ~is_common & episodes.testing[0, 0]
    balanced, lopsided = (predict(method, problem, episodes)[0][:, rare] == 1).double().mean(1)
    assert lopsided >= 0.75 * balanced > 0.4


def test_across_languages_a_shuffled_dictionary_is_found_out(news):
    method = TLRiskPlus(without="shared_words")
    assert gain(method, *news) > 15
    assert abs(gain(method, controls.shuffle_tags(news[0]), news[1])) < 1.5


@pytest.mark.parametrize("kind", ["dictionary", "tagged_targets", "tagged_sources", "paired"])
def test_tlrisk_plus_needs_no_label_with_any_bridge(kind):
    problem, labels = small_problem(kind)
    if kind == "dictionary":
        problem = replace(
            problem, bridge=Bridge(torch.eye(14).double(), torch.eye(14, 18).double(), kind)
        )
    assert evaluate(TLRiskPlus(), problem, labels, Protocol(shots=0, repeats=1)).accuracy > 0.65


@pytest.mark.parametrize(
    ("method", "ingredient"),
    [
        (m, name)
        for m in (TLRiskPlus, HTLICPlus)
        for name in ("kernel", "calibration", "direct", "whitening", "weighing")
    ]
    + [(TLRiskPlus, "sharpening"), (HTLICPlus, "document_idf")],
)
def test_each_switch_changes_the_result(method, ingredient, toy):
    whole, ablated = (
        evaluate(each, *toy, Protocol(repeats=20))
        for each in (method(), method(without=ingredient))
    )
    assert not torch.equal(whole.accuracies, ablated.accuracies)


def test_htlic_plus_reads_no_labelled_text_and_takes_other_losses(toy):
    method = HTLICPlus(loss=Huber(), relations={"F": {"loss": Logistic()}}, max_iterations=3)
    assert "source" not in method.roles
    assert gain(method, replace(toy[0], source=None), toy[1]) > 4


@pytest.mark.parametrize(
    "method",
    [
        TLRiskPlus(),
        HTLICPlus(rank=4),
        HTLIC(rank=4),
        CCA(rank=4),
        Tag(neighbours=3),
        TLRisk(),
        APLSA(),
    ],
    ids=lambda m: type(m).__name__,
)
def test_signed_features_work_or_are_refused(method):
    problem, labels = small_problem()
    rotation = torch.linalg.qr(counts(14, 14, density=1))[0]
    unsigned = replace(problem, scaling="unit")
    signed = replace(
        unsigned,
        target=problem.target @ rotation,
        bridge=replace(problem.bridge, target=problem.bridge.target @ rotation),
    )
    if isinstance(method, TLRisk | APLSA):
        with pytest.raises(InputError, match="negative values"):
            evaluate(method, signed, labels)
    else:
        assert evaluate(method, signed, labels).accuracy == pytest.approx(
            evaluate(method, unsigned, labels).accuracy, abs=0.01
        )


def test_cca_solves_the_regularised_eigenproblem():
    problem, _ = small_problem()
    x, y = scale(problem.bridge.target, "sqrt"), dense(unit_rows(problem.bridge.tags))
    x, y = x - x.mean(0), y - y.mean(0)
    xx, yy = (m.T @ m + 3 * m.square().sum() / m.shape[1] * torch.eye(m.shape[1]) for m in (x, y))
    operator = torch.linalg.solve(xx, x.T @ y @ torch.linalg.solve(yy, y.T @ x))
    values = torch.linalg.eigvals(operator).real.sort().values[-4:]
    basis = CCA(rank=4, bridge="all").prepare(problem, torch.tensor([[0, 1]])).basis[0]
    assert_close(operator @ basis, basis * values, atol=1e-7, rtol=0)


def test_an_em_step_is_plsas():
    rows, mixtures, topics = (
        counts(1, 5, 4),
        *(distributions(counts(1, *s, density=1)) for s in [(5, 2), (2, 4)]),
    )
    joint = mixtures[0, :, :, None] * topics[0]
    expected = rows[0, :, None] * joint / joint.sum(1, keepdim=True)
    ours = em_step(rows, mixtures, topics)
    assert_close(
        (ours[0][0], ours[1][0]), (distributions(expected.sum(2)), distributions(expected.sum(0)))
    )


def test_aplsa_learns_the_toy_classes(toy):
    assert evaluate(APLSA(rank=4), *toy, ONE).accuracy > 0.65


def test_a_few_labels_do_not_spoil_weak_word_scores(real_data, cache):
    reviews = Webis(root=real_data / "webis", pair="de-music", split="train", cache=cache)
    data = build_problem(reviews.read({"bridge", "source"}), device="cpu", cache=cache)
    none, few = (evaluate(TLRiskPlus(), *data, replace(ONE, shots=n)).accuracy for n in (0, 16))
    assert few > none - 0.02 > 0.7


def test_without_other_rows_and_classes_a_task_sees_only_its_own():
    problem, labels = small_problem()
    protocol = Protocol(repeats=2, tasks=[["b", "d"], ["c", "d"]])
    foreign = ~problem.bridge.matches[1:].any(0)
    images = problem.bridge.target.where(~foreign[:, None], problem.bridge.target.flip(1))
    documents = dense(problem.source.documents)
    documents = documents.where(problem.source.labels[:, None] > 0, documents.flip(1))
    changed = {
        "other_rows": replace(problem, bridge=replace(problem.bridge, target=images)),
        "other_classes": replace(problem, source=replace(problem.source, documents=documents)),
    }

    def scores(without, problem):
        method = TLRiskPlus(without=["calibration", *filter(None, [without])])
        state = method.prepare(problem, torch.tensor([[1, 3]]))
        return state.of(Rows(problem.target[None]))[0]

    for name, other in changed.items():
        torch.testing.assert_close(scores(name, other), scores(name, problem))
        assert not torch.allclose(scores(None, other), scores(None, problem))
    method, alone = TLRiskPlus(without=list(changed)), replace(protocol, tasks=[["c", "d"]])
    both, second = (evaluate(method, problem, labels, each) for each in (protocol, alone))
    assert torch.equal(both.accuracies[1:], second.accuracies)
