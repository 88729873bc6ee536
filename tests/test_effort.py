"""A call's effort is bounded, and its answer does not depend on the calls before it."""

import json
import subprocess
import sys
import tracemalloc

import pytest

import indexalg as ia
from indexalg import budget
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove import smt
from indexalg.algebra.prove.linear_systems import projected
from indexalg.algebra.prove.scope import Scope
from indexalg.expr import operands
from indexalg.expr.arithmetic import apply
from indexalg.expr.conditions import Comparison
from indexalg.expr.form import index
from indexalg.expr.operators import POW2


def test_a_call_that_uses_up_its_budget_is_undecided_and_can_be_repeated(monkeypatch):
    layout = ia.Layout("i -> i ^ i >> 1", [2**40])
    with monkeypatch.context() as patch:
        patch.setattr(budget, "MAX_WORK", 50)
        with pytest.raises(ia.UndecidedError, match="limit of 50 steps"):
            _ = layout.inverse
    assert layout.inverse(*layout.index_map(123_456_789)) == (123_456_789,)


@pytest.mark.slow
def test_a_wide_morton_code_is_inverted_within_the_budget():
    def spread(x):
        for shift in (16, 8, 4, 2, 1):
            mask = sum(1 << bit for bit in range(64) if bit // shift % 2 == 0)
            x = (x | x << shift) & mask
        return x

    layout = ia.Layout(lambda x, y: [spread(x) | spread(y) << 1], [2**31, 2**31])
    x, y = 1_234_567_890, 2**31 - 5
    assert layout.inverse(spread(x) | spread(y) << 1) == (x, y)


def test_each_pair_of_rows_in_an_elimination_is_counted():
    x, others = index(0), [index(k) for k in range(1, 201)]
    rows = [Comparison(sign * x + other) for other in others for sign in (1, -1)]
    spent = []
    projected(rows, [other.atom for other in others], spent.append)
    assert sum(spent) > len(others) ** 2 // 4


_ZIGZAG = "i, j -> (i + j)*(i + j + 1)//2 + (i if (i + j) % 2 else j)"
_QUARTER = {"where": "j <= i and i + j < n", "transformed_shape": ["(n+1)**2//4"]}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (_ZIGZAG, {"transformed_shape": ["2*n*n"], "assume": "n < 2**15"}),
        ("i, j -> (i+j+1)**2//4 + j", _QUARTER),
    ],
)
def test_z3_spends_from_the_budget_of_the_call(text, options, monkeypatch):
    import z3

    check, resources = z3.Solver.check, []

    def counted(solver):
        verdict = check(solver)
        resources.append(solver.statistics().get_key_value("rlimit count"))
        return verdict

    monkeypatch.setattr(z3.Solver, "check", counted)
    monkeypatch.setattr(budget, "MAX_WORK", 600_000)
    with pytest.raises(ia.UndecidedError):
        _ = ia.Layout(text, ["n", "n"], **options).inverse
    assert sum(resources) < 5 * 600_000


def test_a_cap_on_a_size_does_not_lead_the_proof_of_a_bound_astray(monkeypatch):
    monkeypatch.setattr(budget, "MAX_WORK", 100_000)
    layout = ia.Layout(_ZIGZAG, ["n", "n"], transformed_shape=["2*n*n"], assume="n < 2**15")
    assert layout.bind(n=3).pack([[1] * 3] * 3).sum() == 9


def test_z3_is_stopped_where_it_does_not_count_its_work(monkeypatch):
    import z3

    interrupt, stopped = z3.Solver.interrupt, []
    monkeypatch.setattr(z3.Solver, "interrupt", lambda s: (stopped.append(s), interrupt(s)))
    monkeypatch.setattr(smt, "MAX_SMT_SECONDS", 0.01)
    with pytest.raises(ia.UndecidedError):
        ia.Layout("i, j -> (i+j+1)**2//4 + j", ["n", "n"], **_QUARTER)
    assert len(set(map(id, stopped))) == 1


def test_counting_padding_takes_memory_for_the_indices_and_not_the_cells():
    tracemalloc.start()
    try:
        count = ia.Layout("i -> i * (i + 1) // 2", [40_000]).padding_count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 39_999 * 40_000 // 2 + 1 - 40_000
    assert peak < 50e6


_DERIVE_ALL = """
import json, sys
import indexalg as ia
results = {}
for text, shape, assume in json.loads(sys.argv[1]):
    try:
        layout = ia.Layout(text, shape, assume=assume)
        found = layout.transformed_shape, layout.inverse, layout.padding, ia.emit(layout, "c")
    except ia.IndexAlgError as error:
        found = error
    results[str((text, shape, assume))] = str(found)
print(json.dumps(results))
"""


def test_the_order_of_derivations_changes_no_answer():
    texts = [
        "i, j -> i, j // t, j % t",
        "t, j -> t, j // 4, j % 4",
        "i, j -> i * n + j",
        "i, j -> j + n * i",
        "i, j -> i, j ^ i % 4",
        "i, j -> i, i % 4 ^ j",
        "i, j -> min(i, 3) + max(j, 1), j, i",
        "i, j -> (i * 7 + j) // 8, (j + i * 7) % 8",
    ]
    domains = [([5, 7], []), ([1, 8], []), (["m", "n"], []), (["n", "m"], ["m % 4 == 0", "n >= m"])]
    cases = [(text, *domain) for text in texts for domain in domains]

    def derived(ordered):
        command = [sys.executable, "-c", _DERIVE_ALL, json.dumps(ordered)]
        return json.loads(subprocess.check_output(command))

    forwards = derived(cases)
    assert len(forwards) == len(cases) and forwards == derived(cases[::-1])


def test_a_sum_of_many_quotients_is_given_back_within_the_budget():
    text = " + ".join(f"x // {k}" for k in range(2, 802))
    assert ia.simplify(text, {"x": "n"}).subs("x", 1000) == eval(text, {"x": 1000})


@pytest.mark.slow
def test_a_row_of_tests_is_worked_out_once(monkeypatch):
    calls, outcomes = [], vars(operands)["_outcomes"]
    monkeypatch.setattr(operands, "_outcomes", lambda *given: calls.append(1) or outcomes(*given))
    layout = ia.Layout(lambda i: [i + 1 if i in range(250) else 0], [251])
    assert layout.transformed_shape == (251,) and len(calls) == 250


@pytest.mark.slow
def test_a_chain_of_branches_as_deep_as_the_limit():
    sides = " else ".join(f"i + {k} if i < {4 * k + 4}" for k in range(250))
    layout = ia.Layout(f"i -> {sides} else i + 250", [1004])
    assert layout.transformed_shape == (1254,)
    assert eval(str(layout.index_map.final_indices[0]), {"i": 1003}) == 1253
    assert [layout.inverse(i + i // 4) for i in (0, 7, 1003)] == [(0,), (7,), (1003,)]


@pytest.mark.slow
def test_few_guesses_are_made_among_many_sizes(monkeypatch):
    guesses, allows = [], Sizes.allows
    monkeypatch.setattr(Sizes, "allows", lambda *given: guesses.append(1) or allows(*given))
    assert ia.prove("s0 < s100", assume=[f"s{k} < s{k + 1}" for k in range(100)])
    assert len(guesses) < 1000


@pytest.mark.slow
def test_a_question_lists_fewer_cells_than_a_move_does():
    probing = ia.Layout("i -> (i*i + i)//2 % 2**30", [2**30])
    with pytest.raises(ia.UndecidedError):
        _ = probing.is_injective


def test_a_tower_of_powers_is_refused():
    with pytest.raises(ia.IndexAlgError, match="degree above the limit"):
        ia.prove("(" * 8 + "i" + "**8 // 3)" * 8 + " != 5", {"i": 1000})


def test_a_claim_that_doubles_with_each_branch_is_counted():
    text = "i"
    for k in range(22):
        text = f"((t{k} := {text}) // (j - {k}) if t{k} % 3 == 1 and j > {k} else t{k} + 1)"
    with pytest.raises(ia.UndecidedError):
        ia.prove(f"{text} >= 0", {"i": "n", "j": "n"})


@pytest.mark.parametrize("share", [1 / 4, 1 / 2, 0.99])
def test_extra_attempts_add_up_to_half_a_budget(share):
    spent = 0
    with budget.PublicCall():
        for _ in range(100):
            with budget.attempt(share, is_extra=True):
                while True:
                    budget.spend(100)
                    spent += 100
            if spent < budget.MAX_WORK / 2:
                assert budget.affordable(budget.MAX_WORK) == budget.MAX_WORK
            if budget.affordable(1000) < 1000:
                break
    assert 1.4 * budget.MAX_WORK < spent <= 1.5 * budget.MAX_WORK


def test_long_numbers_in_an_elimination_count_for_more():
    def work(factor):
        x, y, spent = index(0), index(1), []
        rows = [Comparison(factor * x + y - factor), Comparison(y - (factor + 1) * x + factor)]
        projected(rows, [y.atom], spent.append)
        return sum(spent)

    assert work(3**2000) > 10 * work(3)


def test_writing_a_problem_for_z3_is_counted(monkeypatch):
    import z3

    built, choice = [], z3.If
    monkeypatch.setattr(z3, "If", lambda *given: built.append(1) or choice(*given))
    monkeypatch.setattr(budget, "MAX_WORK", 100_000)
    shifts = sum([apply(POW2, index(k)) for k in range(20)])
    with pytest.raises(ia.UndecidedError), budget.PublicCall():
        smt.ask_z3(Scope.of_shape([1000] * 20), Comparison(shifts - 77, "=="))
    assert len(built) < 1000
