"""DeepZ: proofs, sound in floating point, that a classifier's decision does not change."""

from zono_jax._architectures import FFNN, ConvBig, ConvMed, ConvSmall, ConvSuper, Skip
from zono_jax._attack import Attack, attack
from zono_jax._bounds import bounds
from zono_jax._certify import Certificate, Status, certified_radius, certify
from zono_jax._losses import adversarial_loss, certified_loss
from zono_jax._rules.custom import Bounds, Relaxation
from zono_jax._tracing import UnsupportedOperation
from zono_jax._zonotope import Zonotope, from_box, propagate

__all__ = [
    "FFNN",
    "Attack",
    "Bounds",
    "Certificate",
    "ConvBig",
    "ConvMed",
    "ConvSmall",
    "ConvSuper",
    "Relaxation",
    "Skip",
    "Status",
    "UnsupportedOperation",
    "Zonotope",
    "adversarial_loss",
    "attack",
    "bounds",
    "certified_loss",
    "certified_radius",
    "certify",
    "from_box",
    "propagate",
]
