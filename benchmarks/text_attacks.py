"""Typos against a text classifier of the hub: `brink fuzz`, and DeepWordBug with as many queries.

    python benchmarks/text_attacks.py dev.tsv [--model hf://OWNER/NAME] [--count 100]

DeepWordBug is written from Gao, Lanchantin, Soffa and Qi (2018), with each of the paper's scoring
functions and transformers. The data needs labels. Only sentences that the model gets right count.
"""

import argparse
import functools
import string
import time
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special

import brink_jax

MODEL = "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TYPOS = 5
#: From lists of words to the probability of the original's class.
Confidence = Callable[[Sequence[Sequence[str]]], np.ndarray]


def replace_one(f: Confidence, words: list[str]) -> np.ndarray:
    """The drop when a word becomes unknown."""
    return f([words]) - f([[*words[:i], "[UNK]", *words[i + 1 :]] for i in range(len(words))])


def temporal_head(f: Confidence, words: list[str]) -> np.ndarray:
    """What a word adds to those before it."""
    return np.diff(f([words[:i] for i in range(len(words) + 1)]))


def temporal_tail(f: Confidence, words: list[str]) -> np.ndarray:
    """What a word adds to those after it."""
    return -np.diff(f([words[i:] for i in range(len(words) + 1)]))


def combined(f: Confidence, words: list[str]) -> np.ndarray:
    """With the paper's λ at 1."""
    return temporal_head(f, words) + temporal_tail(f, words)


def transform(rng: np.random.Generator, word: str, how: str) -> str:
    """At a random place, and with a random letter."""
    letter = rng.choice(list(string.ascii_lowercase))
    i = rng.integers(max(len(word) + {"swap": -1, "insertion": 1}.get(how, 0), 1))
    return {
        "swap": word[:i] + word[i : i + 2][::-1] + word[i + 2 :],
        "substitution": word[:i] + letter + word[i + 1 :],
        "deletion": word[:i] + word[i + 1 :],
        "insertion": word[:i] + letter + word[i:],
    }[how]


def scored(
    model: Callable[[list[str]], np.ndarray], score: Callable, text: str, label: int, known: dict
) -> tuple[np.ndarray, int]:
    """Each word's score, and the number of different texts that this asked about."""
    asked = set()

    def confidence(sentences: Sequence[Sequence[str]]) -> np.ndarray:
        texts = [" ".join(words) for words in sentences]
        asked.update(texts)
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, scipy.special.softmax(model(new).astype(float), 1), strict=True))
        return np.array([known[text][label] for text in texts])

    return score(confidence, text.split()), len(asked)


def mutants(texts: list[str], scores: Sequence[np.ndarray], how: str) -> list[str]:
    """The paper's Algorithm 1: one transformation in each of the words that score highest."""
    rng, changed = np.random.default_rng(0), []
    for text, own in zip(texts, scores, strict=True):
        words = text.split()
        for i in np.argsort(-own)[:TYPOS]:
            words[i] = transform(rng, words[i], how)
        changed.append(" ".join(words))
    return changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--count", type=int, default=100)
    given = parser.parse_args()
    model, data = brink_jax.load_classifier(given.model), brink_jax.load_dataset(given.data)
    some = np.random.default_rng(0).permutation(len(data))[: 2 * given.count]
    some = some[model.labels(data.x[some]) == data.y[some]][: given.count]
    texts, labels = data.x[some].tolist(), data.y[some]
    fuzz = functools.partial(
        brink_jax.fuzz, model, (texts, labels), strategy="typos", max_distance=TYPOS
    )

    rows, known = [], {}
    for score in (replace_one, temporal_head, temporal_tail, combined):
        start = time.process_time()
        each = (scored(model, score, *pair, known) for pair in zip(texts, labels, strict=True))
        scores, queries = zip(*each, strict=True)
        seconds = time.process_time() - start
        broken = {
            how: int(np.sum(model.labels(np.array(mutants(texts, scores, how))) != labels))
            for how in ("swap", "substitution", "deletion", "insertion")
        }
        rows.append((score.__name__, np.array(queries) + 1, broken))
        timing = f", scored in {seconds:.1f} CPU s" if score is replace_one else ""
        print(f"{score.__name__}: {np.mean(queries) + 1:.1f} queries, {broken}{timing}", flush=True)

    # A search does not look at its budget until that is spent, so one run stands for all.
    table = fuzz(max_queries=max(int(budget.max()) for _, budget, _ in rows)).table
    needed = np.where(table["found"], table["queries"], np.inf)
    print(f"Broken of {len(texts)}, with each sentence's own budget:")
    for name, budget, broken in rows:
        same, half = (np.sum(needed <= each) for each in (budget, budget // 2))
        print(f"  {name}: DeepWordBug {max(broken.values())}, Brink {same}, with half {half}")
    print(f"Brink's findings have {table['l0'][table['found']].mean():.1f} typos on average.")

    enough = np.sort(needed)[max(rows[0][2].values())]
    if np.isfinite(enough):
        start = time.process_time()
        found = fuzz(max_queries=int(enough)).summary["found"]
        seconds = time.process_time() - start
        print(f"With {enough:.0f} queries for each, Brink breaks {found} in {seconds:.1f} CPU s.")


if __name__ == "__main__":
    main()
