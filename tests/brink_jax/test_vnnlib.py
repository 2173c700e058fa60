import csv
import decimal
import gzip
import itertools
import random
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from brink_jax import InputError
from brink_jax._formats.vnnlib import syntax
from brink_jax._formats.vnnlib.query import parse_query, read_query
from spec_jax.formulas import FormulaError, encode
from spec_jax.formulas import _floats as floats
from spec_jax.formulas._witness import check_witness
from tests.brink_jax import formulas
from tests.brink_jax.damage import damaged, survivors
from tests.brink_jax.formulas import header

BOX = "(assert (>= X_0 0))(assert (<= X_0 1))\n(assert (>= X_1 -1))(assert (<= X_1 0.1))\n"
V1 = header() + BOX + "; unsafe\n(assert (or (and (<= Y_0 Y_1) (>= Y_2 0.5)) (and (<= Y_0 -3))))\n"
V2 = header("float32") + re.sub(r"_(\d)", r"[\1]", V1.removeprefix(header()))
SECOND = "(declare-network g (equal-to net)"
SECOND += " (declare-input A float32 [2]) (declare-output B float32 [3]))"
DYADIC = ["-2.0", "-1.0", "-0.5", "0.0", "0.25", "1.0", "1.5", "3.0"]
DECIMAL = ["-2.7", "-1.0", "-0.3", "0.0", "0.1", "0.7", "1.1", "3.0"]


def witness_of(query, case, x, y):
    return check_witness(query, case, x, lambda _: np.float32(y)[: query.outputs])


def rounded(query):
    encoding = encode(query)
    return list(zip(encoding.cases, encoding.boxes, encoding.unsafe, strict=True))


def load(path):
    query = read_query(path)
    try:
        return [[array.tolist() for array in (*box, *unsafe)] for _, box, unsafe in rounded(query)]
    except FormulaError as error:
        raise InputError(f"{path}: {error}") from None


def exact(array):
    return np.vectorize(lambda v: Fraction(float(v)), otypes=[object])(array)


def covers(box, unsafe, x, y, related=()):
    """Whether the arrays that the solver gets hold the point, in exact arithmetic."""
    if not ((box.lower <= x) & (x <= box.upper)).all():
        return False
    z = np.concatenate([y, np.abs(y)])[: unsafe.coefficients.shape[-1] - len(related)]
    z = np.concatenate([z, x[list(related)]])
    return bool((exact(unsafe.coefficients) @ exact(z) <= exact(unsafe.limits)).all(1).any())


def near_an_edge(rng, tree, boxes, constants):
    """A corner of a box, and outputs within a float or two of where some comparison flips."""
    x = np.array([rng.choice(ends) for ends in np.transpose(rng.choice(boxes))], np.float32)
    y = np.array(rng.choices(constants, k=formulas.OUTPUTS), np.float32)
    _, (_, j), term = rng.choice([c for c in formulas.comparisons(tree) if c[1][0] == "Y"])
    low, high = np.float32(-99), np.float32(99)
    for _ in range(30):
        y[j] = (low + high) / 2
        below = formulas.truth(("<=", ("Y", j), term), x, y, "float32")
        low, high = (y[j], high) if below else (low, y[j])
    y[j] += rng.choice((-1, 0, 0, 1)) * np.spacing(y[j])
    return x, y


@pytest.mark.parametrize("kind", [None, "real", "float32"])
def test_rounding_loses_no_point_that_satisfies_the_formula(kind):
    rng, satisfied = random.Random(0), 0
    for _ in range(60):
        tree = formulas.draw(rng, DECIMAL)
        query = parse_query(formulas.text(tree, kind))
        parts = rounded(query)
        for _ in range(8 * bool(parts)):
            x, y = near_an_edge(rng, tree, [box for _, box, _ in parts], DECIMAL)
            holds = formulas.truth(tree, x, y, kind)
            assert holds == any(witness_of(query, case, x, y) for case, *_ in parts)
            if holds:
                satisfied += 1
                assert any(covers(box, unsafe, x, y) for _, box, unsafe in parts), tree
    assert satisfied > 100


@pytest.mark.parametrize(
    ("kind", "comparison", "y"),
    [
        ("real", "(<= (+ Y[0] Y[1]) 0.1)", [0.099999994, 5e-9, 0]),
        ("float32", "(<= (+ Y[0] 100000000.0) 100000000.0)", [3, 0, 0]),
        ("float32", "(<= (* Y[0] 0.25) 0.0)", [1e-45, 0, 0]),
        ("float32", "(<= 1.0 (- (* Y[0] 4.0) (* Y[1] 1.5)))", [1e38, 2.2e38, 0]),
        ("float32", "(>= (+ Y[0] Y[1]) (+ Y[2] Y[2]))", [2e38, 2e38, 3e38]),
    ],
)
def test_what_only_rounding_or_overflow_satisfies_is_kept(kind, comparison, y):
    box = re.sub(r"_(\d)", r"[\1]", BOX)
    query = parse_query(f"{header(kind)}{box}(assert {comparison})")
    ((case, box, unsafe),) = rounded(query)
    assert witness_of(query, case, box.lower, np.float32(y))
    assert covers(box, unsafe, box.lower, np.float32(y))


def test_away_from_their_edges_the_cases_are_the_formula():
    rng, seen = random.Random(1), []
    for _ in range(60):
        tree = formulas.draw(rng, DYADIC)
        if any(c[0] in ("<", ">", "!=") and c[1][0] == "Y" for c in formulas.comparisons(tree)):
            continue  # Y_0 < Y_0 is all edge.
        parts = rounded(parse_query(formulas.text(tree, None)))
        for _ in range(30):
            x, y = (np.float32([rng.uniform(-2, 3) for _ in range(n)]) for n in (2, 3))
            seen.append(formulas.truth(tree, x, y, None))
            assert seen[-1] == any(covers(box, unsafe, x, y) for _, box, unsafe in parts), tree
    assert 20 < sum(seen) < len(seen) - 20


def test_fractions_round_to_neighbouring_floats():
    rng = random.Random(0)
    for _ in range(500):
        text = f"{rng.uniform(-9, 9):.{rng.randrange(12)}f}e{rng.randint(-36, 36)}"
        value = Fraction(text)
        low, high = floats.down(value), floats.up(value)
        assert low <= value <= high
        assert high == (low if low == value else float(np.nextafter(np.float32(low), np.inf)))
        assert floats.nearest(value) == min(low, high, key=lambda f: abs(Fraction(f) - value)) or (
            Fraction(low) + Fraction(high) == 2 * value
        )
    assert (floats.down(Fraction("1e-45")), floats.up(Fraction("1e-45"))) == (0, 2.0**-126)
    # A float64 would round this onto the tie, and then down.
    assert floats.nearest(1 + Fraction(1, 2**24) + Fraction(1, 2**80)) == 1 + 2.0**-23


def test_a_table_rounds_as_each_fraction_does():
    bits = np.random.default_rng(0).integers(0, 0x7F7FFFFF, 150).tolist()
    values = [Decimal(text) for text in ("0", "-0.0", "1e-400", "1e39", "0.1")]
    with decimal.localcontext(prec=400):
        for word in [*bits, 0, 1, 0x7FFFFF, 0x800000, 0x1000000, 0x3F7FFFFF, 0x7F7FFFFE]:
            low, high = map(Decimal, np.uint32([word, word + 1]).view(np.float32).tolist())
            for point in (low, high, (low + high) / 2, low + (high - low) / 3):
                values += [point * (1 + Decimal(e)) for e in ("0", "1e-30", "-1e-30")]
        values += [-value for value in values]
    table = floats.rounded(values, np.array(values, np.float64))
    for array, rounding in zip(table, (floats.down, floats.nearest, floats.up), strict=True):
        assert array.tolist() == [rounding(Fraction(value)) for value in values]


@pytest.mark.parametrize("kind", [None, "float32"])
def test_runs_of_bounds_give_the_boxes_of_the_plain_definition(kind):
    rng, kept = random.Random(0), 0
    numbers = ["-1", "0", "0.1", "1e-1", "0.1" + "0" * 30 + "1", "0.09" + "9" * 30, "0.5", "2.0"]
    if kind:  # Two decimals that are the same float can hide a strict bound from the search.
        del numbers[4:6]
    value = Fraction if kind is None else lambda text: Fraction(float(np.float32(text)))
    for _ in range(300):
        stated = [(">=", "-1"), ("<=", "2")]
        stated += [(rng.choice(("<", "<=", ">", ">=", "==")), rng.choice(numbers)) for _ in "abc"]
        tree = ("and", *((operator, ("X", 0), number) for operator, number in stated))
        tree = ("and", tree, ("==", "0.25", ("X", 1)))
        query = parse_query(formulas.text(tree, kind))
        assert len(query.bounds.places) >= 3
        parts, ends = rounded(query), sorted(set(map(value, numbers)))
        points = ends + [(a + b) / 2 for a, b in itertools.pairwise(ends)]
        inside = [p for p in points if all(formulas.COMPARE[o](p, value(n)) for o, n in stated)]
        assert bool(parts) == bool(inside) or (parts and kind), stated
        for case, box, _ in parts if inside else ():
            kept += 1
            assert float(box.lower[0]) <= min(inside) <= max(inside) <= float(box.upper[0])
            for x in (box.inner_lower, box.inner_upper):
                witness = witness_of(query, case, x, np.zeros(3))
                number = value(witness.inputs[0])
                assert all(formulas.COMPARE[o](number, value(n)) for o, n in stated), stated
    assert kept > 30


@pytest.mark.parametrize("kind", [None, "float32"])
def test_relations_lose_no_point_that_satisfies_the_formula(kind):
    rng, seen = random.Random(0), []
    for _ in range(120):
        a, b, c = rng.choices(DECIMAL, k=3)
        other = rng.choice([("X", 1), ("Y", 0)])
        term = rng.choice([other, ("+", ("*", a, other), b), ("-", other, ("*", c, ("X", 1)))])
        relation = (rng.choice(list(formulas.COMPARE)), ("X", 0), term)
        box = [(o, ("X", i), n) for i in (0, 1) for o, n in ((">=", "-30.0"), ("<=", "30.0"))]
        tree = ("and", *box, relation, ("<=", ("Y", 1), "0.0"))
        query = parse_query(formulas.text(tree, kind))
        ((case, box, unsafe),) = rounded(query)
        related = encode(query).related
        for shift in (-1, 0, 1, -9999, 9999):
            x, y = (np.float32([rng.uniform(-2, 2) for _ in range(n)]) for n in (2, 3))
            y[1], x[0] = -1, formulas.number(term, x, y, kind)
            x[0] += shift * np.spacing(np.abs(x[0]) + (abs(shift) > 1))
            holds = formulas.truth(tree, x, y, kind)
            if len(box.lower) == 1:  # The two are tied.
                assert relation == ("==", ("X", 0), ("X", 1))
                continue
            seen.append(holds)
            assert holds == bool(witness_of(query, case, x, y))
            covered = covers(box, unsafe, x, y, related)
            assert covered == holds if abs(shift) > 1 else covered >= holds, tree
    assert 100 < sum(seen) < len(seen) - 100


def test_equal_inputs_are_one_and_relations_give_missing_bounds():
    relations = "(<= X_3 X_1)", "(>= (- X_3 X_1) 0)", "(<= (* 2 X_4) (+ X_2 X_0))", "(= X_0 X_5)"
    relations += "(<= X_2 (+ X_3 0.4))", "(<= X_2 (+ X_0 3))", "(>= X_2 X_0)", "(>= X_4 -7)"
    text = header(None, 6, 1) + BOX + "".join(f"(assert {r})" for r in relations)
    ((case, box, _),) = rounded(parse_query(text))
    assert case.inputs.sources.tolist() == [0, 1, 2, 1, 3, 0]
    assert (box.lower.tolist(), box.upper[2:].tolist()) == ([0, -1, 0, -7], [0.5, 0.75])
    # What holds in one clause alone ties nothing and bounds nothing.
    text = header(None, 3, 1) + BOX + "(assert (or (= X_2 X_0) (<= Y_0 0)))"
    with pytest.raises(FormulaError, match="X_2 has no lower bound"):
        rounded(parse_query(text))


def test_a_box_is_rounded_outward_for_proofs_and_inward_for_witnesses():
    ((_, box, _),) = rounded(parse_query(V1))
    assert Fraction(float(box.inner_upper[1])) < Fraction("0.1") < Fraction(float(box.upper[1]))
    assert box.lower.tolist() == box.inner_lower.tolist() == [0, -1]


def test_an_input_fixed_at_a_decimal_has_that_decimal_as_its_witness():
    query = parse_query(header(None, 1, 1) + "(assert (= X_0 0.1)) (assert (>= Y_0 0))")
    ((case, box, _),) = rounded(query)
    assert box.inner_lower == box.inner_upper == np.float32(0.1)
    assert witness_of(query, case, box.inner_lower, [2.0]) == (["0.1"], ["2.0"])
    assert witness_of(query, case, box.inner_lower, [np.nan]) is None


FORMS = {
    "gzip": lambda t: gzip.compress(t.encode()),
    "BOM and CRLF": lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda t: t.replace("\n", "\r").encode(),
    "UTF-16": lambda t: t.encode("utf-16"),
    "a Latin-1 comment": lambda t: f"; propriété )(\n{t}".encode("latin-1"),
    "SMT-LIB's frame": lambda t: f"(set-logic QF_LRA)\n{t}(check-sat)\n(exit)".encode(),
    "SMT-LIB's negatives": lambda t: t.replace("-3", "(- 3)").encode(),
    "exponents": lambda t: t.replace("0.1", "1E-1").replace("0.5", "+.5").encode(),
    "sides swapped": lambda t: t.replace("(<= Y_0 Y_1)", "(>= Y_1 Y_0)").encode(),
    "a difference": lambda t: t.replace("(<= Y_0 Y_1)", "(<= (- Y_0 Y_1) 0)").encode(),
    "a looser bound too": lambda t: f"{t}(assert (<= X_0 7))".encode(),
    "version 2.0": lambda t: V2.encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_spellings_read_the_same(tmp_path, form):
    (tmp_path / "clean").write_text(V1)
    (tmp_path / "other").write_bytes(FORMS[form](V1))
    assert load(tmp_path / "other") == load(tmp_path / "clean")


def test_tensors_are_row_major():
    text = header("real", "2,3", 1) + "(assert (<= Y[0] 0))"
    for i, j in np.ndindex(2, 3):
        text += f"(assert (>= X[{i}, {j}] {10 * i + j})) (assert (<= X[{i},{j}] 99))"
    ((_, box, _),) = rounded(parse_query(text))
    assert box.lower.tolist() == [0, 1, 2, 10, 11, 12]


REFUSALS = {
    "asserts nothing": "",
    "never closed": V1[:-5],
    "outside any VNN-LIB command": "label,pixel0\n1,2\n",
    "not text": "\0\0\x08\x03",
    "X_1 has no upper bound": V1.replace("(assert (<= X_1 0.1))", ""),
    "line 8: `Y_3` is neither": header() + BOX + "(assert (<= Y_3 0))",
    "`nan` is neither": V1.replace("0.5", "nan"),
    "does not declare X_0": "(declare-const X_1 Real)(assert (<= X_1 0))",
    "only Real": V1.replace("Y_2 Real", "Y_2 Int"),
    "`not` is not supported": V1 + "(assert (not (<= Y_0 0)))",
    "division by a variable": V1 + "(assert (<= (/ Y_0 Y_1) 0))",
    "limit of 8 variables": V1 + f"(assert (<= (* {'Y_0 ' * 9}) 0))",
    "divides by zero": V1 + "(assert (<= (/ Y_0 0) 0))",
    "line 7: `X_2` is neither": header() + BOX.replace("(<= X_1", "(<= X_2"),
    "line 5: it declares X_1 twice": V1.replace("Y_2 Real", "X_1 Real"),
    "line 6: `X[2]` is outside": V2.replace("(<= X[1]", "(<= X[2]"),
    "one query": V1 + "(check-sat)(assert (<= Y_0 0))",
    "outside the range of float32": V1.replace("0.1", "1e39"),
    "`float16` is not supported": V2.replace("float32", "float16"),
    "outside the shape": V2.replace("Y[2]", "Y[3]"),
    "has no input": V2 + "(declare-network b)",
    "W[0] has no lower": V2.replace("(declare-in", "(declare-input W float32 [1]) (declare-in"),
    "the network net twice": V2 + SECOND.replace("g (", "net ("),
    "comes before it": V2 + SECOND.replace("net)", "h)"),
    "their shapes differ": V2 + SECOND.replace("[3]", "[4]"),
    "in the bound of an input": V2 + "(assert (<= (* 3.0 X[0]) 1.0))",
    "may overflow": V2.replace("0.1", "1e38") + "(assert (<= (* 4.0 X[1]) X[0]))",
    "<3.0>": V2.replace("2.0", "3.0", 1),
    "400 digits": V1.replace("0.5", "1e999999999"),
    "nests deeper": V1 + "(assert" + "(and " * 100_000,
    "250,000 clauses": V1 + "".join(f"(assert (or (< Y_0 {i}) (< Y_1 {i})))" for i in range(60)),
    "4,096 bits": V1 + f"(assert (<= Y_0 (* {'1e300 ' * 99})))",
    "16,777,216 values": V2.replace("[2]", "[999999999,999999999]", 1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "q.vnnlib").write_text(REFUSALS[cause])
    with pytest.raises(InputError, match=r"q\.vnnlib: .*" + re.escape(cause)):
        load(tmp_path / "q.vnnlib")


def test_a_compressed_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_BYTES", 1 << 20)
    (tmp_path / "q").write_bytes(gzip.compress(b" " * (1 << 20)) * 10_000)
    with pytest.raises(InputError, match="over the limit"):
        load(tmp_path / "q")


@pytest.mark.parametrize("data", [V1.encode(), V2.encode(), gzip.compress(V1.encode(), mtime=0)])
def test_damage_gives_only_clear_errors(tmp_path, data):
    assert survivors(load, tmp_path / "q.vnnlib", damaged(data, 400))


def test_swapped_words_give_only_clear_errors(tmp_path):
    rng = random.Random(0)

    def swapped(text):
        words = re.findall(r"[()]|[^\s()]+", text.replace("; unsafe", ""))
        for _ in range(rng.randint(1, 2)):
            words[rng.randrange(len(words))] = rng.choice([*words, "()", "(+)", "*", "-", "/", ""])
        return " ".join(words).encode()

    copies = (swapped(text) for text in (V1, V2) for _ in range(500))
    assert survivors(load, tmp_path / "q.vnnlib", copies)


def test_the_reference_queries_have_the_bounds_that_they_state(shared):
    folder = shared / "verification"
    with (folder / "verdicts.csv").open() as file:
        names = sorted({row["vnnlib"] for row in csv.DictReader(file)})
    assert len(names) > 100
    for name in names:
        parts = rounded(read_query(folder / name))
        stated = re.findall(r"\(([<>])= X_(\d+) +([^\s)]+)\s*\)", syntax.read_text(folder / name))
        ends = {"<": [box.upper for _, box, _ in parts], ">": [box.lower for _, box, _ in parts]}
        assert len(stated) == sum(2 * box.lower.size for _, box, _ in parts), name
        for side, i, value in stated:
            gap = min(abs(float(end[int(i)]) - float(value)) for end in ends[side])
            assert gap <= 2**-23 * abs(float(value)), name


def test_every_query_of_vnn_comp_2024_reads(shared):
    paths = sorted((shared / "vnncomp2024").rglob("*.vnnlib*"))
    assert len(paths) > 80
    for path in paths:
        assert rounded(read_query(path)), path


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, None) for name in ("acc", "cartpole", "drones", "dubinsrejoin", "lunarlander")),
        ("intermediate_nodes", "hidden nodes"),
        ("mnist", r"X\[0,1\] has no lower bound"),
        ("multiple_networks", r"A\[1\] has no lower bound"),
    ],
)
def test_the_examples_of_the_standard(shared, name, cause):
    path = shared / "verification" / "vnnlib2" / f"{name}.vnnlib"
    if cause is None:
        assert len(load(path)) == 1
    else:
        with pytest.raises(InputError, match=cause):
            load(path)
