import numpy as np
import pytest

from brink_jax import _bundled, load_dataset


@pytest.mark.slow
def test_the_demo_runs_all_three_methods(brink, tmp_path):
    summary = brink("demo", "--json").summary
    assert summary["certify"]["verified"] >= 90
    fuzzed = summary["fuzz"]  # A change that mends a wrong label is counted apart.
    assert fuzzed["found"] + fuzzed["corrected"] >= 0.99 * fuzzed["total"]
    assert summary["boundary"]["found"] == 10
    assert summary["boundary"]["median_boundary_distance"] <= 0.043
    page = (tmp_path / "brink-demo/report.html").read_text("utf-8")
    assert all(f"<h2>{method}" in page for method in ("DeepZ", "HDTest", "Mimicry"))
    assert page.count("data:image/png") > 50


def test_the_bundle_is_small():
    assert sum(file.stat().st_size for file in _bundled.GENERATOR.parent.glob("*.*")) < 8e6


def test_the_sample_is_the_start_of_mnist(shared):
    for path, prefix in ((_bundled.MNIST_TRAIN, "train"), (_bundled.MNIST_TEST, "t10k")):
        sample = load_dataset(path)
        whole = load_dataset(shared / f"data/mnist/{prefix}-images-idx3-ubyte.gz")
        np.testing.assert_array_equal(sample.x, whole.x[: len(sample)])
        np.testing.assert_array_equal(sample.y, whole.y[: len(sample)])


def test_a_fault_of_ours_is_status_3(brink, monkeypatch):
    monkeypatch.setattr("brink_jax._commands.demo.run", lambda seed: 1 / 0)
    finished = brink("demo")
    assert finished.status == 3
    assert "ZeroDivisionError" in finished.err
