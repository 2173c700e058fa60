"""StyleGAN generators from NVIDIA's checkpoints, read without running anything in them."""

from .load import load_checkpoint

__all__ = ["load_checkpoint"]
