import atexit
import gc
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# onnxruntime reports usage unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Workers and subprocesses share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    # One cache for the session and its subprocesses, and not the user's own.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache = tempfile.mkdtemp(prefix="brink-programs-")
    jax.config.update("jax_compilation_cache_dir", cache)
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
IS_PINNED = jax.__version__.startswith("0.10.")
if IS_PINNED:
    # Most of the tests' time is compiling, and these more than halve it. An unknown flag is fatal,
    # so the other versions of JAX run with XLA's defaults.
    quick = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=2"
    # The workers fill the cores already, so a program that is split among threads only costs more.
    os.environ.setdefault("XLA_FLAGS", f"{quick} --xla_cpu_parallel_codegen_split_count=1")
jax.config.update("jax_numpy_rank_promotion", "raise")
# As the command does: tracing makes millions of objects, and source lines that nothing here reads.
gc.set_threshold(100_000)
jax.config.update("jax_traceback_in_locations_limit", 0)
# A job that a shell starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
#: These compile many programs, and run each for a moment. Unoptimised, they compile in a third of
#: the time. No test of zono_jax may be here, since its bounds have to cover what LLVM does.
UNOPTIMISED = re.compile(
    r"tests/(mimicry_jax/|hdc_jax/test_(encoding|fuzzing|model)"
    r"|brink_jax/test_(boundary|nvidia|onnx_op))"
)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A hook, so that it covers a module's fixtures too. The slow tests stay optimised."""
    is_quick = IS_PINNED and jax.default_backend() == "cpu" and not item.get_closest_marker("slow")
    is_unoptimised = bool(is_quick and UNOPTIMISED.match(item.nodeid))
    jax.config.update("jax_disable_most_optimizations", is_unoptimised)
    # The long runs and the manual's examples have JAX's default, as most users do.
    is_long = item.get_closest_marker("slow") or item.get_closest_marker("examples")
    jax.config.update("jax_numpy_dtype_promotion", "standard" if is_long else "strict")


@pytest.fixture(scope="session", autouse=True)
def _precise_references():
    """An accelerator multiplies float32 matrices coarsely by default, too much so for a reference.

    This would hide a function that forgets to ask for precision itself. So the `brink` fixture
    undoes it, and test_entry_points.py looks at the precision of every product.
    """
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED
