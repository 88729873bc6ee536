"""An assumed multiple does all that writing the product does."""

import pytest

import indexalg as ia
from tests import oracle

# A map, its shape, the condition, and the value of M that makes it true by itself.
CASES = [
    ("i // 8, i % 8", ["M"], "M % 8 == 0", "(8 * Q)"),
    ("i // 8, i % 8", ["M"], "M // 8 * 8 == M", "(8 * Q)"),
    ("i // t, i % t", ["M"], "M % t == 0", "(t * Q)"),
    ("i // 6, i % 6", ["M"], "M % 2 == 0 and M % 3 == 0", "(6 * Q)"),
    ("i % 4 * (M // 4) + i // 4", ["M"], "M % 4 == 0", "(4 * Q)"),
    ("i // (M // 2), i % (M // 2)", ["M"], "M % 2 == 0", "(2 * Q)"),
    ("i // M * M + i % 2 * (M // 2) + i % M // 2", ["3 * M"], "M % 2 == 0", "(2 * Q)"),
    ("(i * M + j) // 4, j % 4", [3, "M"], "M % 4 == 0", "(4 * Q)"),
    ("i, j ^ i % 4", [5, "M"], "M % 4 == 0", "(4 * Q)"),
    ("(i + 3) // 4, (i + 3) % 4", ["M"], "M % 4 == 1 and M > 1", "(4 * Q + 1)"),
]


@pytest.mark.parametrize(("outputs", "shape", "assume", "product"), CASES)
def test_a_layout(outputs, shape, assume, product):
    text, written = oracle.map_text(len(shape), [outputs]), []
    for q, t in ((1, 1), (2, 3), (3, 2)):
        written.append({"M": oracle.value(product, Q=q, t=t), "t": t})
    assumed = oracle.check_layout(text, shape, written, assume=assume)
    plain = ia.Layout(text.replace("M", product), [str(n).replace("M", product) for n in shape])
    assert str(assumed.padding).count("|") <= str(plain.padding).count("|")
    assert bool(assumed.padding.free_symbols) == bool(plain.padding.free_symbols)


@pytest.mark.parametrize(
    ("indices", "ranges", "assume", "extents"),
    [
        (["i // 8", "i % 8"], {"i": "M"}, "M % 8 == 0", "(M//8, 8)"),
        (["i // t", "i % t"], {"i": "M"}, "M % t == 0", "(M//t, t)"),
        (["(M * i + j) // 4", "j % 4"], {"i": 2, "j": "M"}, "M % 4 == 0", "(M//2, 4)"),
    ],
)
def test_detection_with_a_size(indices, ranges, assume, extents):
    oracle.refusal(ia.detect_iter_map, indices, ranges, level="bijective")
    found = ia.detect_iter_map(indices, ranges, assume=assume, level="bijective")
    assert str(tuple(each.extent for each in found.indices)) == extents


def test_detection_with_an_index():
    oracle.check_detection(["i // 4", "j"], {"i": 18, "j": 3}, "bijective", ["i % 4 == 0"])
    oracle.check_detection(["i + j"], {"i": 16, "j": 4}, "bijective", ["i % 4 == 0"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "assume"),
    [("i * M + 8 * o + v", ["M % 8 == 0"]), ("i + v", ["i % 8 == 0"]), ("(8 * o + v) ^ 8 * i", [])],
)
def test_a_subspace(index, assume):
    ranges = {"i": 17, "o": 3, "v": 8}
    parts = ia.subspace_divide([index], ranges, inner=["v"], assume=assume)
    assert parts.inner_extents == (8,)
    for point in oracle.points(ranges.values()):
        at = dict(zip(ranges, point), M=24)
        if all(oracle.value(condition, **at) for condition in assume):
            outer, inner = (oracle.value(side[0], **at) for side in (parts.outer, parts.inner))
            assert (outer, inner) == divmod(oracle.value(index, **at), 8)


@pytest.mark.parametrize("outer", [3, 64, "n"])
def test_a_swizzle_of_the_outer_loops_stays_one_xor(outer):
    ranges = {"i": "m", "o": outer, "v": 8}
    assert str(ia.subspace_divide(["(8*o + v) ^ 8*i"], ranges, inner=["v"]).outer) == "(o ^ i,)"


def test_a_condition_that_misleads_the_rules_is_left_out():
    text, ranges = "(i*M + j) % (M//4) + (i*K + j) // K * K + (i*K + j) % K", {"i": "M", "j": 8}
    bindings = [{"M": 8, "K": 2}, {"M": 24, "K": 3}]
    result = oracle.check_simplify(text, ranges, bindings, ["M % K == 0", "M % 8 == 0"])
    assert "M*i" not in str(result)
