"""Objects are read as files of the same content are."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from brink_jax import InputError, _bundled, load_dataset

ROWS = np.array([[0.5, 2], [1.25, -3], [4, 0.125]])


@pytest.mark.parametrize(
    "form", [np.array, jnp.asarray, lambda x: jnp.asarray(x, jnp.bfloat16), np.ndarray.tolist]
)
def test_arrays_and_pairs(form):
    data = load_dataset((form(ROWS), pd.Series(["b", "a", "b"])))
    assert (data.x.dtype, data.x.tolist()) == (np.float32, ROWS.tolist())
    assert (data.y.tolist(), data.classes) == ([1, 0, 1], ("a", "b"))
    assert load_dataset(form(ROWS), labels=jnp.array([2, 0, 1])).y.tolist() == [2, 0, 1]


def test_the_callers_array_is_not_shared():
    rows = ROWS.astype(np.float32)
    assert not np.shares_memory(load_dataset(rows).x, rows)


def test_images_in_an_array_follow_the_rules_of_a_file():
    digits = load_dataset(_bundled.MNIST_TEST).first(4)
    data = load_dataset(digits.x.transpose(0, 3, 1, 2) / np.float32(255))
    assert data.is_image
    np.testing.assert_array_equal(data.x, digits.x)


def test_a_frame_is_read_as_its_file(tmp_path):
    frame = pd.DataFrame({"a": ROWS[:, 0], "label": ["x", "y", "x"], "b": ROWS[:, 1]})
    before = frame.copy()
    frame.to_csv(tmp_path / "t.csv")
    for data in map(load_dataset, (frame, tmp_path / "t.csv")):
        assert (data.x.tolist(), data.y.tolist()) == (ROWS.tolist(), [0, 1, 0])
        assert data.features == ("a", "b")
    assert frame.equals(before)


def test_texts():
    data = load_dataset(["one text", "another"], labels=[1, 0])
    assert (data.x.tolist(), data.y.tolist()) == (["one text", "another"], [1, 0])


def test_a_dataset_keeps_its_classes_unless_they_are_given_in_another_order():
    data = load_dataset((ROWS, ["b", "a", "b"]))
    again = load_dataset(data)
    assert (again.y.tolist(), again.classes) == ([1, 0, 1], ("a", "b"))
    assert load_dataset(data, classes=["b", "a"]).y.tolist() == [0, 1, 0]
    assert data.y.tolist() == [1, 0, 1]


def test_a_dataset_with_normalised_inputs_does_not_pass_for_pixels():
    digits = load_dataset(_bundled.MNIST_TEST).first(4)
    with pytest.raises(InputError, match="not normalised"):
        load_dataset(replace(digits, x=digits.x / np.float32(127.5) - 1))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"x": ROWS}, "not this dict"),
        (None, "not this NoneType"),
        ([[1, 2], [3]], "differ in shape"),
        (ROWS * 1j, "real numbers"),
        (np.ma.masked_less(ROWS, 0), "masked"),
        ((ROWS, [0, 1]), "3 inputs but 2 labels"),
        ((ROWS, pd.Series(["a", None, "b"])), "item 1 is"),
        ([], "no inputs"),
    ],
)
def test_what_is_no_data_is_refused(source, cause):
    with pytest.raises(InputError, match=f"the data: .*{cause}"):
        load_dataset(source)
