"""Each feature from Python and from the command, on a small input and on one ten times as large.

    python benchmarks/features.py [NAME ...] [--peers PYTHON]

The models and rows are not those of the other benchmarks. A command is a whole process, and runs
twice: first it compiles, and then it finds its programs in the cache. Python's time is that of a
second call. A peer has its model loaded. PYTHON has the peers that this interpreter lacks. With
BRINK_BENCH_CPU_TIME set, all times are CPU seconds.
"""

import argparse
import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from hdtest_accuracy import SHARED, idx_splits
from speed import clock

import brink_jax

NETS = SHARED.parent / "verification" / "nets"
DENSE, DEEPER = "mnist-net_256x2.onnx", "mnist-net_256x4.onnx"


class Call(NamedTuple):
    """A command's words, its arguments, and the peer's function in `feature_peers` with its own."""

    command: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    peer: tuple[Any, ...] = ()


def copy_network(name: str) -> None:
    """It then takes a batch of images, as the peers need."""
    model = onnx.load(NETS / name)
    image = onnx.helper.make_tensor_value_info(model.graph.input[0].name, 1, ["n", 1, 28, 28])
    model.graph.input[0].CopyFrom(image)
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, name)


def function_of(command: str) -> Any:
    """Not every command's function is exported."""
    name = command.replace(" ", "_")
    return getattr(importlib.import_module(f"brink_jax._api.{name}"), name)


def digits(count: int) -> str:
    """A file of MNIST's last training images."""
    if not Path(path := f"digits{count}.npz").exists():
        data = idx_splits(SHARED / "mnist", "mnist")[0]
        np.savez(path, x=data.x[-count:], y=data.y[-count:])
    return path


def hdc_model() -> str:
    """The file of a model with level values."""
    if not Path(path := "hdc.safetensors").exists():
        function_of("train hdc")(digits(2000), values="level", out=path)
    return path


def certify(count: int) -> Call:
    return Call(
        "certify", (DENSE, digits(count)), {"eps": 0.01}, ("fast_lin", DENSE, digits(count), 0.01)
    )


def attack(count: int) -> Call:
    options = {"eps": 0.05, "method": "attack"}
    return Call("certify", (DENSE, digits(count)), options, ("pgd", DENSE, digits(count), 0.05))


def certify_hdc(count: int) -> Call:
    return Call("certify", (hdc_model(), digits(count)), {"eps": 1 / 255})


def trees(count: int) -> Call:
    import onnxmltools
    import pandas as pd
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from trees import MOVES, adult

    train, labels, _ = adult()
    model = xgboost.XGBClassifier(n_estimators=150, max_depth=7, n_jobs=1)
    model.fit(train.to_numpy()[:10_000], labels[:10_000]).save_model("trees.json")
    kinds = [("rows", FloatTensorType([None, train.shape[1]]))]
    onnx.save(onnxmltools.convert_xgboost(model, initial_types=kinds), "trees.onnx")
    pd.Series(MOVES).rename_axis("feature").to_frame("move").assign(kind="whole").to_csv(
        "moves.csv"
    )
    train[-count:].to_csv(rows := f"rows{count}.csv", index=False)
    options = {"features": "moves.csv", "labels": "none"}
    return Call("certify", ("trees.onnx", rows), options, ("veritas", "trees.json", rows))


def verify(count: int) -> Call:
    query = NETS.parent / "vnnlib" / "acasxu" / "prop_3.vnnlib"
    networks = sorted((NETS / "acasxu").glob("*_[2-5]_?_batch*"))[:count]
    Path(path := f"list{count}.csv").write_text("".join(f"{n},{query},60\n" for n in networks))
    return Call("verify", (path,), {})


def fuzz(count: int) -> Call:
    options = {"strategy": "auto", "norm": "linf", "max_distance": 1, "max_queries": 50}
    return Call("fuzz", (DENSE, digits(count)), options, ("forward", DENSE, 50 * count))


def fuzz_hdc(count: int) -> Call:
    return Call("fuzz", (hdc_model(), digits(count)), {"max_iterations": 5})


def boundary(count: int) -> Call:
    return Call("boundary", (DENSE,), {"classes": (3, 8), "per_class": count, "max_queries": 50})


def compare(count: int) -> Call:
    return Call("compare", (DENSE, DEEPER, digits(count)), {"eps": 0.01})


def replay(count: int) -> Call:
    brink_jax.fuzz(
        DENSE, digits(count), strategy="gauss:64", max_iterations=5, out=(path := f"found{count}")
    )
    return Call("replay", (path, DENSE), {})


def harden(count: int) -> Call:
    return Call(
        "harden", (hdc_model(), digits(count)), {"max_iterations": 5, "out": "new.safetensors"}
    )


def train_hdc(count: int) -> Call:
    return Call(
        "train hdc", (digits(count),), {"out": "new.safetensors"}, ("torchhd", digits(count))
    )


def train_classifier(count: int) -> Call:
    return Call("train classifier", (digits(count),), {"epochs": 1, "out": "new.safetensors"})


#: Each feature, and the size of its small input.
FEATURES: dict[Callable[[int], Call], int] = {
    **{certify: 100, attack: 100, certify_hdc: 20, trees: 100, verify: 1, fuzz: 100},
    **{fuzz_hdc: 100, boundary: 1, compare: 100, replay: 100, harden: 50},
    **{train_hdc: 5000, train_classifier: 500},
}


def in_python(call: Call) -> float:
    """The seconds of the function, from its files to its results."""
    function = function_of(call.command)
    options = call.options | ({"overwrite": True} if "out" in call.options else {})
    return clock.once(lambda: function(*call.arguments, **options))[1]


def as_command(call: Call) -> float:
    """The seconds of the process."""
    words = [sys.executable, "-m", "brink_jax", *call.command.split(), *map(str, call.arguments)]
    for name, value in call.options.items():
        words += [f"--{name.replace('_', '-')}", ",".join(map(str, np.atleast_1d(value)))]
    words += ["--overwrite"] * ("out" in call.options)
    before = sum(os.times()[2:4])
    seconds = clock.once(lambda: subprocess.run(words, capture_output=True, check=True))[1]
    return sum(os.times()[2:4]) - before if clock.CPU_TIME in os.environ else seconds


def by_peer(python: str, call: Call) -> tuple[str, float] | None:
    """Its name and seconds, or None if there is none, or it is not installed."""
    if not call.peer:
        return None
    words = [
        python,
        Path(__file__).with_name("feature_peers.py"),
        json.dumps(call.peer, default=str),
    ]
    return json.loads(subprocess.check_output(words).splitlines()[-1])


def row(feature: Callable[[int], Call], python: str) -> str:
    """The times for the small input and the large one."""
    sizes = FEATURES[feature], 10 * FEATURES[feature]
    with contextlib.redirect_stderr(io.StringIO()):
        calls = list(map(feature, sizes))
        first, again = zip(*((as_command(call), as_command(call)) for call in calls), strict=True)
        calling = [min(in_python(call), in_python(call)) for call in calls]
    cells = [f"{small:.2f}, {large:.2f}" for small, large in (first, again, calling)]
    peer = by_peer(python, calls[1])
    cells += [f"{peer[0]}, {peer[1]:.2f}", f"{peer[1] / calling[1]:.1f}×"] if peer else ["", ""]
    name = feature.__name__.replace("_", " ")
    return f"| {name} | {sizes[0]:,} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    args, known = parser.parse_args(), {feature.__name__: feature for feature in FEATURES}
    if unknown := set(args.names) - set(known):
        parser.error(f"{unknown.pop()} is none of {', '.join(known)}")
    print("| Feature | Small | First command | Next command | Python | Peer | Ratio |")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        for name in (DENSE, DEEPER):
            copy_network(name)
        for name in args.names or known:
            try:
                print(row(known[name], args.peers), flush=True)
            except ModuleNotFoundError as error:
                print(f"| {name} | It needs {error.name} |")


if __name__ == "__main__":
    main()
