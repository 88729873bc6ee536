"""Counts and tight shapes where the divisor is a size, against enumeration."""

import contextlib
import itertools
import random

import pytest

import indexalg as ia
from tests import oracle

HALF = "((n + 1) // 2)"
QUARTER = f"((min({HALF}, n - i // {HALF} * {HALF}) + 1) // 2)"


def _allowed(layout, values):
    for each in itertools.product(values, repeat=len(layout.sizes)):
        sizes = dict(zip(layout.sizes, each))
        if all(oracle.value(claim, **sizes) for claim in layout.assumptions):
            yield sizes


def _stored(shape, where, sizes):
    is_stored = oracle.function(oracle.map_text(len(shape), [where or "True"]), sizes)
    return [point for point in oracle.points(shape, sizes) if is_stored(*point)[0]]


def _counted(shape, where, assume, values=(0, 1, 2, 3, 7)):
    layout = ia.Layout(oracle.map_text(len(shape), []), shape, where=where, assume=assume)
    count = str(layout.count)
    for sizes in _allowed(layout, values):
        assert oracle.value(count, **sizes) == len(_stored(shape, where, sizes)), (where, sizes)
    return count


@pytest.mark.parametrize(
    ("shape", "where", "assume", "most_divisions"),
    [
        (["n"], "i % G == t", "0 <= t < G", 1),
        (["n"], "i % 4 == t", "0 <= t < 4", 1),
        (["n"], "i % G < t", "0 <= t <= G", 2),
        (["n"], "i >= a and (i - a) % s == 0", "a >= 0", 1),
        (["(n + G - 1) // G", "G"], "i*G + j < n", "n >= 1", 0),
        (["(n + G*T - 1) // (G*T)", "G", "T"], "(i*G + j)*T + k < n", "n >= 1", 0),
        (["(n + G*T - 1) // (G*T)", "T"], "(i*G + b)*T + j < n", "n >= 1, 0 <= b < G", 2),
        (["n"], "i // B % P == r", "0 <= r < P", 2),
        (["n"], "i // 128 % 4 == r", "0 <= r < 4", 2),
        (["n"], "i // ((n + 3) // 4) == r", "0 <= r < 4", 2),
        (["n"], f"i // {HALF} == a and i % {HALF} // {QUARTER} == b", "0 <= a < 2, 0 <= b < 2", 14),
        (["n"], "i*P // n == r", "0 <= r < P", 2),
        (["S", "(K + S - 1) // S"], "j < K // S + (1 if i < K % S else 0)", "K >= 1", 0),
        (["S", "(K + S - 1) // S"], "j < (i + 1)*K // S - i*K // S", "K >= 1", 0),
        (["S", "(K + S - 1) // S"], "j < (K + S - 1 - i) // S", "K >= 1", 0),
        (["(n + B - 1) // B", "B"], "j < min(B, n - i*B)", "n >= 1", 0),
        (["n", "n"], "j // B <= i // B", (), 4),
        (["n", "n"], "j <= i and i % P == r", "0 <= r < P", 5),
    ],
)
def test_a_count_is_exact_and_short(shape, where, assume, most_divisions):
    assert oracle.division_count(_counted(shape, where, assume)) <= most_divisions


def random_condition(rng):
    def comparison():
        x, d = (
            rng.choice(["i", "j", "i + j", "i - j", "i + r", "n - i", "i*a + j"]),
            rng.choice("ab3"),
        )
        forms = [f"({x}) % {d}", f"({x}) // {d}", f"({x}) // {d} % b", f"min({x}, {d})", x]
        return f"{rng.choice(forms)} {rng.choice(['==', '<', '>=', '!='])} {rng.choice('r01jn')}"

    return f" {rng.choice(['and', 'and', 'or'])} ".join(
        comparison() for _ in range(rng.randint(1, 2))
    )


@pytest.mark.slow
def test_a_random_count_is_exact_or_undecided():
    rng, answered = random.Random(0), 0
    for _ in range(15):
        try:
            _counted(
                ["n", rng.choice(["n", "a", 2])], random_condition(rng), "n >= 0", (0, 1, 2, 5)
            )
            answered += 1
        except ia.UndecidedError:
            pass
    assert answered >= 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape", "where", "assume"),
    [
        ("i // B % P, i // (B*P) * B + i % B", ["n"], None, ()),
        ("i // (B*P) * B + i % B", ["n"], "i // B % P == r", "0 <= r < P"),
        ("i // 12 * 4 + i % 4", ["n"], "i // 4 % 3 == 1", ()),
        ("i // G", ["n"], "i % G == t", "0 <= t < G"),
        (
            "i*(K // S) + min(i, K % S) + j",
            ["S", "(K + S - 1) // S"],
            "j < K // S + (1 if i < K % S else 0)",
            "K >= 1",
        ),
        (
            "i % (n//P + 1) if i < n % P * (n//P + 1) else (i - n % P) % (n//P)",
            ["n"],
            None,
            "n >= P",
        ),
        ("i*K // S + j", ["S", "K // S + 1"], "j < (i + 1)*K // S - i*K // S", "K >= 1"),
        ("j // 4, 4*i + j % 4", ["n", "m"], "j <= i", ()),
        ("(i + j)*(i + j + 1) // 2 + j", ["n", "n"], "i + j < n", ()),
    ],
)
def test_a_tight_shape_is_the_least(outputs, shape, where, assume):
    text = oracle.map_text(len(shape), [outputs])
    layout = ia.Layout(text, shape, where=where, assume=assume, transformed_shape="tight")
    for sizes in _allowed(layout, (0, 1, 2, 3, 7, 17)):
        if cells := [oracle.function(text, sizes)(*p) for p in _stored(shape, where, sizes)]:
            least = tuple(max(axis) + 1 for axis in zip(*cells))
            assert oracle.value(layout.transformed_shape, **sizes) == least, sizes


@pytest.mark.parametrize("where", ["2*i*j + k < n", "j > 0 and k % j == i", "k // (j + 1) < i + n"])
def test_what_multiplies_or_divides_indices_is_exact_or_undecided(where):
    with contextlib.suppress(ia.UndecidedError):
        _counted([2, 2, "n"], where, ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "where"),
    [(["n", 2], "i // b <= j and (i + r) // b < n"), (["n", "a"], "(i*a + j) // 4 % b >= n")],
)
def test_a_count_by_each_value_or_of_fused_indices(shape, where):
    _counted(shape, where, ())
