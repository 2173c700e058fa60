"""StyleGAN3 and StyleGAN-XL, from their pickles."""

import collections
import os
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.signal

from brink_jax import InputError, load_model, save_model
from brink_jax._formats.nvidia import load_checkpoint
from tests.brink_jax import checkpoints as write
from tests.brink_jax.damage import damaged, survivors


@jax.jit
def outputs(generator, z, labels, w_mix):
    def one(z, label, w_mix):
        styles = {"psi1": generator.map(z, label), "psi07": generator.map(z, label, psi=0.7)}
        images = jax.vmap(generator.synthesize)(jax.numpy.stack([*styles.values(), w_mix]))
        drawn = zip((*styles, "mix"), images.transpose(0, 3, 1, 2), strict=True)
        return {f"w_{name}": w for name, w in styles.items()} | {f"img_{n}": x for n, x in drawn}

    return jax.vmap(one)(z, labels, w_mix)


@pytest.mark.parametrize("name", ["sg3_t", "sg3_r", "xl_stem", "xl_super"])
def test_every_shared_file_matches_the_reference(shared, brink, name):
    assert brink("convert", shared / f"stylegan3/{name}.pkl", "--out", "stored").status == 0
    reference = np.load(shared / f"stylegan3/{name}.npz")
    labels = reference.get("class_index", np.zeros(len(reference["z"]), int))
    results = outputs(load_model("stored"), reference["z"], labels, reference["w_mix"])
    for key, result in results.items():
        np.testing.assert_allclose(result, reference[key], 0, 1e-4, err_msg=key)


def small_xl(**changes):
    """A pickled generator of 9×8 images, with its arrays. Its filters are not symmetric."""
    source, arrays = np.random.default_rng(0), {}

    def random(module, **shapes):
        own = {name: source.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        arrays.update({f"{module}.{name}": array.astype(float) for name, array in own.items()})
        return own

    def dense(name, outputs, inputs, activation="linear"):
        own = random(name, weight=(outputs, inputs), bias=(outputs,))
        gains = {"weight_gain": np.float64(0.3), "bias_gain": 0.5}
        return write.persistent(own, activation=activation, **gains)

    def layer(name, outputs, inputs, kernel, filters, **attributes):
        own = random(name, weight=(outputs, inputs, kernel, kernel), bias=(outputs,), **filters)
        own = {"up_filter": None, "down_filter": None, "magnitude_ema": np.array(4, "f")} | own
        return write.persistent(own, {"affine": dense(f"{name}.affine", inputs, 6)}, **attributes)

    table = write.persistent(random("embed", weight=(5, 2))).parts[1][0]["state"]
    children = {
        "embed": write.Reduced("torch.nn.modules.sparse", "Embedding", state=table),
        "embed_proj": dense("embed_proj", 4, 2, "lrelu"),
        "fc0": dense("fc0", 6, 7, "lrelu"),
    }
    mapping = write.persistent(random("mapping", w_avg=(3, 6)), children, c_dim=3, num_layers=1)
    waves = random("input", weight=(4, 4), freqs=(4, 2), phases=(4,), transform=(3, 3))
    first = {"up_factor": 2, "down_factor": 2, "padding": [3, -1, 2, 4], "conv_clamp": 3}
    last = {"up_factor": 1, "down_factor": 1, "padding": [0] * 4, "conv_clamp": None}
    last |= {"is_torgb": True, "out_size": np.array([8, 9])} | changes
    grid = {"size": np.array([6, 5]), "sampling_rate": np.float64(8), "bandwidth": 1}
    children = {
        "input": write.persistent(waves, {"affine": dense("input.affine", 4, 6)}, **grid),
        "L0": layer("L0", 3, 4, 3, {"up_filter": 3, "down_filter": 2}, is_torgb=False, **first),
        "L2": layer("L2", 1, 3, 1, {}, **last),
    }
    synthesis = write.persistent({}, children, layer_names=["L0", "L2"], output_scale=0.25)
    return write.persistent({}, {"mapping": mapping, "synthesis": synthesis}), arrays


def plain_image(a, z, label, psi):
    """`small_xl` by the definition, in float64 and CHW."""

    def dense(name, x):
        return 0.3 * a[f"{name}.weight"] @ x + 0.5 * a[f"{name}.bias"]

    def lrelu(x):
        return 2**0.5 * np.maximum(x, 0.2 * x)

    def unit(x, axes=None):
        return x / np.sqrt(np.mean(x**2, axes, keepdims=True))

    def filtered(x, taps):
        return scipy.signal.convolve(x, np.outer(taps, taps)[None], "valid")

    embedded = lrelu(dense("embed_proj", a["embed.weight"][label]))
    w = lrelu(dense("fc0", np.concatenate([unit(z), unit(embedded)])))
    w = psi * w + (1 - psi) * a["mapping.w_avg"][label]

    c, s, tx, ty = (pose := dense("input.affine", w)) / np.hypot(*pose[:2])
    moved = np.array([[c, -s, 0], [s, c, 0]]) @ [[1, 0, -tx], [0, 1, -ty], [0, 0, 1]]
    gx, gy, phase = (a["input.freqs"] @ moved @ a["input.transform"]).T[..., None, None]
    turns = gx * (np.arange(6) - 2.5) / 8 + gy * (np.arange(5)[:, None] - 2) / 8 + phase
    x = np.sin(2 * np.pi * (turns + a["input.phases"][:, None, None]))
    x = np.tensordot(a["input.weight"] / 2, x * np.clip(1 - (np.hypot(gx, gy) - 1) / 3, 0, 1), 1)

    kernel = a["L0.weight"] * dense("L0.affine", w)[:, None, None]
    kernel = unit(kernel, (1, 2, 3)) / 6 / 2
    x = np.pad(x, ((0, 0), (2, 2), (2, 2)))
    x = np.concatenate([scipy.signal.correlate(x, k, "valid") for k in kernel])
    x = np.kron(x + a["L0.bias"][:, None, None], [[[1, 0], [0, 0]]])
    x = 4 * filtered(np.pad(x, ((0, 0), (2, 4), (3, 0)))[..., :-1], a["L0.up_filter"])
    x = filtered(np.clip(lrelu(x), -3, 3), a["L0.down_filter"])[:, ::2, ::2]
    colours = a["L2.weight"][..., 0, 0] * dense("L2.affine", w) / 3**0.5 / 2
    return 0.25 * (np.tensordot(colours, x, 1) + a["L2.bias"][:, None, None])


@pytest.fixture
def load(tmp_path):
    def run(snapshot, protocol=4, **options):
        (tmp_path / "g.pkl").write_bytes(write.dumps(snapshot, protocol))
        return load_checkpoint(tmp_path / "g.pkl", **options)[0]

    return run


@pytest.mark.versions
def test_a_generator_of_odd_sizes_equals_the_definition_and_is_stored(load, tmp_path):
    module, arrays = small_xl()
    save_model(tmp_path / "stored", load({"G_ema": module}))
    draw = jax.jit(lambda generator, z, label: generator(z, label, psi=0.7))
    generator, z = load_model(tmp_path / "stored"), np.array([0.3, -1, 2])
    expected = plain_image(arrays, z, 2, 0.7).transpose(1, 2, 0)
    np.testing.assert_allclose(draw(generator, z, 2), expected, atol=1e-4)
    released = load_model(Path(__file__).parent / "stored/v1-stylegan3/generator.safetensors")
    np.testing.assert_allclose(draw(released, z, 2), expected, atol=1e-4)
    assert np.isnan(jax.jit(generator.map)(z, 3)).all()


@pytest.mark.parametrize("protocol", [3, 4])
def test_a_discriminator_may_hold_anything_and_nothing_runs(load, tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    cycle = ([],)
    cycle[0].append(cycle)
    containers = [collections.defaultdict(list, a=[1]), collections.deque([1]), cycle, 1 << 3000]
    code = write.Reduced("dill._dill", "_create_code", b"\x64\x00S", frozenset("ab"), 1j)
    discriminator = write.Reduced("timm.models", "Block", state=[MakesFolder(), code, containers])
    generator = load({"D": discriminator, "G_ema": small_xl()[0]}, protocol)
    assert generator.config.shape == (9, 8, 1)
    with pytest.raises(InputError, match="mkdir', which is not on our allow-list"):
        load({"G_ema": small_xl(hook=MakesFolder())[0]}, protocol)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"is_torgb": False}, "last layer"),
        ({"out_size": [8, 8]}, r"state \[8, 8\]"),
        ({"padding": [0, 0, -9, 0]}, "crops away"),
        ({"padding": [10**9, 0, 0, 0]}, "limit"),
        ({"up_factor": 1.5}, "positive sizes"),
        ({"conv_clamp": -1}, "clamp"),
    ],
)
def test_refusals_name_the_cause(load, changes, cause):
    with pytest.raises(InputError, match=cause):
        load(small_xl(**changes)[0])


def test_the_flags_of_stylegan2_are_refused(load):
    with pytest.raises(InputError, match="leave out --clamp"):
        load(small_xl()[0], clamp=3)


def test_damage_gives_only_clear_errors(tmp_path):
    data = write.dumps({"G_ema": small_xl()[0]})
    for generator, _ in survivors(load_checkpoint, tmp_path / "g.pkl", damaged(data, 60)):
        assert all(np.isfinite(array).all() for array in generator.arrays().values())
