import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given

import indexalg as ia
from indexalg.testing import layouts
from tests import oracle
from tests.oracle import refusal

parse, from_func = ia.IndexMap.parse, ia.IndexMap.from_func
SPLIT = parse("i -> i // 4, i % 4")


def test_equality_is_as_written_without_the_names():
    assert parse("a, b -> b + a + a") == parse("i, j -> 2*i + j")
    assert hash(parse("a -> a // 4, a % 4")) == hash(SPLIT)
    assert parse("i -> i // 4 * 4 + i % 4") != parse("i -> i")
    assert parse("i -> i, AXIS_SEPARATOR, i") != parse("i -> i, i")
    assert parse("i, j -> i") != parse("i -> i")


def test_immutable():
    with pytest.raises(AttributeError):
        SPLIT.final_indices = ()


def test_separators():
    m = from_func(lambda n, c: [n, c // 4, ia.AXIS_SEPARATOR, c % 4])
    assert m.axis_separators == (2,)
    assert str(m) == "lambda n, c: [n, c//4, AXIS_SEPARATOR, c % 4]"
    assert parse("a, b -> b, a").then(m).axis_separators == (2,)


def test_arrays_broadcast_and_never_overflow():
    m = parse("i, j -> i * 1000 + j, 7, i * 2**62 // 2**61")
    i, j = np.array([[100], [127]], np.int8), np.array([0, 255], np.uint8)
    first, constant, wide = m.map_indices([i, j])
    assert first.tolist() == [[100_000, 100_255], [127_000, 127_255]]
    assert constant.tolist() == [[7, 7], [7, 7]]
    assert wide.tolist() == [[200, 200], [254, 254]]
    assert SPLIT.map_indices([np.array([2**64 - 1], np.uint64)])[0].tolist() == [2**62 - 1]
    assert "integers" in str(refusal(SPLIT.map_indices, [np.array([0.5])]))
    assert "zero" in str(refusal(parse("i -> 8 // i").map_indices, [np.arange(3)]))


def test_expressions_as_indices():
    x = sympy.Symbol("x", integer=True)
    assert SPLIT.map_indices([x + 1]) == (ia.FloorDiv(x + 1, 4), ia.FloorMod(x + 1, 4))
    assert SPLIT.map_indices([np.int8(9)]) == (2, 1)


def test_subs_binds_all_at_once_and_never_captures_an_index():
    assert parse("i -> a * i + b").subs({"a": "b", "b": "a"}) == parse("i -> b * i + a")
    assert parse("i -> i // t").subs({"t": "i"}).subs({"i": 4}) == parse("i -> i // 4")
    assert "no size 'i'" in str(refusal(SPLIT.subs, {"i": 3}))
    assert "zero" in str(refusal(parse("i -> i // t").subs, {"t": 0}))


def test_pickle_keeps_symbols_and_a_supplied_inverse():
    i, t = sympy.Symbol("i", integer=True), sympy.Symbol("t", positive=True, even=True)
    m = ia.IndexMap([i], [ia.FloorDiv(i, t), ia.FloorMod(i, t)])
    for again in (pickle.loads(pickle.dumps(m)), copy.deepcopy(m)):
        assert (again, again.initial_indices, again.final_indices) == (m, (i,), m.final_indices)
    supplied = from_func(lambda i: [7 - i], inverse_index_map=lambda back: [7 - back])
    assert str(pickle.loads(pickle.dumps(supplied)).inverse([8])) == "lambda back: [7 - back]"


def test_stored_pickles_open():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "format1.pickle").read_bytes())
    t = sympy.Symbol("t", positive=True)
    assert stored["map"] == from_func(lambda i, j: [i // t, ia.AXIS_SEPARATOR, j ^ i % t])
    assert str(stored["supplied"].inverse([8])) == "lambda back: [7 - back]"
    halo = ia.Layout("i -> i + 1", ["n"], transformed_shape=["n + 2"], assume="n % 2 == 0")
    assert stored["layout"] == halo


def test_stored_pickles_with_tables_open():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "format2.pickle").read_bytes())
    assert stored["map"] == parse("i -> (2, 0, 1)[i] if i < 3 else i")
    assert stored["layout"].pack([[1, 2, 3], [4, 5, 6]]).tolist() == [1, 2, 4, 5, 6]
    assert stored["result"].subs("n", 9) == 1


def test_stored_pickles_with_codes_open():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "format3.pickle").read_bytes())
    for codes in ("unsigned", "signed", "offset"):
        assert stored[codes] == ia.Layout(SPLIT, ["n"], bits=4, word="int16", codes=codes)
    assert stored["offset"].pack([-8, -7, -1]).view("u2").tolist() == [[0x8710]]


def test_a_stored_layout_keeps_the_shape_and_the_inverse_that_it_had():
    path = Path(__file__).parents[1] / "data" / "format2_positive_layouts.pickle"
    shifted, strided, tiled = pickle.loads(path.read_bytes())
    assert str(shifted.transformed_shape) == "(3*P + n - 1,)"
    assert str(strided.inverse) == "lambda i_strided: [i_strided//P]"
    assert tiled == ia.Layout(SPLIT, ["n + 2*P"])
    assert pickle.loads(pickle.dumps(ia.Layout("i -> i*P", ["n + P"]))).is_injective is False


def test_a_stored_layout_keeps_a_shape_that_needs_its_divisor_not_to_be_0():
    path = Path(__file__).parents[1] / "data" / "format2_guarded_divisor.pickle"
    layout = pickle.loads(path.read_bytes())
    assert str(layout.transformed_shape) == "(1 % (n - 1) + 1,)"
    assert "n != 1" in layout.assumptions


def test_inverse_needs_a_bijection_onto_its_ranges():
    assert parse("i -> i + 2").inverse([8]) == parse("y -> y - 2")
    assert parse("i -> -i").inverse(["n"]) == parse("y -> -y")
    error = refusal(SPLIT.inverse, [6], kind=ia.PaddingError)
    assert error.predicate == SPLIT.non_surjective_inverse([6])[1]
    refusal(SPLIT.inverse, ["n"], kind=ia.PaddingError)
    assert SPLIT.inverse(["4 * n"]) == parse("a, b -> 4*a + b")


def test_errors_pickle():
    error = pickle.loads(pickle.dumps(refusal(parse("i -> i % 2").inverse, [3])))
    assert error.witness == ((0,), (2,)) and "lambda i: [i % 2]" in str(error)


def test_a_supplied_inverse_is_verified_and_reaches_past_the_rules():
    wrong = from_func(lambda i: [(i + 3) % 8], inverse_index_map=lambda y: [y - 3])
    assert "is wrong" in str(refusal(wrong.inverse, [8]))
    lossy = from_func(lambda i: [i % 4], inverse_index_map=lambda y: [y])
    refusal(lossy.inverse, [8], kind=ia.NotInjectiveError)
    cubes = from_func(lambda i: [i**3 % 11], inverse_index_map="y -> y**7 % 11")
    inverse, padding = cubes.non_surjective_inverse([9])
    padded = [y for y in range(11) if padding.subs(inverse.initial_indices[0], y)]
    assert padded == sorted(i**3 % 11 for i in (9, 10))
    assert "rank" in str(refusal(from_func, lambda i: [i], inverse_index_map=lambda a, b: [a]))


@pytest.mark.parametrize(
    ("first", "second", "shape", "is_same"),
    [
        ("i // 4 * 4 + i % 4", "i", None, True),
        ("i // t * t + i % t", "i", None, True),
        ("i // 2 + (i + 1) // 2", "i", None, True),
        ("(i ^ i // 8 % 8) ^ (i ^ i // 8 % 8) // 8 % 8", "i", None, True),
        ("min(i, 5) + max(i, 5)", "i + 5", None, True),
        ("i % 8", "i", [8], True),
        ("i % 8", "i", [9], False),
        ("i % 10**12", "i", None, False),
        ("i % 10**12", "i", [10**12 + 1], False),
        ("i % n", "i", ["n"], True),
        ("i % 64", "i", ["n"], False),
        ("i * i % 2", "i % 2", [50], True),
        ("i + (i + 1) // 500 - i // 500", "i", [10**9], False),
    ],
)
def test_equivalence(first, second, shape, is_same):
    a, b = parse(f"i -> {first}"), parse(f"i -> {second}")
    assert a.is_equivalent_to(b, shape) is is_same
    point = a.find_difference(b, shape)
    assert point is None if is_same else a.map_indices(point) != b.map_indices(point)


def test_maps_of_other_ranks_are_not_equivalent():
    assert not SPLIT.is_equivalent_to("i -> i")
    assert "outputs" in str(refusal(SPLIT.find_difference, "i -> i", [4]))


@given(layouts() | layouts(symbolic=True))
def test_a_map_and_then_its_inverse_is_the_identity(layout):
    identity = from_func(lambda *axes: axes, len(layout.shape))
    assert layout.index_map.then(layout.inverse).is_equivalent_to(identity, layout.shape)


@given(layouts())
def test_that_is_also_proved_from_the_text_alone(layout):
    there_and_back = parse(str(layout.index_map.then(layout.inverse)))
    assert there_and_back.is_equivalent_to(lambda *axes: axes, layout.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", ["i -> i % 8 * 125 + i // 8", "i -> (i * 7 + 3) % 1000", "i -> i ^ (i >> 3) & 7"]
)
def test_a_long_chain_stays_small(step):
    chain = parse("i -> i")
    for _ in range(30):
        chain = chain.then(step).then("i -> i % 5 * 200 + i // 5")
    text = str(chain)
    assert len(text) < 8000
    assert parse(text) == chain == pickle.loads(pickle.dumps(chain))
    image = [eval(text)(i)[0] for i in range(0, 1000, 37)]
    assert chain.map_indices([np.arange(0, 1000, 37)])[0].tolist() == image
    inverse = chain.inverse([1000])
    assert inverse.map_indices([np.array(image)])[0].tolist() == list(range(0, 1000, 37))
    assert chain.then(inverse).is_equivalent_to("i -> i", [1000])
    assert len(chain.final_indices) == 1


def test_map_tensor():
    assert SPLIT.map_tensor(np.arange(5), pad_value=9).tolist() == [[0, 1, 2, 3], [4, 9, 9, 9]]
    error = refusal(parse("i -> i // 2").map_tensor, np.arange(5), kind=ia.NotInjectiveError)
    oracle.check_witness(error, "lambda i: [i // 2]", [5])


@pytest.mark.parametrize(
    "use", [ia.table, lambda rows: ia.IndexMap("i -> i + 1").map_indices([rows])]
)
def test_a_mask_is_not_dropped_from_a_list_of_rows(use):
    row = np.ma.masked_equal([1, 2], 2)
    with pytest.raises(ia.IndexAlgError, match="mask"):
        use([row, row])
