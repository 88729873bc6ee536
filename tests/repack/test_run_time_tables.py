"""Arrays that are moved by a table which comes at run time, against numpy's own indexing."""

import pickle
import tracemalloc

import numpy as np
import pytest

import indexalg as ia
from indexalg.maps.analysis import Analysis
from tests.repack.truth import assert_same, in_words, random_bytes

PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
LENGTHS = ia.table("lengths", shape=("B",))
STARTS = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
PAGED = "b, t, d -> pages[b, t // 4], t % 4, d", ("B", "4*P", "D")
CACHE = ia.Layout(*PAGED, assume=[PAGES])
PARTIAL = ia.Layout(*PAGED, where="t < lengths[b]", assume=[PAGES, LENGTHS])
RAGGED = ia.Layout(
    "b, t, d -> starts[b] + t, d",
    ("B", "L", "D"),
    where="t < starts[b + 1] - starts[b]",
    transformed_shape=("T", "D"),
    assume=[STARTS],
)


def drawn(kind, seed):
    """A bound layout, its two shapes, the rows that are stored, and their cells."""
    rng = np.random.default_rng(seed)
    batch, count, width, spare = rng.integers((1, 1, 1, 0), (5, 5, 4, 3)).tolist()
    lengths = (
        rng.integers(0, 4 * count + 1, batch) if kind != "cache" else np.full(batch, 4 * count)
    )
    is_stored = np.arange(4 * count) < lengths[:, None]
    b, t = is_stored.nonzero()
    shape, sizes = (batch, 4 * count, width), {"D": width}
    if kind == "ragged":
        starts = np.cumsum([0, *lengths])
        total = int(starts[-1]) + spare
        layout = RAGGED.bind(starts=starts, T=total, L=4 * count, **sizes)
        return layout, shape, (total, width), is_stored, (starts[b] + t,)
    total = batch * count + spare
    pages = rng.permutation(total)[: batch * count].reshape(batch, count)
    pages[~is_stored[:, ::4]] = rng.choice([-1, 0, 2**62])
    given = {"pages": pages, "N": total, **sizes}
    layout = CACHE.bind(**given) if kind == "cache" else PARTIAL.bind(lengths=lengths, **given)
    return layout, shape, (total, 4, width), is_stored, (pages[b, t // 4], t % 4)


def check_each_call(kind, seed, array=np.array, **options):
    layout, shape, cells_shape, is_stored, cells = drawn(kind, seed)
    x, pool = random_bytes(shape, "i2"), random_bytes(cells_shape, "i2")
    packed, written, read, kept = np.full_like(pool, -1), pool.copy(), np.full_like(x, 7), x.copy()
    packed[cells] = written[cells] = x[is_stored]
    read[is_stored] = kept[is_stored] = pool[cells]
    columns = ia.Layout("b, t, d -> d, b, t", ("B", "L", "D"))
    for result, expected in [
        (layout.pack(array(x), -1, **options), packed),
        (layout.pack(array(x), -1, out=array(pool), **options), packed),
        (layout.pack(array(x), None, out=array(pool), **options), written),
        (layout.pack(array(x), lambda *at: -1, **options), packed),
        (layout.gather(array(pool), fill_value=7, **options), read),
        (layout.unpack(array(pool), fill_value=None, out=array(x), **options), kept),
        (columns.convert(array(x.transpose(2, 0, 1)), layout, -1, **options), packed),
        (
            layout.convert(array(pool), columns, **options),
            (read * is_stored[..., None]).transpose(2, 0, 1),
        ),
    ]:
        assert_same(np.asarray(result), expected)


each_kind = pytest.mark.parametrize("kind", ["cache", "partial", "ragged"])


def pitched(x):
    """Each row is contiguous, and the rows lie apart and backwards."""
    return np.pad(x[::-1], 1)[(slice(1, -1),) * x.ndim][::-1]


@each_kind
@pytest.mark.parametrize("array", [np.array, lambda x: np.array(x, order="F"), pitched])
def test_each_call_on_random_tables(kind, array):
    for seed in range(12):
        check_each_call(kind, seed, array)


@each_kind
@pytest.mark.parametrize("engine", ["auto", "compiled", "native"])
def test_tensors_in_each_engine(kind, engine):
    import torch

    for seed in range(6):
        check_each_call(kind, seed, torch.tensor, engine=engine)


def test_a_gradient_reaches_the_pool():
    import torch

    pool = torch.zeros(5, 4, 2, requires_grad=True)
    CACHE.bind(pages=torch.tensor([[3, 1]])).gather(pool).sum().backward()
    assert pool.grad.sum((1, 2)).tolist() == [0, 8, 0, 8, 0]


def test_a_step_derives_nothing_and_costs_what_it_moves(monkeypatch):
    pool, tokens = np.zeros((1 << 16, 4, 16), "i1"), np.ones((2, 8, 16), "i1")

    def step(first, view):
        bound = PARTIAL.bind(pages=[[first, 9], [5, -1]], lengths=[7, first])
        bound.pack(tokens, None, out=view)
        return bound.unpack(view)

    step(1, pool)
    monkeypatch.setattr(Analysis, "__init__", None)
    tracemalloc.start()
    results = [step(3, view) for view in (pool, pool[::2])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each.sum() for each in results] == [10 * 16] * 2
    assert peak < pool.nbytes // 50


def test_words_in_a_pool():
    nibbles = ia.Layout(*PAGED, assume=[PAGES], bits=4).bind(pages=[[2, 0]], N=3, D=5)
    x, cells = np.arange(40).reshape(1, 8, 5) % 16, np.full((3, 4, 5), 9)
    cells[[2, 0]] = x.reshape(2, 4, 5)
    words = nibbles.pack(x, 9)
    assert_same(words, in_words(cells, 4, "uint8"))
    assert nibbles.unpack(words).tolist() == x.tolist()


SLOTS = ia.table("slots", shape=("n",), below="N", distinct=True)


@pytest.mark.parametrize(
    ("where", "mark"),
    [
        ("slots[i] >= 0", -7),
        (lambda i, d: SLOTS[i] != -1, -1),
        ("slots[i] < N", 3),
        ("slots[i] != 255", 255),
        ("2*slots[i] + d >= 0", -1),
        ("slots[i] < 2", 2),
    ],
)
def test_a_condition_may_skip_the_entries_that_mark_no_slot(where, mark):
    layout = ia.Layout("i, d -> slots[i], d", ("n", 2), where=where, assume=SLOTS)
    tokens, slots = np.arange(1, 9).reshape(4, 2), [1, mark, mark, 0]
    for each in (layout, pickle.loads(pickle.dumps(layout))):
        step = each.bind(slots=slots, N=3)
        for pad in (0, lambda *cell: 0):
            assert step.pack(tokens, pad).tolist() == [[7, 8], [1, 2], [0, 0]]
        assert step.gather(tokens[:3]).tolist() == [[3, 4], [0, 0], [0, 0], [1, 2]]
        assert (step.count, step.transformed_shape, step.inverse(0, 1)) == (4, (3, 2), (3, 1))
    assert layout.bind(slots=[1, mark, 0]).gather(tokens[:3]).any(1).tolist() == [1, 0, 1]
    with pytest.raises(ia.IndexAlgError, match=r"not distinct: slots\[0\] = 1 and slots\[3\]"):
        layout.bind(slots=[1, mark, mark, 1], N=3)


def test_a_mark_in_the_first_of_two_tables():
    rows = ia.table("rows", shape=["m"], below="n", distinct=True)
    layout = ia.Layout("i -> slots[rows[i]]", ["m"], where="rows[i] >= 0", assume=[SLOTS, rows])
    step = layout.bind(rows=[-1, 1, 0], slots=[2, 0], N=3)
    assert (step.gather(np.array([5, 6, 7])).tolist(), step.footprint) == ([0, 5, 7], 2)
    assert "def f_convert" in ia.emit(step, "numpy", "f", to=step)


def test_a_pool_may_be_its_own_source():
    pool = np.arange(24).reshape(3, 4, 2)
    expected = pool[[1, 2, 0]]
    CACHE.bind(pages=[[2, 0, 1]]).pack(pool.reshape(1, 12, 2), None, out=pool)
    assert_same(pool, expected)


def test_one_element_or_one_cell():
    one = CACHE[0, 1, 0].bind(pages=[[2, 0]], N=3, D=2)
    pool = np.arange(24).reshape(3, 4, 2)
    assert one.unpack(pool).tolist() == pool[2, 1, 0]
    assert_same(one.pack(np.array(7), -1), np.where(pool == pool[2, 1, 0], 7, -1))
    cell = ia.Layout(lambda b: [], ["B"], where="lengths[b] > 0", assume=[LENGTHS])
    assert cell.bind(lengths=[0, 2]).gather(np.array(7)).tolist() == [0, 7]


def test_large_entries_do_not_overflow():
    keys = ia.table("keys", shape=("n",), dtype="int64")
    hashed = ia.Layout(lambda i: [keys[i] * 1000003 % 7], ["n"], transformed_shape=[7])
    hashed = hashed.bind(keys=[2**62, 5])
    assert hashed.gather(np.arange(7)).tolist() == [2**62 * 1000003 % 7, 5 * 1000003 % 7]
    buckets = ia.table("buckets", shape=(7,), below="N")
    nested = ia.Layout(lambda i: [buckets[keys[i] * 1000003 % 7]], ["n"])
    read = nested.bind(keys=[2**62], buckets=range(1, 8)).gather(np.arange(9))
    assert read.tolist() == [1 + 2**62 * 1000003 % 7]


@pytest.mark.parametrize(
    ("pages", "tokens", "pad"),
    [
        ([[0, 3]], np.ones((1, 8, 2)), None),
        ([[0, -1]], np.ones((1, 8, 2)), None),
        ([[1, 1]], np.ones((1, 8, 2)), None),
        ([[0, 1]], np.ones((1, 7, 2)), None),
        ([[0, 1]], np.ones((8, 2)), None),
        ([[0, 1]], np.ones((1, 8, 2), "f4"), None),
        ([[0, 1]], np.ones((1, 8, 2)), 1j),
    ],
)
def test_a_refusal_writes_nothing(pages, tokens, pad):
    pool = np.zeros((3, 4, 2))
    with pytest.raises(ia.IndexAlgError):
        CACHE.bind(pages=pages).pack(tokens, pad, out=pool)
    assert not pool.any()


def test_an_entry_past_the_end_of_the_pool_is_named():
    with pytest.raises(ia.IndexAlgError, match=r"pages\[0, 1\] = 3 is not below 3"):
        CACHE.bind(pages=[[0, 3]]).gather(np.zeros((3, 4, 2)))


def test_a_table_that_may_repeat_is_written_only_where_it_does_not():
    route = ia.table("route", shape=("n",), below=4)
    layout = ia.Layout(lambda i: [route[i]], ["n"])
    assert layout.bind(route=[2, 0]).pack([5, 6]).tolist() == [6, 0, 5, 0]
    assert layout.bind(route=[2, 2]).gather([5, 6, 7, 8]).tolist() == [7, 7]
    with pytest.raises(ia.NotInjectiveError):
        layout.bind(route=[2, 2]).pack([5, 6])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_tensor_and_a_numpy_array_may_be_the_two_sides(dtype):
    import torch

    order = ia.table("order", shape=["n"], below="n", distinct=True)
    layout = ia.Layout(lambda i: [order[i] + 1], ["n"]).bind(order=[2, 0, 1])
    logical, packed = np.array([49, 50, 55], dtype), np.array([7, 50, 55, 49], dtype)
    for given, made in ((torch.tensor, np.array), (np.array, torch.tensor)):
        assert layout.pack(given(logical), 7, out=made(0 * packed)).tolist() == packed.tolist()
        assert layout.unpack(given(packed), out=made(0 * logical)).tolist() == logical.tolist()
