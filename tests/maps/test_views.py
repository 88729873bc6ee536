"""Views against numpy's and torch's own."""

import itertools
import math
import pickle
import random

import numpy as np
import pytest
import sympy

import indexalg as ia

BASES = [
    ia.Layout("i, j -> j, i", (6, 8)),
    ia.Layout("i, j -> j // 4, i, j % 4", (6, 10)),
    ia.Layout("i, j -> i, j ^ i % 8", (12, 8)),
    ia.Layout("i, j -> (2, 0, 3, 1)[i], (i + j) % 6", (4, 6)),
    ia.Layout("i, j -> i * (i + 1) // 2 + j", (6, 6), where="j <= i"),
    ia.Layout.from_strides((3, 4, 2), (-8, 2, 1), 16),
]


def _key(rng, shape):
    def bound(n):
        return rng.choice([None, rng.randint(-n - 2, n + 2)])

    items = [
        rng.randrange(-n, n)
        if n and rng.random() < 0.2
        else slice(bound(n), bound(n), rng.choice([None, None, 2, 3, -1, -2]))
        if rng.random() < 0.6
        else slice(None)
        for n in shape
    ]
    gap = rng.randint(0, len(items))
    items[gap : gap + rng.randint(0, 2)] = [...]
    items.insert(rng.randint(0, len(items)), None) if rng.random() < 0.2 else None
    return tuple(items)


def random_view(rng, layout, array):
    """The same step on both."""
    kind = rng.choice(["key", "key", "transpose", "reshape", "broadcast"])
    if kind == "key":
        key = _key(rng, array.shape)
        return layout[key], array[key]
    if kind == "transpose":
        axes = rng.sample(range(array.ndim), array.ndim)
        return layout.transpose(axes), array.transpose(axes)
    if kind == "broadcast":
        shape = (2, *[3 if n == 1 else n for n in array.shape])
        return layout.broadcast_to(shape), np.broadcast_to(array, shape)
    rest, shape = array.size, []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([d for d in range(1, rest + 1) if rest % d == 0] or [2]))
        rest //= shape[-1]
    shape.insert(rng.randint(0, len(shape)), rng.choice([rest, -1]))
    return layout.reshape(shape), array.reshape(shape)


def _strides_of(offsets):
    origin = (0,) * offsets.ndim
    steps = [
        offsets[tuple(int(k == axis and n > 1) for k in range(offsets.ndim))] - offsets[origin]
        for axis, n in enumerate(offsets.shape)
    ]
    linear = offsets[origin] + np.tensordot(steps, np.indices(offsets.shape), 1)
    return steps if np.array_equal(linear, offsets) else None


def _moving(strides, shape):
    return strides and [stride for stride, extent in zip(strides, shape) if extent > 1]


@pytest.mark.parametrize("base", BASES, ids=str)
def test_a_chain_of_views_reads_what_numpy_reads(base):
    rng = random.Random(str(base))
    cells = np.arange(math.prod(base.transformed_shape)).reshape(base.transformed_shape)
    for _ in range(25):
        layout, offsets = base, base.gather(cells, fill_value=-1)
        for _ in range(rng.randint(1, 3)):
            layout, offsets = random_view(rng, layout, offsets)
        assert layout.shape == offsets.shape
        assert np.array_equal(layout.gather(cells, fill_value=-1), offsets), layout
        assert layout.footprint == len(np.unique(offsets[offsets >= 0])), layout
        if offsets.size and base.where is None:
            wanted = _moving(_strides_of(offsets), offsets.shape)
            assert (_moving(layout.strides, offsets.shape) or []) == (wanted or []), layout
            assert (layout.strides is None) == (wanted is None)
            assert layout.offset == offsets.flat[0]


def test_an_array_has_the_strides_of_numpy_and_overlaps_as_it_does():
    rng, memory = random.Random(0), np.arange(240, dtype="int16")
    whole, views = memory.reshape(4, 6, 10), []
    while len(views) < 80:
        layout, array = random_view(rng, *random_view(rng, ia.Layout.from_array(whole), whole))
        if np.shares_memory(array, memory):
            own = ia.Layout.from_array(array)
            assert own.strides == tuple(stride // 2 for stride in array.strides)
            assert np.array_equal(own.gather(memory), array)
            assert own.is_equivalent_to(layout)
            views.append((own, array))
    for (first, a), (second, b) in itertools.pairwise(views):
        witness = first.find_overlap(second)
        assert (witness is not None) == np.shares_memory(a, b)
        assert witness is None or a[witness.first] == b[witness.second]


def test_a_tensor_has_the_strides_of_torch():
    import torch

    for device in ("cpu", "meta"):
        whole = torch.empty(4, 6, 10, dtype=torch.bfloat16, device=device)
        for tensor in (whole[1:, ::2].permute(2, 0, 1), whole[2, :, 3:4].expand(5, 6, 7)):
            layout = ia.Layout.from_array(tensor)
            assert (layout.strides, layout.offset) == (tensor.stride(), tensor.storage_offset())
            assert layout.transformed_shape == (240,)


@pytest.mark.parametrize(
    "view",
    [
        "x[1:]",
        "x[:-2, ::-1]",
        "x[3:0:-2, 1::2]",
        "x[-1, -3:]",
        "x[:4, None, :1]",
        "x.transpose().reshape(-1)",
        "x.reshape(-1)[1::3]",
        "x[1:].reshape((-1, 1))",
        "x[:, 3:2:3].reshape(-1)",
    ],
)
def test_a_symbolic_view_holds_at_every_size(view):
    base = ia.Layout("i, j -> j // 4, i, j % 4", ("m", "n"))
    layout = pickle.loads(pickle.dumps(eval(view, {"x": base})))
    for m, n in [(1, 1), (2, 5), (5, 4), (7, 9)]:
        shape = base.bind(m=m, n=n).transformed_shape
        cells = np.arange(math.prod(shape)).reshape(shape)
        wanted = eval(view, {"x": base.bind(m=m, n=n).gather(cells)})
        assert np.array_equal(layout.bind(m=m, n=n).gather(cells), wanted)


def test_a_symbolic_bound_must_be_proved_to_lie_within_its_axis():
    rows = ia.Layout("i, j -> i, j", ("m", "n"), assume="0 <= a <= b <= m")
    n, a, b = sympy.symbols("n a b")
    part = rows["a":"b"]
    assert (part.shape, part.strides, part.offset) == ((b - a, n), (n, 1), a * n)
    assert part.bind(a=2, b=2, m=2, n=3).shape == (0, 3)
    for last in (0, 2):  # as in numpy, `[-0:]` is all
        assert rows["-a":].bind(a=last, b=2, m=5, n=3).shape == np.zeros((5, 3))[-last:].shape
    with pytest.raises(IndexError, match=r"when .*k = "):
        rows[:"k"]
    with pytest.raises(IndexError, match="when m = 1"):
        rows[1]
    with pytest.raises(ia.IndexAlgError, match="cannot reshape"):
        rows.reshape((-1, 4))
    assert ia.Layout("i -> i", ["n"], assume="n % 4 == 0").reshape((-1, 4)).strides == (4, 1)


def test_a_view_keeps_what_its_base_assumes():
    windows = ia.Layout("x, k -> x + k", ("n - w + 1", "w"))
    with pytest.raises(ia.IndexAlgError, match="assumes"):
        windows[0].bind(n=2, w=5)
    assert ia.Layout("i -> i", ["n"])[2:3:-2].reshape(-1)[1:].footprint == 0
    assert windows[1:].footprint.subs({"n": 3, "w": 3}) == 0


def test_a_view_keeps_names_and_bits():
    layout = ia.Layout("r, c -> c, r", (8, 6), names="y, x", bits=4, codes="signed")
    view = layout[None, ::2].transpose(2, 0, 1)
    assert [each.name for each in view.index_map.initial_indices] == ["c", "i0", "r"]
    assert (view.names, view.bits, view.codes) == (("y", "x"), 4, "signed")
    assert not np.iterable(layout)


def test_strides_under_a_condition():
    assert ia.Layout("i, j -> i, j", (4, 4), where="j <= i").strides == (4, 1)
    assert ia.Layout("i, j -> i * (i + 1) // 2 + j", ("n", "n"), where="j <= i").strides is None
    squares = ia.Layout("i -> i * i", [4], where="i >= 2")
    assert (squares.strides, squares.offset) == ((5,), -6)


@pytest.mark.parametrize(
    "view",
    [
        "x[4]",
        "x[0, -7]",
        "x[0, 0, 0]",
        "x[..., 0, ...]",
        "x[1.0]",
        "x[::0]",
        "x[:1.5]",
        "x.transpose((0, 2))",
        "x.transpose((0, 0))",
        "x.transpose((0,))",
        "x.transpose((0.0, 1))",
        "x.reshape((5, -1))",
        "x.reshape((-1, -1))",
        "x.reshape((0, -1))",
        "x.reshape((4, 7))",
        "x.reshape((4.0, 6))",
        "x.reshape({4, 6})",
        "broadcast_to(x, (6,))",
        "broadcast_to(x, (8, 6))",
        "broadcast_to(x, (-2, 4, 6))",
    ],
)
def test_a_bad_view_gets_the_error_that_numpy_gives(view):
    array = np.zeros((4, 6))
    with pytest.raises((IndexError, TypeError, ValueError)) as numpys:
        eval(view, {"x": array, "broadcast_to": np.broadcast_to})
    with pytest.raises(numpys.type) as ours:
        eval(view, {"x": ia.Layout.from_array(array), "broadcast_to": ia.Layout.broadcast_to})
    assert isinstance(ours.value, ia.IndexAlgError)
    assert "shape: (4, 6)" in str(ours.value)


def test_what_is_no_view_is_refused():
    layout, records = ia.Layout("i -> i", [4]), np.zeros(4, "i1, i4")
    past_the_end = np.lib.stride_tricks.as_strided(np.zeros(4), (8,))
    for key in ([0, 1], np.array([0, 1]), True):
        with pytest.raises(IndexError):
            layout[key]
    for array in (records["f1"], past_the_end, [1, 2]):
        with pytest.raises(ia.IndexAlgError):
            ia.Layout.from_array(array)
    with pytest.raises(ia.IndexAlgError, match="rank"):
        ia.Layout.from_strides((2, 3), (1,))


def test_strides_and_offset_agree_where_the_first_index_is_not_stored():
    layout = ia.Layout("i -> 4*(5, 1)[i // 4] + 3 - i % 4", [8], where="i >= 5")
    assert (layout.strides, layout.offset) == ((-1,), 11)
    corner = ia.Layout("i, j -> i, j ^ i", (2, 4), where="j <= i")
    (row, column), offset = corner.strides, corner.offset
    assert [offset + row * i + column * j for i, j in [(0, 0), (1, 0), (1, 1)]] == [0, 3, 2]


def test_a_stored_view_keeps_what_only_its_transformed_shape_assumes():
    column = ia.Layout("i, j -> i, j", ("n", "m"))[:, -1]
    for again in (pickle.loads(pickle.dumps(column)), eval(repr(column), vars(ia).copy())):
        assert again == column
        assert again.assumptions == ("m >= 1", "n >= 1")
        assert again.transformed_shape == column.transformed_shape


@pytest.mark.parametrize(
    ("view", "sizes"),
    [
        (ia.Layout("i, j -> j, (0,)[i]", (1, 3))[1::2], {}),
        (ia.Layout("i, j -> i // 4, j, i % 4", (5, 3))[None][1:], {}),
        (ia.Layout("i, j -> i, 5 - j", (1, 6), where="j <= i")[None, 1:], {}),
        (ia.Layout("i, j -> j, i", ("n", 3))[:2][1:], {"n": 1}),
    ],
)
def test_an_empty_view_is_all_padding(view, sizes):
    bound, code = view.bind(**sizes), {}
    exec(ia.emit(view, "numpy", "it"), code)
    exec(str(view.loops()), {"body": pytest.fail, **sizes})
    nothing, padding = np.zeros(bound.shape), np.full(bound.transformed_shape, 7.0)
    assert view.is_injective
    np.testing.assert_array_equal(bound.pack(nothing, 7), padding, strict=True)
    np.testing.assert_array_equal(code["it_pack"](nothing, 7, **sizes), padding, strict=True)
    assert code["it_unpack"](padding, **sizes).shape == nothing.shape


def test_views_of_two_dtypes_overlap_as_their_bytes_do():
    floats = np.zeros((3, 4), "float32")
    halves = floats.view("uint16")
    for row, start, step in itertools.product(range(3), range(0, 24, 5), (1, 8)):
        first, second = ia.Layout.from_array(floats)[row, ::2], halves.reshape(-1)[start::step]
        witness = first.find_overlap(pickle.loads(pickle.dumps(ia.Layout.from_array(second))))
        assert (witness is not None) == np.shares_memory(floats[row, ::2], second)


def test_arrays_that_count_one_memory_from_different_places_are_not_called_disjoint():
    memory = np.arange(24)
    whole, tail = (ia.Layout.from_array(x) for x in (memory, np.from_dlpack(memory[8:])))
    for first, second in itertools.permutations([whole[8:12], tail[:4]]):
        with pytest.raises(ia.IndexAlgError, match="from different places"):
            first.find_overlap(second)
    head = ia.Layout.from_array(np.from_dlpack(memory[:12]))
    assert head[8:].find_overlap(whole[11:]).cell == (11,)


def test_the_last_row_of_a_ragged_batch():
    starts = ia.table("starts", shape=["B + 1"], below="T + 1", increasing=True)
    options = {"where": "t < starts[b + 1] - starts[b]", "transformed_shape": ["T"]}
    last = ia.Layout("b, t -> starts[b] + t", ("B", 4), assume=[starts], **options)[-1]
    assert last.bind(starts=[0, 2, 5], T=6).gather(np.arange(6)).tolist() == [2, 3, 4, 0]
