"""CuTe's layouts, against tensor-layouts."""

import re

import numpy as np
import pytest
import tensor_layouts as cute
from hypothesis import given
from hypothesis import strategies as st
from tensor_layouts import atoms_amd, atoms_amx, atoms_nv, atoms_xe
from tensor_layouts.atoms import CopyAtom, MMAAtom

import indexalg as ia
from indexalg.interop import from_cute, to_cute

SWIZZLES = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(-4, 4)).filter(
    lambda swizzle: abs(swizzle[2]) >= swizzle[0]
)
LEAVES = st.tuples(st.integers(1, 4), st.integers(0, 40))
LAYOUTS = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(lambda pairs: tuple(zip(*pairs))),
    max_leaves=5,
).map(lambda pair: cute.Layout(*pair))


def offsets(layout):
    return [layout.index_map.map_indices(point)[0] for point in np.ndindex(layout.shape)]


def check(ours, plain, theirs):
    modes = plain.shape if isinstance(plain.shape, tuple) else (plain.shape,)
    assert ours.shape == tuple(cute.size(mode) for mode in modes)
    flat = np.arange(cute.size(plain)).reshape(ours.shape, order="F").ravel()
    assert offsets(ours) == [theirs(int(coordinate)) for coordinate in flat]
    assert max(offsets(ours)) < ours.transformed_shape[0]


def as_cute_prints(layout):
    return re.sub(r"\d+", r"_\g<0>", str(layout).replace(" ", ""))


@given(LAYOUTS)
def test_agrees_with_tensor_layouts(theirs):
    ours = from_cute(str(theirs))
    check(ours, theirs, theirs)
    assert from_cute(as_cute_prints(theirs)) == ours


@given(LAYOUTS, SWIZZLES, st.sampled_from([0, 0, 5, 64]))
def test_swizzles_agree_with_tensor_layouts(plain, swizzle, offset):
    theirs = cute.ComposedLayout(cute.Swizzle(*swizzle), plain, offset=offset)
    ours = from_cute(str(theirs))
    check(ours, plain, theirs)
    printed = f"Sw<{','.join(map(str, swizzle))}> o _{offset} o {as_cute_prints(plain)}"
    assert from_cute(printed) == ours
    assert offset or from_cute(str(plain), swizzle=swizzle) == ours


def test_a_swizzled_tile_is_a_bijection_without_conflicts():
    tile = from_cute("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)")
    assert (tile.transformed_shape, tile.padding_count) == ((512,), 0)
    assert [tile.inverse.map_indices([cell]) for cell in offsets(tile)] == list(np.ndindex(8, 64))
    assert ia.bank_conflicts(tile, [(row, 0) for row in range(8)], 2, vector=8) == 1


def swizzled_bytes(bits, start=0):
    """Where each of 2048 elements lies, when `Swizzle(3, 4, 3)` scrambles their addresses."""
    addresses = [divmod((start + offset) * bits, 8) for offset in range(2048)]
    return [(cute.Swizzle(3, 4, 3)(byte) * 8 + bit) // bits for byte, bit in addresses]


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 32, 128])
@pytest.mark.parametrize(
    "pointer",
    [
        " o smem_ptr[{}b](unset)",
        "_smem_ptr[{}b](0x7f8800000400)",
        "_smem_ptr[{}b](00007F8800000C00)",
        "_smem_ptr[{}b](SMEM_ADDR_A)",
        "_smem_ptr[{}b](0x...)",
    ],
)
def test_a_swizzle_on_a_pointer_acts_on_bytes(bits, pointer):
    text = f"Sw<3,4,3>{pointer.format(bits)} o\n  (_16,_128):(_128,_1)"
    assert offsets(from_cute(text)) == swizzled_bytes(bits)
    assert from_cute(text, itemsize=bits // 8 or None) == from_cute(text)


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8, np.int64(16)])
@pytest.mark.parametrize("start", [0, 24])
def test_a_swizzle_of_the_dsl_acts_on_bytes(itemsize, start):
    ours = from_cute(f"S<3,4,3> o {start} o (16,128):(128,1)", itemsize=itemsize)
    assert offsets(ours) == swizzled_bytes(8 * itemsize, start)


@pytest.mark.parametrize("itemsize", [None, 1, 2, 3])
@pytest.mark.parametrize(
    ("text", "swizzle"),
    [
        ("Sw<3,3,3>", (3, 3, 3)),
        ("Sw<3,4,3>", (3, 4, 3)),
        ("cute::Swizzle<2,5,2>", (2, 5, 2)),
        ("Swizzle(3, 4, 3)", (3, 4, 3)),
        ("S<3,3,3>", (3, 3, 3)),
        ("S<2,0,5>", (2, 0, 5)),
        ("S<0,4,3>", (0, 4, 3)),
    ],
)
def test_any_other_swizzle_acts_on_elements(text, swizzle, itemsize):
    ours = from_cute(f"{text} o 0 o (16,64):(64,1)", itemsize=itemsize)
    assert offsets(ours) == [*map(cute.Swizzle(*swizzle), range(1024))]


def test_a_pointer_without_a_swizzle_of_its_own_changes_nothing():
    plain = "(_8,_64):(_64,_1)"
    for pointer in ("ptr[32b](0x7f42efc00004)", "gmem_ptr[32b]((nil))"):
        assert from_cute(f"{pointer} o {plain}") == from_cute(plain)
    assert from_cute(f"S<0,0,3> o 0 o {plain}", itemsize=12) == from_cute(plain)
    tensor = f"smem_ptr[16b](0x7f8800000010) o Sw<3,3,3> o _0 o {plain}"
    assert from_cute(tensor) == from_cute(tensor, itemsize=2) == from_cute(plain, (3, 3, 3))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Sw<3,4,3>_smem_ptr[16b](0x7f8800000480) o 8:1", {}, "128 bytes past a multiple of 1024"),
        ("Sw<3,4,3>_smem_ptr[16b](0x7f..480) o 8:1", {}, "expected an address"),
        ("Sw<3,4,3> o smem_ptr[6b](unset) o 8:1", {}, "power of 2"),
        ("Sw<3,4,3> o smem_ptr[16b](unset) o 8:1", {"itemsize": 4}, "have 16 bits"),
        ("ptr[16b](0x10) o 8:1", {"itemsize": 4}, "have 16 bits"),
        ("S<3,4,3> o 8:1", {"itemsize": 3}, "power of 2"),
        ("S<3,4,3> o 8:1", {"itemsize": 32}, "would split elements"),
        ("S<3,4,3> o 0 o (8,64):(64,1)", {}, "itemsize="),
        ("(S<2,5,2>) o (8,64):(64,1)", {}, "itemsize="),
        ('!cute.composed_layout<"S<1,4,3> o 0 o (8,16):(16,1)">', {}, "itemsize="),
        ("8:1", {"itemsize": 2, "swizzle": (3, 4, 3)}, "leave out itemsize"),
        ("8:1", {"itemsize": 0}, "itemsize must be"),
        ("8:1", {"itemsize": "float16"}, "itemsize must be"),
    ],
)
def test_bytes_that_do_not_fit_the_elements_are_refused(text, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_cute(text, **options)


def test_edge_cases():
    assert from_cute("(_1,_4):(_100,_1)").transformed_shape == (4,)
    assert offsets(from_cute("():()")) == [0]
    assert offsets(from_cute("_3 o _4:_-1")) == [3, 2, 1, 0]
    assert from_cute("((2,4,),\n 8) : ((1, 16), 2)") == from_cute("((2,4),8):((1,16),2)")
    named = from_cute("((2,m),n):((1,ld),2)").bind(m=4, n=8, ld=16)
    assert offsets(named) == offsets(from_cute("((2,4),8):((1,16),2)"))


@pytest.mark.parametrize(
    ("text", "cause", "column"),
    [
        ("(2,4)", "`:` and the strides", 5),
        ("(2,4:(1,2)", "`,` or `\\)`", 4),
        ("(2,4):(1,2", "`\\)`", 10),
        ("(2,4):(1)", "each of 2 modes", 8),
        ("(2,4):(1,2,8)", "each of 2 modes", 10),
        ("((2,2),4):(1,4)", "nested", 11),
        ("(2,4):((1,1),2)", "nested", 7),
        ("(0,4):(1,2)", "at least 1", 1),
        ("(2x,4):(1,2)", "name of a size", 1),
        ("(2,4):(1@0,1/2@1)", "a fraction", 12),
        ("(2,4):(1@0,1@999)", "limit", 12),
        ("tensor<ptr<f16, smem, align<16>, S<3,4,3>> o 8:1>", "multiple of 1024", 28),
        ("tensor<ptr<f16, gmem> o 8:1", "the end of the tensor", 27),
        ("8:1 junk", "the end", 4),
        ("Sw<3,3> o 8:1", "three integers", 0),
        ("Sw<3,3,2> o 8:1", "abs", 0),
        ("Sw<3,3,3> 8:1", "`o`", 10),
    ],
)
def test_errors_point_at_the_place(text, cause, column):
    with pytest.raises(ia.IndexAlgError, match=cause) as caught:
        from_cute(text)
    assert str(caught.value).splitlines()[-1] == " " * (2 + column) + "^"


@pytest.mark.parametrize(
    ("text", "swizzle", "cause"),
    [
        ("8:1", (3, 3), "three integers"),
        ("8:1", (2, 0, 1), "abs"),
        ("8:1", (1, 10**9, 1), "limit"),
        ("Sw<1,0,1> o 8:1", (1, 0, 1), "already"),
        ("(2,4):(1@0,1)", None, "add a number to a coordinate"),
        ("(2,4):(1@0,1@1)", (1, 0, 1), "these are coordinates"),
        ("(" * 5000 + "1" + ")" * 5000 + ":1", None, "nested too deeply"),
    ],
    ids=range(7),
)
def test_other_refusals(text, swizzle, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_cute(text, swizzle)


@pytest.mark.parametrize(
    ("printed", "plain"),
    [
        ("tensor<ptr<f32, gmem, align<16>> o (8,64):(64,1)>", "(8,64):(64,1)"),
        ("tensor<ptr<f32, generic> o ((1,4)):((0,1))>", "((1,4)):((0,1))"),
        (
            "tensor<ptr<bf16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>",
            "S<3,3,3> o (8,64):(64,1)",
        ),
        ("tensor<ptr<f8E4M3FN, smem, S<2,4,3>> o (8,64):(64,1)>", "Sw<2,4,3> o (8,64):(64,1)"),
        ("tensor<ptr<f16, smem> o S<3,3,3> o 0 o (8,64):(64,1)>", "S<3,3,3> o (8,64):(64,1)"),
        ('!cute.memref<f32, smem, align<1024>, S<3,4,3>, "256:1">', "S<3,2,3> o 256:1"),
        ('!cute.layout<"(4,3):(3,1)">', "(4,3):(3,1)"),
        (
            "tensor(raw_ptr(0x00007f5f81200400: f32, gmem, align<4>) o (2,2):(2,1), data=\n"
            "  [[ 0.000000,  1.000000, ],\n   [ 2.000000,  3.000000, ]])",
            "(2,2):(2,1)",
        ),
        ('!memref_1 = !cute.memref<f32, gmem, align<16>, "(4,8):(1,4)">', "(4,8):(1,4)"),
        ("tmem_[32b](0x0000.0000) o (_128,_8):(_65536,_1)", "(128,8):(65536,1)"),
        ("gmem_ptr[32b](0x7f42efc00000) o (_2,2):(2,_1):\n 0.00e+00 -1.5\n 2 nan", "(2,2):(2,1)"),
        ("counting_iter(42) o (2,2):(_1,4):\n 42 46\n 43 47", "42 o (2,2):(1,4)"),
    ],
)
def test_printed_tensors(printed, plain):
    assert from_cute(printed) == from_cute(plain)


def test_a_question_mark_is_a_size():
    layout = from_cute("tensor<ptr<f16, gmem> o (?,(8,?{div=4})):(?{i64 div=16},(1,?{i64}))>")
    assert {"n1 % 4 == 0", "s0 % 16 == 0"} <= set(layout.assumptions)
    assert offsets(layout.bind(n0=3, n1=4, s0=48, s1=9)) == offsets(
        from_cute("(3,(8,4)):(48,(1,9))")
    )
    with pytest.raises(ia.IndexAlgError, match="s0 % 16 == 0"):
        layout.bind(s0=40)
    assert len(set(from_cute("(?,n0):(1,?)").shape)) == 2
    assert offsets(from_cute("?{div=8} o 2:1").bind(x0=8)) == [8, 9]


def test_extents_and_strides_may_be_expressions():
    layout = from_cute("((m+1)//2,(_2*m,ceil_div(k,4))):((k+1)*2,(-_1,(k+1)*m*_2))")
    assert offsets(layout.bind(m=3, k=5)) == offsets(from_cute("(2,(6,2)):(12,(-1,36))"))


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ("(4,6):(_1@1,_1@0)", lambda i, j: (j, i)),
        ("(4,(2,3)):(2@0,(0,5@2))", lambda i, j: (2 * i, 0, j // 2 * 5)),
        ("(4,6):(1@1@0,3@1)", lambda i, j: (0, i, 3 * j)),
        ("ArithTuple(7,_0,_2) o (4,6,1):(_1@0,_64@1,_1@2)", lambda i, j, _: (7 + i, 64 * j, 2)),
        ("tensor<(0,(1,0)) o (4,6):(1@0@1,1@1@1)>", lambda i, j: (0, 1 + i, j)),
        ("ArithTuple(0,0) o (2,1):(_1@0,_1@1):\n (0,0)\n (1,0)", lambda i, j: (i, j)),
    ],
)
def test_basis_strides_give_coordinates(text, outputs):
    layout = from_cute(text)
    assert all(layout.index_map(*point) == outputs(*point) for point in np.ndindex(layout.shape))


@given(LAYOUTS)
def test_to_cute_coalesces_as_tensor_layouts_does(theirs):
    modes = [cute.coalesce(cute.mode(theirs, k)) for k in range(cute.rank(theirs))]
    expected = cute.Layout(*zip(*[(mode.shape, mode.stride) for mode in modes]))
    if len(modes) == 1 and not isinstance(modes[0].shape, tuple):
        expected = modes[0]
    assert to_cute(from_cute(str(theirs))) == str(expected).replace(" ", "").replace(",)", ")")


@given(LAYOUTS, SWIZZLES, st.sampled_from([0, 0, 5, 64]))
def test_to_cute_finds_the_swizzle(plain, swizzle, offset):
    ours = from_cute(str(cute.ComposedLayout(cute.Swizzle(*swizzle), plain, offset=offset)))
    again = from_cute(to_cute(ours))
    assert (again.shape, offsets(again)) == (ours.shape, offsets(ours))


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        (
            ia.Layout("i, j -> 32*i + (j // 8 ^ i // 2 % 4) * 8 + j % 8", (24, 32)),
            "Sw<2,3,3> o 0 o (24,32):(32,1)",
        ),
        (
            ia.Layout("i, j -> 2**20 * i + (j ^ i % 8 * 8)", (2**20, 2**20)),
            "Sw<3,3,17> o 0 o (1048576,1048576):(1048576,1)",
        ),
        (ia.Layout("i -> (0, 4, 1, 5)[i]", [4]), "((2,2)):((4,1))"),
        (ia.Layout("i -> i if i < 4 else i + 4", [8]), "((4,2)):((1,8))"),
        (ia.Layout("i, j -> (6*i + j) // 3 + (6*i + j) % 3 * 8", (4, 6)), "(4,(3,2)):(2,(8,1))"),
        (ia.Layout("i, j -> 3 - i", (4, 1)), "3 o (4,1):(-1,0)"),
        (ia.Layout(lambda: [0], ()), "():()"),
        (ia.Layout("i, j -> i * lda + j", ("m", "n")), "(m,n):(lda,1)"),
        (ia.Layout("i -> i % 4 * (n + 1) + i // 4", ["4*n"]), "((4,n)):((n + 1,1))"),
        (ia.Layout("i -> i % 4 * n + i // 4", ["n"], assume="n % 4 == 0"), "((4,n//4)):((n,1))"),
        (ia.Layout("i -> i // 4 * 4 + i % 4 + k", ["n"], assume="k >= 0"), "{k} o n:1"),
        (ia.Layout("i, j -> 64*i + (j ^ i % 8 * 8)", ("m", 64)), "Sw<3,3,3> o 0 o (m,64):(64,1)"),
        (from_cute("Sw<2,3,3> o (m,32):(32,1)"), "Sw<2,3,3> o 0 o (m,32):(32,1)"),
    ],
)
def test_to_cute_reads_the_values_and_not_the_spelling(layout, text):
    assert to_cute(layout) == text
    assert to_cute(from_cute(text)) == text


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (ia.Layout("i, j -> i, j", (4, 4)), "one output"),
        (ia.Layout("i -> i // 4 * 8 + i % 4", [6]), "digits that divide"),
        (ia.Layout("i -> i // 4 * 8 + i % 4", ["n"]), "assume what divides"),
        (ia.Layout("i, j -> 8*i + (i + j) % 8", (8, 8)), "found no CuTe layout"),
        (
            ia.Layout("i, j -> 256*i + j + (1 if i == 113 and j == 7 else 0)", (200, 200)),
            "found no",
        ),
        (ia.Layout("i, j -> 4*i + j", (4, 4), where="j <= i"), "where="),
        ("i -> i", "needs a Layout"),
    ],
)
def test_what_cute_cannot_say_is_refused(layout, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        to_cute(layout)


def atoms():
    """Each operand of each atom, with the shape of its tile."""
    for module in (atoms_amd, atoms_amx, atoms_nv, atoms_xe):
        for atom in vars(module).values():
            if isinstance(atom, MMAAtom):
                m, n, k = atom.shape_mnk
                yield from zip(
                    [atom.a_layout, atom.b_layout, atom.c_layout], [(m, k), (n, k), (m, n)]
                )
            elif isinstance(atom, CopyAtom):
                both = atom.src_layout_bits, atom.dst_layout_bits
                yield from [(each, (cute.cosize(each),)) for each in both]


def test_every_atom_becomes_a_thread_layout_on_its_tile():
    rng, distinct = np.random.default_rng(0), set(atoms())
    assert len(distinct) > 100
    for theirs, tile in distinct:
        if cute.cosize(theirs) > np.prod(tile):  # as operand A of CDNA_4x4x4_F32F16F16_MFMA does
            with pytest.raises(ia.IndexAlgError, match="within the tile"):
                from_cute(theirs, tile=tile)
            continue
        ours = from_cute(theirs, tile=tile)
        assert ours.transformed_shape == tile and np.prod(ours.shape) == cute.size(theirs)
        points = rng.integers(0, ours.shape, (40, len(ours.shape))).tolist()
        expected = np.unravel_index([theirs(*point) for point in points], tile, order="F")
        assert np.array_equal(ours.index_map(*np.transpose(points)), expected), theirs


@given(LAYOUTS, SWIZZLES, st.sampled_from([0, 5, 64]))
def test_objects_have_their_own_values(plain, swizzle, offset):
    swizzled = cute.ComposedLayout(cute.Swizzle(*swizzle), plain, offset=offset)
    chain = cute.ComposedLayout(cute.Layout((3, 1 << 12), (1 << 13, 2)), swizzled, offset=1)
    for theirs in plain, swizzled, chain, cute.Tensor(plain, 7), cute.Tensor(swizzled, 7):
        check(from_cute(theirs), plain, theirs)
        assert from_cute(theirs, itemsize=2) == from_cute(theirs)


@pytest.mark.parametrize(
    ("given", "tile", "cause"),
    [
        ("(32,2):(2,1)", (8, 4), r"within the tile \(8, 4\)"),
        ("(4,2):(1@0,1@1)", (4, 2), "gives coordinates"),
        ("(32,4):(1,32)", ("M", 8), "the size M"),
        ("8:1", (), "at least one extent"),
        ("(?,2):(2,1)", "(?,2)", "a number or a size"),
        ("8:1", "(_2,_4):(_1,_2)", "the end of a shape"),
        (atoms_nv.SM80_16x8x16_F16F16F16F16_TN, None, "a_layout, not a MMAAtom"),
        (cute.ComposedLayout(cute.Layout(4, 2), cute.Layout(8, 1)), None, "the outer layout"),
    ],
)
def test_what_does_not_fit_its_tile_is_refused(given, tile, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_cute(given, tile=tile)


def agrees(ours, theirs):
    """At every coordinate, of which CuTe counts the first mode fastest."""
    points = [point[::-1] for point in np.ndindex(ours.shape[::-1])]
    return [ours(*point)[0] for point in points] == [*map(theirs, range(cute.size(theirs)))]


def test_the_operations_of_cute_are_compositions_and_inverses():
    A, B = cute.Layout((4, 2, 3), (2, 1, 8)), cute.Layout(4, 2)
    a, b = from_cute("((4,2,3)):((2,1,8))"), from_cute("4:2")
    assert to_cute(from_cute("((2,1,6)):((1,6,2))")) == "12:1"
    assert cute.coalesce(cute.Layout((2, 1, 6), (1, 6, 2))) == cute.Layout(12, 1)
    assert agrees(b.then(a.index_map), cute.compose(A, B))

    both = ia.Layout("x -> x // 2 % 4, x // 8 * 2 + x % 2", [24]).inverse
    assert agrees(ia.Layout(lambda rest: both(0, rest), [6]), cute.complement(B, 24))
    assert agrees(ia.Layout(both.then(a), (4, 6)), cute.logical_divide(A, B))
    c = from_cute("((3,2)):((2,1))").index_map
    product = ia.Layout(lambda i, j: both(i, *c(j)), (4, 6))
    assert agrees(product, cute.logical_product(B, cute.Layout((3, 2), (2, 1))))

    assert agrees(ia.Layout(a.inverse, [24]), cute.left_inverse(A))
    repeats = from_cute("((2,3,4)):((4,0,1))")
    inverse, _ = repeats.index_map.right_inverse(repeats.shape)
    assert agrees(ia.Layout(inverse, [8]), cute.right_inverse(cute.Layout((2, 3, 4), (4, 0, 1))))


@pytest.mark.parametrize("tile", ["(_16,_8)", " (16, 8)\n", "((_8,_2),_8)", "`(_16,_8)`"])
def test_a_tile_as_cute_prints_it(tile):
    theirs = atoms_nv.SM80_16x8x16_F16F16F16F16_TN.c_layout
    assert from_cute(theirs, tile=tile) == from_cute(theirs, tile=(16, 8))


def test_a_swizzle_of_bytes_over_four_bit_elements():
    layout = from_cute("S<3,4,3> o 0 o (8,256):(256,1)", itemsize=0.5)
    assert [layout(row, 0) for row in range(8)] == [(2 * (128 + 16) * row,) for row in range(8)]


def test_a_size_may_have_the_name_of_an_index():
    assert from_cute("(4,i0):(i0,1)").bind(i0=5)(2, 3) == (13,)
