import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import layouts
from tests import oracle

LEVELS = ["any", "surjective", "injective", "bijective"]
R = ia.Range


@pytest.mark.parametrize(
    ("indices", "ranges", "assume", "granted", "extents"),
    [
        (["i // 4", "i % 4"], {"i": 12}, [], "asib", [3, 4]),
        (["i // 4", "i % 4"], {"i": 14}, [], "asi", [4, 4]),
        (["i // 4", "i % 4"], {"i": R(-8, 4)}, [], "asib", [3, 4]),
        (["i", "7"], {"i": R(3, 9)}, [], "asib", [6, 1]),
        (["9 * i + j"], {"i": 3, "j": 8}, [], "asi", [26]),
        (["6 * i - 2 * j"], {"i": 4, "j": 3}, [], "asib", [12]),
        (["5 * i + j"], {"i": 3, "j": 6}, [], "as", [16]),
        (["i // 6", "i % 3"], {"i": 24}, [], "as", [4, 3]),
        (["i", "i % 2"], {"i": 6}, [], "ai", [6, 2]),
        (["(6 * i + j) % 4", "(6 * i + j) // 4"], {"i": 2, "j": 6}, [], "asib", [4, 3]),
        (["(2 * i + j) % 4", "(6 * i + j) // 4"], {"i": 2, "j": 6}, [], "asib", [4, 3]),
        (["6 * i + j"], {"i": 4, "j": 6}, ["2 <= 6 * i + j < 21"], "asib", [19]),
        (["5 * i + 2 * j + k"], {"i": 3, "j": 3, "k": 2}, ["2 * j + k < 5"], "asib", [15]),
        (["12 * i + 3 * j + k"], {"i": 3, "j": 4, "k": 3}, ["4 * i + j < 10"], "asib", [30]),
        (["i", "j"], {"i": 4, "j": 4}, ["i + j < 4"], "asi", [4, 4]),
        (["i * j"], {"i": 3, "j": 4}, [], "", []),
        (["i ^ j"], {"i": 4, "j": 4}, [], "", []),
    ],
)
def test_levels(indices, ranges, assume, granted, extents):
    for level in LEVELS:
        if level[0] in granted:
            found = oracle.check_detection(indices, ranges, level, assume)
            assert [each.extent for each in found.indices] == extents
        else:
            oracle.refusal(ia.detect_iter_map, indices, ranges, assume=assume, level=level)


@pytest.mark.parametrize(
    ("indices", "level", "fault"),
    [
        (["i // 8", "i % 4"], "injective", "the digit i//4 % 2 is lost"),
        (["i % 8", "i // 4"], "surjective", "used twice: in i % 8 and in i//4"),
        (["i // 5", "i % 5"], "bijective", "the digit i//5 is padded"),
        (["i // 4 + i % 4"], "injective", "i//4 and i % 4 overlap"),
        (["i * i"], "any", "i**2 is no digit"),
        (["i"], "onto", "level must be one of"),
    ],
)
def test_a_refusal_names_the_digit(indices, level, fault):
    assert fault in str(oracle.refusal(ia.detect_iter_map, indices, {"i": 32}, level=level))


def test_a_symbolic_guard_may_lie_past_the_range():
    guard, ranges = ["4 * i + j < n"], {"i": "m", "j": 4}
    (fused,) = ia.detect_iter_map(["4 * i + j"], ranges, assume=guard, level="bijective").indices
    assert [oracle.value(fused.extent, m=2, n=n) for n in (5, 8, 20)] == [5, 8, 8]


def test_symbolic_sizes_and_a_free_offset():
    ranges = {"i": "m", "j": "n"}
    (fused,) = ia.detect_iter_map(["i * n + j + c"], ranges, level="bijective").indices
    assert (str(fused.base), str(fused.extent)) == ("c", "m*n")
    assert [(str(s.extent), str(s.scale)) for s in fused.splits] == [("m", "n"), ("n", "1")]


@pytest.mark.slow
@given(
    layouts(kinds=["blocked", "strided"], max_size=300), st.sampled_from(LEVELS), st.integers(0, 9)
)
def test_what_is_granted_on_generated_layouts_is_true(decided, layout, level, bound):
    indices = [str(output) for output in layout.index_map.final_indices]
    ranges = dict(zip(map(str, layout.index_map.initial_indices), layout.shape))
    oracle.check_detection(indices, ranges, "any")
    with decided.at_least(0.65, ia.IndexAlgError):
        oracle.check_detection(indices, ranges, level, [f"{indices[0]} < {bound}"] if bound else [])


@pytest.mark.parametrize(
    ("indices", "ranges", "inner", "assume", "extents"),
    [
        (["20 * i + 5 * j + k + 7"], {"i": 3, "j": 4, "k": 5}, ["k"], [], (5,)),
        (["20 * i + 5 * j + k"], {"i": 3, "j": 4, "k": 5}, ["j", "k"], ["5 * j + k < 18"], (20,)),
        (["(6 * i + j) // 3", "(6 * i + j) % 3"], {"i": 4, "j": 6}, ["j"], [], (2, 3)),
        (["6 * i + j", "k"], {"i": 4, "j": 6, "k": 2}, ["j"], ["6 * i + j < 18"], (6, 1)),
        (["4 * i + j"], {"i": 1, "j": 8}, ["j"], [], (8,)),
        (["5 * i + j"], {"i": 4, "j": 8}, ["j"], ["j < 5", "i != 2"], (5,)),
    ],
)
def test_subspace_division(indices, ranges, inner, assume, extents):
    parts = ia.subspace_divide(indices, ranges, inner=inner, assume=assume)
    assert parts.inner_extents == extents
    for point in oracle.points(ranges.values()):
        values = dict(zip(ranges, point))
        low = {name: x for name, x in values.items() if name in inner}
        high = {name: x for name, x in values.items() if name not in inner}
        is_kept = bool(parts.outer_predicate.subs(high)) and bool(parts.inner_predicate.subs(low))
        assert is_kept == all(oracle.value(condition, **values) for condition in assume)
        for text, a, n, b in zip(indices, parts.outer, extents, parts.inner) if is_kept else ():
            assert oracle.value(a, **high) * n + oracle.value(b, **low) == oracle.value(
                text, **values
            )


@pytest.mark.parametrize(
    ("index", "inner", "assume", "cause"),
    [
        ("4 * i + j", ["i"], [], "spans more"),
        ("(4 * i + j) // 3", ["j"], [], "both inner and outer"),
        ("4 * i + j", ["j"], ["4 * i + j < 7"], "ties inner"),
        ("i", ["z"], [], "no range"),
    ],
)
def test_what_cannot_be_divided(index, inner, assume, cause):
    error = oracle.refusal(
        ia.subspace_divide, [index], {"i": 4, "j": 4}, inner=inner, assume=assume
    )
    assert cause in str(error)
