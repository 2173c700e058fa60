"""The cores under JAX as people write it. The table is in idioms.py."""

import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import hdc_jax
import mimicry_jax
import zono_jax

TABLE = Path(__file__).with_name("idioms.py")
#: These take no example: they run on the host, on a whole batch, or as a part of a search.
OTHERS = {
    *("allowances", "measure_allowances", "watching", "with_batch_statistics", "from_arrays"),
    *("preset", "fit_rule", "measures", "frechet_distance", "train_init", "train_step"),
    *("balanced_distance", "confidence_balance", "novelty", "near_photo", "as_generator"),
}


@pytest.mark.parametrize("core", [zono_jax, hdc_jax, mimicry_jax])
def test_the_table_has_every_public_function(core):
    covered = " ".join(runpy.run_path(str(TABLE))["ROWS"][core.__name__]).split()
    functions = {name for name in core.__all__ if inspect.isfunction(getattr(core, name))}
    assert functions - set(covered) <= OTHERS


@pytest.mark.versions
@pytest.mark.parametrize("core", ["zono_jax", "hdc_jax", "mimicry_jax"])
def test_each_function_under_each_idiom(core):
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(
        [sys.executable, TABLE, core], env=os.environ | devices, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    cells = json.loads(done.stdout)
    failures = [f"{cell}\n{failure}" for cell, failure in cells.items() if failure]
    assert cells
    assert not failures, "\n".join(failures)
