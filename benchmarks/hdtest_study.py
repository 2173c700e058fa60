"""The HDTest paper's experiments: Table II, guided against unguided, and the defence.

    python benchmarks/hdtest_study.py [--seeds 1000]

The model is the paper's: random values, one pass, and a bipolar memory. The seeds are the first
MNIST test images.
"""

import argparse
import tempfile
from pathlib import Path

from hdtest_accuracy import SHARED, idx_splits

import brink_jax
from brink_jax._commands import harden
from brink_jax._commands.fuzz import work as fuzz
from brink_jax._commands.fuzz.confirming import confirm
from brink_jax._commands.train import hdc as train_hdc
from brink_jax._models.levels import subject_of
from brink_jax._runner import Runner, input_keys
from hdc_jax import Fuzzer

#: Table II: L1, L2, iterations, and seconds for 1,000 findings.
PAPER = {
    "gauss": (2.91, 0.38, 1.46, 173.0),
    "rand": (0.58, 0.09, 12.18, 228.3),
    "row_rand,col_rand": (9.45, 0.65, 7.94, 114.2),
    "shift": (10.19, 0.68, 4.25, 88.4),
}
MAX_ITERATIONS = 50
DEFENCE_EPOCHS = (0, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    seeds = parser.parse_args().seeds
    train, test = idx_splits(SHARED / "mnist", "mnist")
    with tempfile.TemporaryDirectory() as folder:
        path, plan = Path(folder, "model"), train_hdc.Plan(memory="bipolar")
        print(train_hdc.run(train, "MNIST", path, plan, (test, "MNIST")).headline)
        model = brink_jax.load_model(path)
        subject, keys = subject_of(model, test, "MNIST", seeds), input_keys(0, seeds)

        print("\nTable II, over the findings, with the paper's figures in brackets")
        print(
            "| Strategy | Found | L1 | L2 | Iterations | Seconds for 1,000 |\n" + "|---" * 6 + "|"
        )
        comparison = []
        for strategy, paper in PAPER.items():
            runners, results = {}, {}
            for guide in ("cosine", "none"):
                fuzzer = Fuzzer(strategy=strategy, guide=guide, max_iterations=MAX_ITERATIONS)
                runners[guide] = Runner()
                results[guide] = fuzz.search(runners[guide], subject, fuzzer, keys)
            guided, unguided = results.values()
            confirm(Runner(), subject, guided)
            found, both = guided.found, guided.found & unguided.found
            ours = [each[found].mean() for each in (guided.l1, guided.l2, guided.iterations)]
            ours.append(1000 * runners["cosine"].seconds / found.sum())
            cells = " | ".join(f"{a:.3g} ({b:g})" for a, b in zip(ours, paper, strict=True))
            print(f"| {strategy} | {found.sum()} | {cells} |", flush=True)
            fast, slow = guided.iterations[both].mean(), unguided.iterations[both].mean()
            comparison.append(
                f"| {strategy} | {found.sum()} | {unguided.found.sum()} | {fast:.2f} | {slow:.2f} "
                f"| {1 - fast / slow:.0%} |"
            )

        print("\nGuided against unguided. Iterations are over the seeds that both broke.")
        print("| Strategy | Found, guided | Unguided | Iterations, guided | Unguided | Saved |")
        print("|---" * 6 + "|", *comparison, "\nThe defence, with gauss", sep="\n", flush=True)
        fuzzer = Fuzzer(guide="cosine", max_iterations=MAX_ITERATIONS)
        summaries = [
            harden.run(model, subject, fuzzer, path, epochs=epochs, test=(test, "MNIST")).summary
            for epochs in DEFENCE_EPOCHS
        ]
        print("| | Before |", *(f"`--epochs {epochs}` |" for epochs in DEFENCE_EPOCHS))
        for name in ("attack_rate", "fresh_rate", "fresh_iterations", "accuracy"):
            cells = [summaries[0][f"{name}_before"], *(s[f"{name}_after"] for s in summaries)]
            print(f"| `{name}` |", *(f"{cell:.3f} |" for cell in cells))


if __name__ == "__main__":
    main()
