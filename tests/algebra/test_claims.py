"""Claims, guards and interiors, against enumeration and z3, with and without the `smt` extra."""

import itertools
import subprocess
import sys

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.prove.smt import ask_z3
from indexalg.expr.conditions import Comparison, conjunction
from indexalg.expr.form import index
from indexalg.expr.reader import Reader
from tests import oracle, trees
from tests.z3_integers import decide, lift, read, variables


def nested_points(ranges, sizes):
    """Every point, by name, where a range may depend on the indices before it."""
    found = [dict(sizes)]
    for name, extent in ranges.items():
        found = [{**at, name: k} for at in found for k in oracle.as_range(extent, at)]
    return found


def check_counterexample(point, claim, ranges, assume):
    assert not oracle.value(claim, **point)
    assert all(oracle.value(condition, **point) for condition in assume)
    assert all(point[name] in oracle.as_range(extent, point) for name, extent in ranges.items())


TRUE_CLAIMS = [
    ("(n + 7) // 8 * 8 >= n", {}, []),
    ("2 * a != 2 * b + 1", {}, []),
    ("min(a, b) + max(a, b) == a + b", {}, []),
    ("not (a < b and b < c and c < a + 2)", {}, []),
    ("a % 4 == 0 or a % 2 == 1 or (a + 2) % 4 == 0", {}, []),
    ("i * m + j < n * m", {"i": "n", "j": "m"}, []),
    ("8 * io + ii < n", {"io": "(n + 7) // 8", "ii": "min(8, n - 8 * io)"}, []),
    ("t * io + ii < n", {"io": "n // t", "ii": "t"}, []),
    ("i * (i + 1) // 2 + j < n * (n + 1) // 2", {"i": "n", "j": "i + 1"}, []),
    (
        "(i // t * (t + 1) + i % t) // 8 // 16 < (((n + t) // t * (t + 1) + 7) // 8 + 15) // 16",
        {"i": "n + 1"},
        [],
    ),
    (  # the condition on the indices is not needed, and leads the search astray
        "0 <= {0} // 2 + {0} % 2 * (({1} + 1) // 2) < {1}".format(
            "((j + (m + 1) // 2 if j < m // 2 else j - m // 2) // t)", "((m + t - 1) // t)"
        ),
        {"i": "n", "j": "m"},
        ["(i + j) % 2 == 0", "m >= 1", "t >= 1"],
    ),
    ("(j - j % t + n) // t // 3 <= (m - m % t + n) // t // 3", {"j": "m"}, ["t >= 1"]),
    ("(i + 3) // 4 * 4 < n", {"i": "n"}, ["i % 4 == 0"]),
    ("(n * i) % t == 0", {"i": 9}, ["n % t == 0"]),
    ("i == 0 or x // i <= x", {"x": "n", "i": 4}, []),
    ("i < 4", {"i": 9}, ["i < 2 or i == 3"]),
    ("t != 0", {}, ["t == 3 or 8 % t == 0"]),  # this `or` guards nothing
    ("(3, 1, 2)[i % 3] > 0", {"i": "n"}, []),
    ("(a if a > b else b) >= a", {}, []),
    ("False", {"i": 0}, []),
]
FALSE_CLAIMS = [
    ("8 * io + ii < n", {"io": "(n + 7) // 8", "ii": 8}, []),
    ("n >= 0", {}, []),
    ("(a + 100003) // 977 != 5000", {}, []),
    ("3 * a + 5 * b != 1000001", {}, ["a > 0", "b > 0"]),
    ("j < i", {"i": "n", "j": "i + 1"}, ["n > 50"]),
    ("a * b != 91", {}, ["a > 1", "b > 1"]),
    ("a + c - c < 4", {}, []),
    ("i < 5", {"i": 9}, ["i < 2 or i == 7"]),
    ("False", {}, []),
    # Each fails only where it holds a division by 0 that it does not read.
    ("j < 9 or i >= 1 and j % i == 0 or i >= 1", {"i": 4, "j": "m"}, []),
    ("j < 50 or (i >= 1 and j % i < j)", {"i": 4, "j": 10**8}, []),
    ("(m != 1 and j % (m - 1 - j % (m - 1)) <= j) or m != 1", {"j": "m"}, []),
    ("(j // (m - 1 - j % (m - 1)) if m > 1 else -1) >= 0 or m != 1", {"j": 10**8, "i": "m"}, []),
    ("m != 0", {}, ["m == 0 or n % m == 0"]),
    ("m > 1", {"j": "m"}, ["m == 1 or j % (m - 1) < 2"]),
]


@pytest.mark.parametrize(("claim", "ranges", "assume"), TRUE_CLAIMS)
def test_a_true_claim_is_proved(claim, ranges, assume, has_z3):
    for a, b, n, t in itertools.product(range(-3, 4), range(-3, 4), (1, 6, 9), (1, 3)):
        for at in nested_points(ranges, {"a": a, "b": b, "c": a - b, "n": n, "m": t, "t": t}):
            assert not all(oracle.value(c, **at) for c in assume) or oracle.value(claim, **at)
        if ranges and n == 9 and t == 3:
            break
    assert ia.prove(claim, ranges, assume=assume) is True
    assert ia.find_counterexample(claim, ranges, assume=assume) is None


@pytest.mark.parametrize(("claim", "ranges", "assume"), FALSE_CLAIMS)
def test_a_false_claim_has_a_counterexample(claim, ranges, assume, has_z3):
    assert ia.prove(claim, ranges, assume=assume) is False
    point = ia.find_counterexample(claim, ranges, assume=assume)
    check_counterexample(point, claim, ranges, assume)


def test_sympy_claims_are_taken():
    n, i = sympy.Symbol("n", integer=True, positive=True), sympy.Symbol("i", integer=True)
    assert ia.prove(sympy.Implies(sympy.Eq(n % 4, 0), n >= 4))
    assert ia.find_counterexample((i < 3) | (i > 3), {i: n})[i.name] == 3


@pytest.mark.slow
def test_z3_decides_what_the_rest_cannot(has_z3):
    words = {"a": 2**16, "b": 2**16}
    halves = ia.IndexMap.parse("a, b -> (a ^ b) + 2 * (a & b)")
    undoing = ia.IndexMap.from_func(
        lambda a, b: [a, (a ^ b) + 2 * (a & b)], inverse_index_map="a, s -> a, s - a"
    )
    cube = ia.Layout("i -> i * i * i", ["n"])
    calls = [
        lambda: ia.prove("(a | b) - (a & b) == a ^ b", words),
        lambda: halves.is_equivalent_to("a, b -> a + b", [2**16, 2**16]),
        lambda: (
            ia.Layout(undoing, [2**12, 2**12], transformed_shape=[2**12, 2**14]).inverse(3, 10)
            == (3, 7)
        ),
        lambda: cube.padding_count.subs("n", 3) == 6,
    ]
    for call in calls:
        if has_z3:
            assert call() is True
        else:
            assert "[smt]" in str(oracle.refusal(call, kind=ia.UndecidedError))


def test_z3_is_imported_only_when_it_is_needed():
    code = "import sys, indexalg as ia; ia.prove('n // 2 * 2 <= n'); assert 'z3' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_claim_that_is_too_hard_is_undecided(has_z3):
    positive = dict.fromkeys("xyz", ia.Range(1, "n"))
    error = oracle.refusal(ia.prove, "x**3 + y**3 != z**3", positive, kind=ia.UndecidedError)
    assert "claim: x**3" in str(error)


@pytest.mark.parametrize(
    ("claim", "ranges", "cause"),
    [
        ("x // i <= x", {"x": 5, "i": 4}, "i = 0: a divisor is zero\n"),
        ("(1, 2)[i] > 0", {"i": 3}, "position 2 is outside"),
        ("n + 1", {}, "no condition"),
        (3, {}, "no condition"),
    ],
)
def test_a_bad_claim_names_its_cause(claim, ranges, cause):
    assert cause in str(oracle.refusal(ia.prove, claim, ranges))


@st.composite
def claims(draw):
    outputs, ranges, bindings, assume = draw(trees.problems())
    sides = st.sampled_from([*outputs, *ranges, "0", "3", "40", "-40"])
    relations = st.sampled_from(["<", "<=", "==", "!=", ">="])
    claim = f"{outputs[0]} {draw(relations)} {draw(sides)}"
    for word in draw(st.lists(st.sampled_from(["and", "or", "or not"]), max_size=2)):
        claim = f"({claim}) {word} ({draw(sides)} {draw(relations)} {draw(sides)})"
    return claim, ranges, bindings, assume


@settings(max_examples=max(150, settings().max_examples))
@given(claims(), st.booleans())
def test_prove_agrees_with_enumeration_and_with_z3(decided, problem, hides_z3):
    claim, ranges, bindings, assume = problem
    point = "undecided"
    with pytest.MonkeyPatch.context() as patch, decided.at_least(0.95):
        if hides_z3:
            patch.setitem(sys.modules, "z3", None)
        point = ia.find_counterexample(claim, ranges, assume=assume)
    if point == "undecided":
        assert assume, "a small static claim is always decided"
        return
    if point is not None:
        check_counterexample(point, claim, ranges, assume)
        return
    assert all(
        oracle.value(claim, **at) for sizes in bindings for at in nested_points(ranges, sizes)
    )
    if assume and not any(operator in claim for operator in ("^", "|", "&", "<<", ">>")):
        names = variables([*ranges, "n", "t"])
        facts = [*assume, *[f"0 <= {i} and {i} < {stop}" for i, stop in ranges.items()]]
        given_facts = [lift(read(fact, names)) for fact in facts]
        assert decide(lift(read(claim, names)), given_facts) is not False


@given(claims())
def test_a_simplified_claim_is_equal(decided, problem):
    claim, ranges, bindings, assume = problem
    with decided.at_least(0.95):
        result = ia.simplify(claim, ranges, assume=assume)
        symbols = sorted(result.free_symbols, key=str)
        holds = sympy.lambdify(symbols, result, "math")
        for at in (at for sizes in bindings for at in nested_points(ranges, sizes)):
            assert bool(holds(*[at[symbol.name] for symbol in symbols])) == oracle.value(
                claim, **at
            )


@pytest.mark.parametrize(
    ("claim", "ranges", "assume", "expected"),
    [
        ("0 <= i - 1 < n", {"i": "n"}, [], "i >= 1"),
        ("i < 4 and i < 8 or i == 2", {"i": 99}, [], "i < 4"),
        ("8 * a + b < n", {"a": "(n + 7) // 8", "b": 8}, ["n % 8 == 0"], "True"),
        ("(8 * a + b) // 8 >= 4", {"a": 4, "b": 8}, [], "False"),
        ("16 * a + b < 32", {"a": 4, "b": 16}, [], "a < 2"),
        ("Eq(n % 8, 0)", {}, ["n % 16 == 0"], "True"),
    ],
)
def test_a_guard_loses_what_is_settled(claim, ranges, assume, expected):
    assert str(ia.simplify(claim, ranges, assume=assume)) == expected


def test_a_padding_predicate_is_a_guard():
    padding = ia.Layout("i, j -> i // 4, i % 4, 2 * j", ["n", 3], names="a b c").padding
    ranges = {"a": "n // 4", "b": 4, "c": 6}
    assert ia.simplify(padding, ranges) == ia.simplify(str(padding), ranges)
    assert str(ia.simplify(padding, ranges)) == "Ne(c % 2, 0)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("claim", "ranges", "index"),
    [
        ("8 * io + ii < n", {"io": "(n + 7) // 8", "ii": 8}, "io"),
        ("8 * io + ii < n", {"io": "(n + 7) // 8", "ii": 8}, "ii"),
        ("8 * io + ii < n", {"io": "(n + 7) // 8", "ii": "min(8, n - 8 * io)"}, "io"),
        ("t * io + ii < n", {"io": "(n + t - 1) // t", "ii": "t"}, "io"),
        ("0 <= x + k - 2 < n", {"x": "n", "k": "t"}, "x"),
        ("0 <= 2 * x + k - 3 < n", {"x": "(n + 1) // 2", "k": 7}, "x"),
        ("0 <= 4 * o + v - k < n", {"o": "(n + 3) // 4", "v": 4, "k": 3}, "o"),
        ("k <= 4 * q + r", {"q": "n", "r": 4, "k": "t"}, "q"),
        ("not (i < 2 or i + j > n)", {"i": "n", "j": 3}, "i"),
        ("i != 0 and i != n - 1 and j < t", {"i": "n", "j": 4}, "i"),
        ("(i + j) // 4 < t", {"i": "n", "j": "i + 1"}, "i"),
        ("min(i + j, n - i) >= 3", {"i": "n", "j": "t"}, "i"),
        ("max(2 * i, i + j) < n", {"i": "n", "j": 4}, "i"),
        ("i + 2 == t", {"i": "n"}, "i"),
        ("i % 7 != 3 and i != 9", {"i": 30}, "i"),
        ("i + j % 3 < 20", {"i": range(5, 40), "j": 8}, "i"),
    ],
)
def test_the_interior_is_the_widest_range_without_a_guard(claim, ranges, index):
    found = ia.interior(claim, ranges, index)
    for n, t in itertools.product(range(1, 20), (1, 2, 4, 5)):
        sizes = {"n": n, "t": t}
        own = oracle.as_range(ranges[index], sizes)
        failing = {
            at[index] for at in nested_points(ranges, sizes) if not oracle.value(claim, **at)
        }
        runs = [
            list(run) for fails, run in itertools.groupby(own, failing.__contains__) if not fails
        ]
        inside = oracle.as_range(found, sizes)
        assert list(inside) == max(runs, key=len, default=[])
        assert own.start <= inside.start <= inside.stop <= own.stop


def test_an_interior_that_is_not_one_range_is_undecided():
    oracle.refusal(ia.interior, "i % 7 != 3", {"i": "n"}, "i", kind=ia.UndecidedError)
    assert "no range" in str(oracle.refusal(ia.interior, "i < 3", {"i": 4}, "j"))


@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        ("n % 8 != 0 and i // (n % 8) >= 0", False),
        ("n % 8 == 0 or i // (n % 8) >= 0", True),
        ("(i if n < 8 else i // (n // 8) + 7) >= 7", False),
    ],
)
def test_a_guarded_divisor_of_sizes_may_be_zero(claim, holds):
    found = ia.find_counterexample(claim, {"i": "n"})
    assert (found is None) == holds
    assert all(eval(claim, {"i": i, "n": n}) for n in range(1, 40) for i in range(n)) == holds
    assert holds or not eval(claim, dict(found))


@pytest.mark.parametrize(
    "text",
    [
        "i // (n % 8) if n % 8 else -1",
        "i + (-2 if n < 3 else 5)",
        "7 // i if i > n % 3 else 9",
        "(0, 3, 4, 2)[i] if i < n % 5 else 9",
    ],
)
def test_a_simplified_branch_keeps_its_value_in_print_and_under_subs(text):
    result = ia.simplify(text, {"i": "n"})
    for i, n in itertools.combinations(range(10), 2):
        values = {"i": i, "n": n}
        assert eval(str(result), dict(values)) == result.subs(values) == eval(text, values)


def test_each_part_of_a_simplified_claim_can_be_computed_alone():
    text = "i != 3 and x // (i - 3) == 1"
    result = ia.simplify(text, {"i": 8, "x": 9})
    function = sympy.lambdify(sorted(result.free_symbols, key=str), result, "math")
    for i, x in itertools.product(range(8), range(9)):
        assert function(i, x) == eval(text, {"i": i, "x": x})


def test_the_interior_for_a_kernel_of_any_size():
    found = ia.interior("0 <= x + k - 1 < n", {"x": "n + 3 - K", "k": "K"}, "x", assume="n >= K")
    for K, n in itertools.combinations_with_replacement(range(1, 8), 2):
        inside = [x for x in range(n + 3 - K) if all(0 <= x + k - 1 < n for k in range(K))]
        ends = [eval(str(end), {"n": n, "K": K}) for end in (found.start, found.stop)]
        assert list(range(*ends)) == inside


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 2), (2, 0)])
@pytest.mark.parametrize("width", ["D", "H*D"])
def test_slices_of_a_fused_projection_do_not_alias(first, second, width):
    claim = f"(3*s + {first})*{width} + d != (3*t + {second})*{width} + e"
    assert ia.prove(claim, {"s": "T", "t": "T", "d": width, "e": width})
    assert not ia.prove(claim, {"s": "T", "t": "T", "d": f"{width} + 1", "e": f"{width} + 1"})


def test_the_interior_does_not_branch_on_an_unrelated_loop():
    ranges = {"row": "m // 4", "io": "(n + 7) // 8", "ii": 8}
    assert ia.interior("8*io + ii < n", ranges, "io") == ia.Range(0, "n // 8")


@pytest.mark.parametrize(
    ("guard", "left"),
    [
        ("(f - 1)*x*y >= 2*x*y", "f"),
        ("2*f*x > 3*x", "f"),
        ("f*(x + 1) < y*(x + 1)", "fy"),
        ("f*x == 3*x", "f"),
        ("f*x*y != y*y", "fxy"),
        ("f*(x - 1) >= 3*(x - 1)", "fx"),  # that factor may be 0
    ],
)
def test_a_positive_factor_cancels_from_a_guard(guard, left):
    simple = ia.simplify(guard, assume="x >= 1, y >= 1")
    assert {each.name for each in simple.free_symbols} == set(left)
    for values in itertools.product(range(-2, 5), range(1, 4), range(1, 4)):
        sizes = dict(zip("fxy", values))
        assert bool(simple.subs(sizes)) == oracle.value(guard, **sizes)


def test_two_claims_are_compared():
    assert ia.prove("(i // 4 < n) == (4*n - 1 >= i)")
    assert ia.prove("(i < n) != (n <= i)") and ia.prove("(i < n) ^ (n <= i)")
    other = "(i < n) == (n // 4 - 1 >= i // 4)"
    assert not oracle.value(other, **ia.find_counterexample(other))
    i, n = sympy.symbols("i n")
    for same in (sympy.Equivalent(i < n, 2 * i + 1 < 2 * n), sympy.Xor(i < n, 2 * n <= 2 * i + 1)):
        assert ia.prove(same)
    assert not ia.prove(sympy.Eq(i < n, i <= n, evaluate=False))


def test_the_interior_is_the_whole_loop_where_another_is_empty():
    inside = ia.interior("i + j < 5", {"i": 9, "j": "m"}, "i", assume="m >= 0")
    widths = [len(oracle.as_range(inside, {"m": m})) for m in range(8)]
    assert widths == [sum(all(i + j < 5 for j in range(m)) for i in range(9)) for m in range(8)]


@pytest.mark.parametrize(
    "text",
    [
        "(i - 3) // (2*j - 5)",
        "(i - 3) % (2*j - 5)",
        "(i - 3 ^ j) // (2*j - 5)",
        "(i - 3 | j) % 3",
        "(i - 3 & j - 2) // 2",
        "isqrt(3*i + j)",
        "i << j",
        "(4, 0, 9, 2, 2, 7)[i] - j",
    ],
)
def test_z3_gives_each_operator_its_values(text):
    import z3  # noqa: F401

    expr = Reader(indices={"i": index(0), "j": index(1)}).expr(text)
    values = {oracle.value(text, i=i, j=j) for i in range(6) for j in range(5)}
    scope, others = Scope.of_shape([6, 5]), [Comparison(expr - each, "!=") for each in values]
    assert ask_z3(scope, conjunction(others)) == "nowhere"
    for wanted in (min(values), max(values)):
        point = ask_z3(scope, Comparison(expr - wanted, "=="))
        assert oracle.value(text, i=point[index(0).atom], j=point[index(1).atom]) == wanted
