"""Outcomes that depend on values."""

import enum


class Status(enum.IntEnum):
    """The `status` of a certificate or of a fuzzing result."""

    VERIFIED = 0
    """No input in the region has another label."""
    UNKNOWN = 1
    """The bound is too loose to decide. Try a smaller region, or `falsify`."""
    FOUND = 2
    """`adversarial` meets the goal, inside the limit."""
    NOT_FOUND = 3
    """The search ran out. Try more iterations, a wider limit or another strategy."""
    ALREADY_TARGET = 4
    """The input has the target's label as it is, so there is nothing to find."""
    INVALID = 5
    """The input or its logits are not finite, or a level, limit or target is out of range."""
    UNTESTED = 6
    """The model was asked about no other input within the limit, so nothing was learnt."""
    TIED = 7
    """A mutant within the limit met the goal, but so narrowly that rounding could undo it."""
    UNDEFINED = 8
    """The model's outputs are not finite at `adversarial`, which is within the limit."""
