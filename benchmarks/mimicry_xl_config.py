"""A StyleGAN-XL of the size of the published imagenet256: 32 styles, and 165M parameters.

No published file was at hand, so the channels of the last stages are chosen to give that size.
"""

import mimicry_jax

#: The side of the images that each stage ends in, and the channels of the layers that it keeps.
STAGES = {
    16: [1024] * 8,
    32: [1024] * 5,
    64: [1024] * 5,
    128: [1024, 1024, 896, 724, 592],
    256: [512, 480, 420, 362, 304, 256, 256],
}
MARGINS = 20


def imagenet256() -> mimicry_jax.StyleGAN3Config:
    layers, size = [], 16 + MARGINS
    for side, widths in STAGES.items():
        for index, channels in enumerate(widths):
            kernel, up = 1 if side == 16 else 3, 4 if side > 16 and index == 1 else 2
            following = side + MARGINS if up == 4 else size
            if side == 256 and index == len(widths) - 1:
                following = side
            padding = 2 * following + 6 * up + 9 - (size + kernel - 1) * up
            layers.append(
                {"channels": channels, "kernel": kernel, "clamp": 256, "radial": side == 16}
                | {"up": up, "up_taps": 6 * up, "down": 2, "down_taps": 12}
                | {"padding": (padding - padding // 2, padding // 2) * 2}
            )
            size = following
    return mimicry_jax.StyleGAN3Config(
        z_dim=64,
        mapping_dims=(512, 512),
        n_classes=1000,
        embed_dim=64,
        table_dim=320,
        input_shape=(16 + MARGINS, 16 + MARGINS, 1024),
        sampling_rate=16,
        bandwidth=2,
        layers=[*layers, {"channels": 3, "clamp": 256}],
    )
