import shutil

import pytest

from htl import InputError
from htl.data import Photos
from htl.features import build_problem

from helpers import SMALL


@pytest.fixture
def build(toy_folder, tmp_path, cache):
    shutil.copytree(toy_folder, root := tmp_path / "photos")
    (root / "keywords.csv").unlink()

    def run(name, *documents):
        """The toy set, with its stripes under another name and perhaps other source documents."""
        (root / "target/stripes").rename(root / "target" / name)
        lines = (root / "source.csv").read_text().replace("\nstripes,", f"\n{name},").splitlines()
        if documents:
            lines = [line for line in lines if not line.startswith(name)]
        (root / "source.csv").write_text("\n".join([*lines, *(f"{name},{d}" for d in documents)]))
        records = Photos(root=root, cache=cache).read({"bridge", "source"})
        return build_problem(records, images=SMALL, device="cpu", cache=cache)[0]

    return run


def test_a_class_that_the_bridge_does_not_reach_is_refused(build):
    with pytest.raises(InputError, match=r"does not reach the class 'llama'.*'alpaca'"):
        build("llama", "an alpaca in the garden", "alpaca at the market", "old alpaca")


def test_a_class_that_only_its_source_words_reach_is_accepted(build):
    problem = build("streifen")
    assert not problem.bridge.matches[problem.classes.index("streifen")].any()
