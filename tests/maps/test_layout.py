import pickle

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests.oracle import refusal

TILED = ia.Layout("i, j -> i // t, j, i % t", ["m", "n"])


def test_a_halo_is_padding():
    layout = ia.Layout(lambda i, j: [i + 1, j + 1], (2, 3), transformed_shape=(4, 5))
    data = np.arange(1, 7).reshape(2, 3)
    assert (layout.pack(data) == np.pad(data, 1)).all()
    assert (layout.padding_mask() == (np.pad(data, 1) == 0)).all()
    predicate = sympy.lambdify(layout.inverse.initial_indices, layout.padding)
    assert (predicate(*np.indices((4, 5))) == layout.padding_mask()).all()
    assert layout.padding_count == 14


@pytest.mark.parametrize(
    ("shape", "allocated", "cause"),
    [([4], [4], "needs 5"), ([4], [5, 1], "rank"), (["n"], ["k"], "assume=")],
)
def test_an_allocation_must_hold_the_image(shape, allocated, cause):
    assert cause in str(refusal(ia.Layout, "i -> i + 1", shape, transformed_shape=allocated))


def test_bind_keeps_the_symbolic_shape():
    assert TILED.bind(m=5, n=3, t=4).transformed_shape == (2, 3, 4)
    assert TILED.bind(t=4).bind(n=3).bind(m=5) == ia.Layout("i, j -> i // 4, j, i % 4", (5, 3))
    assert TILED.bind(m=0, n=3, t=4).transformed_shape == (0, 3, 4)
    assert ia.Layout("i, j -> 4 * i + j", [2, "m + 1"]).bind(m=0).transformed_shape == (8,)
    assert str(TILED.bind(m="2 * t").shape) == "(2*t, n)"


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"k": 1}, "no size 'k'"), ({"t": 0}, "t >= 1"), ({"m": -2}, "m >= 1"), ({"n": 1.5}, "float")],
)
def test_bad_bindings(sizes, cause):
    assert cause in str(refusal(TILED.bind, **sizes))


def test_bind_checks_what_was_assumed():
    pitched = ia.Layout("i, j -> i * lda + j", ["m", "n"], assume=["lda >= n"])
    assert "lda >= n" in str(refusal(pitched.bind, lda=3, n=4))
    assert "assumes" in str(refusal(pitched.bind(lda=3).pack, np.zeros((2, 4))))
    assert pitched.bind(lda=5).pack(np.ones((2, 4))).tolist() == [1, 1, 1, 1, 0] * 2


def test_sizes_are_bound_from_arrays_or_named():
    layout, data = TILED.bind(t=4), np.arange(15).reshape(5, 3)
    packed = layout.pack(data)
    assert (packed == np.pad(data, ((0, 3), (0, 0))).reshape(2, 4, 3).transpose(0, 2, 1)).all()
    assert "needs a value for m" in str(refusal(layout.unpack, packed))
    assert (layout.bind(m=5).unpack(packed) == data).all()
    assert (layout.unpack(packed, out=np.empty_like(data)) == data).all()
    assert (layout.convert(packed, ia.Layout("i, j -> j, i", (5, 3))) == data.T).all()
    assert "needs a value for t" in str(refusal(TILED.pack, data))
    assert "takes the shape" in str(refusal(ia.Layout("i -> i", ["2 * n"]).pack, np.zeros(5)))


def test_a_map_that_collides_only_at_some_sizes_packs_at_the_others():
    layout = ia.Layout("i, j -> i * 4 + j", ["m", "n"])
    assert layout.pack(np.ones((2, 3))).tolist() == [1, 1, 1, 0] * 2
    refusal(layout.pack, np.ones((2, 5)), kind=ia.NotInjectiveError)


@pytest.mark.slow
def test_listing_finds_a_collision_that_no_rule_does():
    count = 2**20 + 8
    layout = ia.Layout("i -> i + min(max(i - 654320, 0), max(654322 - i, 0))", [count])
    error = refusal(layout.pack, np.zeros(count, np.int8), kind=ia.NotInjectiveError)
    assert error.witness == ((654321,), (654322,))


def test_padding_count_is_a_formula():
    count = TILED.padding_count
    assert count.subs({"m": 5, "n": 3, "t": 4}) == 9
    assert ia.Layout("i -> i // 4, i % 4", ["n"], assume="n % 4 == 0").padding_count == 0


def test_a_layout_is_a_value():
    halo = ia.Layout("i -> i + 1", ["n"], transformed_shape=["n + 2"], assume=["n % 2 == 0"])
    for layout in (TILED, TILED.bind(t=2), halo):
        assert pickle.loads(pickle.dumps(layout)) == layout == eval(repr(layout), vars(ia))
    assert len({TILED, TILED.bind(t=2), TILED.bind(t=2)}) == 2


@pytest.mark.parametrize("assume", [["n == 2*t"], ["n >= n"], ["n % 4 == 0 or t < 3"]])
def test_a_pickle_keeps_each_kind_of_condition(assume):
    layout = ia.Layout("i -> i // t, i % t", ["n"], assume=assume)
    restored = pickle.loads(pickle.dumps(layout))
    assert restored == layout and restored.assumptions == layout.assumptions


def test_unpack_finds_a_size_through_an_assumption():
    layout = ia.Layout("i -> i // 4, i % 4", ["n"], assume=["n % 4 == 0"])
    assert layout.unpack(np.arange(12).reshape(3, 4)).tolist() == list(range(12))


def test_ragged_indices_are_refused():
    with pytest.raises(ia.IndexAlgError):
        ia.IndexMap.parse("i -> i // 2").map_indices([[[1, 2], [3]]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: ia.Layout("i -> i", np.array(3)),
        lambda: ia.IndexMap(["i"], np.array(1.5)),
        lambda: ia.Layout("i -> i + 1", [2]).pack(np.zeros(2), [10**5000, 2]),
        lambda: ia.minimum(np.arange(2.0), "n"),
        lambda: ia.detect_iter_map(["i"], {"i": 3}, level=np.zeros(2)),
    ],
)
def test_an_argument_of_the_wrong_kind_is_our_own_error(call):
    with pytest.raises(ia.IndexAlgError):
        call()


def test_a_layout_can_be_made_again_from_what_it_tells():
    for layout in (
        ia.Layout("i, j -> j, i // t, i % t", ["n", "n"], where="j <= i or j < 2"),
        ia.Layout("i -> i // 8, i % 8", [20], names="row, lane", bits=4, word="int32"),
    ):
        told = {name: getattr(layout, name) for name in ("names", "where", "bits", "word", "codes")}
        again = ia.Layout(layout, layout.shape, **told)
        assert again.is_equivalent_to(layout) and str(again.inverse) == str(layout.inverse)


def test_sizes_come_in_the_order_of_emitted_code():
    layout, code = ia.Layout("i, j -> i*lda + j + B", ["n", "m"], assume="B >= 0"), {}
    exec(ia.emit(layout, "python", functions=["forward"]), code)
    values = {"n": 3, "m": 4, "lda": 7, "B": 100}
    assert code["layout_forward"](2, 3, *map(values.get, layout.sizes)) == (117,)
    assert layout.bind(**values)(2, 3) == (117,)


@pytest.mark.parametrize(
    "outputs", ["3*i + j", "4*i + j", "i - j", "i - 4*j", "i * j", "i ^ j, j", "(i + j) % 4, j"]
)
@pytest.mark.parametrize("where", [None, "j < 3", "j == 0"])
def test_is_injective_agrees_with_enumeration(outputs, where):
    points = [{"i": i, "j": j} for i in range(4) for j in range(4)]
    cells = [eval(outputs, each) for each in points if eval(where or "True", each)]
    layout = ia.Layout(f"i, j -> {outputs}", (4, 4), where=where)
    assert layout.is_injective == (len(set(cells)) == len(cells))


@pytest.mark.parametrize(
    ("other", "is_equivalent"),
    [
        (ia.Layout("a, b -> a, b >> 2, b & 3", ["n", "n"], where="b < a + 1"), True),
        (ia.Layout("i, j -> i, min(i, j) // 4, j % 4", ["n", "n"], where="j <= i"), True),
        (ia.Layout("i, j -> i, j // 4, j % 4", ["n", "n"], where="j < i or j == i"), True),
        (ia.Layout("i, j -> i, j // 4, j % 4", ["n", "n"]), False),
        (ia.Layout("i, j -> i, j // 4, 3 - j % 4", ["n", "n"], where="j <= i"), False),
        (ia.Layout("i, j -> i, j // 4, j % 4", ["m", "m"], where="j <= i"), False),
        (ia.Layout("i, j -> i, j // 4, j % 4", ["n", "n"], where="j <= i", bits=4), False),
        (ia.Layout("i, j -> i, j", ["n", "n"], where="j <= i"), False),
    ],
)
def test_two_layouts_are_equivalent_however_they_are_written(other, is_equivalent):
    layout = ia.Layout("i, j -> i, j // 4, j % 4", ["n", "n"], where="j <= i")
    assert layout.is_equivalent_to(other) is other.is_equivalent_to(layout) is is_equivalent


def test_a_larger_allocation_is_not_equivalent():
    assert not ia.Layout("i -> i", [6]).is_equivalent_to(
        ia.Layout("i -> i", [6], transformed_shape=[8])
    )


def test_maps_are_compared_under_conditions():
    wrapped, plain = ia.IndexMap("i -> i % t"), ia.Layout("i -> i", ["n"])
    assert not wrapped.is_equivalent_to(plain, ["n"])
    assert wrapped.is_equivalent_to(plain, ["n"], assume="n <= t")
    assert wrapped.is_equivalent_to(plain, assume="i < t")
    assert wrapped.find_difference(plain, [9], assume="t == 8") == (8,)


def test_a_range_takes_values_for_its_sizes():
    spans = ia.IndexMap("i -> i // t + k, i % t").map_ranges(["n"])
    assert [each.subs({"n": 9, "t": 4, "k": 2}) for each in spans] == [
        ia.Range(2, 5),
        ia.Range(0, 4),
    ]


def test_a_layout_that_was_bound_under_torch_compile_has_views():
    import torch

    layout, kept = ia.Layout("i, j -> j, i", ["n", "m"]), []

    @torch.compile(backend="eager")
    def step(x):
        kept.append(layout.bind(n=3))
        return x + 1

    step(x := torch.arange(6).reshape(3, 2))
    assert kept[0].bind(m=2).pack(x).tolist() == x.T.tolist()
    assert kept[0].transpose().pack(x.T).tolist() == x.T.tolist()
