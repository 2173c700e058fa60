"""Compiles the entry points for an accelerator that is not here. Nothing is run.

    python .ci/compile_for.py cuda [WORD..]    lowers them for CUDA
    python .ci/compile_for.py tpu --lower      lowers them for a TPU, which needs no libtpu
    .ci/tpu-check [--all] [--record] [WORD..]  compiles them with the TPU compiler, for a v5e

Words choose the entries whose names hold one of them. To compile everything for a TPU takes longer
than CI has. So tpu_passed.json holds a hash of each program that passed, and of the compiler's
version, and a program with the same hash is only lowered.
"""

import argparse
import functools
import hashlib
import importlib.metadata
import json
import re
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax

#: Those of a v5e:2x2. As many CPU devices stand in for them, and an import below makes an array.
CHIPS = 4
jax.config.update("jax_num_cpu_devices", CHIPS)

from entry_points import ENTRIES  # noqa: E402
from slices import ON_SLICE  # noqa: E402

#: What a v5e chip offers to programs.
CHIP_BYTES = 15.75 * 2**30
PASSED = Path(__file__).with_name("tpu_passed.json")
MANUAL = Path(__file__).with_name("README.md")
_HEADER = "| Entry point | MiB on a v5e |\n|---|---|\n"
NAMES = [*ENTRIES, *ON_SLICE]


def lower_for(platform: str, name: str) -> str:
    if name in ON_SLICE:
        lowered = ON_SLICE[name](jax.devices("cpu")).lower(lowering_platforms=(platform,))
        if f"num_partitions = {CHIPS} " not in lowered.as_text():
            raise ValueError(f"the program is not split over {CHIPS} devices")
        return f"lowered for a mesh of {CHIPS}"
    function, arguments = ENTRIES[name]()
    jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    return "lowered"


def tpu_compiler(*, everything: bool, record: bool) -> Callable[[str], str]:
    # libtpu asks a cloud's metadata service about the machine, so it may not have a network.
    if {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0", "ip6tnl0"}:
        sys.exit("This process has a network. Start the check with .ci/tpu-check.")
    from jax.experimental import topologies

    devices = topologies.get_topology_desc("v5e:2x2", "tpu").devices
    chip = jax.sharding.SingleDeviceSharding(devices[0])
    passed = json.loads(PASSED.read_text("utf-8"))

    def lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        def placed(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=chip)

        return jax.jit(function).lower(*jax.tree.map(placed, arguments))

    def compile_for_tpu(name: str) -> str:
        # What JAX has cached from other entries would show in the program's text.
        jax.clear_caches()
        lowered = ON_SLICE[name](devices).lower() if name in ON_SLICE else lower(*ENTRIES[name]())
        text = importlib.metadata.version("libtpu") + lowered.as_text()
        digest = hashlib.sha256(text.encode()).hexdigest()
        if is_new := everything or passed.get(name, {}).get("sha256") != digest:
            passed[name] = {"sha256": digest, **measured(lowered.compile())}
        if record:
            store({name: passed[name] for name in NAMES if name in passed})
        figures = "{mebibytes:,} MiB, {cycles:,} cycles".format_map(passed[name])
        return f"{'compiled' if is_new else 'unchanged'}, {figures}"

    # The compiler does run, and the check can fail: 64 GiB do not fit.
    try:
        measured(lower(jax.lax.sin, (jax.ShapeDtypeStruct((2**17, 2**17), "float32"),)).compile())
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            return compile_for_tpu
        raise
    sys.exit("The TPU compiler accepted a program that cannot fit.")


def store(passed: dict[str, Any]) -> None:
    """Writes the record, and its figures as the manual's table."""
    PASSED.write_text(json.dumps(passed, indent=2, ensure_ascii=False) + "\n", "utf-8")
    rows = "".join(f"| {name} | {figures['mebibytes']:,} |\n" for name, figures in passed.items())
    above, header, below = MANUAL.read_text("utf-8").partition(_HEADER)
    MANUAL.write_text(above + header + rows + below[below.index("\n\n") + 1 :], "utf-8")


def measured(program: Any) -> dict[str, int]:
    """Its memory, and the compiler's estimate of cycles, in which each loop counts once."""
    use = program.memory_analysis()
    need = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    need += use.generated_code_size_in_bytes - use.alias_size_in_bytes
    if need > CHIP_BYTES:
        raise MemoryError(f"needs {need / 2**30:.1f} GiB")
    cycles = re.findall(r'"estimated_cycles":"(\d+)"', program.as_text())
    return {"mebibytes": -(-need // 2**20), "cycles": sum(map(int, cycles))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=("tpu", "cuda"))
    parser.add_argument("words", nargs="*")
    parser.add_argument("--lower", action="store_true", help="compile nothing")
    parser.add_argument("--all", action="store_true", help="compile unchanged programs too")
    parser.add_argument(
        "--record", action="store_true", help=f"update {PASSED.name} and the manual"
    )
    given = parser.parse_intermixed_args()
    backend = {"cuda": "gpu", "tpu": "tpu"}[given.target]
    check = functools.partial(lower_for, given.target)
    if given.target == "tpu" and not given.lower:
        check = tpu_compiler(everything=given.all, record=given.record)
    names = dict.fromkeys(name for word in given.words or [""] for name in NAMES if word in name)
    failures = 0
    # The cores choose their constants and formulations by the default backend.
    with mock.patch.object(jax, "default_backend", return_value=backend):
        for name in names:
            start = time.process_time()
            try:
                result = check(name)
            except Exception:
                traceback.print_exc()
                result, failures = "FAILED", failures + 1
            print(f"{name}: {result} ({time.process_time() - start:.0f} CPU s)", flush=True)
    print(f"{given.target}: {len(names) - failures} of {len(names)} entry points pass")
    return int(failures > 0 or not names)


if __name__ == "__main__":
    sys.exit(main())
