"""The graph that is recorded from a module, against the module. Skipped without PyTorch."""

import numpy as np
import pytest

import zono_jax
from brink_jax._formats.onnx import Runtime, Unsupported, find_difference, import_network

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow
SHAPE = (1, 4, 6, 6)


class Function(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x) if self.layer is None else self.function(self.layer, x[0])


def recorded(module, dtype=torch.float32):
    from brink_jax._formats.pytorch import record

    module = module if isinstance(module, nn.Module) else Function(module)
    return record(module.eval(), torch.zeros(SHAPE, dtype=dtype))


def writes_through_views(x):
    y = torch.zeros(SHAPE)
    plane = y[0, 1]
    y[:, 1] = x[:, 0]
    y[:, 2:, 1:3] += x[:, :2, :2]
    plane.clamp_(min=0)
    y[y < -1] = 3
    y[:, [0, 3], 0] = x[:, 1:3, 5]
    return y


def branches(x):
    if x[0, 0, 0, 0] > 0:
        return x.relu() if (x[0, 0, 0, 1:3] > 0).any() else x.tanh()
    return -x


def normalised():
    layer = nn.BatchNorm2d(4)
    for values in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
        nn.init.uniform_(values, 0.5, 2)
    return layer


torch.manual_seed(0)
LAYERS = [
    *(nn.Conv2d(4, 2, 3, 2, 1, groups=2), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Linear(6, 2)),
    *(nn.Conv2d(4, 2, 3, padding=1, padding_mode=x) for x in ("reflect", "replicate", "circular")),
    *(normalised(), nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6)),
    *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 2, 1, ceil_mode=True)),
    *(nn.AdaptiveAvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(2)),
    *(nn.Upsample(scale_factor=1.5, mode=x) for x in ("nearest", "bilinear")),
    *(nn.PixelShuffle(2), nn.Unfold(2, padding=1), nn.LocalResponseNorm(2), nn.Dropout()),
    *(nn.PReLU(), nn.ELU(-0.5), nn.CELU(-1.0), nn.SELU(), nn.GELU(), nn.SiLU(inplace=True)),
    *(nn.Mish(), nn.Softplus(), nn.Softplus(2, 1), nn.Softsign(), nn.Hardswish(), nn.ReLU6()),
    *(nn.Hardsigmoid(), nn.Hardshrink(1), nn.LogSigmoid(), nn.GLU(), nn.Threshold(1, 2)),
    *(nn.LeakyReLU(2), nn.Softmax(1), nn.LogSoftmax(2)),
    Function(lambda f, x: f(x), nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)),
    Function(lambda f, x: f(x)[0], nn.LSTM(6, 3, 2, bidirectional=True, batch_first=True)),
    Function(lambda f, x: torch.cat(f(x, (x[:1, :, :3], x[1:2, :, 3:]))[1]), nn.LSTM(6, 3)),
    Function(lambda f, x: f(x)[0], nn.LSTM(6, 3, proj_size=2)),
    Function(lambda f, x: f(x)[1], nn.GRU(6, 3, 2)),
    Function(lambda f, x: f(x)[0], nn.RNN(6, 3, bias=False)),
    Function(lambda f, x: f(x)[0], nn.RNN(6, 3, nonlinearity="relu")),
    Function(lambda f, x: f(x.abs().clamp(max=8).long()), nn.Embedding(9, 2)),
    *(Function(writes_through_views), Function(branches)),
]
EXPRESSIONS = """
x // 2; x % -1.5; x.fmod(2); x.long() // 2; x.long() % -3; x.div(2, rounding_mode="trunc")
x.frac(); (x / 2).round(); x.data.clamp(max=0) + x; x.var(1); x.std(); torch.var_mean(x, 1)[1]
F.normalize(x); x.max(1)[1]; x.min(2)[0]; x.argmin(); x.sort()[0]; x.topk(2)[0]; x.cumsum(1)
x.flip(1); x.roll(1, 2); x.repeat(1, 2, 1, 1); x[..., ::2]; x[..., 1::4]; x[:, [1, 0]]; x.mT @ x
x.permute(0, 2, 3, 1)[:, 1:3]; torch.einsum("abcd,abed->ace", x, x); torch.stack([x, -x], 1)
x.chunk(2, 1)[1]; x.tril(); x.masked_fill(x > 0, -1); (x >= 0) & (x != 1); (x > 0) * x; 2**x
1 - x; x.sub(x.flip(1), alpha=2); x.abs().add(1).log2(); x.exp2(); x.sign(); x.erfc()
torch.atan2(x, x + 0.1); F.pad(x, (1, 2, -1, 1), value=2); F.max_pool1d(x[0], 2); x.prod(1)
F.conv1d(x[0], torch.ones(2, 6, 2)); F.scaled_dot_product_attention(x, x, x, is_causal=True)
F.one_hot(x.argmax(1), 4); x.gather(1, x.argmin(1, True)); x.scatter(1, x.argmax(1, True), 1.0)
x.double().sin().float(); torch.cdist(x[0], x[0] + 1); x.logsumexp(1); x.unfold(3, 2, 2)
x.clip(x[:, :1], None); x.expand(2, -1, -1, -1); x.new_zeros(6) + x; x.mean((2, 3)); x.expm1()
x.contiguous(memory_format=torch.channels_last).relu(); (x > 0).all(1); x.abs().log1p()
x[0, x.argmax(1)[0, 0], x.argmin(2)[0, 0]]; x.mul_(2).clone().fill_(2) + x; x.abs().add(1).rsqrt()
torch.inference_mode()(lambda: x.mT.reshape(-1, 6).relu())()
x if torch.jit.is_tracing() or torch.compiler.is_compiling() else -x
"""
CASES = {f"{i} {type(layer).__name__}": layer for i, layer in enumerate(LAYERS)}
for text in EXPRESSIONS.strip().replace("\n", "; ").split("; "):
    CASES[text] = Function(eval(f"lambda x: {text}"))


def outputs_of(module, xs):
    with torch.no_grad():
        return np.stack([module(x[None].clone()).double().numpy().ravel() for x in xs])


def points(dtype=torch.float32):
    """Of both signs, and half of them whole, so that they tie and lie on steps."""
    xs = 3 * torch.randn(12, *SHAPE[1:], generator=torch.Generator().manual_seed(0))
    xs[::2] = xs[::2].round()
    return xs.to(dtype)


@pytest.mark.parametrize("name", CASES)
def test_the_graph_is_the_modules_function(name):
    model, xs = recorded(CASES[name]), points()
    (ys,) = Runtime(model, ["output"])(xs.numpy())
    np.testing.assert_allclose(ys, outputs_of(CASES[name], xs), 1e-4, 1e-4)
    assert import_network(model).outputs[0].size == ys.shape[1]


def swallows_the_refusal(x):
    try:
        return x if float(x.sum()) < 1e6 else -x
    except Exception:
        return x


class Remembers(nn.Module):
    last = 0

    def forward(self, x):
        y, self.last = x + 1e-9 * self.last, x
        return y


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (lambda x: x if x.numpy().sum() < 1e6 else -x, "by numpy"),
        (lambda x: x if x.sum().tolist() < 1e6 else -x, "by tolist"),
        (lambda x: x * min(x.min().item() + 1e6, 1), "by item"),
        (lambda x: torch.tensor([x.max().clamp(min=1e6)]), "by tensor"),
        (lambda x: x if torch.equal(x, x.clamp(max=1e6)) else -x, "equal"),
        (swallows_the_refusal, "by item"),
        (lambda x: x + 1e-9 * torch.rand(1), "draws random numbers"),
        (lambda x: -x if torch.rand(1) < 1e-6 else x + 0, "draws random numbers"),
        (lambda x: -x if np.random.rand() < 1e-6 else x + 0, "draws random numbers"),  # noqa: NPY002
        (lambda x: x + x[x > 50].sum(), "depends on its input"),
        (lambda x: x + len(torch.nonzero(x > 50)), "depends on its input"),
        (lambda x: x + x.masked_select(x > 50).sum(), "depends on its input"),
        (Remembers(), "another function on each call"),
        (lambda x: x.view(torch.int32), "bits as another type"),
        (lambda x: x.topk(2)[1], "further result"),
        (lambda x: x[x > -1e6], "aten.index.Tensor is not supported"),
        (lambda x: sum(x * bool(each > 0) for each in x.ravel()[:5]), "over 16 ways"),
    ],
)
def test_what_no_point_near_the_data_would_show_is_refused(module, cause):
    with pytest.raises(Unsupported, match=cause):
        recorded(module)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_a_module_is_proved_in_its_own_type(dtype):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    layers = nn.Flatten(), nn.Linear(144, 5), nn.ReLU(), Function(lambda x: x * 0.1 + 0.3)
    module, xs = nn.Sequential(*layers).to(dtype), points(dtype)
    network, ys = import_network(recorded(module, dtype)), outputs_of(module, xs)
    assert find_difference(network, lambda _: ys, xs.float().numpy()) is None
    lower, upper = zono_jax.bounds(network, *[xs[1].float().numpy()] * 2)
    assert ((lower <= ys[1]) & (ys[1] <= upper) & (upper - lower < 0.1)).all()
