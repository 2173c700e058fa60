"""A diffusion model's U-Net against diffusers', which has to be installed: agreement and speed.

taskset -c 0 python benchmarks/mimicry_diffusion.py [OWNER/NAME]
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from diffusers import UNet2DModel

import brink_jax


def cpu_seconds(run: Callable[[], Any]) -> float:
    """The least of three runs, after one to warm up."""
    times = []
    for _ in range(4):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times[1:])


def main(name: str = "google/ddpm-cifar10-32") -> None:
    torch.set_grad_enabled(False)
    generator = brink_jax.load_generator(f"hf://{name}")
    reference = UNet2DModel.from_pretrained(name).eval()
    batched = jax.jit(jax.vmap(lambda g, x: g.unet(x, 500), (None, 0)))

    def ours(xs: np.ndarray) -> np.ndarray:
        return np.asarray(batched(generator, xs))

    def theirs(xs: np.ndarray, layout: torch.memory_format) -> np.ndarray:
        batch = torch.from_numpy(xs).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        return reference(batch, 500).sample.permute(0, 2, 3, 1).numpy()

    print("| Batch | Brink, ms | diffusers, ms | Ratio | Largest difference |")
    print("|---|---|---|---|---|")
    for size in (1, 2, 8):
        xs = np.random.default_rng(0).standard_normal((size, *generator.config.shape), np.float32)
        peer = np.inf
        for layout in (torch.contiguous_format, torch.channels_last):
            reference.to(memory_format=layout)
            peer = min(peer, 1e3 * cpu_seconds(functools.partial(theirs, xs, layout)) / size)
        own = 1e3 * cpu_seconds(functools.partial(ours, xs)) / size
        difference = np.abs(ours(xs) - theirs(xs, layout)).max()
        print(f"| {size} | {own:.0f} | {peer:.0f} | {peer / own:.1f}× | {difference:.1e} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
