"""The question that the three cores answer: a model, a region and a property, and the verdicts.

Subclass `Region` or `Property` for one of your own, and pass it to `brink_jax.certify` or
`brink_jax.fuzz`.
"""

from spec_jax._categories import find_categories, one_hot_groups, without_missing
from spec_jax._domains import Domain
from spec_jax._lighting import Lighting
from spec_jax._masks import SameMask
from spec_jax._monotone import Monotone, Onward
from spec_jax._properties import Property, SameLabel, SameTags, Unless, Within
from spec_jax._ranges import Ranges
from spec_jax._regions import Ball, Region
from spec_jax._rows import Category, Rows
from spec_jax._two_models import between, sign_test
from spec_jax._verdicts import Counterexamples, Verdicts

# isort: split
# What the cores share. It is no part of the API.
from spec_jax._calling import TRAINING_MODE as TRAINING_MODE
from spec_jax._calling import stateless as stateless
from spec_jax._calling import tie_margin_of as tie_margin_of
from spec_jax._meshes import DIFFERS_BETWEEN_DEVICES as DIFFERS_BETWEEN_DEVICES
from spec_jax._meshes import on_any_mesh as on_any_mesh
from spec_jax._regions import ORDERS as ORDERS

__all__ = [
    "Ball",
    "Category",
    "Counterexamples",
    "Domain",
    "Lighting",
    "Monotone",
    "Onward",
    "Property",
    "Ranges",
    "Region",
    "Rows",
    "SameLabel",
    "SameMask",
    "SameTags",
    "Unless",
    "Verdicts",
    "Within",
    "between",
    "find_categories",
    "one_hot_groups",
    "sign_test",
    "without_missing",
]
