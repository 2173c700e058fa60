"""DeepZ: proofs, sound in floating point, that a classifier's decision does not change."""

import importlib
from typing import TYPE_CHECKING, Any

from zono_jax._api.attack import Attack, attack
from zono_jax._api.bounds import bounds
from zono_jax._api.certify import Certificate, Status, certified_radius, certify
from zono_jax._api.lines import Line, linear_bounds
from zono_jax._api.losses import (
    adversarial_loss,
    certified_loss,
    interval_loss,
    mtl_ibp_loss,
    sabr_loss,
)
from zono_jax._api.zonotope import Zonotope, from_box, propagate
from zono_jax._branch.state import Verdict, VerifierState
from zono_jax._branch.unsafe import Unsafe, misclassified
from zono_jax._branch.verifier import Verifier
from zono_jax._engine.progress import watching
from zono_jax._engine.rules.custom import Relaxation
from zono_jax._floats.allowances import Allowances, allowances
from zono_jax._floats.regions import Bounds, Region, region
from zono_jax._forests.forest import Forest
from zono_jax._graph.tracing import UnsupportedOperation
from zono_jax._measuring import measure_allowances
from zono_jax._sampling.sampler import Sampler, Share, sample
from zono_jax._sampling.smoothing import Smoothed, Smoother, smooth
from zono_jax._schedule.verify import verify
from zono_jax._training.warm_up import interval_init

if TYPE_CHECKING:
    from zono_jax._api.architectures import CNN7, FFNN, ConvBig, ConvMed, ConvSmall, ConvSuper, Skip
    from zono_jax._training.batch_norm import with_batch_statistics

__all__ = [
    "CNN7",
    "FFNN",
    "Allowances",
    "Attack",
    "Bounds",
    "Certificate",
    "ConvBig",
    "ConvMed",
    "ConvSmall",
    "ConvSuper",
    "Forest",
    "Line",
    "Region",
    "Relaxation",
    "Sampler",
    "Share",
    "Skip",
    "Smoothed",
    "Smoother",
    "Status",
    "Unsafe",
    "UnsupportedOperation",
    "Verdict",
    "Verifier",
    "VerifierState",
    "Zonotope",
    "adversarial_loss",
    "allowances",
    "attack",
    "bounds",
    "certified_loss",
    "certified_radius",
    "certify",
    "from_box",
    "interval_init",
    "interval_loss",
    "linear_bounds",
    "measure_allowances",
    "misclassified",
    "mtl_ibp_loss",
    "propagate",
    "region",
    "sabr_loss",
    "sample",
    "smooth",
    "verify",
    "watching",
    "with_batch_statistics",
]


def __getattr__(name: str) -> Any:
    # The rest need Flax, which takes longer to import than a small model to certify.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "_training.batch_norm" if name == "with_batch_statistics" else "_api.architectures"
    return getattr(importlib.import_module(f"zono_jax.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
