import json
import random
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.budget import spend
from indexalg.layout import analysis_of
from indexalg.limits import MAX_WORK
from indexalg.testing import layouts
from tests import oracle
from tests.trees import BINDINGS

parse = ia.IndexMap.parse
DATA = Path(__file__).parents[1] / "data"
REAL = [
    json.loads(line)
    for path in sorted(DATA.glob("*.jsonl"))
    for line in path.read_text().splitlines()
]


@pytest.mark.slow
@pytest.mark.parametrize("case", REAL, ids=lambda case: case["id"])
def test_real_layouts_and_reported_bugs(case):
    if "map" in case:
        bindings = case.get("bindings", [{}])[-2:]
        found = oracle.check_inverse(case["map"], case["shape"], bindings, max_cells=5000)
        assert found or case["family"] in ("noninjective", "report")
    else:
        ranges = {name: ia.Range(*ends) for name, ends in case["ranges"].items()}
        result = oracle.check_simplify(case["expr"], ranges)
        assert oracle.division_count(result) <= case.get("max_divisions", 99)


@given(layouts(max_size=1500))
def test_generated_layouts_round_trip_and_need_each_comparison(layout):
    inverse, padding = oracle.check_inverse(str(layout.index_map), layout.shape)
    if isinstance(padding, sympy.Or):
        cells = np.indices(layout.transformed_shape).reshape(len(inverse.initial_indices), -1)
        holds = np.array(sympy.lambdify(inverse.initial_indices, list(padding.args))(*cells))
        assert (holds & (holds.sum(axis=0) == 1)).any(axis=1).all()


@pytest.mark.slow
@given(layouts(symbolic=True, max_rank=3, max_extent=8), st.randoms(use_true_random=False))
def test_a_symbolic_result_holds_at_any_size(layout, rng):
    sizes = {name: rng.randint(1, 4) for name in analysis_of(layout).size_names}
    count = oracle.value(sympy.prod(layout.shape), **sizes)
    if count <= 3000:
        assert oracle.check_inverse(str(layout.index_map), layout.shape, [sizes], max_cells=3000)
    cells = oracle.value(sympy.prod(layout.transformed_shape), **sizes)
    assert oracle.value(layout.padding_count, **sizes) == cells - count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape"),
    [
        ("i % 16 % 16, i % 16 // 16, i // 16 * 4 + j", [14, 4]),
        ("j % 8 // 8, j % 8 % 8, i % 3, (i // 3 + j // 8) // 5, (i // 3 + j // 8) % 5", [30, 1]),
        ("(i + 3) % 6 * 13 % 6, j", [6, 3]),
        ("i % 4, (i % 4 + i // 4) % 2 % 2, (i % 4 + i // 4) % 2 % 3", [6]),
        ("i // 32 * 72 + 8 + i % 16 // 4 * 16 + i % 4, i % 32 // 16", [96]),
        ("i % 2 % 2, i % 2", [1]),
        ("i // 2 // 2, i // 4, i % 2 % 2, i % 2", [2]),
        ("(i | i << 2) & 0x33", [16]),
        ("((t := (i | i << 2) & 0x33) | t << 1) & 0x55", [13]),
        ("i // 2 + i % 2 * (8 - i)", [8]),
        ("i // 2 + i % 2 * (n - i)", ["n"]),
        ("i // 3, i % 4", ["9 * n"]),
        ("i // t, i % (t + 1)", ["9 * n"]),
        ("i >> t, i & (1 << t) - 1", ["5 * n"]),
        ("i % 8 * 2 + min(i % 8, 5) + i // 8", [21]),
        ("(1 - j // 5) * 39 + j % 5 * 8 + (j % 5 + i) % 8", [8, 7]),
        (
            "i // 2 // 2, i // 2 // 2 // 2 // 2, (i // 2 + j) * 2 + i // 2 // 2 - i // n, i",
            ["t", "n"],
        ),
        ("i, i, 3", [4]),
        ("i + j, i - j + 9", [5, 10]),
        ("i % n, i % (n + 1)", ["n * (n + 1)"]),
        ("2 * i % (2 * n + 1)", ["2 * n + 1"]),
        ("(i + t) % n", ["n"]),
        ("i, (i + j) % t", ["n", "t"]),
        ("i, j ^ i", ["n", "t"]),
        ("i ^ (i >> 1) & 7", ["9 * n"]),
        ("i >> t, i % (1 << t)", ["5 * n"]),
        ("i * t + j + i % 2 * (t - 1 - 2 * j)", ["n", "t"]),
        ("min(2 * i, 2 * (n - 1 - i) + 1)", ["n"]),
        ("min(i // t, 2 * n - 1 - i // t), i // (t * n), i % t", ["2 * n * t"]),
        ("i // 4, i % 4, j + 2", [0, 3]),
        ("i + 2", [0]),
        ("0", []),
        ("", [1]),
    ],
)
def test_hard_and_degenerate_maps(outputs, shape):
    text = oracle.map_text(len(shape), [outputs])
    assert oracle.check_inverse(text, shape, BINDINGS if "n" in str(shape) else [{}])


def test_an_extent_that_may_be_zero_makes_every_cell_padding():
    n = sympy.Symbol("n", nonnegative=True)
    assert oracle.check_inverse("lambda i, j: [i + 2, j]", [n, 3], [{"n": 0}, {"n": 2}])
    assert oracle.check_inverse("lambda i: [-i]", [n], [{"n": 0}, {"n": 2}])


@pytest.mark.parametrize(
    ("text", "shape", "assume", "predicate"),
    [
        ("i -> i // 32, i % 32", [50], [], "i_inner + 32*i_outer >= 50"),
        ("i -> i // 4, i % 4", [3], [], "i_inner >= 3"),
        ("i -> i // t, i % t", ["n"], [], "i_inner + i_outer*t >= n"),
        ("i -> i // 4, i % 4", ["n"], ["n % 8 == 0"], "False"),
        ("i -> i // t, i % t", ["t * n"], [], "False"),
        ("i -> i // 4, i % 4", ["n"], ["n == 4 * m"], "False"),
        ("i -> i + 1", ["n // 2"], [], "i_shifted < 1"),
        ("i -> 2 * i + 1", ["n"], [], "Ne(i_strided % 2, 1)"),
        ("i -> i + i // 16", [1000], [], "i_mapped % 17 >= 16"),
        ("i, j -> i * lda + j", ["m", "n"], ["lda >= n"], "i_j_fused % lda >= n"),
        (
            "i -> i // 32, i % 32 // 8, i % 8",
            [2**70 + 16],
            [],
            f"i_middle + 4*i_outer >= {2**67 + 2}",
        ),
    ],
)
def test_predicates_read_as_a_person_writes_them(text, shape, assume, predicate):
    assert str(parse(text).non_surjective_inverse(shape, assume=assume)[1]) == predicate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "shape"),
    [
        ("i ^ i >> 1", [2**32]),
        ("i, (i + j) % 10**9", [10**9, 10**9]),
        ("i % 1000003, i % 1000033", [10**12]),
        ("i // 4, i % 4", [2**70 + 1]),
        ("min(2 * i, 2 * (10**9 - 1 - i) + 1)", [10**9]),
        (" | ".join(f"(i >> {k} & 1) << {39 - k}" for k in range(40)), [2**40]),
        (
            " | ".join(f"(i & {1 << k}) << {k} | (j & {1 << k}) << {k + 1}" for k in range(16)),
            [65536, 50000],
        ),
    ],
    ids=["gray", "rotation", "residues", "split", "zigzag", "bit reversal", "morton"],
)
def test_huge_domains_get_a_formula(outputs, shape):
    text, rng = oracle.map_text(len(shape), [outputs]), random.Random(0)
    forward, backward = eval(text), eval(str(parse(text).non_surjective_inverse(shape)[0]))
    for _ in range(100):
        point = [rng.choice([0, n - 1, rng.randrange(n), rng.randrange(n)]) for n in shape]
        assert backward(*forward(*point)) == point


@pytest.mark.parametrize(
    ("outputs", "shape", "assume"),
    [
        ("i % 4", [8], []),
        ("i", [3, 2], []),
        ("i % 10**9", [10**9 + 1], []),
        ("i * 6 % 10**9", [10**9], []),
        ("i * 999999 + j", [10**6, 10**6], []),
        ("1000003 * i + 999983 * j", [10**7, 10**7], []),
        ("i * (10**12 - 1) + j * 10**6 + k", [10**6] * 3, []),
        ("i // 2**41, i % 2**40", [2**70], []),
        ("i * 64 + j", ["m", "n"], []),
        ("i * 4096 + j", ["m", "n"], ["n % 128 == 0", "m > 1000"]),
        ("i * lda + j", ["m", "n"], ["lda >= n - 1", "n >= 2"]),
        ("i % t", ["n"], []),
    ],
)
def test_a_collision_is_shown(outputs, shape, assume):
    text = oracle.map_text(len(shape), [outputs])
    call = parse(text).non_surjective_inverse
    error = oracle.refusal(call, shape, assume=assume, kind=ia.NotInjectiveError)
    oracle.check_witness(error, text, shape)
    assert all(oracle.value(condition, **error.sizes) for condition in assume)
    assert bool(error.sizes) == isinstance(shape[0], str)


@pytest.mark.slow
def test_a_large_linear_system():
    matrix, rng = np.random.default_rng(0).integers(1, 10, (12, 12)), np.random.default_rng(1)
    m = ia.IndexMap.from_func(lambda *x: [sum(k * i for k, i in zip(row, x)) for row in matrix], 12)
    inverse, _ = m.non_surjective_inverse([4] * 12)
    points = rng.integers(0, 4, (12, 50))
    assert (np.array(inverse.map_indices(list(matrix @ points))) == points).all()


@pytest.mark.slow
def test_what_is_out_of_reach_says_what_is_missing_and_still_packs():
    layout = ia.Layout("i, j -> i * i * i, j", ["n", 2])
    error = oracle.refusal(lambda: layout.inverse, kind=ia.UndecidedError)
    assert error.unknown == ("i",) and "j = j" in error.found
    data = np.arange(12).reshape(6, 2)
    assert (layout.pack(data)[[0, 1, 8, 27, 64, 125]] == data).all()
    assert layout.bind(n=6).padding_count == 240


@pytest.mark.parametrize(
    ("text", "shape", "names"),
    [
        ("n, c -> n, c // 16, c % 16", [2, 32], "n c_outer c_inner"),
        ("c -> c % 4, c // 16, c % 16 // 4", [32], "c_inner c_outer c_middle"),
        ("h, w -> h * 7 + w", [3, 7], "h_w_fused"),
        ("c, c_outer -> c // 2, c % 2, c_outer", [4, 4], "c_outer_2 c_inner c_outer"),
        ("n -> n", ["n"], "n_2"),
        ("i -> i, i", [3], "i i_2"),
    ],
)
def test_names_in_an_inverse(text, shape, names):
    inverse, _ = parse(text).non_surjective_inverse(shape)
    assert " ".join(map(str, inverse.initial_indices)) == names


def test_an_index_that_passes_through_keeps_the_callers_symbol():
    i, j = sympy.symbols("i j", integer=True)
    assert ia.IndexMap([i, j], [j, i]).inverse([3, 4]).initial_indices == (j, i)


def test_an_index_and_a_size_of_one_name_are_kept_apart():
    assert oracle.check_inverse("lambda j, n: [n // 2, n % 2, j]", ["n", 5], BINDINGS)
    inverse = parse("n -> n + 1").inverse(["n"])
    assert [inverse.map_indices([y]) for y in (1, 2)] == [(0,), (1,)]


def test_a_supplied_inverse_serves_where_deriving_uses_up_the_budget(monkeypatch):
    monkeypatch.setattr("indexalg.maps.analysis.derive", lambda *_: spend(MAX_WORK))
    cubes = ia.IndexMap.from_func(lambda i: [i**3 % 11], inverse_index_map=lambda y: [y**7 % 11])
    inverse = ia.Layout(cubes, [11]).inverse
    assert [inverse(i**3 % 11) for i in range(11)] == [(i,) for i in range(11)]
