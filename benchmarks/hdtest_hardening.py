"""Hardens the level model of MNIST in rounds, and sets it against new searches and the certificate.

    python benchmarks/hdtest_hardening.py [MODEL]

MODEL is the one-pass level model, if it has been stored already.
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from hdtest_accuracy import SHARED, idx_splits

import brink_jax
import hdc_jax
from brink_jax._commands import harden
from brink_jax._commands.fuzz import work as fuzz
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._models.levels import subject_of
from brink_jax._runner import Runner, input_keys

TAUGHT, ATTACKED, RADIUS = 3000, 100, 8
IN_REGION = {"norm": "linf", "max_distance": RADIUS}
SEARCHES = {
    "`gauss`, L2 < 1": {},
    f"`gauss`, ±{RADIUS}": IN_REGION,
    f"`auto`, ±{RADIUS}": IN_REGION | {"strategy": "auto", "max_queries": 300},
}


def main(stored: str | None = None) -> None:
    train, test = idx_splits(SHARED / "mnist", "mnist")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        if stored is None:
            train_hdc.run(train, "MNIST", path, train_hdc.Plan(values="level"))
        before = brink_jax.load_model(stored or path)
        subject = subject_of(before, train, "MNIST", TAUGHT)
        fuzzer = fuzz.make_fuzzer(subject)
        harden.run(before, subject, fuzzer, path, epochs=0, rounds=harden.Rounds(2, RADIUS, None))
        after = brink_jax.load_model(path)
    certify = jax.jit(jax.vmap(lambda m, x: hdc_jax.certify(m, x, linf=RADIUS), (None, 0)))
    for name, model in (("Before", before), ("After", after)):
        accuracy = train_hdc.accuracy(Runner(), subject_of(model, test, "MNIST"))
        proof = certify(model, test.x[:ATTACKED])
        proved = np.sum(proof.verified & (proof.label == test.y[:ATTACKED]))
        print(f"{name}: accuracy {accuracy:.1%}; {proved} of {ATTACKED} proved at ±{RADIUS}")
        subject = subject_of(model, test, "MNIST", ATTACKED)
        for search, options in SEARCHES.items():
            fuzzer = fuzz.make_fuzzer(subject, **options)
            result = fuzz.search(Runner(), subject, fuzzer, input_keys(0, ATTACKED))
            median = np.median(result.queries[result.found])
            held = np.sum(~result.found & (result.label_before == test.y[:ATTACKED]))
            print(
                f"  {search}: {result.found.sum()} broken, median {median:g} queries; "
                f"{held} right and unbroken",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:2])
