"""Queries with products of variables, against their plain truth in exact arithmetic."""

import random
from fractions import Fraction

import numpy as np
import pytest

from brink_jax._formats.vnnlib.query import parse_query
from spec_jax.formulas import FormulaError, encode
from tests.brink_jax import formulas
from tests.brink_jax.test_verify import network, pairs, query
from tests.brink_jax.test_vnnlib import DECIMAL, exact

BOX = [(o, ("X", i), end) for i in (0, 1) for o, end in ((">=", "-3.0"), ("<=", "3.0"))]
Y0, Y1, Y2, X0 = ("Y", 0), ("Y", 1), ("Y", 2), ("X", 0)


def encoded(kind, *comparisons):
    return encode(parse_query(formulas.text(("and", *BOX, *comparisons), kind)))


def covers(encoding, x, y):
    z = encoding.z(exact(x), exact(y))
    return any((exact(c) @ z <= exact(limits)).all(1).any() for c, limits in encoding.unsafe)


def polynomial(rng, depth):
    if not depth:
        return rng.choice([X0, ("X", 1), Y1, Y2, rng.choice(DECIMAL)])
    return (rng.choice("+-**"), polynomial(rng, depth - 1), polynomial(rng, rng.randrange(depth)))


@pytest.mark.parametrize("kind", ["real", "float32"])
def test_the_arrays_hold_the_border_of_a_polynomial_and_little_more(kind):
    rng, products = random.Random(0), 0
    for _ in range(40):
        term, sign = polynomial(rng, 3), rng.choice((-1, 1))
        comparison = ("<=" if sign > 0 else ">=", Y0, term)
        encoding = encoded(kind, comparison)
        products += len(encoding.products)
        for _ in range(5):
            x, y = (np.float32([rng.uniform(-3, 3) for _ in range(n)]) for n in (2, 3))
            y[0] = formulas.number(term, x, y, kind)
            if not formulas.truth(comparison, x, y, kind):
                y[0] = np.nextafter(y[0], np.float32(-sign * np.inf))
            assert covers(encoding, x, y), comparison
            y[0] += sign * 0.01
            assert not covers(encoding, x, y), comparison
    assert products > 40


@pytest.mark.parametrize("x", [1 + Fraction(1, 2**24), Fraction(1, 2**151)])
def test_a_real_input_may_satisfy_a_product_that_its_float_does_not(x):
    y = np.float32([0, 2**100, -(2**100) * float(np.float32(x))])
    y[0] = 2**100 * x + int(y[2])
    assert covers(encoded("real", ("<=", Y0, ("+", ("*", X0, Y1), Y2))), np.float32([x, 0]), y)


def test_a_product_that_overflows_on_the_way_is_kept():
    comparison = (">=", ("*", ("*", Y0, Y1), Y2), "1.0")
    x, y = np.float32([0, 0]), np.float32([2**70, 2**70, 2**-149])
    with np.errstate(over="ignore"):
        assert formulas.truth(comparison, x, y, "float32")
    assert covers(encoded("float32", comparison), x, y)


@pytest.mark.parametrize(
    ("first", "second", "is_possible"),
    [
        (("<", Y0, "1.0"), (">=", ("*", "2.0", Y0), "2.0"), False),
        (("<=", Y0, "1.0"), (">", Y0, "1.0"), False),
        (("!=", Y0, Y1), ("==", Y1, Y0), False),
        (("<=", Y0, "1.0"), (">=", Y0, "1.5"), False),
        (("<=", Y0, "1.0"), (">=", Y0, "1.0"), True),
        (("<", Y0, "1.0"), (">", Y0, "0.5"), True),
        (("<", Y0, "1.0"), (">", Y1, "1.0"), True),
    ],
)
def test_a_clause_that_contradicts_itself_is_dropped(first, second, is_possible):
    assert bool(encoded("real", first, second).cases) == is_possible


def test_a_power_of_a_long_sum_is_refused_before_it_is_multiplied_out():
    box = "".join(f"(assert (<= 0 X_{i} 1))" for i in range(50))
    total = f"(+ {' '.join(f'X_{i}' for i in range(50))})"
    text = f"{formulas.header(None, 50, 1)}{box}(assert (<= Y_0 (* {total * 8})))"
    with pytest.raises(FormulaError, match="10,000 products"):
        encode(parse_query(text))


@pytest.mark.slow
def test_a_disc_of_inputs_gets_the_verdicts_that_hold(brink):
    """|a - b| (a + b) = |a² - b²| reaches 0.04 in the disc of radius 0.2, and 0.09 in the box."""
    network("net.onnx")
    for name, limit in (("safe", 0.041), ("unsafe", 0.039)):
        query(name, f"(and (<= (+ (* X_0 X_0) (* X_1 X_1)) 0.04) (>= (* Y_0 Y_1) {limit}))")
    assert brink("verify", "safe", "--network", "net.onnx").out == "unsat\n"
    (a, b), _ = (
        map(Fraction, each)
        for each in pairs(brink("verify", "unsafe", "--network", "net.onnx").out)
    )
    assert a * a + b * b <= Fraction("0.04")
    assert abs(a * a - b * b) > Fraction("0.0389")


def test_the_version_may_come_without_its_angle_brackets():
    text = formulas.text(("and", *BOX, ("<=", Y0, Y1)), "real")
    assert parse_query(text.replace("<2.0>", "2.0")) == parse_query(text)
