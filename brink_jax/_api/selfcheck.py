"""`brink selfcheck`."""

from typing import TYPE_CHECKING

from .command import command
from .groups import Seeded, ToFolder
from .options import option

if TYPE_CHECKING:
    from .._results import Outcome

_RATES = (
    *("float32_product_gflops", "int8_product_gops", "hdc_encodings_per_second"),
    *("fuzzed_inputs_per_second", "deepz_images_per_second", "generated_images_per_second"),
)


class Options(Seeded, ToFolder):
    throughput: bool = option(
        True, None, "Also time each kind of work.", flag="--throughput/--no-throughput"
    )


@command(figures=_RATES, resumes=False)
def selfcheck(options: Options) -> "Outcome":
    """Test that this device computes as the proofs assume, and that HDC is exact on it.

    The exit status is 1 if a check fails.
    """
    from .._commands import selfcheck as work

    return work.run(seed=options.seed, timed=options.throughput)
