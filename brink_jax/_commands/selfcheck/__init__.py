"""`brink selfcheck`: does this device compute as the proofs and the HDC models assume?"""

import sys

import jax
import numpy as np

import zono_jax
from hdc_jax import _measuring as hdc

from ... import _bundled
from ..._formats.data import load_dataset
from ..._results import Gate, Outcome, Section, Table
from ..._runner import Runner
from . import throughput

_INPUTS = 24


def run(*, seed: int, timed: bool) -> Outcome:
    """Every check, on the default device, and with `timed` the rates of its work."""
    runner, device = Runner(), jax.local_devices()[0].device_kind
    print(f"Checking the arithmetic and the bounds of {device}", file=sys.stderr)
    checks = zono_jax.measure_allowances(seed)
    print("Checking HDC against NumPy", file=sys.stderr)
    data = load_dataset(_bundled.MNIST_TEST).first(_INPUTS)
    with runner.timed():
        checks |= hdc.checks(data.x, np.asarray(data.y), seed)
    rates = {}
    if timed:
        print("Measuring throughput", file=sys.stderr)
        rates = throughput.rates(runner)

    failed = [name for name, share in checks.items() if not share <= 1]  # which NaN does too
    headline = f"All {len(checks)} checks pass on {device}."
    if failed:
        headline = (
            f"{len(failed)} of {len(checks)} checks FAIL on {device}: {', '.join(failed)}. "
            "Do not rely on the results that depend on them."
        )
    rows = [[name, share, "FAIL" if name in failed else "pass"] for name, share in checks.items()]
    note = (
        "Each figure is the worst error seen, as a share of what is allowed for; 1 is the limit. "
        "Where no error is allowed, it is 0, or infinite."
    )
    sections: list[Section] = [
        Table("Checks", ["check", "share of allowance", "result"], rows, note)
    ]
    if rates:
        sections.append(Table("Throughput", ["work", "rate"], list(rates.items())))
    summary = {"total": len(checks), "passed": len(checks) - len(failed), "failed": failed}
    return Outcome(
        headline,
        summary | {"checks": checks} | rates | runner.timing,
        columns=dict(zip(("check", "error", "result"), zip(*rows, strict=True), strict=True)),
        sections=sections,
        gate=Gate(missed="the self-check failed" if failed else ""),
    )
