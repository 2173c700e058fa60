"""`brink demo`."""

from typing import TYPE_CHECKING

from .command import command
from .groups import Seeded, ToFolder

if TYPE_CHECKING:
    from .._results import Outcome


class Options(Seeded, ToFolder):
    pass


@command(resumes=False)
def demo(options: Options) -> "Outcome":
    """Certify, fuzz and search on the bundled MNIST sample, and write a report."""
    from .._commands import demo as work

    return work.run(options.seed)
