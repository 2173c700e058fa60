"""Mimicry: generators of images, and a search for inputs on a classifier's decision boundary."""

from ._diffusion.config import DiffusionConfig
from ._diffusion.generator import Diffusion
from ._search.adapters import as_generator
from ._search.images import fit_rule, to_pixels
from ._search.inversion import invert
from ._search.measures import measures
from ._search.near import near_init, search_near
from ._search.objectives import (
    Candidate,
    balanced_distance,
    boundary_distance,
    confidence_balance,
    near_photo,
    novelty,
)
from ._search.ranking import Front
from ._search.result import search_result
from ._search.search import search, search_init
from ._search.searcher import Searcher
from ._search.state import SearchResult, SearchState, Status
from ._search.step import search_step
from ._search.strategy import Strategy
from ._stylegan2.config import GeneratorConfig
from ._stylegan2.discriminator import Discriminator
from ._stylegan2.generator import Generator
from ._stylegan3.config import StyleGAN3Config
from ._stylegan3.generator import StyleGAN3
from ._training.frechet import frechet_distance
from ._training.guide import Guide
from ._training.presets import preset
from ._training.step import TrainConfig, TrainState, train_init, train_step

__all__ = [
    "Candidate",
    "Diffusion",
    "DiffusionConfig",
    "Discriminator",
    "Front",
    "Generator",
    "GeneratorConfig",
    "Guide",
    "SearchResult",
    "SearchState",
    "Searcher",
    "Status",
    "Strategy",
    "StyleGAN3",
    "StyleGAN3Config",
    "TrainConfig",
    "TrainState",
    "as_generator",
    "balanced_distance",
    "boundary_distance",
    "confidence_balance",
    "fit_rule",
    "frechet_distance",
    "invert",
    "measures",
    "near_init",
    "near_photo",
    "novelty",
    "preset",
    "search",
    "search_init",
    "search_near",
    "search_result",
    "search_step",
    "to_pixels",
    "train_init",
    "train_step",
]
