"""Descriptions, transforms and flattening, against numpy's own addressing."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest
import sympy

import indexalg as ia
from indexalg import AXIS_SEPARATOR, Buffer
from tests.oracle import value

TEXTURE = Buffer((16, 64, 64, 128)).transform_layout(
    lambda n, h, w, c: [n, c // 4, h, AXIS_SEPARATOR, w, c % 4]
)


def test_a_texture_has_one_physical_index_for_each_group():
    transformed = TEXTURE.layout.index_map.map_indices((11, 37, 23, 101))
    assert TEXTURE.flatten().shape == (32768, 256)
    assert TEXTURE.flatten_index(transformed) == (24165, 93)
    assert TEXTURE.flatten().flatten_index((24165, 93)) == (24165, 93)


def test_flattening_keeps_the_original():
    mask = Buffer((2, 3), "bool", strides=(1, 2), elem_offset=4, alignment=16)
    flat = mask.flatten()
    assert (flat.shape, flat.dtype, flat.strides, flat.elem_offset) == ((10,), "int8", None, 0)
    assert flat.alignment == 16
    assert flat.preflattened is mask and mask.preflattened is mask
    assert flat.flatten() == flat != Buffer((10,), "int8", alignment=16)
    assert Buffer((6,)).flatten() == Buffer((6,))
    assert flat.flatten_index((9,)) == mask.flatten_index((1, 2)) == (9,)


@pytest.mark.parametrize(
    ("buffer", "shape", "nbytes"),
    [
        (Buffer(()), (1,), 4),
        (Buffer((), elem_offset=2), (3,), 12),
        (Buffer((2, 3), strides=(1, 2)), (6,), 24),
        (Buffer((65536, 65536)), (2**32,), 2**34),
        (Buffer((2, 3), strides=(0, 1)), (3,), 12),
        (Buffer((2, 3), strides=(-8, 1), elem_offset=8), (11,), 44),
        (Buffer((0, 3), strides=(8, -1), elem_offset=1), (0,), 0),
        (Buffer((2, 3), "float32x4"), (6,), 96),
        (Buffer((2, 3, 4), strides=(48, 16, 1), axis_separators=[2]), (6, 4), 4 * 84),
    ],
)
def test_physical_shapes(buffer, shape, nbytes):
    assert (buffer.flatten().shape, buffer.nbytes, buffer.flatten().nbytes) == (
        shape,
        nbytes,
        nbytes,
    )


def test_a_symbolic_flat_shape_is_exact_for_strides_of_either_sign():
    buffer = Buffer(("n", "m"), strides=("s", "t"), elem_offset="k")
    (extent,), (position,) = buffer.flatten().shape, buffer.flatten_index(("i", "j"))
    for n, m, s, t in itertools.product((1, 3), (1, 2), (-4, 0, 5), (-1, 2)):
        sizes = {"n": n, "m": m, "s": s, "t": t, "k": 9}
        places = {(i, j): 9 + i * s + j * t for i, j in np.ndindex(n, m)}
        assert places == {(i, j): value(position, i=i, j=j, **sizes) for i, j in places}
        assert value(extent, **sizes) == max(places.values()) + 1


def test_results_are_simplified_and_in_the_callers_symbols():
    i, n, m = sympy.symbols("i n m", integer=True)
    assert Buffer((n, m)).flatten_index((i // m, i % m)) == (i,)
    assert Buffer(("n", "m")).flatten_index((i // m, i % m)) == (i,)
    assert Buffer((n, m)).flatten_index((1, 2)) == (m + 2,)
    assert Buffer((n, m)).flatten().shape == (n * m,)
    assert Buffer((n, 4, 8)).flatten_index((i // 32, i // 8 % 4, i % 8)) == (i,)
    assert Buffer((n, m, "k")).flatten_index(("i // (m*k)", "i // k % m", "i % k")) == (
        sympy.Symbol("i"),
    )
    blocked = Buffer((n,), elem_offset=3).transform_layout("j -> j // t, j % t")
    assert blocked.flatten_index(blocked.layout.index_map.map_indices([i])) == (i + 3,)


def test_indices_may_be_arrays_or_traced():
    buffer = Buffer((3, 4, 5))
    grid = np.indices(buffer.shape, sparse=True)
    assert (buffer.flatten_index(grid)[0] == np.arange(60).reshape(3, 4, 5)).all()
    traced = ia.IndexMap.from_func(lambda i, j, k: buffer.flatten_index((i, j, k)))
    assert traced == ia.IndexMap.parse("i, j, k -> 20*i + 5*j + k")


@pytest.mark.parametrize(
    "index", [(2, 0), (-1, 0), (0, -1), (0, "m"), (2, "j"), (0,), (0, 0, 0), (0.5, 0), 3]
)
def test_a_bad_index_is_refused(index):
    with pytest.raises(ia.IndexAlgError):
        Buffer((2, "m")).flatten_index(index)


def test_an_array_of_indices_is_checked_too():
    with pytest.raises(ia.IndexAlgError, match="index 3 is out of range on axis 1"):
        Buffer((2, 3)).flatten_index((0, np.arange(4)))
    with pytest.raises(ia.IndexAlgError, match="static"):
        Buffer(("n", 3)).flatten_index((0, np.arange(3)))


@pytest.mark.parametrize(
    ("shape", "first", "second"),
    [
        ((5, 6), "i, j -> j // 4, i, j % 4", "a, b, c -> b // 2, a, AXIS_SEPARATOR, b % 2, c"),
        ((4,), "i -> 2*i", "a -> a + 1"),
        ((8,), "i -> i + 2", "a -> 9 - a"),
        ((3,), "i -> i, i", "a, b -> a, a + b"),
    ],
)
def test_a_chain_places_elements_as_its_steps_do(shape, first, second):
    once = Buffer(shape).transform_layout(first)
    twice = once.transform_layout(second)
    x = np.arange(1, math.prod(shape) + 1).reshape(shape)
    expected = np.zeros(twice.shape, x.dtype)
    for point in np.ndindex(shape):
        middle = ia.IndexMap.parse(first).map_indices(point)
        expected[ia.IndexMap.parse(second).map_indices(middle)] = x[point]
    assert twice.shape == ia.IndexMap.parse(second).map_shape(once.shape)
    assert twice.axis_separators == ia.IndexMap.parse(second).axis_separators
    assert (twice.layout.shape, twice.layout.transformed_shape) == (shape, twice.shape)
    assert np.array_equal(twice.layout.pack(x), expected)
    assert np.array_equal(twice.layout.padding_mask(), expected == 0)
    assert twice.flatten().layout == twice.layout


def test_an_untransformed_buffer_has_the_identity_layout():
    x = np.arange(6).reshape(2, 3)
    assert np.array_equal(Buffer((2, 3)).layout.pack(x), x)


@pytest.mark.parametrize(
    ("buffer", "index_map", "error", "words"),
    [
        (Buffer((8,)), "i -> i % 4", ia.NotInjectiveError, "i % 4"),
        (Buffer(("n", "m")), "i, j -> i + j", ia.NotInjectiveError, "i \\+ j"),
        (Buffer((8,)), "i, j -> j, i", ia.IndexAlgError, "rank"),
        (Buffer((8,)), "i -> i - 1", ia.IndexAlgError, "negative"),
        (Buffer((8,), strides=(2,)), "i -> i", ia.IndexAlgError, "strides"),
        (Buffer((2, 3)).flatten(), "i -> i", ia.IndexAlgError, "preflattened"),
        (Buffer((2, 3), elem_offset=1), "i, j -> i, AXIS_SEPARATOR, j", ia.IndexAlgError, "group"),
    ],
)
def test_a_bad_transform_is_refused(buffer, index_map, error, words):
    with pytest.raises(error, match=words):
        buffer.transform_layout(index_map)


@pytest.mark.parametrize(
    ("given", "name", "nbytes"),
    [
        (np.float16, "float16", 2),
        (np.dtype("i8"), "int64", 8),
        (bool, "bool", 1),
        (" complex64 ", "complex64", 8),
        (">f4", ">f4", 4),
        ("bfloat16", "bfloat16", 2),
        ("ml_dtypes.int4x2", "ml_dtypes.int4x2", 2),
        ("float4_e2m1fn_x2", "float4_e2m1fn_x2", 1),
        ("torch.float8_e4m3fn", "float8_e4m3fn", 1),
        ("float8_e4m3fnuzx4", "float8_e4m3fnuzx4", 4),
        ("complex128x2", "complex128x2", 32),
        ("boolx8", "boolx8", 8),
        ("int8x1", "int8", 1),
        ("M8[s]", "datetime64[s]", 8),
        ([("a", "i4"), ("b", "u1")], "[('a', '<i4'), ('b', 'u1')]", 5),
    ],
)
def test_dtypes(given, name, nbytes):
    buffer = Buffer((), given)
    assert (buffer.dtype, buffer.nbytes) == (name, nbytes)
    assert buffer == Buffer((), name)


@pytest.mark.parametrize("dtype", ["int4", "uint1", "int4x2", "float4_e2m1fn"])
def test_the_bare_name_of_a_type_narrower_than_a_byte_is_refused(dtype):
    with pytest.raises(ia.IndexAlgError, match="narrower than a byte"):
        Buffer((8,), dtype)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shape": (2, -1, 4)}, "negative"),
        ({"shape": (2.0, 3, 4)}, "float"),
        ({"shape": "n"}, "list or a tuple"),
        ({"dtype": "flaot32"}, "no dtype"),
        ({"dtype": None}, "no dtype"),
        ({"dtype": "[" + "-" * 10**5 + "1]"}, "no dtype"),
        ({"dtype": "float8"}, "no dtype"),
        ({"dtype": "float32x0"}, "no lanes"),
        ({"dtype": object}, "plain value"),
        ({"strides": (4, 1)}, "rank"),
        ({"strides": (-12, 4, 1)}, "at least 12"),
        ({"strides": (-12, 4, 1), "elem_offset": 11}, "at least 12"),
        ({"shape": ("n",), "strides": (-1,), "elem_offset": 5}, "at least n - 1"),
        ({"elem_offset": -1}, "negative"),
        ({"elem_offset": 6, "offset_factor": 4}, "no multiple"),
        ({"elem_offset": "2*k + 1", "offset_factor": 4}, "no multiple"),
        ({"offset_factor": 0}, "at least 1"),
        ({"alignment": 12}, "power of two"),
        ({"alignment": 0}, "power of two"),
        ({"alignment": "16"}, "integer"),
        *[({"axis_separators": each}, "rise") for each in ([0], [3], [2, 1], [1, 1], [-1], [7])],
        ({"axis_separators": [1], "elem_offset": "k"}, "single group"),
    ],
)
def test_a_bad_description_is_refused_when_built(changes, words):
    with pytest.raises(ia.IndexAlgError, match=words):
        Buffer(**{"shape": (2, 3, 4), **changes})


DISTINCT = [
    Buffer((2, 3)),
    Buffer((2, 3), "bfloat16x2"),
    Buffer((2, 3), strides=(1, 2)),
    Buffer((2, 3), alignment=64),
    Buffer((2, 3), axis_separators=(1,)),
    Buffer((2, 3)).flatten(),
    Buffer((3, 2)).flatten(),
    Buffer((3, 2)).transform_layout("i, j -> j, i"),
    Buffer(("n",), elem_offset="4*k", offset_factor=4),
    Buffer(("n",)).transform_layout("i -> i // 4, i % 4").transform_layout("a, b -> b, a"),
    TEXTURE.flatten(),
]


@pytest.mark.parametrize("buffer", DISTINCT, ids=repr)
def test_buffers_are_values(buffer):
    for twin in (eval(repr(buffer)), pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)):
        assert [each for each in DISTINCT if each == twin] == [buffer]
        assert hash(twin) == hash(buffer)
    with pytest.raises(AttributeError):
        buffer.alignment = 4


def test_a_pickle_keeps_the_callers_symbols():
    n = sympy.Symbol("n", positive=True)
    buffer = Buffer((n, 4), strides=(1, n))
    assert pickle.loads(pickle.dumps(buffer)).flatten().shape == (4 * n,)
    assert buffer != Buffer(("n", 4), strides=(1, "n"))


def test_the_notebook_display_is_mathematics():
    buffer = Buffer(("row_count",), "float8_e5m2").transform_layout("i -> i // 4, i % 4")
    latex = buffer.flatten()._repr_latex_()
    for part in (r"\lfloor", r"\bmod", r"\mathit{row\_count}", r"float8\_e5m2"):
        assert part in latex
    assert "%" not in latex and "//" not in latex
    assert "<b>" not in Buffer((), [("<b>$", "i4")])._repr_latex_()


def test_the_shape_of_a_xor_of_symbolic_extents_reads_back():
    layout = ia.Layout("i, j -> i, j ^ i", ("m", "n"))
    buffer, text = ia.Buffer(layout.transformed_shape), str(layout.transformed_shape[1])
    assert pickle.loads(pickle.dumps(buffer)) == buffer
    for m, n in [(1, 1), (3, 9), (16, 5), (17, 17)]:
        sizes = {"m": m, "n": n}
        assert ia.Buffer([text]).shape[0].subs(sizes) == eval(text, dict(sizes))
    with pytest.raises(ia.IndexAlgError, match="no index"):
        ia.IndexMap.parse("i -> i.bit_length()")
