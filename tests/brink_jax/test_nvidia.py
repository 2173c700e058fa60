import itertools
import json
import math
import os
import pickle
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from brink_jax import InputError, load_model, save_model
from brink_jax._formats.nvidia import load_checkpoint
from tests.brink_jax import checkpoints as write
from tests.brink_jax.damage import damaged, survivors

ARRAYS = write.random_arrays()
FORMS = {
    "snapshot": lambda arrays: write.dumps(
        {
            "G": write.module(write.random_arrays(seed=1)),
            "D": write.module({"b4.fc.weight": np.ones((2, 2), np.float32)}),
            "G_ema": write.module(arrays),
            "augment_pipe": write.module({"p": np.ones((), np.float32)}),
            "training_set_kwargs": {"path": "a.zip", "sizes": {1, 2}, "scale": np.float64(2)},
        }
    ),
    "protocol 2": lambda arrays: write.dumps({"G_ema": write.module(arrays)}, 2),
    "bare module": lambda arrays: write.dumps(write.module(arrays), 5),
    "zip": lambda arrays: write.zip_save(write.state_dict(arrays)),
    "legacy": lambda arrays: write.legacy_save({"G_ema": write.state_dict(arrays), "step": 3}),
    "safetensors": safetensors.numpy.save,
    "prefixed": lambda arrays: safetensors.numpy.save(
        {f"G_ema.{name}": a for name, a in arrays.items()}
        | {f"G.{name}": a for name, a in write.random_arrays(seed=1).items()}
    ),
}


@pytest.fixture
def load(tmp_path):
    def run(data, **options):
        (tmp_path / "g.pkl").write_bytes(data)
        return load_checkpoint(tmp_path / "g.pkl", **options)

    return run


@jax.jit
def outputs(generator, z, labels, kappa, w_target):
    def one(z, label, kappa, w_target):
        w, truncated = generator.map(z, label), generator.map(z, label, psi=0.7)
        mixed = kappa[:, None] * w + (1 - kappa[:, None]) * w_target
        images = jax.vmap(generator.synthesize)(jnp.stack([w, truncated, mixed]))
        images = [*images, generator.synthesize(w, noise="none")]
        names = ("img_const", "img_psi07_const", "img_mix_const", "img_none")
        return {name: x.transpose(2, 0, 1) for name, x in zip(names, images, strict=True)} | {
            "w_psi1": w,
            "w_psi07": truncated,
            "w_psi07_cutoff3": generator.map(z, label, psi=0.7, cutoff=3),
            "w_mix": mixed,
        }

    return jax.vmap(one)(z, labels, kappa, w_target)


@pytest.mark.parametrize("name", ["cond16_gray_resnet", "cond32_rgb_skip", "uncond32_rgb_resnet"])
def test_every_shared_file_matches_the_reference(shared, name):
    folder = shared / "stylegan2"
    reference, about = (
        np.load(folder / f"{name}.npz"),
        json.loads((folder / f"{name}.json").read_text()),
    )
    labels = reference["c"].argmax(1) if about["c_dim"] else np.zeros(4, int)
    files = [f for f in folder.glob(f"{name}.*") if f.suffix not in (".npz", ".json")]
    assert len(files) >= 3
    for file in files:
        clamp = None if file.suffix == ".pkl" else about["synthesis"]["conv_clamp"]
        generator, notes = load_checkpoint(file, clamp=clamp)
        assert bool(notes) == (file.suffix != ".pkl")
        results = outputs(
            generator, reference["z"], labels, reference["kappa"], reference["w_target"]
        )
        for key, result in results.items():
            np.testing.assert_allclose(result, reference[key], 0, 1e-4, err_msg=f"{file} {key}")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_averaged_weights(load, form):
    arrays = load(FORMS[form](ARRAYS))[0].arrays()
    kernel = ARRAYS["synthesis.b8.conv0.weight"]
    np.testing.assert_array_equal(arrays["blocks.1.up.weight"], np.einsum("oihw->hwio", kernel))
    assert sorted(np.concatenate([np.ravel(a) for a in arrays.values()])) == sorted(
        np.concatenate([a.ravel() for a in ARRAYS.values()])
    )


@pytest.mark.parametrize(("form", "dtype"), [("zip", np.float16), ("safetensors", jnp.bfloat16)])
def test_half_precision_is_widened(load, form, dtype):
    halves = {name: array.astype(dtype) for name, array in ARRAYS.items()}
    w_avg = load(FORMS[form](halves))[0].arrays()["w_avg"]
    np.testing.assert_array_equal(w_avg, halves["mapping.w_avg"].astype(np.float32), strict=True)


def test_a_pickle_gives_its_settings_and_a_state_dict_tells_its_defaults(load):
    snapshot = write.dumps({"G_ema": write.module(ARRAYS, conv_clamp=3, bias_gain=0.5)})
    generator, notes = load(snapshot)
    assert (generator.config.clamp, generator.config.mapping_rate, notes) == (3, 0.5, [])
    with pytest.raises(InputError, match="records --clamp 3, and not 4"):
        load(snapshot, clamp=4)
    generator, notes = load(FORMS["zip"](ARRAYS))
    assert (generator.config.clamp, generator.config.mapping_rate) == (None, 0.01)
    assert ["--clamp" in notes[0], "--mapping-rate" in notes[1]] == [True, True]
    assert load(FORMS["zip"](ARRAYS), clamp=math.inf, mapping_rate=1)[1] == []
    assert "not averaged" in load(write.dumps({"G": write.module(ARRAYS)}))[1][0]


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("where", ["top", "zip", "storage"])
def test_a_global_outside_the_list_is_refused_and_not_run(load, tmp_path, where, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps({"G_ema": MakesFolder()}, protocol)
    if where == "zip":
        data = write.zip_save(MakesFolder())
    elif where == "storage":
        storage = write.Reduced("torch.storage", "_load_from_bytes", data)
        tensor = write.Reduced("torch._utils", "_rebuild_tensor_v2", storage, 0, (), ())
        data = write.dumps({"synthesis.b4.const": tensor})
    with pytest.raises(InputError, match=r"mkdir', which is not on our allow-list"):
        load(data)
    assert not (tmp_path / "ran").exists()


ONE = np.ones(1, np.float32)


def without(*parts):
    return {name: a for name, a in ARRAYS.items() if not any(part in name for part in parts)}


def tensorflow(synthesis, mapping=(), **options):
    parts = {"synthesis": write.network(synthesis), "mapping": write.network(list(mapping))}
    return write.dumps((None, None, write.network([], parts, **options)))


REFUSED = {
    "state dict of StyleGAN3": FORMS["zip"]({"synthesis.input.freqs": ONE}),
    "allow-list": write.dumps({"D": write.Reduced("pg_modules.discriminator", "ProjectedD")}),
    "StyleGAN1": tensorflow([("4x4/Const/StyleMod/weight", ONE)]),
    "another code base": write.zip_save({"g_ema": write.state_dict({"style.1.weight": ONE})}),
    "resample_kernel": tensorflow([], resample_kernel=[1, 2, 1]),
    "exported to ONNX": FORMS["zip"]({"fc.weight": ONE}),
    "lacks synthesis.b8.conv0.bias": FORMS["zip"](without("b8.conv0.bias")),
    "'synthesis.b8.attention'": FORMS["zip"](ARRAYS | {"synthesis.b8.attention": ONE}),
    "other than .1, 3, 3, 1.": FORMS["zip"](ARRAYS | {"synthesis.b8.resample_filter": ONE}),
    "do not fit": FORMS["zip"](ARRAYS | {"synthesis.b8.conv0.bias": ONE}),
    "NaN": FORMS["zip"](ARRAYS | {"mapping.w_avg": np.full(4, np.nan, np.float32)}),
    "other than lrelu": write.dumps(write.module(ARRAYS, activation="relu")),
    "no model": pickle.dumps([1, 2]),
    "empty": b"",
    "not a pickle": b"<html>",
    "truncated": b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(load, cause):
    with pytest.raises(InputError, match=rf"(?s)g\.pkl: .*{cause}"):
        load(REFUSED[cause])


def mapped(arrays, x):
    """The mapping's dense layers on a joined input, in float64."""
    for i in range(sum(name.startswith("mapping.fc") for name in arrays) // 2):
        x = 0.01 * (
            arrays[f"mapping.fc{i}.weight"] @ x / len(x) ** 0.5 + arrays[f"mapping.fc{i}.bias"]
        )
        x = 2**0.5 * np.where(x > 0, x, 0.2 * x)
    return x


def unit(x):
    return x / np.sqrt(np.mean(np.float64(x) ** 2) + 1e-8)


@pytest.mark.parametrize("widths", [(5, 3, 7), (2, 6), (4, 4, 3, 9)])
def test_each_width_comes_from_the_arrays_and_is_stored(load, tmp_path, widths):
    arrays, z = write.random_arrays(mapping=widths), np.linspace(-1, 2, widths[0])
    save_model(tmp_path / "stored", load(FORMS["bare module"](arrays))[0])
    label = arrays["mapping.embed.weight"][:, 1] / 2**0.5 + arrays["mapping.embed.bias"]
    expected = mapped(arrays, np.concatenate([unit(z), unit(label)]))
    np.testing.assert_allclose(load_model(tmp_path / "stored").map(z, 1)[0], expected, 1e-4, 1e-8)


def test_labels_from_before_ada_are_normalised_with_the_latent(load, tmp_path):
    arrays, source = write.random_arrays((2,), mapping=(5, 5, 6)), np.random.default_rng(1)
    table, z = source.standard_normal((3, 5), np.float32), source.standard_normal(5)
    mapping = [("LabelConcat/weight", table), ("dlatent_avg", arrays["mapping.w_avg"])]
    for i, part in itertools.product((0, 1), ("weight", "bias")):
        mapping.append((f"Dense{i}/{part}", arrays[f"mapping.fc{i}.{part}"].T))
    synthesis = [("4x4/Const/const", arrays["synthesis.b4.const"][None])]
    for name, theirs in (("Conv", "synthesis.b4.conv1"), ("ToRGB", "synthesis.b4.torgb")):
        synthesis += [
            (f"4x4/{name}/weight", arrays[f"{theirs}.weight"].T),
            (f"4x4/{name}/bias", arrays[f"{theirs}.bias"]),
            (f"4x4/{name}/mod_weight", arrays[f"{theirs}.affine.weight"].T),
            (f"4x4/{name}/mod_bias", arrays[f"{theirs}.affine.bias"]),
        ]
    save_model(tmp_path / "stored", load(tensorflow(synthesis, mapping))[0])
    generator = load_model(tmp_path / "stored")
    for label, row in enumerate(table):
        expected = mapped(arrays, unit(np.concatenate([z, row])))
        np.testing.assert_allclose(generator.map(z, label)[0], expected, 1e-4, 1e-8)


def test_the_orig_architecture_is_skip_without_its_early_images(load):
    silent = {name: a * ("b4.torgb" not in name) for name, a in ARRAYS.items()}
    (orig, _), (skip, _) = (load(FORMS["zip"](a)) for a in (without("b4.torgb"), silent))
    draw = jax.jit(lambda generator: generator(np.arange(4.0), 1))
    assert (orig.config.architecture, skip.config.architecture) == ("orig", "skip")
    np.testing.assert_allclose(draw(orig), draw(skip), atol=1e-6)


def test_a_generator_without_an_average_style_is_read_with_a_warning(load):
    generator, notes = load(FORMS["bare module"](without("w_avg")))
    assert not generator.arrays()["w_avg"].any()
    assert "no average style" in notes[0]


def test_a_layer_without_noise_gets_none(load):
    arrays = load(FORMS["zip"](without("noise")))[0].arrays()
    assert arrays["blocks.1.up.noise_strength"] == 0


@pytest.mark.parametrize(
    ("offset", "shape", "strides"), [(0, (10**6, 10**6), (0, 0)), (3, (2,), (1,)), (0, (2,), (9,))]
)
def test_a_tensor_cannot_reach_past_its_storage(load, offset, shape, strides):
    storage = write.Storage(np.ones(4, np.float32))
    tensor = write.Reduced("torch._utils", "_rebuild_tensor_v2", storage, offset, shape, strides)
    with pytest.raises(InputError, match="damaged"):
        load(write.zip_save(write.state_dict(ARRAYS) | {"mapping.w_avg": tensor}))


def test_structures_that_explode_are_refused(load, tmp_path):
    doubling_key = b"\x80\x02})" + b"q\x00h\x00\x86" * 80 + b"Ns."
    with pytest.raises(InputError, match="no StyleGAN2 generator"):
        load(doubling_key)
    cyclic = write.module({})
    state = cyclic.parts[1][0]["state"]
    persistent = ("torch_utils.persistence", "_reconstruct_persistent_obj")
    state["_modules"] = {"a": write.Reduced(*persistent, {"state": state})}
    with pytest.raises(InputError, match=r"'a\.a\.a"):
        load(write.dumps(cyclic))
    with zipfile.ZipFile(tmp_path / "bomb.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"")
        archive.infolist()[0].file_size = 1 << 40
    with pytest.raises(InputError, match="the limit"):
        load_checkpoint(tmp_path / "bomb.pt")


@pytest.mark.parametrize("form", ["bare module", "zip", "legacy", "safetensors"])
def test_damage_gives_only_clear_errors(tmp_path, form):
    data = FORMS[form](write.random_arrays((2,)))
    for generator, _ in survivors(load_checkpoint, tmp_path / "g.pkl", damaged(data, 60)):
        assert all(np.isfinite(array).all() for array in generator.arrays().values())


def test_damage_to_a_tensorflow_pickle_gives_only_clear_errors(tmp_path):
    data = tensorflow(
        [("4x4/Conv/weight", np.ones((3, 3, 2, 2))), ("noise0", np.ones((1, 1, 4, 4)))]
    )
    assert survivors(load_checkpoint, tmp_path / "g.pkl", damaged(data, 300)) == []


def test_convert_stores_the_generator_and_tells_its_defaults(brink, tmp_path):
    (tmp_path / "g.pt").write_bytes(FORMS["zip"](ARRAYS))
    run = brink("convert", "g.pt", "--out", "g.safetensors", "--clamp", "2", "--json")
    assert (run.summary["shape"], run.summary["clamp"]) == ([8, 8, 3], 2)
    assert "--mapping-rate" in run.err
    stored = load_model("g.safetensors")
    with pytest.warns(UserWarning, match="assumed"):
        np.testing.assert_equal(*jax.device_get((stored.arrays(), load_model("g.pt").arrays())))
    for arguments, cause in [
        (("g.pt", "--out", "g.safetensors"), "--overwrite"),
        (("g.pt", "--out", "g.pt", "--overwrite"), "itself"),
        (("g.safetensors", "--out", "h"), "already"),
        (("g.pt", "--out", "h", "--clamp", "-1"), "positive"),
        (("g.pt", "--out", "h", "--clamp", "nan"), "positive"),
        (("missing.pkl", "--out", "h"), "No such file"),
    ]:
        run = brink("convert", *arguments)
        assert (run.status, cause in run.err) == (2, True), run.err
    assert not (tmp_path / "h").exists()


def test_the_official_cifar10_size(brink, tmp_path):
    arrays = write.random_arrays((512,) * 4, width=512, n_classes=10)
    safetensors.numpy.save_file(arrays, tmp_path / "cifar.safetensors")
    run = brink("convert", "cifar.safetensors", "--out", "g.safetensors", "--json")
    assert run.summary["parameters"] == 20_215_315


def test_convert_takes_the_arrays_of_an_hdc_model(brink):
    signs = np.random.default_rng(0).choice([-1, 1], (11, 64))
    np.savez("m.npz", positions=signs[:6], values=signs[6:8], classes=signs[8:], shape=[2, 3])
    summary = brink("convert", "m.npz", "--out", "m.safetensors", "--json").summary
    assert (summary["kind"], summary["n_classes"], summary["levels"]) == ("hdc", 3, 2)
    np.testing.assert_array_equal(np.sign(load_model("m.safetensors").prototypes), signs[8:])
    assert brink("convert", "m.npz", "--out", "other", "--clamp", "1").status == 2


def test_a_wide_generator_draws_the_transpose_of_a_tall_one(load, tmp_path):
    def widened(name, array):
        is_map = name.endswith("const")
        return np.concatenate([array, array[..., ::-1] / 2], -1) if is_map else array

    def transposed(name, array):
        is_spatial = name.endswith("const") or array.ndim == 4
        return np.ascontiguousarray(array.swapaxes(-1, -2)) if is_spatial else array

    wide = {name: widened(name, array) for name, array in ARRAYS.items()}
    tall = {name: transposed(name, array) for name, array in wide.items()}
    save_model(tmp_path / "g.safetensors", load(FORMS["zip"](wide))[0])
    draw = jax.jit(lambda generator: generator(np.arange(4.0), 1))
    image = draw(load_model(tmp_path / "g.safetensors"))
    assert image.shape[1] == 2 * image.shape[0]
    np.testing.assert_allclose(image.swapaxes(0, 1), draw(load(FORMS["zip"](tall))[0]), atol=1e-5)
