import numpy as np
import pytest
import safetensors
import safetensors.numpy

from brink_jax import InputError, _bundled, load_model, save_model


@pytest.fixture
def altered(tmp_path):
    """Stores the bundled generator again, after a change to its arrays or its metadata."""

    def write(change):
        arrays = safetensors.numpy.load_file(_bundled.GENERATOR)
        with safetensors.safe_open(_bundled.GENERATOR, "np") as file:
            metadata = file.metadata()
        change(arrays, metadata)
        safetensors.numpy.save_file(arrays, tmp_path / "g.safetensors", metadata)
        return tmp_path / "g.safetensors"

    return write


@pytest.mark.versions
def test_a_generator_comes_back_whole(tmp_path):
    generator = load_model(_bundled.GENERATOR)
    save_model(tmp_path / "copy", generator)
    copy = load_model(tmp_path / "copy")
    assert copy.config == generator.config
    stored = safetensors.numpy.load_file(_bundled.GENERATOR)
    np.testing.assert_equal({name: np.asarray(a) for name, a in copy.arrays().items()}, stored)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, m: m.update(format_version="2"), "version 2.*upgrade"),
        (lambda a, m: m.update(kind="oracle"), "'oracle'"),
        (lambda a, m: m.update(config="{"), "damaged"),
        (lambda a, m: m.update(config="{}"), "not a whole generator"),
        (lambda a, m: a.pop("const"), "lack 'const'"),
        (lambda a, m: a.update(const=a["const"][1:]), "'const' has shape"),
        (lambda a, m: a.update(const=np.nan * a["const"]), "NaN"),
    ],
)
def test_a_bad_file_is_refused_by_cause(altered, change, message):
    with pytest.raises(InputError, match=message):
        load_model(altered(change))


def test_missing_empty_and_truncated_files_are_named(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(_bundled.GENERATOR.read_bytes()[:-100])
    for name in ("missing", "empty", "cut"):
        with pytest.raises(InputError, match=name):
            load_model(tmp_path / name)


def test_only_our_models_are_stored(tmp_path):
    with pytest.raises(InputError, match="cannot store a dict"):
        save_model(tmp_path / "model", {})
    assert not list(tmp_path.iterdir())
