import pytest
from hydra import compose, initialize_config_module
from omegaconf import DictConfig

from htl import InputError
from htl.app.components import build_components
from htl.factorization import Huber


class Records(Huber):
    def __init__(self, *arguments, options=None):
        super().__init__()
        self.arguments, self.options = arguments, options


def method(*overrides):
    with initialize_config_module("htl.conf", version_base="1.3"):
        return build_components(compose("config", ["method=htlic", *overrides])).method


@pytest.fixture
def loss(monkeypatch):
    monkeypatch.setattr("htl.factorization.Records", Records, raising=False)
    return lambda *overrides: method("loss._target_=htl.factorization.Records", *overrides).loss


def test_a_setting_left_at_null_takes_the_methods_own_default():
    assert (method().penalty, method("method=htlic_plus").penalty) == (1, None)
    assert method("method=tlrisk", "method.words_per_class=null").words_per_class is None


def test_hydras_own_keys_work(loss):
    nested = "+loss.options={inner:{_target_:htl.factorization.Huber}}"
    assert type(loss(nested).options) is dict
    assert isinstance(loss(nested).options["inner"], Huber)
    assert isinstance(loss(nested, "+loss._convert_=none").options, DictConfig)
    assert "_target_" in loss(nested, "+loss._recursive_=false").options["inner"]
    assert loss("+loss._args_=[1,2]").arguments == (1, 2)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("V.penalty=-1", "^V.penalty must be"),
        ("regularizer@V.regularizer=l1 V.regularizer.weight=-1", "^V.regularizer.weight must be"),
        ("+relations.notes.weight=-1", "^notes.weight must be"),
        ("loss@F.loss=huber +F.loss.dleta=1", "^F.loss: .*dleta"),
        ("loss._target_=htl.factorization.Hubber", "^loss: cannot import .*Hubber"),
    ],
)
def test_an_error_names_the_whole_key(overrides, cause):
    with pytest.raises(InputError, match=cause):
        method(*overrides.split())
