"""The Mimicry paper's experiments on MNIST and CIFAR-10, and Brink's search near photos.

The paper has a WideResNet-50 and StyleGAN2s of 20M parameters, and these are the small bundled
ones. `tables` needs `pip install ".[bench]"`, for the paper's AGE-MOEA-2.
"""

from ..study import run
from .near import near
from .realism import frechet, samples
from .styles import layers, mixing
from .tables import tables

run(__doc__, {part.__name__: part for part in (tables, mixing, layers, near, frechet, samples)})
