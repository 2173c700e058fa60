"""The search over texts, on models whose weak spots are known."""

import itertools
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spec_jax
from hdc_jax import Status, TextFuzzer
from hdc_jax._fuzzing.text import edits

TEXTS = [
    "The plot is thin, but the cast shines.",
    "a very funny film",
    "Никто не ожидал такого финала!",
    "这部电影很好看",
    "it's 5 stars :-) ",
]


def search(model, texts, lanes=32, **options):
    keys = jax.random.split(jax.random.key(0), len(texts))
    results = dict(TextFuzzer(**options).search(keys, model, texts, lanes=lanes))
    return [results[i] for i in range(len(texts))]


def by_lead(lead):
    """Class 1 wins where `lead(text)` is above 0."""
    return lambda texts: np.array([[0, lead(text)] for text in texts], np.float32)


def trigram_lead(text):
    return sum(zlib.crc32(text[i : i + 3].encode()) % 201 - 100.001 for i in range(len(text))) / 100


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(row[j] + 1, above[j + 1] + 1, above[j] + (x != y)))
    return row[-1]


@given(st.text(max_size=40))
def test_each_variant_is_one_character_from_its_piece(text):
    pieces = edits.pieces_of(text)
    assert "".join(pieces) == text
    for piece, kind in itertools.product(pieces[:2], ("typos", "case", "punctuation")):
        for way in edits.variants(piece, kind, {}):
            assert {levenshtein(piece, each) for each in way[:: 1 + len(way) // 4]} == {1}


@pytest.mark.parametrize("limit", [1, 4])
def test_findings_are_within_the_limit_and_every_query_is_counted(limit):
    asked = []
    model = by_lead(lambda text: asked.append(text) or trigram_lead(text))
    results = search(model, TEXTS, max_distance=limit, max_queries=80)
    assert sum(r.queries + r.shrinking_queries for r in results) == len(asked)
    assert sum(r.found for r in results) >= 3
    for text, r in zip(TEXTS, results, strict=True):
        assert r.queries + r.shrinking_queries <= 80
        assert levenshtein(text, r.adversarial) <= r.l0 <= limit
        assert r.label_before == (trigram_lead(text) > 0)
        assert r.label_after == (trigram_lead(r.adversarial) > 0)
        assert r.found == (r.label_before != r.label_after)
    assert results == search(model, TEXTS, lanes=2, max_distance=limit, max_queries=80)


def test_a_finding_keeps_only_the_changes_that_it_needs():
    text = "a slow but gorgeous and truly moving picture about ordinary people"
    model = by_lead(lambda text: ("gorgeous" in text) + ("moving" in text) - 0.5)
    (r,) = search(model, [text], max_distance=5)
    assert (r.found, r.l0, levenshtein(text, r.adversarial)) == (True, 2, 2)


def test_shrinking_goes_on_to_another_finding_with_fewer_changes():
    def lead(text):
        return ("gorgeous" in text) + ("moving" in text) - 0.5 if "," in text else -1

    plain, shrunk = (search(by_lead(lead), ["gorgeous, moving"], shrink=s)[0] for s in (0, 1))
    assert (plain.l0, shrunk.l0) == (2, 1)


@pytest.mark.parametrize(
    ("weak", "strategy"),
    [
        ("Not bad at all!", "case"),
        ("not bad at all", "punctuation"),
        ("not bad at, all!", "auto"),
        ("not bad aAt all!", None),
        ("not bad aT all!", "auto"),
        ("not bad ar all!", "auto"),
        ("not bad atall!", "typos"),
    ],
)
def test_a_lone_weak_spot_is_found_with_no_guidance(weak, strategy):
    model = by_lead(lambda text: -1 if text == weak else 1)
    (r,) = search(model, ["not bad at all!"], strategy=strategy or "auto", max_distance=1)
    assert r.found == (strategy is not None)
    assert r.status == (Status.FOUND if r.found else Status.NOT_FOUND)


def test_a_swap_keeps_the_capital():
    model = by_lead(lambda text: -1 if "Motion picture" in text else 1)
    swaps = {"film": ["movie", "motion picture"], "good": ["fine"]}
    (r,) = search(model, ["Film is good."], strategy="swaps", swaps=swaps)
    assert (r.adversarial, r.l0) == ("Motion picture is good.", 1)


def test_the_word_that_matters_in_a_long_text_is_found_by_halving():
    words = [f"filler{letter}" for letter in "abcdefghij"] * 60
    words[417] = "funny"
    (r,) = search(by_lead(lambda text: ("funny" in text) - 0.5), [" ".join(words)])
    assert (r.found, r.l0) == (True, 1)
    assert r.queries < 45  # Trying the words three at a time would take 140.


def test_what_is_no_finding_has_its_own_status():
    def status(lead, text="fine", **options):
        return search(by_lead(lead), [text], max_queries=20, **options)[0].status

    assert status(lambda text: 1 if text == "fine" else np.nan) == Status.UNDEFINED
    assert status(lambda text: 1 if text == "fine" else -1e-6) == Status.TIED
    assert status(lambda text: 1 if text == "fine" else 0) == Status.FOUND
    assert status(lambda text: np.nan) == Status.INVALID
    assert status(lambda text: 1, "42", strategy="typos") == Status.UNTESTED
    assert status(lambda text: 1, target=1) == Status.ALREADY_TARGET


def test_the_goals_of_the_other_searches_apply():
    def lengths(texts):
        return np.array([[-abs(len(text) - n) for n in (9, 8, 11)] for text in texts], np.float32)

    (r,) = search(lengths, ["very fine"], target=2)
    assert (r.label_after, len(r.adversarial)) == (2, 11)
    (r,) = search(by_lead(lambda _: 1), ["very fine"], against=by_lead(lambda t: len(t) - 7.5))
    assert (r.label_after, r.other_label, len(r.adversarial)) == (1, 0, 7)
    (r,) = search(lengths, ["very fine"], property=spec_jax.Within(1.5))
    assert (r.found, len(r.adversarial) in (7, 11)) == (True, True)
