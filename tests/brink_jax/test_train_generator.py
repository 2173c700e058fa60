import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from brink_jax import load_model

CRITIC = "def features(image):\n    return image.reshape(2, -1).mean(1)\n"


@pytest.fixture
def data(tmp_path):
    source = np.random.default_rng(0)
    np.savez(
        tmp_path / "data.npz",
        x=source.integers(256, size=(20, 4, 3, 1), dtype=np.uint8),
        y=np.arange(20) % 2,
    )
    return tmp_path / "data.npz"


@pytest.mark.slow
def test_training_resumes_exactly_and_only_its_own_run(brink, data, tmp_path):
    def train(out, steps, *flags):
        common = ("--batch-size", 4, "--no-augment", "--json", "--overwrite")
        return brink("train", "generator", data, "--out", out, "--steps", steps, *common, *flags)

    (tmp_path / "critic.py").write_text(CRITIC)
    whole = train("whole", 4, "--checkpoint-every", 2, "--classifier", "critic.py:features").summary
    assert [entry["step"] for entry in whole["history"]] == [2, 4]
    assert whole["frechet_distance"] > 0
    assert Image.open("whole.training/samples-0000004.png").size == (16 * 3, 10 * 4)

    assert train("parts", 3).status == 0
    assert [entry["step"] for entry in train("parts", 4).summary["history"]] == [3, 4]
    resumed = load_model("parts").arrays()
    for name, array in load_model("whole").arrays().items():
        np.testing.assert_array_equal(resumed[name], array, name)

    for refused, cause in (
        (train("parts", 9, "--seed", 1), "another seed"),
        (train("parts", 2), "past"),
    ):
        assert refused.status == 2
        assert cause in refused.err


@pytest.mark.slow
def test_two_devices_and_mixed_precision_give_the_losses_of_one_device(data, tmp_path):
    def losses(devices, *flags):
        out = tmp_path / f"{devices}{len(flags)}"
        command = ("train", "generator", data, "--out", out, "--steps=3", "--batch-size=4", *flags)
        done = subprocess.run(
            [sys.executable, "-m", "brink_jax", *command, "--no-augment", "--json"],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
            capture_output=True,
            check=True,
        )
        summary = json.loads(done.stdout)
        assert summary["devices"] == devices
        return summary["generator_loss"], summary["discriminator_loss"]

    alone = losses(1)
    assert losses(2) == pytest.approx(alone, rel=1e-3)
    assert losses(1, "--mixed-precision") == pytest.approx(alone, rel=0.1)


def test_bad_input_is_refused_before_training(brink, data, tmp_path):
    (tmp_path / "taken").write_text("mine")
    for flags, cause in (
        (("--out", "taken"), "--overwrite"),
        (("--out", "g", "--preset", "x"), "preset"),
        (("--out", "g", "--preset", "guided"), "larger than 4×4"),
    ):
        refused = brink("train", "generator", data, *flags)
        assert refused.status == 2
        assert cause in refused.err
    assert (tmp_path / "taken").read_text() == "mine"
