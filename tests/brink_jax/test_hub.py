"""Image classifiers of transformers and timm, against those libraries' own answers."""

import importlib.util
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import brink_jax
from brink_jax._formats.data.dataset import Options
from brink_jax._formats.data.load import read_dataset
from brink_jax._models import answers
from brink_jax._models.classifier import image_size
from tests.brink_jax import pretrained
from tests.brink_jax.pretrained import own_logits, torch, transformers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pretrained.resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return pretrained.photos(tmp_path_factory.mktemp("data") / "photos")


def logits_of(source, data):
    classifier = brink_jax.load_classifier(source)
    return classifier.outputs_of(read_dataset(data, Options(fit=image_size(classifier))).x)


def edited(model, tmp_path, **settings):
    folder = shutil.copytree(model, tmp_path / "model")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


SIDE = {"height": 16, "width": 16}
PROCESSORS = {
    "cropping": lambda: None,
    "stretching": lambda: transformers.ViTImageProcessorPil(size=SIDE),
    "BGR": lambda: transformers.MobileViTImageProcessorPil(
        size={"shortest_edge": 20}, crop_size=SIDE
    ),
    "normalising twice": lambda: transformers.EfficientNetImageProcessorPil(
        size=SIDE, rescale_offset=True, include_top=True
    ),
}


@pytest.mark.parametrize("kind", PROCESSORS)
def test_photos_get_the_logits_of_transformers(kind, photos, tmp_path):
    folder = pretrained.resnet(tmp_path, PROCESSORS[kind]())
    expected = own_logits(folder, sorted(photos.iterdir()))
    assert np.ptp(expected, axis=0).max() > 1e-2
    np.testing.assert_allclose(logits_of(folder, photos), expected, atol=1e-5)


def test_a_grey_model_gets_grey_photos(photos, tmp_path):
    processor = transformers.ViTImageProcessorPil(size=SIDE, image_mean=[0.3], image_std=[0.2])
    folder = pretrained.resnet(tmp_path, processor, num_channels=1)
    expected = own_logits(folder, sorted(photos.iterdir()), "L")
    np.testing.assert_allclose(logits_of(folder, photos), expected, atol=1e-5)


def test_an_array_of_another_size_goes_through_the_processor(model, photos):
    array = np.asarray(Image.open(photos / "0.png"))[None]
    expected = own_logits(model, [photos / "0.png"])
    np.testing.assert_allclose(logits_of(model, array), expected, atol=1e-5)


def test_a_timm_model_gets_the_logits_of_timm(photos, tmp_path):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    own = timm.create_model("test_resnet", num_classes=3).eval()
    own.pretrained_cfg |= {"input_size": (3, 32, 32), "test_input_size": (3, 32, 32)}
    names = {"label_names": ["a", "b", "c"]}
    timm.models._hub.save_for_hf(own, tmp_path, model_config=names, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=own))
    batch = [transform(Image.open(file).convert("RGB")) for file in sorted(photos.iterdir())]
    expected = own(torch.stack(batch)).detach()
    np.testing.assert_allclose(logits_of(tmp_path, photos), expected, atol=1e-5)
    assert brink_jax.load_classifier(tmp_path).notes.classes == ("a", "b", "c")


def test_findings_have_its_class_names_and_replay(model, photos, brink, monkeypatch):
    monkeypatch.setattr(answers, "_PHOTO", 0)
    search = ("--strategy", "auto", "--norm", "linf", "--max-distance", 255, "--max-queries", 60)
    summary = brink("fuzz", model, photos, *search, "--out", "run", "--json").summary
    assert summary["found"] > 0
    assert "image processor" in summary["rules"]["shape"]
    arrays = np.load("run/arrays.npz")
    assert arrays["classes"].tolist() == pretrained.CLASSES
    expected = own_logits(model, sorted(photos.iterdir())).argmax(1)
    np.testing.assert_array_equal(arrays["label_before"], expected[arrays["index"]])
    assert brink("replay", "run", model, "--json").summary["reproduced"] == summary["found"]


def test_a_recording_that_differs_from_the_module_is_not_searched(model, monkeypatch):
    monkeypatch.setattr(answers, "_PHOTO", 0)
    classifier = brink_jax.load_classifier(model)
    xs = np.random.default_rng(0).random((2, 16, 16, 3), np.float32)
    judge = classifier.notes.judge
    assert answers.as_it_runs(classifier, xs).digest
    run = judge.run
    object.__setattr__(judge, "run", lambda xs: [-y for y in run(xs)])
    searched = answers.as_it_runs(classifier, xs)
    np.testing.assert_array_equal(searched.on_batch(xs), classifier.outputs_of(xs))


def test_it_is_certified_through_its_recording(model, photos):
    results = brink_jax.certify(model, photos, eps=1e-6, method="interval")
    assert results.summary["verified"] == 3


def test_class_folders_are_matched_by_any_spelling_that_one_class_has(model, tmp_path):
    from brink_jax._models.pairing import pair

    classifier, options = brink_jax.load_classifier(model), Options(shape=(16, 16))
    for name in ("Tabby", "fire_screen"):
        pretrained.photos(tmp_path / name, [(16, 16)])
    assert sorted(pair(classifier, read_dataset(tmp_path, options), "x")[1].y) == [0, 2]
    pretrained.photos(tmp_path / "crane", [(16, 16)])
    with pytest.raises(ValueError, match="'crane'"):
        pair(classifier, read_dataset(tmp_path, options), "x")


def test_several_labels_at_once_are_tags(model, tmp_path):
    folder = edited(model, tmp_path, problem_type="multi_label_classification")
    assert brink_jax.load_classifier(folder).outputs == "tags"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architectures": ["ResNetModel"]}, "ResNetModel, and not a classifier"),
        ({"depths": [2]}, "would be random"),
        ({"quantization_config": {"quant_method": "fp8"}}, "could run code"),
        ({"model_args": {"checkpoint_path": "weights.pth"}}, "could run code"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "runs no code"),
        ({"problem_type": "regression"}, "--tolerance"),
    ],
)
def test_what_is_no_plain_classifier_is_refused(model, tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        brink_jax.load_classifier(edited(model, tmp_path, **settings))


def test_code_beside_the_weights_is_not_run(model, tmp_path):
    own = dict.fromkeys(("AutoConfig", "AutoModelForImageClassification"), "own.Own")
    folder = edited(model, tmp_path, auto_map=own, attn_implementation="flash_attention_2")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert brink_jax.load_classifier(folder).n_classes == 4
    assert not (tmp_path / "ran").exists()


def test_bad_files_and_flags_are_named(model, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="leave out --mean"):
        brink_jax.load_classifier(model, mean=0.5)
    folder = edited(model, tmp_path)
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:200])
    with pytest.raises(ValueError, match="cannot load it"):
        brink_jax.load_classifier(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match="pickle"):
        brink_jax.load_classifier(folder)
    (folder / "config.json").write_text("{")
    with pytest.raises(ValueError, match="damaged"):
        brink_jax.load_classifier(folder)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"needs torch and transformers.*brink-jax\[hub\]"):
        brink_jax.load_classifier("hf://microsoft/resnet-50")


@pytest.mark.slow
def test_a_model_of_the_hub_gets_the_logits_of_transformers(photos):
    pytest.importorskip("timm")
    name = "timm/resnet18.a1_in1k"
    try:
        found = logits_of(f"hf://{name}", photos)
    except ValueError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip("needs the Hugging Face Hub")
    np.testing.assert_allclose(found, own_logits(name, sorted(photos.iterdir())), atol=1e-3)
