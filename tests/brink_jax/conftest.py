import json
from typing import NamedTuple

import jax
import pytest

from brink_jax._cli import main
from brink_jax._runner import meter


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def brink(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    # What a command prints then does not depend on the machine's speed.
    monkeypatch.setattr(meter, "DELAY", 3600)

    def run(*args):
        capsys.readouterr()
        with jax.default_matmul_precision(None):
            status = main([str(arg) for arg in args])
        return Finished(status, *capsys.readouterr())

    return run
