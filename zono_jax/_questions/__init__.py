"""A question about many inputs, and the methods that answer it, for `brink certify`.

Each method takes the verdicts so far and gives better ones, or handles one example. They are not
public, but Brink's shell may import them: it adds the chunks, the clock and the saved work.
"""

from zono_jax._questions.boxes import Decided, branched, by_level, split_trees, splitter_for
from zono_jax._questions.columns import Rising, breaking_pairs, follow_slopes, survey_of
from zono_jax._questions.examples import attacked, bounded, proved, searched
from zono_jax._questions.goals import Goal, Mask, Tolerance
from zono_jax._questions.leads import least_leads
from zono_jax._questions.listing import listed
from zono_jax._questions.question import Examples, Question

__all__ = [
    "Decided",
    "Examples",
    "Goal",
    "Mask",
    "Question",
    "Rising",
    "Tolerance",
    "attacked",
    "bounded",
    "branched",
    "breaking_pairs",
    "by_level",
    "follow_slopes",
    "least_leads",
    "listed",
    "proved",
    "searched",
    "split_trees",
    "splitter_for",
    "survey_of",
]
