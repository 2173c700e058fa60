"""HDTest: hyperdimensional classifiers, a fuzzer for any classifier, and exact certificates."""

from ._algebra import bind, bundle, permute
from ._build import from_arrays, init
from ._certificate import Certificate, certify
from ._fuzzing.falsifier import falsify
from ._fuzzing.features import Features
from ._fuzzing.fuzzer import Fuzzer, fuzz
from ._fuzzing.natural_region import NaturalChanges
from ._fuzzing.nearest import Nearest
from ._fuzzing.result import FuzzResult
from ._fuzzing.shrinking import shrink
from ._fuzzing.text.fuzzer import TextFuzzer
from ._hardening import harden
from ._model import Model, as_classifier, encode, predict, similarities
from ._status import Status
from ._training import Trainer, fit

__all__ = [
    "Certificate",
    "Features",
    "FuzzResult",
    "Fuzzer",
    "Model",
    "NaturalChanges",
    "Nearest",
    "Status",
    "TextFuzzer",
    "Trainer",
    "as_classifier",
    "bind",
    "bundle",
    "certify",
    "encode",
    "falsify",
    "fit",
    "from_arrays",
    "fuzz",
    "harden",
    "init",
    "permute",
    "predict",
    "shrink",
    "similarities",
]
