"""Which attack, bound or search comes when. `zono_jax.verify` and the commands both follow it.

These names are not public, but Brink's shell may import them: it gives the schedule a `Host` with a
clock and a cache of programs, and a wrong cache gives false proofs.
"""

from spec_jax.threads import cores, side_by_side
from zono_jax._columns.missing import FLOOR, STAND_IN, rerouted
from zono_jax._columns.shares import ignoring, rising
from zono_jax._columns.slopes import Slopes
from zono_jax._columns.survey import Survey, SurveyState
from zono_jax._engine.keeping import keeping
from zono_jax._engine.stages import briefly, compiler_options
from zono_jax._schedule.choices import is_heavy
from zono_jax._schedule.falls import rules_out_falls
from zono_jax._schedule.forests import Splitter
from zono_jax._schedule.host import Host, OutOfTime, Program
from zono_jax._schedule.problems import Accept, Decision, Problem
from zono_jax._schedule.schedule import Schedule
from zono_jax._schedule.traced import Traced

__all__ = [
    "FLOOR",
    "STAND_IN",
    "Accept",
    "Decision",
    "Host",
    "OutOfTime",
    "Problem",
    "Program",
    "Schedule",
    "Slopes",
    "Splitter",
    "Survey",
    "SurveyState",
    "Traced",
    "briefly",
    "compiler_options",
    "cores",
    "ignoring",
    "is_heavy",
    "keeping",
    "rerouted",
    "rising",
    "rules_out_falls",
    "side_by_side",
]
