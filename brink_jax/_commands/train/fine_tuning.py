"""How `brink harden` retrains a network."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..._base.errors import InputError
from ..._formats.data import Dataset
from ..._models.classifier import Classifier
from ..._models.levels import Subject
from ..._runner import Runner
from .fitting import fit
from .plan import Plan
from .trainee import of_classifier

_BATCH_SIZE = 32
_LEAST_STEPS = 200
_LEARNING_RATE = 0.001


class FineTuner:
    """Fine-tunes on inputs and their findings, and with an `eps` on the bounds around those."""

    def __init__(
        self,
        model: Classifier,
        *,
        rounds: int,
        epochs: int,
        eps: tuple[float, ...] | None,
        learning_rate: float | None,
        seed: int,
    ) -> None:
        if eps is not None and len(eps) != 1:
            raise InputError("--eps: training takes one value")
        self._trainee, self._save = of_classifier(model)
        self._rounds, self._epochs = max(rounds, 1), epochs
        self._plan = Plan(
            method="plain" if eps is None else "certified",
            eps=eps[0] if eps else None,
            batch_size=_BATCH_SIZE,
            learning_rate=_LEARNING_RATE if learning_rate is None else learning_rate,
            seed=seed,
        )

    def retrain(
        self,
        runner: Runner,
        subject: Subject,
        findings: np.ndarray,
        labels: np.ndarray,
        attack: Callable[[Subject, int], np.ndarray],
    ) -> tuple[Classifier, int]:
        """The subject's model after all rounds, and the number of findings that it has learnt.

        `findings` has a row for each input. `attack` gives such rows for a later round.
        """
        trainee, xs, ys = self._trainee, [subject.inputs], [labels]
        for number in range(1, self._rounds + 1):
            findings = attack(subject, number) if number > 1 else findings
            is_found = (findings != subject.inputs).reshape(len(labels), -1).any(1)
            xs, ys = [*xs, findings[is_found]], [*ys, labels[is_found]]
            data = Dataset(np.concatenate(xs), np.concatenate(ys))
            epochs = self._epochs or math.ceil(_LEAST_STEPS / max(len(data) // _BATCH_SIZE, 1))
            plan = dataclasses.replace(self._plan, epochs=epochs)
            model, _ = fit(runner, trainee, data, subject.model.notes.source, plan)
            if not isinstance(model, Classifier):
                model = dataclasses.replace(subject.model, model=model)
            subject, (trainee, _) = dataclasses.replace(subject, model=model), of_classifier(model)
        return subject.model, len(data) - len(labels)

    def save(self, out: Path, model: Classifier) -> None:
        """Stores a retrained model in the form in which the first one came."""
        trainee, _ = of_classifier(model)
        self._save(out, trainee.model_of(trainee.weights))
