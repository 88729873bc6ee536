"""Affine maps, against xdsl."""

import itertools
import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.interop import from_mlir, to_mlir
from indexalg.testing import layouts

POINTS = [(0, 0), (1, 7), (-5, 3), (12, -9), (-1, -1), (31, 100)]
AFFINE = ["blocked", "strided", "modular"]


def _grown(inner):
    return st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-"), inner),
        st.builds(
            "{} {} {}".format,
            inner,
            st.sampled_from(["*", "floordiv", "ceildiv", "mod"]),
            st.integers(1, 9),
        ),
        st.builds("{} * ({})".format, st.integers(-4, 4), inner),
        inner.map("({})".format),
        inner.map("-{}".format),
    )


EXPRESSIONS = st.recursive(st.sampled_from(["d0", "d1", "s0", "3", "0x10"]), _grown, max_leaves=8)


def in_xdsl(text):
    from xdsl.context import Context
    from xdsl.parser import Parser

    return Parser(Context(), text).parse_attribute().data


@given(st.lists(EXPRESSIONS, max_size=3), st.integers(-3, 9))
def test_reading_and_writing_agree_with_xdsl(results, s0):
    text = f"affine_map<(d0, d1)[s0] -> ({', '.join(results)})>"
    theirs, ours = in_xdsl(text), from_mlir(text)
    written = in_xdsl(to_mlir(ours))
    bound = ours.subs({"s0": s0}) if "s0" in str(ours) else ours
    for point in POINTS:
        expected = tuple(theirs.eval(point, [s0]))
        assert bound.map_indices(point) == expected
        assert tuple(written.eval(point, [s0])) == expected
    assert from_mlir(to_mlir(ours)) == ours


@given(layouts(kinds=AFFINE, max_size=256))
def test_xdsl_reads_layouts_as_written(layout):
    theirs = in_xdsl(to_mlir(layout.index_map))
    for point in itertools.product(*map(range, layout.shape)):
        assert tuple(theirs.eval(point, [])) == layout.index_map.map_indices(point)


@given(layouts(kinds=AFFINE, symbolic=True, max_steps=3))
def test_semi_affine_maps_come_back(layout):
    assert from_mlir(to_mlir(layout.index_map)) == layout.index_map


def test_symbols_as_factors_and_divisors():
    ours = from_mlir("(i, j)[N, T] -> (i * N + j, i floordiv T, j ceildiv T, -i mod (2 * T))")
    for i, j in POINTS:
        expected = (7 * i + j, i // 3, -(-j // 3), -i % 6)
        assert ours.subs({"N": 7, "T": 3}).map_indices((i, j)) == expected


def test_negative_divisors_are_turned_round():
    theirs = in_xdsl(text := to_mlir("i, j -> i // -3, (i + j) % -4"))
    assert "floordiv 3" in text and "mod 4" in text
    assert all(tuple(theirs.eval((i, j), [])) == (i // -3, (i + j) % -4) for i, j in POINTS)


@pytest.mark.parametrize(("assume", "n"), [("n > 4", 7), ("n < 4", 1)])
def test_a_layout_settles_the_sign_of_a_divisor(assume, n):
    layout = ia.Layout("i, j -> i // (n - 4), j % (n - 4)", (9, 9), assume=assume)
    text = to_mlir(layout)
    assert text.count("(n - 4)" if n > 4 else "(4 - n)") == 2
    python = text.partition("->")[2][:-1].replace("floordiv", "//").replace("mod", "%")
    for i, j in POINTS:
        assert eval(python, {"d0": i, "d1": j, "n": n}) == (i // (n - 4), j % (n - 4))


@given(st.permutations(["N", "M", "s10", "s2", "unused", "a.b", "lambda"]))
def test_symbols_keep_their_positions(names):
    results = ", ".join(f"d0 + {name}" for name in sorted(names) if name != "unused")
    text = f"affine_map<(d0)[{', '.join(names)}] -> ({results})>"
    read, values = from_mlir(text), range(10, 80, 10)
    stored = pickle.loads(pickle.dumps(ia.Layout(read, [4]))).index_map
    for ours in (read, stored, read.simplify([4]), ia.IndexMap.parse("i -> i").then(read)):
        assert in_xdsl(to_mlir(ours)).eval([1], values) == in_xdsl(text).eval([1], values)
        assert in_xdsl(to_mlir(ours)).num_symbols == len(names)


def declared(index_map):
    return to_mlir(index_map).partition("[")[2].partition("]")[0]


def test_positions_after_a_change():
    read = from_mlir("(d0)[Z, unused, N, M] -> (d0 * N + M + Z)")
    assert declared(read.subs({"N": 4})) == "Z, unused, M"
    assert declared(read.subs({"Z": "2 * A"})) == "A, unused, N, M"
    assert declared(read.subs({"Z": "M"})) == "unused, N, M"
    assert declared(read.then("i -> i + B")) == "Z, unused, N, M, B"
    assert declared(read.then(from_mlir("(d0)[T, M, S] -> (d0 + S)"))) == "Z, unused, N, M, T, S"
    assert declared("i -> s10 + s2 + lda") == "lda, s2, s10"


def test_names_that_one_side_lacks():
    sizes = sympy.symbols(["d0", "mod", "s1", "\u03bb"])
    theirs = in_xdsl(to_mlir(ia.IndexMap(["i"], ["i", *sizes])))
    assert tuple(theirs.eval([9], [1, 2, 3, 4])) == (9, 1, 2, 3, 4)
    ours = from_mlir("(lambda, a.b)[n$, n_] -> (lambda + n$, a.b + 2 * n_)")
    assert ia.IndexMap.parse(str(ours)) == ours
    assert ours.subs({"n_": 10, "n__2": 1}).map_indices([3, 4]) == (4, 24)


@pytest.mark.parametrize(
    "text",
    [
        "#map1 = affine_map<(d0, d1) -> (d1, d0 - 1)>",
        "// a transpose\n#map = affine_map<(d0,d1)->(d1,d0-1)> // (shifted)\n",
        "(d0, d1)[] \u2192 (d1,  // the column\n\td0 \u2212 1)",
        "#map = (memref_i, j) -> (j, memref_i - 1)",
        "#a = (d0) -> (d0)\n#b = (d0, d1) -> (d1, d0 - 1)\n#c = #b\n#c",
        "#set = affine_set<(d0) : (d0 >= 0)>\n#map = affine_map<(d0, d1) -> (d1, d0 - 1)>\n"
        "%0 = memref.alloc(%n) : memref<?x4xf32, #map, #gpu.address_space<workgroup>> loc(#loc)",
    ],
)
def test_pasted_text(text):
    assert from_mlir(text) == ia.IndexMap.parse("i, j -> j, i - 1")


@pytest.mark.parametrize(
    ("text", "cause", "column"),
    [
        ("(d0) -> (d1)", "d1 is not declared", 9),
        ("(d0)[d0] -> (d0)", "declared twice", 5),
        ("(d0) -> (d0 * d0)", "not affine", 12),
        ("(d0) -> (4 mod d0)", "positive constant", 11),
        ("(d0) -> (d0 floordiv 0)", "positive constant", 12),
        ("(d0) -> (d0 // 2)", "written floordiv", 12),
        ("(d0) -> (d0 % 2)", "written floordiv", 12),
        ("(d0) -> (d0 ^ 2)", "expected", 12),
        ("(d0) -> (d0 +)", "expected a dimension", 13),
        ("(d0) (d0)", "`->`", 5),
        ("affine_map<(d0) -> (d0)", "`>`", 23),
        ("(d0) -> (d0) (d0)", "the end", 13),
        ("#a = (d0) -> (d0) (d0)", "the end of #a", 18),
    ],
)
def test_errors_point_at_the_place(text, cause, column):
    with pytest.raises(ia.IndexAlgError, match=cause) as caught:
        from_mlir(text)
    assert str(caught.value).splitlines()[-1] == " " * (2 + column) + "^"


def test_two_maps_or_deep_nesting_are_refused():
    with pytest.raises(ia.IndexAlgError, match="defines #a, #b; end it with"):
        from_mlir("#a = affine_map<(i) -> (i)>\n#b = affine_map<(i) -> (i + 1)>")
    with pytest.raises(ia.IndexAlgError, match="nested too deeply"):
        from_mlir(f"(i) -> ({'(' * 5000}i{')' * 5000})")


@pytest.mark.parametrize(
    ("output", "name"),
    [
        ("i ^ j", "xor"),
        ("i | j", "bitwise or"),
        ("i & j", "bitwise and"),
        ("min(i, j)", "min"),
        ("max(i, 3)", "max"),
        ("i << j", "shift"),
        ("i if j < 2 else i + 1", "a branch"),
        ("(0, 2, 1)[i]", "a table"),
        ("bisect((0, 4), i)", "a search"),
        ("isqrt(i)", "a square root"),
        ("i * j", "product of indices"),
        ("i % (j + 1)", "index in a divisor"),
        ("i // (n - 4)", "either sign"),
        ("i * 2**63", "64 bits"),
        ("i, AXIS_SEPARATOR, j", "AXIS_SEPARATOR"),
    ],
)
def test_what_mlir_cannot_say_is_refused_by_name(output, name):
    with pytest.raises(ia.IndexAlgError, match=f"cannot express.*{name}"):
        to_mlir(f"i, j -> {output}")


def test_a_chain_whose_text_would_explode_is_refused():
    chain = step = ia.IndexMap.parse("i -> i // 3 + i % 3 * 5")
    for _ in range(40):
        chain = chain.then(step)
    with pytest.raises(ia.IndexAlgError, match="limit"):
        to_mlir(chain)


def test_a_pack_pads_splits_and_transposes():
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.integers(1, 8, rng.integers(1, 4)).tolist()
        order = rng.permutation(len(shape)).tolist()
        axes = rng.permutation(len(shape))[: rng.integers(len(shape) + 1)].tolist()
        tiles = rng.integers(1, 5, len(axes)).tolist()
        array = expected = np.arange(np.prod(shape)).reshape(shape)
        for axis, tile in zip(axes, tiles):
            widths = [(0, -n % tile * (k == axis)) for k, n in enumerate(expected.shape)]
            padded = np.pad(expected, widths, constant_values=-1)
            cut = padded.reshape(*padded.shape[:axis], -1, tile, *padded.shape[axis + 1 :])
            expected = np.moveaxis(cut, axis + 1, -1)
        expected = expected.transpose([*order, *range(len(shape), expected.ndim)])
        source, result = ["x".join(map(str, each.shape)) for each in (array, expected)]
        text = (
            f"%0 = linalg.pack %a padding_value(%c-1_i64 : i64) outer_dims_perm = {order}\n"
            f"  inner_dims_pos = {axes} inner_tiles = {tiles} into %b\n"
            f"  : tensor<{source}xi64> -> tensor<{result}xi64>"
        )
        packed = ia.Layout(from_mlir(text), shape).pack(array, -1, engine="numpy")
        assert np.array_equal(packed, expected), text


PACK = (
    "linalg.pack %a inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %b"
    " : tensor<6x20xf32> -> tensor<3x5x4x2xf32>"
)


def test_a_pack_as_a_compiler_prints_it():
    text = """
    #config = #iree_cpu.lowering_config<distribution = [1, 1]>  // not about the layout
    %pack = tensor.pack %7#1 inner_dims_pos = [1, 0] inner_tiles = [%vl, %3] into %8
      {config = #config} : tensor<?x20xcomplex<f32>> -> tensor<?x?x?x?xcomplex<f32>> loc(#l)
    """
    assert str(from_mlir(text)) == "lambda d0, d1: [d0//s1, d1//vl, d1 % vl, d0 % s1]"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[1, 0]", "[1, 1]", "a different axis"),
        ("[1, 0]", "[2, 0]", "a different axis"),
        ("[4, 2]", "[4]", "for each tile"),
        ("[4, 2]", "[4, 0]", "at least 1"),
        ("3x5x4", "5x3x4", "the shape 3x5x4x2"),
        ("%a ", "%a outer_dims_perm = [0] ", "no order"),
        (".pack", ".unpack", "undoes the pack"),
        ("into %b", "", "expected `into`"),
        ("linalg", PACK + "\nlinalg", "2 packs"),
    ],
)
def test_a_pack_that_is_malformed_is_refused(old, new, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_mlir(PACK.replace(old, new))
