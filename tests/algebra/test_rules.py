"""Each rewrite rule: proved by z3 over all integers, or checked over a range with negatives."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from indexalg.algebra.prove import predicates
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify import bitwise, division
from indexalg.algebra.simplify.rewriting import flatten, fold_remainders, readable
from indexalg.expr.form import index, size_names
from indexalg.expr.printing import expr_text
from indexalg.expr.reader import Reader
from indexalg.iterators.digits import refine
from tests.z3_integers import decide, lift, read, variables

NAMES = ["x", "y"]
READER = Reader(indices={name: index(k) for k, name in enumerate(NAMES)})


def scope_of(facts):
    return Scope({}, READER.conditions(facts))


def assert_holds(claim, facts):
    """`claim` is Python text, which must be true for all integers that meet `facts`."""
    names = NAMES + [
        name for name in "nt" if any(name in t.replace("min", "") for t in [claim, *facts])
    ]
    if not set("^&|") & set(claim):
        values = variables(names)
        given = [lift(read(fact, values)) for fact in facts]
        verdict = decide(lift(read(claim, values)), given)
        if verdict is not None:
            assert verdict, claim
            return
    code = compile(f"not ({' and '.join(facts) or True}) or ({claim})", "", "eval")
    for point in itertools.product(
        *[range(-20, 21) if n in NAMES else range(-2, 7) for n in names]
    ):
        assert eval(code, {}, dict(zip(names, point))), (claim, point)


def assert_equal(text, result, facts):
    assert result is not None
    assert_holds(f"({text}) == ({expr_text(result, NAMES)})", facts)


SMALL_Y = ["y >= 0", "y < 4"]
BELOW_N = ["y >= 0", "y < n", "t >= 1"]

# rule: (numerator, divisor, facts) where it fires, then one where it must not
CASES = {
    division.quotient_of_multiples: [
        ("8*x - 3*y - 9", 4, []),
        ("n*x + y", "n", ["n >= 1"]),
        ("3*x + 1", 4, []),
    ],
    division.remainder_of_multiples: [
        ("-8*x + y + 5", 4, []),
        ("(n + 1)*x - y", "n + 1", ["n >= 0"]),
        ("2*x", 4, []),
    ],
    division.quotient_of_assumed_multiple: [
        ("x - 3", 4, ["x % 8 == 0"]),
        ("x - 1", "t", ["t >= 1", "x % t == 0"]),
        ("x + 3", 4, ["x % 2 == 0"]),
    ],
    division.remainder_of_assumed_multiple: [
        ("3*x + y", 4, ["x % 8 == 5"]),
        ("x + y", 4, ["x % 6 == 0"]),
    ],
    division.quotient_by_common_factor: [
        ("-4*x + y", 12, SMALL_Y),
        ("n*x + y", "n*t", BELOW_N),
        ("(n + 1)*x", "3*n + 3", ["n >= 0"]),
        ("4*x + y + 1", 12, SMALL_Y),
    ],
    division.remainder_by_common_factor: [
        ("4*x - y - 5", 8, SMALL_Y),
        ("n*x + y", "2*n", BELOW_N),
        ("(n + 1)*(x - 2)", "3*n + 3", ["n >= 0"]),
        ("4*x + y", 8, []),
    ],
    division.nested_division: [
        ("(x - 7)//3 - y", 5, []),
        ("x//n + y", 2, ["n >= 1"]),
        ("x//-3", 5, []),
    ],
    division.digit_of_remainder: [
        ("(x - y) % 12", 4, []),
        ("x % (n*t)", "n", ["n >= 1", "t >= 1"]),
        ("x % 15", 4, []),
    ],
    division.quotient_less_remainder: [
        ("x % 4 - x", 4, []),
        ("3*(x - y) - 3*((x - y) % n) + 5", "n", ["n >= 6"]),
        ("x % 4 + x", 4, []),
    ],
    division.nested_remainder: [
        ("x % 12 - y", 4, []),
        ("-2*(x % 3) + y", 6, []),
        ("x % -8", 4, []),
        ("x % 6", 4, []),
    ],
    division.quotient_of_residues: [
        ("-11*y + 3", 10, SMALL_Y),
        ("13*y + 17", 18, SMALL_Y),
        ("5*y", 12, SMALL_Y),
    ],
    division.remainder_of_residues: [("9*y + 7", 10, SMALL_Y), ("y + 2", 4, SMALL_Y)],
    division.quotient_of_negative: [
        ("2 - x - 3*y", 4, []),
        ("-n*x", "t", ["t >= 1"]),
        ("x - y", 4, []),
    ],
    division.remainder_of_flip: [("3 - x", 4, []), ("-1 - x", "n", ["n >= 1"]), ("2 - x", 4, [])],
    division.quotient_rounded_up: [("n - 1", "t", ["t >= 1"]), ("x - 1", "t", ["t >= 1"])],
    division.quotient_of_xor: [("x ^ y", 4, SMALL_Y), ("x ^ y", 2, SMALL_Y)],
    division.remainder_of_xor: [("x ^ -8*y", 4, []), ("x ^ 6*y", 3, [])],
}
RULES = [*division.QUOTIENT_RULES, *division.REMAINDER_RULES]


def _fire(rule, numerator, divisor, facts):
    return rule(scope_of(facts), READER.expr(numerator), READER.expr(divisor))


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_division_rule_is_an_identity_and_keeps_to_its_condition(rule):
    *firing, idle = CASES[rule]
    op = "//" if rule in division.QUOTIENT_RULES else "%"
    for numerator, divisor, facts in firing:
        result = _fire(rule, numerator, divisor, facts)
        assert_equal(f"({numerator}) {op} ({divisor})", result, facts)
    assert _fire(rule, *idle) is None


def test_a_shared_sum_cancels_only_where_it_divides_all_and_has_a_sign():
    assert _fire(division.quotient_by_common_factor, "n*x + 1", "3*n", ["n >= 1"]) is None
    assert _fire(division.remainder_by_common_factor, "(n + 1)*x", "3*n + 3", []) is None


_SMALL = st.integers(-13, 13)


@pytest.mark.slow
@given(
    st.sampled_from(["x", "x//2", "x//3", "(x % 12)", "(x % -4)", "((x + y) % 6)"]),
    st.tuples(_SMALL.filter(bool), _SMALL, _SMALL),
    st.integers(2, 12),
    st.tuples(_SMALL, st.integers(1, 5), _SMALL, st.sampled_from([2, 3, 10**6])),
)
def test_whichever_rule_fires_on_generated_operands_is_right(term, numbers, divisor, box):
    numerator = "{}*({term}) + {}*y + {}".format(*numbers, term=term)
    facts = [f"y >= {box[0]}", f"y < {box[0] + box[1]}", f"x >= {box[2]}", f"x < {box[2] + box[3]}"]
    for rule in RULES:
        if (result := _fire(rule, numerator, divisor, facts)) is not None:
            op = "//" if rule in division.QUOTIENT_RULES else "%"
            assert_equal(f"({numerator}) {op} {divisor}", result, facts)


@pytest.mark.parametrize(
    ("numerator", "divisor", "facts", "period"),
    [
        ("y - 8", 4, SMALL_Y, -2),
        ("y", "n", BELOW_N, 0),
        ("-1 - y", "n", BELOW_N, -1),
        ("y + 1", 4, SMALL_Y, None),
        ("y + 1", "n", BELOW_N, None),
    ],
)
def test_one_period(numerator, divisor, facts, period):
    assert _fire(division.period_of, numerator, divisor, facts) == period
    if period is not None:
        assert_equal(f"({numerator})//{divisor}", period, facts)


@pytest.mark.parametrize(
    ("text", "facts", "joined"),
    [
        ("-8*((x - y)//4) - 2*((x - y) % 4)", [], "2*y - 2*x"),
        ("n*(x//n) + x % n", ["n >= 1"], "x"),
        ("4*(x//4 % 3) + x % 4", [], "x % 12"),
        ("4*((x//4 + y) % 3) + x % 4", [], "(4*y + x) % 12"),
        ("5*(x//4) + x % 4", [], "5*(x//4) + x % 4"),
        ("4*(x//4 % -3) + x % 4", [], "4*(x//4 % (-3)) + x % 4"),
    ],
)
def test_recombining_digits(text, facts, joined):
    result = division.recombine(scope_of(facts), READER.expr(text))
    assert_equal(text, result, facts)
    assert result == READER.expr(joined)


@pytest.mark.parametrize(
    ("rule", "left", "right", "facts", "expected"),
    [
        (bitwise.bit_xor, "x ^ y", "x", [], "y"),
        (bitwise.bit_xor, "x ^ 5", "-6", [], "-1 - x"),
        (bitwise.bit_xor, "4*x", "y", SMALL_Y, "4*x + y"),
        (bitwise.bit_xor, "2*x", "y", SMALL_Y, "2*x ^ y"),
        (bitwise.bit_or, "x", "x", [], "x"),
        (bitwise.bit_or, "-4*x", "y", SMALL_Y, "y - 4*x"),
        (bitwise.bit_or, "4*x", "y - 1", SMALL_Y, "4*x | y - 1"),
        (bitwise.bit_and, "x", "-4", [], "4*(x//4)"),
        (bitwise.bit_and, "x", "-3", [], "x - 2*(x//2 % 2)"),
        (bitwise.bit_and, "13", "x", [], "x % 2 + 4*(x//4 % 4)"),
        (bitwise.bit_and, "4*x", "y", SMALL_Y, "0"),
        (bitwise.bit_and, "x", "y", [], "x & y"),
        (bitwise.minimum, "x - 1", "x + y", SMALL_Y, "x - 1"),
        (bitwise.minimum, "y", "2", SMALL_Y, "min(y, 2)"),
        (bitwise.maximum, "y", "n - 1", BELOW_N, "n - 1"),
        (bitwise.maximum, "y", "t", BELOW_N, "max(y, t)"),
    ],
)
def test_bit_rules_and_extremes(rule, left, right, facts, expected):
    template = {"bit_xor": "({}) ^ ({})", "bit_or": "({}) | ({})", "bit_and": "({}) & ({})"}
    text = template.get(rule.__name__, rule.__name__[:3] + "({}, {})").format(left, right)
    result = _fire(rule, left, right, facts)
    assert_equal(text, result, facts)
    assert result == READER.expr(expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda scope, expr: flatten(scope, [expr])[0],
        lambda scope, expr: refine(scope, [expr])[0],
        lambda scope, expr: readable([expr])[0],
        fold_remainders,
    ],
)
@pytest.mark.parametrize(
    "text",
    [
        "x - 4*(x//4)",
        "x + x//16 - x % 4",
        "(x + 6)//8 - 3",
        "(15*x - 9*y) % 8",
        "x + y + (x + y)//3",
    ],
)
def test_a_change_of_form_keeps_the_value(transform, text):
    assert_equal(text, transform(scope_of([]), READER.expr(text)), [])


@pytest.mark.parametrize(
    ("text", "facts", "expected"),
    [
        ("x//4 < -3", [], "x < -12"),
        ("x//4 + y >= 3", [], "x + 4*y >= 12"),
        ("4*x + y < 8", SMALL_Y, "x < 2"),
        ("4*x + y < 7", SMALL_Y, "4*x + y < 7"),
        ("n*x + y < n*t", BELOW_N, "x < t"),
        ("6*x < -7", [], "x < -1"),
        ("(x + 1) % 4 == 0", [], "x % 4 == 3"),
        ("x//4 != 0", ["x >= 0"], "x >= 4"),
    ],
)
def test_comparisons(text, facts, expected):
    (comparison,) = READER.conditions(text)
    result = predicates.normalized(scope_of(facts), comparison)
    assert_holds(f"({text}) == ({expr_text(result.expr, NAMES)} {result.relation} 0)", facts)
    assert [result] == READER.conditions(expected)


@pytest.mark.parametrize(
    ("goal", "facts", "is_true"),
    [
        ("4*((n + 3)//4) - n", [], True),
        ("4*(n//4) - n", [], False),
        ("4*(n//4) - n", ["n % 8 == 0"], True),
        ("t*((n + t - 1)//t) - n", ["t >= 1"], True),
        ("t*((n + 1)//3 - n//3)", ["t >= 0"], True),
        ("n*n - 2*n + 1", ["n >= 1"], True),
        ("n*n - 3*n + 1", ["n >= 1"], False),
        ("n*t - 1 - n*x - y", [*BELOW_N, "x < t"], True),
        ("n*t - 2 - n*x - y", [*BELOW_N, "x < t"], False),
        ("x - x % 4", ["x >= 0"], True),
        ("x - x % 4", [], False),
        ("n - min(x, n - 1) - 1", [], True),
        ("(n*n*y + n + t - 1)//t - 1 - (n*n*y + n - 2)//t", ["t >= 1"], True),
        ("(n*n*y + n + t - 1)//t - 1 - (n*n*y + n)//t", ["t >= 1"], False),
        ("n - (t + max(n*t - t + 17, n*t) - 17)//t", ["t >= 1", "t <= 17"], True),
        ("n - (t + max(n*t - t + 17, n*t))//t", ["t >= 1", "t <= 17"], False),
    ],
)
def test_the_prover_agrees_with_z3(goal, facts, is_true):
    assert scope_of(facts).proves_with_effort(READER.expr(goal)) == is_true
    values = variables(NAMES + size_names([READER.expr(goal)]) + ["n", "t"])
    given = [lift(read(fact, values)) for fact in facts]
    claim = lift(read(goal, values) >= 0)
    assert decide(claim, given) is is_true


def test_a_goal_is_proved_whatever_was_asked_before():
    facts = ["n >= 1", "m >= 1", "t >= 1", "0 <= x < n", "-2 <= y < m"]
    goal = READER.expr("(m + n + 1)//3 - n//t//(n*t) + 1")
    earlier = "(max(m, x) - max(m, x) % 3 + n)//3 - (n + n//t - n//t % (n*t))//(n*t) + 2"
    scope = scope_of(facts)
    scope.proves(READER.expr(earlier))  # its last step reaches the goal with no effort left
    assert scope.proves(goal)
    assert scope_of(facts).proves(goal)


STEPS = ["{} // {d}", "{} % {d}", "{} * {d}", "min({}, {})", "max({}, {})", "{} + {}", "{} - {}"]


def goal_text(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "n", "t", "3"])
    divisor = rng.choice(["2", "t", "(n + 1)", "(n * t)", "(n // 2 + 1)", "(x + 1)", "(-t)"])
    operands = goal_text(rng, depth - 1), goal_text(rng, rng.randrange(depth))
    return f"({rng.choice(STEPS).format(*operands, d=divisor)})"


@pytest.mark.slow
def test_no_step_of_the_prover_shows_what_fails_by_one(monkeypatch):
    monkeypatch.setattr(Scope, "has_sample_against", lambda *_: False)  # it would hide a bad step
    sizes = [{"n": n, "t": t} for n, t in itertools.product(range(1, 7), range(1, 4))]
    points = [{**at, "x": x, "y": y} for at in sizes for x in range(at["n"]) for y in (-2, 0, 3)]
    facts, proved = ["0 <= x < n", "-2 <= y <= 3", "t >= 1"], 0
    for seed in range(400):
        rng = random.Random(seed)
        text = f"{goal_text(rng, 2)} - {goal_text(rng, 2)}"
        code = compile(text, "", "eval")
        slack = READER.expr(text) - min(eval(code, {}, point) for point in points)
        assert not scope_of(facts).proves_with_effort(slack - 1), text
        proved += scope_of(facts).proves_with_effort(slack)
    assert proved >= 130
