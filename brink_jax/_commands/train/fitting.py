"""Trains a classifier by its recipe: on all local devices, and resumably."""

from typing import Any

import jax

from zono_jax._schedule.training import Trainee, Training

from ..._base.errors import InputError
from ..._formats import earlier
from ..._formats.data import Dataset
from ..._formats.data.pixels import as_floats
from ..._runner import Runner, Snapshot, Step, in_steps, journal
from ..._runner.fingerprint import fingerprint
from ..certify.question import default_clip
from .batches import on_rows
from .plan import Plan


def fit(
    runner: Runner, trainee: Trainee, data: Dataset, source: str, plan: Plan
) -> tuple[Any, dict[str, Any]]:
    """The trained model, and figures of the run: `loss` is the mean in the last epoch."""
    assert data.y is not None
    run = Training(plan, trainee, len(data), default_clip(data))
    step, devices = on_rows(run.step, data.x, data.y, run.batch_size, run.compiler_options)
    inputs = plan.settings, data.x, data.y, jax.tree.leaves(trainee.weights)
    saved = Snapshot("training", inputs)
    state = _resumed(saved, inputs, run.init())
    try:
        state = in_steps(
            runner,
            lambda state, number: step(state, run.rows(number)),
            Step(int(state.step), state, {}),
            run.steps,
            lambda step: saved.save(step.state),
        )
    except FloatingPointError as error:
        raise InputError(f"{source}: {error}; try a lower --learning-rate") from error
    model, loss = run.result(jax.device_get(state), lambda rows: as_floats(data.x[rows]))
    return model, {"steps": run.steps, "devices": devices, "loss": loss}


def _resumed(snapshot: Snapshot, inputs: tuple[Any, ...], first: Any) -> Any:
    """The saved state, in today's form or an earlier one, or else the first."""
    if (book := journal.current()) is None:
        return first
    if (state := snapshot.restore(first)) is not first:
        return state
    if leaves := earlier.training_checkpoint(book.folder, fingerprint(*inputs)):
        return jax.tree.unflatten(jax.tree.structure(first), leaves)
    return first._make(earlier.training_snapshot(Snapshot("training", inputs[:3]).restore, first))
