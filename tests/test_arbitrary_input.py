"""Arbitrary trees and arbitrary text: an answer is right, or it is a refusal.

For a long run: pytest tests/test_arbitrary_input.py --hypothesis-profile=long
"""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from tests import oracle
from tests.trees import problems


def _check_simplify(text, ranges, bindings, assume):
    try:
        result = oracle.check_simplify(text, ranges, bindings, assume)
    except ia.IndexAlgError as error:
        assert "meet the assumptions" in str(error) or "is false" in str(error)
    else:
        given_count = oracle.division_count(text) + text.count(">>")
        assert "&" in text or oracle.division_count(result) <= given_count


@given(problems(), st.sampled_from([None, "< 3", ">= 2", "== 1", "!= 0"]), st.booleans())
def test_simplify_ranges_and_inverse_on_trees(decided, problem, relation, keep_first):
    outputs, ranges, bindings, assume = problem
    condition = [f"{outputs[-1]} {relation}"] if relation else []
    _check_simplify(outputs[0], ranges, bindings, assume + condition)
    kept = [*outputs, "i"] if keep_first else outputs
    text, box = oracle.map_text(len(ranges), kept), list(ranges.values())
    with decided.at_least(0.88):
        oracle.check_ranges(text, box, bindings, assume)
        oracle.check_inverse(text, box, bindings, assume, max_cells=2000)


@given(problems())
def test_text_pickle_and_sympy_keep_a_map(problem):
    outputs, ranges, bindings, _ = problem
    text, box = oracle.map_text(len(ranges), outputs), list(ranges.values())
    m = ia.IndexMap.parse(text)
    assert ia.IndexMap.parse(str(m)) == m == pickle.loads(pickle.dumps(m))
    assert ia.IndexMap(m.initial_indices, m.final_indices) == m
    through_sympy = oracle.map_text(len(ranges), map(str, m.final_indices))
    truth = oracle.image(text, box, bindings[-1])
    assert oracle.image(m, box, bindings[-1]) == truth
    assert oracle.image(through_sympy, box, bindings[-1]) == truth


_TOKENS = [
    *"ijn019()[],:+-*/%^&|~<>=@.#'\"\\ \n\0",
    *["lambda ", "->", "//", "**", "<<", ">>", ":=", "min", "divmod", "AXIS_SEPARATOR", "[-1]"],
    *[" if ", " else ", "1.5", "999999", "True", "None", "é", "\ud800"],
]


def _check_parse(text):
    """Whether `text` is read. If so, the map survives its own text."""
    try:
        m = ia.IndexMap.parse(text)
    except ia.IndexAlgError:
        return False
    assert ia.IndexMap.parse(str(m)) == m
    return True


@pytest.mark.slow
@given(
    st.sampled_from(["", "lambda i, j: ", "lambda i: [", "i, j -> "]),
    st.text() | st.lists(st.sampled_from(_TOKENS), max_size=12).map("".join),
)
def test_any_text_gives_a_map_or_a_refusal(head, tail):
    _check_parse(head + tail + ("]" if head.endswith("[") else ""))


_OPERANDS = ["i", "j", "n", "0", "1", "3", "16", "0x1F", "(i + 1)", "min(i, j)", "-j", "~i"]
_OPERATORS = ["+", "-", "*", "//", "%", "^", "&", "|", " >> 1 +", " << 2 -", "**2 +", ","]


def _mutated_map(rng):
    """A good map, in which one token in sixteen is replaced by any other."""
    tokens = [
        rng.choice(each) for _ in range(rng.randint(1, 4)) for each in (_OPERANDS, _OPERATORS)
    ]
    tokens = [rng.choice(_TOKENS) if rng.random() < 1 / 16 else token for token in tokens[:-1]]
    return " ".join(tokens)


@pytest.mark.slow
def test_nearly_good_text_is_read_as_python_reads_it():
    rng, values, compared = random.Random(0), {"i": 5, "j": 3, "n": 7}, 0
    for body in [_mutated_map(rng) for _ in range(1000)]:
        if not _check_parse(f"lambda i, j: [{body}]"):
            continue
        m = ia.IndexMap.parse(f"lambda i, j: [{body}]")
        try:
            expected = eval(f"[{body}]", {}, values)
        except (ZeroDivisionError, NameError, SyntaxError, TypeError, ValueError):
            continue  # at these values, or with a name of its own
        assert eval(str(m), dict(values))(5, 3) == expected
        compared += 1
    assert compared > 600
