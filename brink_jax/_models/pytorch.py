"""A PyTorch module as a classifier: exported to ONNX, and else run as a black box."""

import contextlib
import copy
import importlib.util
import io
import logging
import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import onnx
import torch  # type: ignore[import-not-found,unused-ignore]

from .._base.blame import one_line
from .._base.errors import InputError, Unsupported
from .._formats.data.pixels import show
from .._formats.onnx import import_network
from .adapted import Adapted, Choices, count_classes, deferred, pick
from .black_box import BlackBox
from .graphs import adapt_sized
from .layout import Layout
from .outputs import Reading

_PROBES = 3
#: How far an export may lie from its module, as a share of the largest output.
_AGREEMENT = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_AGREEMENT_IN_FLOAT32 = 1e-3


class _Picked(torch.nn.Module):
    def __init__(self, module: Any, output: str | None) -> None:
        super().__init__()
        self.module, self.output = module, output

    def forward(self, x: Any) -> Any:
        return pick(self.module(x), self.output)


def adapt_module(module: Any, choices: Choices) -> Adapted:
    """It is copied, so the user's own stays in its mode and on its device."""
    try:
        with torch.no_grad():
            ours = _Picked(copy.deepcopy(module), choices.output).cpu().eval()
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"it cannot be copied ({one_line(error)}). Export it with torch.onnx.export, and give "
            "the file."
        ) from error
    return deferred(lambda shape: _adapt(ours, shape, choices))


def _adapt(module: _Picked, shape: tuple[int, ...], choices: Choices) -> Adapted:
    layout, example, result = _find_input(module, shape, choices.layout)
    assert layout.own is not None
    order = f" in {layout.order.upper()} order" * (len(shape) == 3)
    rules = {"layout": f"{show(layout.own)}{order}, the first form that the module runs on"}

    def run(xs: np.ndarray) -> np.ndarray:
        xs = torch.tensor(xs if example.is_floating_point() else np.rint(xs)).to(example.dtype)
        with torch.no_grad():  # One at a time, as it was exported.
            return np.stack([_as_numpy(module(x[None])).reshape(-1) for x in xs])

    try:
        exported = _export(module, example)
        network = import_network(exported)
        probes = np.random.default_rng(0).random((_PROBES, *layout.own), np.float32)
        probes = probes if example.is_floating_point() else np.rint(probes).astype(np.int32)
        with jax.default_matmul_precision("highest"):
            found = np.asarray(jax.jit(lambda f, xs: jax.vmap(f)(xs))(network, probes))
        expected = run(probes)
        allowed = _AGREEMENT.get(example.dtype, _AGREEMENT_IN_FLOAT32) * np.abs(expected).max()
        if not np.allclose(found.reshape(expected.shape), expected, rtol=0, atol=allowed):
            raise Unsupported("its export to ONNX gives other outputs than it does")
        adapted = adapt_sized(exported, choices, (layout, rules["layout"]), run)
    except Unsupported as refusal:
        if not result.is_floating_point():
            raise InputError("it returns labels. Have it return a score for each class.") from None
        n_classes = count_classes(tuple(result.shape), choices.outputs)
        rules["runtime"] = f"PyTorch: {str(refusal).rstrip('.')}"
        box = BlackBox(run, result.numel(), Reading("values"))
        return Adapted(box, layout, choices.reading, n_classes, rules)
    rules["export"] = f"to ONNX in eval mode, and checked against the module on {_PROBES} probes"
    return adapted._replace(layout=layout, rules=rules | adapted.rules)


def _as_numpy(y: Any) -> np.ndarray:
    return (y.float() if y.is_floating_point() else y).numpy()


def _find_input(
    module: _Picked, shape: tuple[int, ...], order: str | None
) -> tuple[Layout, Any, Any]:
    """The first form of an input of `shape` that the module runs on, an example and its result."""
    forms, order = [shape], order or "chw"
    if len(shape) == 3:
        forms = [(shape[2], *shape[:2]) if order == "chw" else shape]
        forms += [shape[:2]] * (shape[2] == 1)
    forms += [(math.prod(shape),)] if len(shape) > 1 else [(1, *shape), (*shape, 1)]
    floats = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    errors = []
    for dtype in (floats, torch.int64):
        for form in forms:
            example = torch.zeros((1, *form), dtype=dtype)
            try:
                with torch.no_grad():
                    return Layout(form, order, shape), example, module(example)
            except InputError:
                raise
            except Exception as error:  # The user's code may raise anything.
                errors.append(error)
    raise InputError(
        f"it failed on a batch of {show((1, *forms[0]))} ({type(errors[0]).__name__}: "
        f"{one_line(errors[0])}). Check --shape and --layout. A module has to take one tensor; "
        "export one that takes several with torch.onnx.export, and give the file."
    ) from errors[0]


def _export(module: _Picked, example: Any) -> onnx.ModelProto:
    try:
        with _quietly():
            if isinstance(module.module, torch.jit.ScriptModule) and module.output is None:
                module = module.module  # It holds all its branches, for the older exporter alone.
            elif importlib.util.find_spec("onnxscript") is not None:
                program = torch.onnx.export(module, (example,), dynamo=True, verbose=False)
                return program.model_proto
            else:
                # The older exporter would follow only the branch that the example takes, so this
                # has to refuse a module whose branches depend on its input.
                torch.export.export(module, (example,))
            file = io.BytesIO()
            torch.onnx.export(module, (example,), file, dynamo=False)
            return onnx.ModelProto.FromString(file.getvalue())
    except Exception as error:
        cause = (str(error.__cause__ or error).strip().splitlines() or [""])[0]
        if "data-dependent" in cause:
            cause = "it branches on its input's values, which torch.where would avoid"
        raise Unsupported(
            f"it cannot be exported to ONNX ({one_line(Exception(cause))})"
        ) from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter writes pages about itself, of which a refusal keeps the cause."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(level)
