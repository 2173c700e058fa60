"""auto_LiRPA's CROWN, and its α-CROWN with 20 steps."""

from typing import Any, ClassVar

from . import clock
from .peer_lirpa import FastLin

#: Each was the best for some network: whether bounds are sparse, and the batch size.
DENSE, CONVOLUTIONAL = ((False, 20), (False, 50)), ((True, 5), (True, 10))


class Crown(FastLin):
    """Its tuning stops for an image that is proved."""

    options: ClassVar[dict[str, Any]] = {
        "optimize_bound_args": {
            "iteration": 20,
            "stop_criterion_func": lambda lower: (lower > 0).all(1, keepdim=True),
        }
    }


def compare(near: list[int], **case: Any) -> dict[str, Any]:
    """What CROWN proves of all images and α-CROWN of these, and the seconds an image of each."""
    peer = Crown(**case)
    settings = [("patches", *each) for each in (CONVOLUTIONAL if peer.convolves else DENSE)]
    setting = min(settings, key=peer.cost)
    count, seconds = clock.fastest(lambda: peer.verified(setting, len(peer.xs)))
    found = {"count": count, "seconds": seconds / len(peer.xs)}
    if near:
        more, seconds = clock.once(lambda: peer.proved("patches", True, near, "CROWN-Optimized"))
        found |= {"more": more, "tuned_seconds": seconds / len(near)}
    return found
