"""`python -m brink_jax` is the `brink` command."""

import sys

from ._cli import main

sys.exit(main())
