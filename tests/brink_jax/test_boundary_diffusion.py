"""Diffusion models as diffusers saves them. diffusers/make.py made the model and the references."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

import brink_jax

SAVED = Path(__file__).with_name("diffusers")
EXPECTED = np.load(SAVED / "expected.npz")
UNET, SCHEDULER = "unet/config.json", "scheduler/scheduler_config.json"
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "pipeline")


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("prediction", "betas"),
    [
        pytest.param("epsilon", "linear", marks=pytest.mark.versions),
        pytest.param("v_prediction", "squaredcos_cap_v2", marks=pytest.mark.slow),
        pytest.param("sample", "scaled_linear", marks=pytest.mark.slow),
    ],
)
def test_it_draws_what_diffusers_does(folder, prediction, betas):
    change(folder / SCHEDULER, prediction_type=prediction, beta_schedule=betas)
    drawn = jax.jit(lambda g, z: g(z))(brink_jax.load_generator(folder), EXPECTED["noise"].ravel())
    np.testing.assert_allclose(drawn, EXPECTED[prediction], atol=1e-4)


@pytest.mark.slow
def test_transformed_kernels_compute_the_same(monkeypatch):
    monkeypatch.setattr("mimicry_jax._diffusion.unet._WINOGRAD_PIXELS", 1)
    monkeypatch.setattr("mimicry_jax._diffusion.unet._WINOGRAD_CHANNELS", 1)
    generator = brink_jax.load_generator(SAVED)
    assert len(generator.arrays()["unet.up_blocks.0.resampler.weight"]) == 36
    found = jax.jit(lambda g, x: g.unet(x, 500))(generator, EXPECTED["noise"])
    np.testing.assert_allclose(found, EXPECTED["at_500"], atol=1e-4)


def test_an_early_release_on_the_hub_reads_the_same(folder, monkeypatch):
    old = {".to_q.": ".query.", ".to_k.": ".key.", ".to_v.": ".value.", ".to_out.0.": ".proj_attn."}
    arrays = safetensors.numpy.load_file(folder / WEIGHTS)
    for new, name in old.items():
        arrays = {key.replace(new, name): array for key, array in arrays.items()}
    safetensors.numpy.save_file(arrays, folder / WEIGHTS)
    for name in (UNET, SCHEDULER, WEIGHTS):
        shutil.move(folder / name, folder)
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: {"a/b": folder}[name]
    )
    early, recent = (brink_jax.load_generator(source).arrays() for source in ("hf://a/b", SAVED))
    jax.tree.map(np.testing.assert_array_equal, early, recent)
    with pytest.raises(brink_jax.InputError, match="hf://a/c: cannot download"):
        brink_jax.load_generator("hf://a/c")


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        (UNET, {"_class_name": "UNet2DConditionModel"}, "UNet2DConditionModel"),
        (UNET, {"act_fn": "mish"}, "act_fn is 'mish'"),
        (UNET, {"down_block_types": ["SkipDownBlock2D", "DownBlock2D"]}, "SkipDownBlock2D"),
        (UNET, {"sample_size": None}, "no sample_size"),
        (UNET, {"sample_size": 7}, "cannot be halved"),
        (UNET, {"attention_head_dim": 3}, "heads of 3"),
        (UNET, {"layers_per_block": 2}, "do not fit"),
        (SCHEDULER, {"beta_schedule": "sigmoid"}, "'sigmoid' is unknown"),
        (SCHEDULER, {"beta_end": 2}, "between 0 and 1"),
        ("model_index.json", {"vqvae": ["diffusers", "VQModel"]}, "'vqvae'"),
        (WEIGHTS, None, "damaged"),
    ],
)
def test_what_it_cannot_draw_is_refused(folder, name, settings, cause):
    if settings is None:
        (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    else:
        change(folder / name, **settings)
    with pytest.raises(brink_jax.InputError, match=cause):
        brink_jax.load_generator(folder)


@pytest.mark.slow
@pytest.mark.parametrize("near", [True, False])
def test_the_command_searches_with_it(near):
    photos = np.random.default_rng(0).integers(256, size=(12, 6, 8, 3), dtype=np.uint8)

    def brighter_row(image):
        return 5 * image[2:4].mean((1, 2))

    options = {"near": photos, "first": 2} if near else {"per_class": 1}
    results = brink_jax.boundary(brighter_row, generator=SAVED, **options)
    upper, lower = 5 * results.arrays["image"][:, 2:4].mean((2, 3)).T
    assert results.summary["found"] == 2
    np.testing.assert_allclose(upper, lower, atol=0.02)
