"""auto_LiRPA's Fast-Lin, which gives DeepZ's bounds on ReLU networks."""

import functools
from typing import Any, ClassVar

import auto_LiRPA
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from . import clock

BATCH_SIZES = (1, 2, 5, 10, 20, 50, 100)
#: A trial of a setting bounds this many images, or one batch if that is more.
TRIAL = 20


class FastLin:
    """One network, its images and eps. A setting is (conv_mode, sparse, batch size)."""

    options: ClassVar[dict[str, Any]] = {"activation_bound_option": "same-slope"}

    def __init__(self, network: str, images: str, eps: float, mean: Any = 0, std: Any = 1) -> None:
        rows = np.loadtxt(images, np.float32, delimiter=",")
        self.normalise, self.model, (channels, height, width) = _read(network, mean, std)
        xs = torch.from_numpy(rows[:, 1:] / 255).reshape(-1, height, width, channels)
        self.xs, self.eps = xs.permute(0, 3, 1, 2).contiguous(), eps
        classes = torch.eye(self.model(self.xs[:1]).shape[1])
        labels = rows[:, 0].astype(int)
        self.rivals = torch.stack([(classes[y] - classes)[classes[y] == 0] for y in labels])
        self.bounded = functools.cache(self._bounded)

    def _bounded(self, mode: str, sparse: bool) -> auto_LiRPA.BoundedModule:
        options = {
            **self.options,
            "conv_mode": mode,
            "sparse_intermediate_bounds": sparse,
            "sparse_conv_intermediate_bounds": sparse,
        }
        return auto_LiRPA.BoundedModule(self.model, self.xs[:1], bound_opts=options)

    @torch.no_grad()
    def verified(self, setting: Any, count: int) -> int:
        """How many of the first images are proved."""
        batches = np.split(np.arange(count), range(setting[-1], count, setting[-1]))
        return sum(self.proved(*setting[:2], batch, "backward") for batch in batches)

    def proved(self, mode: str, sparse: bool, batch: Any, method: str) -> int:
        """How many of these images are proved."""
        x = self.xs[batch]
        low, high = (self.normalise((x + e).clamp(0, 1)) for e in (-self.eps, self.eps))
        box = auto_LiRPA.PerturbationLpNorm(norm=np.inf, x_L=low, x_U=high)
        lower, _ = self.bounded(mode, sparse).compute_bounds(
            x=(auto_LiRPA.BoundedTensor(self.normalise(x), box),),
            C=self.rivals[batch],
            method=method,
            bound_upper=False,
        )
        return int((lower > 0).all(1).sum())

    @property
    def convolves(self) -> bool:
        """Whether the network has a convolution."""
        return any(isinstance(layer, nn.Conv2d) for layer in self.model.modules())

    def cost(self, setting: Any) -> float:
        """Seconds an image, in a short trial."""
        count = max(TRIAL, setting[-1])
        self.verified(setting, 1)
        return clock.once(lambda: self.verified(setting, count))[1] / count


def _fastest_setting(peer: FastLin, full: bool) -> Any:
    """Only a `full` search tries those that have never won."""
    modes = ("patches", "matrix") if peer.convolves else ("matrix",)
    if not full:
        sizes = (5, 10, 20) if peer.convolves else (10, 20, 50)
        return min(((modes[0], peer.convolves, size) for size in sizes), key=peer.cost)
    ladders = [[(m, sparse, n) for n in BATCH_SIZES] for m in modes for sparse in (True, False)]
    return clock.best_setting(ladders, peer.cost)


def certify(network: str, images: str, eps: float, full: bool) -> dict[str, Any]:
    """Bounds the margins of every image, with the fastest setting."""
    peer = FastLin(network, images, eps)
    mode, sparse, size = setting = _fastest_setting(peer, full)
    peer.bounded.cache_clear()
    _, building = clock.once(lambda: peer.bounded(mode, sparse))
    count, seconds = clock.fastest(lambda: peer.verified(setting, len(peer.xs)))
    return {
        "name": f"auto_LiRPA {auto_LiRPA.__version__}",
        "seconds": seconds,
        "count": len(peer.xs),
        "compile_seconds": building,
        "result": f"{count} verified",
        "setting": f"batch {size}, {mode}, {'sparse' if sparse else 'dense'}",
    }


class _Layers(nn.Module):
    """Each layer reads the sum of some earlier results, of which the input is the first."""

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.sources = nn.ModuleList(), []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        results = [x]
        for layer, (first, *others) in zip(self.layers, self.sources, strict=True):
            results.append(layer(sum((results[i] for i in others), results[first])))
        return results[-1]


def _read(path: str, mean: Any, std: Any) -> tuple[Any, _Layers, list[int]]:
    """A graph of ONNX nodes as its normalisation, its layers and the shape of its input.

    The normalisation is applied to the box, and a transposition to the next weights, so that the
    peer spends no time on either.
    """
    graph = onnx.load(path).graph
    shape = [size.dim_value for size in graph.input[0].type.tensor_type.shape.dim]
    known = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in graph.initializer}
    mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (mean, std))
    scale, shift, order, model = 1 / std, -mean / std, None, _Layers()
    layers, places = model.layers, {}
    for node in graph.node:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        kind, operands = node.op_type, [known[name] for name in node.input if name in known]
        if kind == "Constant":
            known[node.output[0]] = torch.tensor(numpy_helper.to_array(given["value"]))
        elif kind == "Sub" and not layers:
            shift = shift - operands[0]
        elif kind == "Div" and not layers:
            scale, shift = scale / operands[0], shift / operands[0]
        elif kind == "Conv" and not layers and operands[0].numel() == 1:
            scale, shift = scale * operands[0], shift * operands[0] + operands[1]
        elif kind == "Conv":
            outputs, inputs, *size = operands[0].shape
            layer = nn.Conv2d(inputs, outputs, size, given["strides"], given["pads"][:2])
            layers.append(_holding(layer, *operands))
        elif kind == "Transpose":
            now = model(torch.zeros(shape))
            order = torch.arange(now.numel()).reshape(now.shape).permute(given["perm"]).flatten()
        elif kind in ("Flatten", "Reshape"):
            layers.append(nn.Flatten())
        elif kind == "Gemm" and given.get("transB"):
            weight = operands[0] if order is None else operands[0][:, order.argsort()]
            layers.append(_holding(nn.Linear(*weight.shape[::-1]), weight, operands[1]))
            order = None
        elif kind in ("Relu", "Sigmoid", "Add"):
            layers.append({"Relu": nn.ReLU, "Sigmoid": nn.Sigmoid, "Add": nn.Identity}[kind]())
        else:
            raise ValueError(f"{path}: this benchmark cannot give auto_LiRPA its {kind}")
        if len(layers) > len(model.sources):
            model.sources.append([places.get(x, 0) for x in node.input if x not in known])
        places[node.output[0]] = len(layers)
    return lambda x: scale * x + shift, model.eval(), shape[1:]


def _holding(layer: nn.Module, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer
