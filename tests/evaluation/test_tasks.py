import pytest

from htl import InputError, Protocol

CLASSES, SIZES = tuple("abcde7"), [9] * 6


def test_named_tasks():
    protocol = Protocol(tasks=[["c", "a"], [7, "b"], ["a", "c"]])
    assert protocol.list_tasks(CLASSES, SIZES) == [(0, 2), (1, 5)]


@pytest.mark.parametrize("aside", [["a", "d", "e"], 3])
@pytest.mark.parametrize("ways", [2, "all"])
def test_validation_and_reported_tasks_share_no_class(aside, ways):
    def classes(protocol):
        return set().union(*protocol.list_tasks(CLASSES, SIZES))

    protocol = Protocol(validation_classes=aside, ways=ways)
    reported, validation = classes(protocol), classes(protocol.validation(CLASSES))
    assert (len(reported), len(validation), reported & validation) == (3, 3, set())
    assert classes(Protocol(validation_classes=aside, ways=ways, seed=5)) == reported


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tasks": ["a", "b"]}, "list of tasks of one size"),
        ({"tasks": [["a", "b"], ["a", "b", "c"]]}, "list of tasks of one size"),
        ({"tasks": [["a", "a"]]}, "names a class twice"),
        ({"tasks": [["a", "z"]]}, "protocol.tasks names 'z'"),
        ({"tasks": [["a", "b"]], "validation_classes": ["a", "c"]}, "holds a validation class"),
        ({"validation_classes": 5}, "leaves too few of 6"),
    ],
)
def test_bad_tasks_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Protocol(**settings).list_tasks(CLASSES, SIZES)
