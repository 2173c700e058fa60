"""An ONNX graph as a classifier: imported where it can be, and else through onnxruntime."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from .._base.blame import listed
from .._base.errors import InputError, Unsupported
from .._formats.data.pixels import show
from .._formats.onnx import Network, Runtime, find_difference, import_network, signature
from .._formats.onnx.functions import inlined
from .._formats.onnx.heads import Graph, find_head
from .._formats.onnx.labels import Decision, find_decision
from .._formats.onnx.levels import find_rescaling
from .._formats.onnx.nodes import ancestors
from .._formats.onnx.texts import Spelling, reads_prose, with_codes
from .adapted import TEXT, Adapted, Choices, count_classes, deferred
from .black_box import BlackBox
from .judge import Batched, Judge
from .layout import Layout, find_layout, fitting_layout
from .outputs import Reading
from .table_inputs import find_schema, spellings_of
from .tokens import find_roles

#: A graph that ends in one of these has normalised its outputs only if it holds a softmax.
_UNBOUNDED = {"Gemm", "MatMul", "Conv", "Add", "Relu", "LinearClassifier", "LinearRegressor"}
_OPEN = Layout(None, "hwc", None)


def adapt_graph(model: onnx.ModelProto, choices: Choices) -> Adapted:
    model = inlined(model)
    _decision(Graph(model), choices)  # A wrong --output is refused before any data is read.
    if (sizes := signature.open_sizes(model.graph)) is None:
        return adapt_sized(model, choices)

    def for_shape(shape: tuple[int, ...]) -> Adapted:
        layout = fitting_layout(sizes, shape, choices.layout)
        assert layout.own is not None
        rule = f"{show(layout.own)}, from the data, since the file leaves sizes open"
        return adapt_sized(signature.with_sizes(model, layout.own), choices, (layout, rule))

    return deferred(for_shape)


def adapt_sized(
    model: onnx.ModelProto,
    choices: Choices,
    settled: tuple[Layout, str] | None = None,
    original: Batched | None = None,
) -> Adapted:
    """For a graph with fixed sizes. `settled` is its layout with the reason, if that is known.

    `original` is what the graph was exported from, with one output. It is then the judge, and a
    graph that cannot be imported raises `Unsupported`.
    """
    graph, inputs = Graph(model), signature.find_inputs(model.graph)
    decision = _decision(graph, choices)
    if reads_prose(model.graph):
        adapted, _ = _in_runtime(graph, decision, choices, "it takes text", {})
        has_names = len(decision.classes or ()) == adapted.n_classes
        return adapted._replace(layout=TEXT, classes=decision.classes if has_names else None)
    schema = find_schema(model.graph, inputs)
    spellings = spellings_of(inputs, schema, choices.texts)
    try:
        adapted, shapes = _imported(graph, decision, choices, original, spellings)
    except Unsupported as refusal:
        if original is not None:
            raise
        try:
            adapted, shapes = _in_runtime(graph, decision, choices, str(refusal), spellings)
            adapted.model.takes_missing = bool(schema and schema.takes_missing)
        except InputError as error:
            raise type(error)(f"{refusal}\n{error}") from error
    layout, rule = settled or _layout(model, inputs, shapes, choices.layout)
    rules = {"layout": rule} | adapted.rules
    if whole := [value.name for value in inputs if value.type_name in ("int32", "int64", "bool")]:
        rules["whole_numbers"] = f"values are rounded to the nearest for {listed(whole)}"
    features = [
        value.name if math.prod(shape) == 1 else f"{value.name}[{i}]"
        for value, shape in zip(inputs, shapes, strict=True)
        for i in range(math.prod(shape) if len(inputs) > 1 else 0)
    ]
    classes = decision.classes
    return adapted._replace(
        layout=layout,
        rules=rules,
        classes=classes if classes and len(classes) == adapted.n_classes else None,
        features=tuple(features) or None,
        roles=find_roles(model.graph, inputs, shapes),
        rescaling=find_rescaling(graph, inputs[0]) if len(inputs) == 1 else None,
        schema=schema,
    )


def _decision(graph: Graph, choices: Choices) -> Decision:
    """The file's own, unless the user asks about its values or gives a threshold for them."""
    file, is_regressor = graph.model.graph, choices.outputs == "values"
    if not is_regressor and choices.threshold is None:
        decision = find_decision(graph, choices.output)
        if choices.outputs != "tags" or decision.rule == "positive":
            return decision
    scores = signature.only_output(signature.find_outputs(file, choices.output))
    return Decision(scores, classes=None if is_regressor else signature.find_classes(file))


def _imported(
    graph: Graph,
    decision: Decision,
    choices: Choices,
    original: Batched | None,
    spellings: dict[str, Spelling],
) -> tuple[Adapted, list[tuple[int, ...]]]:
    """All but the layout, and the shape of each input."""
    if decision.scores is None:
        raise InputError(
            f"its output {decision.label} holds labels, and Brink cannot see the scores that they "
            "come from. Export the model with its scores, and pick them with --output NAME."
        )
    model, has_tags = graph.extended(), choices.outputs == "tags"

    def imported(output: str) -> Network:
        return import_network(with_codes(model, spellings, output), output)

    if decision.label and decision.rule is None:
        imported(decision.scores)  # An operator that we lack is the plainer cause.
        raise Unsupported(
            f"Brink cannot follow how its label {decision.label} comes from its scores. To take "
            f"the largest score for the label, give --output {decision.scores}."
        )
    is_kept = choices.outputs == "values" or choices.threshold is not None
    head = None if is_kept else find_head(graph, decision.scores, decision.rule == "positive")
    network, tensor = None, decision.scores
    if head is not None:
        network = imported(head.logits)
        (port,) = network.outputs
        has_tags |= decision.rule == "positive" and port.size > 1
        if choices.outputs == "logits" and port.size == 1 and not decision.label:
            raise InputError(f"it ends in a {head.name}, so leave out --outputs logits.")
        is_wanted = choices.outputs != "logits" or decision.label is not None
        if is_wanted and head.keeps_decision(port.whole, has_tags):
            tensor = head.logits
        else:
            network = head = None
    network = network or imported(tensor)
    (port,) = network.outputs
    if port.dtype in ("int32", "bool") and decision.label is None:
        raise InputError(
            f"its output {port.name} holds {'labels' if port.dtype == 'int32' else 'booleans'}, "
            "and not scores. Export the model with its scores, and pick them with --output NAME."
        )
    has_tags |= decision.rule == "positive" and port.size > 1
    kind = "tags" if has_tags else "logits"
    reading, rule = choices.reading, choices.rule
    if head is not None:
        coarse = {"float16", "bfloat16"}.intersection(network.origin.other_floats)
        unit = max((float(jnp.finfo(name).eps) for name in coarse), default=0.0)
        reading, rule = (
            Reading(kind, None, head.name, unit),
            f"{kind}, before its final {head.name}",
        )
    elif decision.label is not None:
        reading, rule = Reading(kind, 0.0 if has_tags else None), f"{kind}: {decision.why}"
    elif reading == Reading() and port.size > 1 and (last := _unbounded_end(graph, tensor)):
        reading, rule = Reading("logits"), f"logits, since it ends in {last}"

    final = decision.label or decision.scores
    judge = _judge(model, network, tensor, final, decision, original, spellings)
    if decision.rule == "largest":
        _check_one_label(judge, network, decision)
    is_plain = {each.dtype for each in (*network.inputs, port)} == {"float32"}
    adapted = Adapted(
        network if is_plain and len(network.inputs) == 1 else _OnRow(network, bool(spellings)),
        _OPEN,
        reading,
        count_classes(port.shape, reading.outputs),
        {"outputs": rule} if rule else {},
        judge=judge,
    )
    return adapted, [each.shape for each in network.inputs]


def _unbounded_end(graph: Graph, scores: str) -> str | None:
    """The last operator, if it shows that the scores are no probabilities."""
    last = graph.maker(scores, signature.FLOATS).op_type
    for node in ancestors(graph.model.graph, [scores]):
        is_transformed = any(a.name == "post_transform" and a.s != b"NONE" for a in node.attribute)
        if node.op_type == "Softmax" or is_transformed:
            return None
    return last if last in _UNBOUNDED else None


def _judge(
    model: onnx.ModelProto,
    network: Network,
    scores: str,
    final: str,
    decision: Decision,
    original: Batched | None,
    spellings: dict[str, Spelling],
) -> Judge:
    runtime = Runtime(model, [scores, final], spellings)

    def run(xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if original is None:
            return _or_nan(runtime, xs)
        own = np.asarray(original(xs))
        return own if scores == final else runtime(xs)[0], own

    @functools.cache
    def whole() -> Network:
        return import_network(model, final)

    def difference(xs: np.ndarray) -> str | None:
        found = find_difference(network, lambda xs: run(xs)[0], xs)
        if found is None and original is not None and scores != final and not decision.label:
            return find_difference(whole(), original, xs)
        return found

    weights = tuple(jax.tree.leaves(network))
    return Judge(run, decision.label is not None, decision.classes, difference, weights, runtime)


def _or_nan(runtime: Runtime, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the final output. An input that the runtime refuses gets NaN scores.

    So it does in the import, which reads NaN for an index outside its table.
    """
    try:
        scores, final = runtime(xs)
    except InputError:
        if len(xs) > 1:
            halves = [_or_nan(runtime, half) for half in np.array_split(xs, 2)]
            scores, final = map(np.concatenate, zip(*halves, strict=True))
        else:
            scores, final = runtime(np.zeros_like(xs))
            scores = np.full(scores.shape, np.nan, np.float32)
    return scores, final


def _check_one_label(judge: Judge, network: Network, decision: Decision) -> None:
    """An ArgMax over some of the scores' axes gives a label for each of the others."""
    _, labels = judge.run(np.zeros((1, sum(port.size for port in network.inputs)), np.float32))
    if labels.size > 1 and "TopK" not in decision.why:
        raise InputError(
            f"its output {decision.label} holds {labels.size} labels for one input. Pick another "
            "with --output NAME, or bound its values with brink certify --tolerance."
        )


def _in_runtime(
    graph: Graph, decision: Decision, choices: Choices, cause: str, spellings: dict[str, Spelling]
) -> tuple[Adapted, list[tuple[int, ...]]]:
    """As `_imported`, for a graph that only onnxruntime can run."""
    assert decision.scores is not None
    runtime = Runtime(
        graph.extended(), [decision.scores, decision.label or decision.scores], spellings
    )
    zeros = np.zeros((1, sum(map(math.prod, runtime.shapes))), np.float32)
    scores, final = runtime(zeros)
    if decision.rule is None and (scores.dtype.kind != "f" or final.size not in (1, scores.size)):
        raise InputError(
            f"Its output {decision.label or decision.scores} holds labels, and not a score for "
            "each class. Export the model with its scores, and pick them with --output NAME."
        )
    reading, rule, head = choices.reading, choices.rule, find_head(graph, decision.scores)
    if decision.label is not None:
        has_tags = final.size > 1 and decision.rule != "largest"
        reading = Reading("tags", 0.0) if has_tags else Reading("logits")
        rule = f"{reading.outputs}, in keeping with its label"
    if head is not None and head.name != "LogSoftmax" and decision.rule != "positive":
        is_share = graph.maker(decision.scores).op_type != "Log"
        is_choice = head.name == "Softmax" or scores.size == 1
        if is_share and is_choice and (decision.label or reading == Reading()):
            reading, rule = Reading("probabilities"), f"probabilities, from its final {head.name}"
    rules = {"runtime": f"onnxruntime: {cause.rstrip('.')}"} | ({"outputs": rule} if rule else {})
    if runtime.takes_levels:
        rules["pixels"] = "0–255, since its input is uint8"
    judge = Judge(runtime, decision.label is not None, decision.classes)
    n_classes = count_classes(runtime.output_shape(), reading.outputs)
    if decision.label is None:
        box = BlackBox(lambda xs: runtime(xs)[0], scores.size, Reading("values"), runtime.digest)
        box.shape = runtime.output_shape()
        return Adapted(box, _OPEN, reading, n_classes, rules), runtime.shapes
    own = functools.partial(judge.scores, reading=reading)
    box = BlackBox(own, n_classes, Reading("values"), runtime.digest)
    reading = reading if reading.outputs == "tags" else Reading("logits")
    return Adapted(box, _OPEN, reading, n_classes, rules), runtime.shapes


def _layout(
    model: onnx.ModelProto,
    inputs: Sequence[signature.Input],
    shapes: Sequence[tuple[int, ...]],
    given: str | None,
) -> tuple[Layout, str]:
    if len(inputs) == 1:
        return find_layout(shapes[0], given, str(model.producer_name))
    size = sum(map(math.prod, shapes))
    rule = f"a row of {size} values, with its inputs in turn: {listed(v.name for v in inputs)}"
    return Layout((size,), "hwc", (size,)), rule


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _OnRow:
    """A network from one row of floats, which holds its inputs in turn, to floats."""

    network: Network
    has_texts: bool = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        ports, row = self.network.inputs, x.reshape(-1)
        ends = itertools.accumulate(port.size for port in ports)
        parts = (
            row[end - p.size : end].reshape(p.shape) for p, end in zip(ports, ends, strict=True)
        )
        if self.has_texts:  # A missing one has the code -1.
            pairs = zip(parts, ports, strict=True)
            parts = (
                x if p.dtype == "float32" else jnp.where(jnp.isnan(x), -1, x) for x, p in pairs
            )
        y = self.network(*map(_typed, parts, (port.dtype for port in ports)))
        return y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(x.dtype)


def _typed(x: jax.Array, dtype: str) -> jax.Array:
    if dtype == "float32":
        return x
    return jnp.abs(x) > 0.5 if dtype == "bool" else jnp.round(x).astype(dtype)
