"""CuTe's layouts, against tensor-layouts."""

import re

import numpy as np
import pytest
import tensor_layouts as cute
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.interop import from_cute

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
def test_with_itemsize_a_printed_swizzle_acts_on_bytes(itemsize, start):
    ours = from_cute(f"S<3,4,3> o {start} o (16,128):(128,1)", itemsize=itemsize)
    assert offsets(ours) == swizzled_bytes(8 * itemsize, start)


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
        ("S<3,2,3> o 8:1", {"itemsize": 8}, "would split elements"),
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
        ("(?,4):(1,2)", "name of a size", 1),
        ("(2,4):(1@0,1@1)", "expected", 8),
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
        ("(" * 5000 + "1" + ")" * 5000 + ":1", None, "nested too deeply"),
    ],
    ids=range(5),
)
def test_other_refusals(text, swizzle, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_cute(text, swizzle)
