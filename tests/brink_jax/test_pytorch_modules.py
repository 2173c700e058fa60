"""A PyTorch module as `module:name`. Skipped where PyTorch is not installed."""

import sys

import jax
import numpy as np
import pytest

import zono_jax
from brink_jax import InputError, load_classifier
from tests.brink_jax.graphs import noise

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

SOURCE = """
import torch
from torch import nn

class Heads(nn.Module):
    def forward(self, x):
        return {"logits": 2 * x, "value": x.sum(1)}

class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 5 else -x

class Binned(nn.Module):
    def forward(self, x):
        return torch.cat([x[:, :1] // 1.0 + 0.5, x[:, 1:]], 1)

class Shifted(nn.Module):
    def forward(self, x):
        below = x.min().clamp(max=0).item()
        return torch.cat([x[:, :1] + 0.5 + 10 * below, x[:, 1:]], 1)

class UsesData(nn.Module):
    def forward(self, x):
        return torch.cat([10 * x.data[:, :1].clamp(max=0) + 0.5, x[:, 1:]], 1)

binned, shifted, uses_data = Binned(), Shifted(), UsesData()
torch.manual_seed(0)
cnn = nn.Sequential(nn.Conv2d(3, 2, 2), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten())
heads, branching, scripted = Heads(), Branching(), torch.jit.script(Branching())
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "nets.py").write_text(SOURCE)
    return lambda name, **options: load_classifier(f"{tmp_path}/nets.py:{name}", **options)


def test_a_module_is_exported_in_eval_mode_and_left_as_it_was(load):
    classifier, xs = load("cnn"), noise(2, 3, 4, 3)
    module = sys.modules["_brink_model_nets"].cnn
    lower, upper = zono_jax.bounds(classifier, xs[0] - 1e-3, xs[0] + 1e-3)
    assert module.training
    expected = module.eval()(torch.tensor(xs).permute(0, 3, 1, 2)).detach().numpy()
    np.testing.assert_allclose(jax.vmap(classifier)(xs), expected, atol=1e-5)
    assert ((lower < expected[0]) & (expected[0] < upper) & (upper - lower < 0.1)).all()
    with pytest.raises(InputError, match="failed on a batch of 1×1×3×4"):
        classifier.for_inputs((3, 4, 1))


def test_output_picks_by_key(load):
    assert load("heads", output="logits")(np.float32([1, 2])).tolist() == [2, 4]
    with pytest.raises(InputError, match=r"several outputs \(logits, value\)"):
        load("heads").for_inputs((2,))


@pytest.mark.parametrize("name", ["branching", "scripted"])
def test_a_branch_that_no_probe_takes_is_never_lost(load, name):
    classifier = load(name).for_inputs((2,))
    assert not classifier.is_black_box
    assert jax.vmap(classifier)(np.float32([[1, 2], [4, 5]])).tolist() == [[-1, -2], [4, 5]]


@pytest.mark.parametrize("name", ["binned", "uses_data", "shifted"])
def test_a_label_that_changes_below_zero_alone_is_not_verified(brink, tmp_path, name):
    (tmp_path / "nets.py").write_text(SOURCE)
    (tmp_path / "row.csv").write_text("a,b\n0.1,0.0\n")
    flags = "--eps", 0.25, "--outputs", "logits", "--labels", "none", "--json"
    done = brink("certify", f"nets.py:{name}", "row.csv", *flags)
    if name == "shifted":
        assert (done.status, "out of their tensor, by item" in done.err) == (2, True)
    else:
        assert (done.summary["verified"], done.summary["falsified"]) == (0, 1)


def test_a_module_whose_answer_turns_on_a_channel_axis_is_refused():
    class Brightest(torch.nn.Module):
        def forward(self, x):  # For each column of [N, H, W].
            return x.amax(1).reshape(len(x), -1, 4).mean(1)

    with pytest.raises(InputError, match="of 1×4×4 than of 4×4"):
        load_classifier(Brightest()).for_inputs((4, 4, 1))
    model = load_classifier(Brightest(), layout="chw").for_inputs((4, 4, 1))
    assert model.n_classes == 4
