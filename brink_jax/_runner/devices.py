"""Spreads a function of one chunk over local devices, in chunks that fit their memory."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .._base.cores import cores
from .._base.errors import ResourceError
from .rows import PyTree

Programs = TypeVar("Programs", bound=Sequence[Any])

_AXIS = "examples"
#: More would wait for Python's lock.
_MOST_THREADS = 4
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class DeviceGroup:
    """Devices that each take `width` examples of a chunk."""

    def __init__(self, devices: Sequence[Any], width: int) -> None:
        self.devices, self.width, self.size = devices, width, width * len(devices)
        self.whole: Any
        self.split: Any
        if len(devices) == 1:
            self.whole = self.split = jax.device_put(np.zeros(()), devices[0]).sharding
        else:
            mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
            self.whole = NamedSharding(mesh, PartitionSpec())
            self.split = NamedSharding(mesh, PartitionSpec(_AXIS))

    def jit(self, function: Callable[[PyTree, PyTree], PyTree]) -> Any:
        """`function(whole, split)`, where each device sees its own rows of `split`."""
        if len(self.devices) > 1:
            function = jax.shard_map(
                function,
                mesh=self.split.mesh,
                in_specs=(self.whole.spec, self.split.spec),
                out_specs=self.split.spec,
                check_vma=False,
            )
        return jax.jit(function, in_shardings=(self.whole, self.split), out_shardings=self.split)


def assemble(
    devices: Sequence[Any],
    count: int,
    limit: int,
    memory: int | None,
    build: Callable[[DeviceGroup], Programs],
) -> tuple[DeviceGroup, Programs]:
    """The widest group for `count` examples whose programs, from `build`, fit in memory."""
    budget = memory or _budget(devices)
    while True:
        group = group_for(devices, count, limit)
        try:
            programs = build(group)
            need = max(map(_bytes_needed, programs))
        except jax.errors.JaxRuntimeError as error:
            # A TPU's compiler refuses a program that is too large.
            if not is_out_of_memory(error) or group.width == 1:
                raise
            limit = group.width // 2
            continue
        # The budget is cautious, so a single example is tried in any case.
        if need <= budget or group.width == 1:
            return group, programs
        limit = max(1, int(0.9 * group.width * budget / need))


def at_once(program: Any, group: DeviceGroup, memory: int | None) -> int:
    """How many threads may run it side by side. On a CPU, most of its steps use one core."""
    if len(group.devices) > 1 or group.devices[0].platform != "cpu":
        return 1
    room = (memory or _budget(group.devices)) // max(_bytes_needed(program), 1)
    return max(min(cores(), _MOST_THREADS, int(room)), 1)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether XLA or NumPy failed to allocate."""
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


@contextlib.contextmanager
def allocating(label: str) -> Iterator[None]:
    """Inside, a failure to allocate is a `ResourceError`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            advice = "try a smaller --batch-size, or chunk"
            raise ResourceError(f"out of memory while {label}; {advice}") from error
        raise


def group_for(devices: Sequence[Any], count: int, limit: int) -> DeviceGroup:
    # As many chunks as the limit asks for, but evenly filled, so that little is padding. While
    # each device gets a chunk, their number does not change the width, nor therefore the rounding.
    chunks = max(-(-count // limit), len(devices) * jax.process_count())
    width = -(-count // chunks)
    return DeviceGroup(devices[: -(-count // (width * jax.process_count()))], width)


def _bytes_needed(program: Any) -> int:
    if hasattr(program, "legs"):
        return sum(map(_bytes_needed, program.legs))
    if (use := program.memory_analysis()) is None:
        return 0
    return use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes


def _budget(devices: Sequence[Any]) -> float:
    """The bytes that a program may take on each device."""
    if "bytes_limit" in (stats := devices[0].memory_stats() or {}):
        return 0.8 * (stats["bytes_limit"] - stats.get("bytes_in_use", 0))
    if not hasattr(os, "sysconf"):
        return 2**32 / len(devices)
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    texts = (path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.exists())
    return 0.4 * min(limits + [int(text) for text in texts if text.isdigit()]) / len(devices)
