"""The runner's own programs, as it spreads them over the chips of a slice."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from entry_points import MNIST, SEEDS, hdc

import hdc_jax
from brink_jax._runner.devices import DeviceGroup
from brink_jax._runner.lanes import Search
from brink_jax._runner.rows import Batch
from brink_jax._runner.runner import input_keys, trace_map, trace_turn


def seeds() -> Batch:
    return Batch((input_keys(0, SEEDS), np.zeros((SEEDS, *MNIST), np.uint8)))


def predicting(devices: Sequence[Any]) -> Any:
    group = DeviceGroup(devices, SEEDS // len(devices))
    return trace_map(lambda model, each: hdc_jax.predict(model, each[1]), hdc(), seeds(), group)


def fuzzing(devices: Sequence[Any]) -> Any:
    fuzzer, group = hdc_jax.Fuzzer(), DeviceGroup(devices, 64)
    search = Search(
        lambda model, each: fuzzer.init(each[0], model, each[1]), fuzzer.step, fuzzer.result, 1
    )
    return trace_turn(search, hdc(), trace_map(search.init, hdc(), seeds(), group), group)


ON_SLICE: dict[str, Callable[[Sequence[Any]], jax.stages.Traced]] = {
    "Runner.map on four chips: HDC predict, 4,096 images": predicting,
    "Runner.lanes on four chips: fuzz, 256 lanes": fuzzing,
}
