"""Makes this folder with diffusers 0.44: a tiny model of random weights, and what it computes."""

import itertools
from pathlib import Path

import numpy as np
import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler, UNet2DModel

HERE = Path(__file__).parent
SCHEDULES = {"epsilon": "linear", "v_prediction": "squaredcos_cap_v2", "sample": "scaled_linear"}


class Stride:
    """Makes DDIMScheduler go back by this many timesteps. It divides by `num_inference_steps`."""

    def __init__(self, size):
        self.size = size

    def __rfloordiv__(self, _):
        return self.size


torch.manual_seed(0)
torch.set_grad_enabled(False)
unet = UNet2DModel(
    sample_size=(6, 8),
    block_out_channels=(4, 8),
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("UpBlock2D", "AttnUpBlock2D"),
    layers_per_block=1,
    attention_head_dim=2,
    norm_num_groups=2,
).eval()
for weights in unet.parameters():
    weights += 0.05 * torch.randn_like(weights)
DDPMPipeline(unet, DDPMScheduler()).save_pretrained(HERE)

noise = torch.randn(1, 3, 6, 8)
expected = {"noise": noise, "at_500": unet(noise, 500).sample}
timesteps = [*(round(799 * (step / 10) ** 2) for step in range(10, 0, -1)), -1]
for prediction, betas in SCHEDULES.items():
    x, ddim = noise, DDIMScheduler(prediction_type=prediction, beta_schedule=betas)
    for now, then in itertools.pairwise(timesteps):
        ddim.num_inference_steps = Stride(now - then)
        x = ddim.step(unet(x, now).sample, now, x, use_clipped_model_output=True).prev_sample
    expected[prediction] = x
np.savez(HERE / "expected.npz", **{k: x[0].permute(1, 2, 0).numpy() for k, x in expected.items()})
