"""One graph for all sizes and tables, under `torch.compile`, `torch.export` and `jax.export`."""

import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import scattered

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

from functorch.compile import make_boxed_func  # noqa: E402
from jax.experimental import checkify  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore::FutureWarning"
)

SHAPES = [(9, 37), (12, 32), (10, 70), (23, 17)]


def layout_of(text, **options):
    return ia.Layout(f"n, c -> {text}", ("N", "C"), **options)


LAYOUTS = {
    "transpose": layout_of("c, n"),
    "channel blocks": layout_of("c // 16, n, c % 16"),
    "tiles": layout_of("n // 4, c // 8, n % 4, c % 8"),
    "fused, then split": layout_of("(n*C + c) // 8, (n*C + c) % 8"),
    "reversed, with a halo": layout_of("N - n, c + 2"),
    "swizzle": layout_of("n, c // 8, c % 8 ^ n % 8"),
    "roll": layout_of("n, (c + 3*n) % C"),
    "triangle": layout_of("c, n", where="c <= n", transformed_shape=("C", "N")),
    "branch": layout_of("n, c if n % 2 == 0 else C - 1 - c"),
}
OTHER = layout_of("c // 2, c % 2, n")
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def all_calls(layout):
    def calls(x):
        packed, sized = layout.pack(x, -1), layout.bind(N=x.shape[0], C=x.shape[1])
        return packed, sized.unpack(packed, fill_value=5), sized.convert(packed, OTHER, 3)

    return calls


def example(layout, shape):
    """An array, what `all_calls` gives for it, and the gradient of half the first two's squares."""
    x = np.random.default_rng(0).integers(1, 99, shape).astype("f4")
    static, other = [each.bind(N=shape[0], C=shape[1]) for each in (layout, OTHER)]
    is_stored = np.tri(*shape, dtype=bool) if layout.where is not None else True
    converted = scattered(other, x * is_stored, 3)
    packed = scattered(static, np.where(is_stored, x, -1), -1)
    return x, [packed, np.where(is_stored, x, 5), converted], 2 * x * is_stored


def loss(results):
    return sum([(each * each).sum() / 2 for each in results[:2]])


def check_in_torch(function, layout, shape):
    x, expected, gradient = example(layout, shape)
    tensor = torch.tensor(x, requires_grad=True)
    results = function(tensor)
    loss(results).backward()
    assert [each.tolist() for each in results] == [each.tolist() for each in expected]
    assert tensor.grad.tolist() == gradient.tolist()


def counted(function):
    """It compiled for dynamic sizes, and the list of its graphs."""
    graphs = []
    torch.compiler.reset()
    backend = aot_autograd(
        fw_compiler=lambda graph, _: graphs.append(graph) or make_boxed_func(graph),
        bw_compiler=lambda graph, _: make_boxed_func(graph),
    )
    return torch.compile(function, backend=backend, dynamic=True, fullgraph=True), graphs


def exported(function, *arguments, strict=False):
    module = type("Call", (torch.nn.Module,), {"forward": lambda _, given: function(*given)})()
    shapes = tuple([dict.fromkeys(range(a.ndim), torch.export.Dim.AUTO) for a in arguments])
    program = torch.export.export(module, (arguments,), dynamic_shapes=(shapes,), strict=strict)
    assert not any(constant.numel() > 1 for constant in program.constants.values())
    loaded = program.module()
    return lambda *given: loaded(given)


def exported_by_jax(function, *shapes, dtypes=("f4", "i4")):
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(shape, scope=scope) for shape in shapes]
    return jax.export.export(jax.jit(function))(*map(jax.ShapeDtypeStruct, shapes, dtypes)).call


@pytest.mark.parametrize("layout", list(LAYOUTS.values())[1:8:2])  # each takes seconds
def test_torch_compiles_one_graph(layout):
    function, graphs = counted(all_calls(layout))
    for shape in SHAPES:
        check_in_torch(function, layout, shape)
    assert len(graphs) == 1


@each_layout
def test_torch_exports_one_graph(layout):
    function = exported(all_calls(layout), torch.ones(SHAPES[0]))
    for shape in SHAPES:
        check_in_torch(function, layout, shape)


@each_layout
def test_jax_exports_one_graph(layout):
    function = exported_by_jax(all_calls(layout), "n, c")
    for shape in [*SHAPES[:2], (1, 1)]:
        x, expected, gradient = example(layout, shape)
        assert [each.tolist() for each in function(x)] == [each.tolist() for each in expected]
    assert jax.grad(lambda v: loss(function(v)))(x).tolist() == gradient.tolist()


def test_one_tile_needs_no_graph_of_its_own():
    layout, dims = LAYOUTS["channel blocks"], torch.export.dims("n", "c")
    module = type("Pack", (torch.nn.Module,), {"forward": lambda _, x: layout.pack(x)})()
    program = torch.export.export(module, (torch.ones(3, 37),), dynamic_shapes=(dims,)).module()
    function, graphs = counted(lambda x: layout.pack(x))
    for x in (torch.rand(3, 37), torch.rand(2, 7)):
        assert function(x).tolist() == program(x).tolist() == layout.pack(x).tolist()
    assert len(graphs) == 1


def test_a_strict_export_and_windows_that_overlap():
    windows = ia.Layout("w, k -> w + k", ("W", 3))
    for function in (
        exported(lambda x: windows.gather(x), torch.ones(9), strict=True),
        exported_by_jax(windows.gather, "n + 2"),
    ):
        for n in (6, 11):
            x = np.arange(n, dtype="f4")
            result = function(x if hasattr(function, "__self__") else torch.tensor(x))
            assert result.tolist() == np.lib.stride_tricks.sliding_window_view(x, 3).tolist()


def test_steps_are_used_where_they_need_no_guard():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, c"), "f4")
    equations = jax.make_jaxpr(LAYOUTS["channel blocks"].pack)(x).eqns
    assert [each.primitive.name for each in equations] == ["pad", "reshape", "transpose"]
    function, graphs = counted(lambda v: LAYOUTS["transpose"].pack(v))
    function(torch.ones(3, 5))
    assert "permute" in graphs[0].code and "arange" not in graphs[0].code


def test_words_at_every_size():
    nibbles = layout_of("c, n", bits=4, codes="signed")

    def there_and_back(x):
        words = nibbles.pack(x)
        return words, nibbles.bind(N=x.shape[0], C=x.shape[1]).unpack(words)

    function, graphs = counted(there_and_back)
    unpack = exported_by_jax(lambda w: nibbles.bind(N=2 * w.shape[1]).unpack(w), "c, k", dtypes="B")
    for shape in SHAPES:
        x = np.random.default_rng(0).integers(-8, 8, shape, np.int8)
        words, back = function(torch.tensor(x))
        assert (words.tolist(), back.tolist()) == (nibbles.pack(x).tolist(), x.tolist())
        assert unpack(words.numpy())[: shape[0]].tolist() == x.tolist()
    assert len(graphs) == 1


def test_jax_exports_a_packer_of_words_only_for_values_that_always_fit():
    nibbles = layout_of("c, n", bits=4, codes="signed")
    with pytest.raises(ia.IndexAlgError, match=r"jax\.export cannot store the check"):
        exported_by_jax(nibbles.pack, "n, c", dtypes="b")
    pack = exported_by_jax(nibbles.pack, "n, c", dtypes=[jax.numpy.int4])
    for shape in SHAPES:
        x = np.random.default_rng(0).integers(-8, 8, shape, np.int8)
        assert pack(x.astype(jax.numpy.int4)).tolist() == nibbles.pack(x).tolist()


def test_a_graph_refuses_sizes_that_break_an_assumption():
    whole = ia.Layout("i -> i % 4, i // 4", ["n"], assume="n % 4 == 0")
    torch.compiler.reset()
    by_torch = torch.compile(lambda x: whole.pack(x), backend="aot_eager", dynamic=True)
    by_jax = exported_by_jax(whole.pack, "n")
    for function, array in ((by_torch, torch.tensor), (by_jax, np.asarray)):
        x = np.arange(12, dtype="f4")
        assert function(array(x)).tolist() == x.reshape(3, 4).T.tolist()
        with pytest.raises(ValueError) as refusal:
            function(array(x[:10]))
        assert "assumes n % 4 == 0" in f"{refusal.value} {refusal.value.__context__}"


def test_jax_never_lets_an_index_overflow():
    def hashed(n):
        return ia.Layout(f"i -> 1000003*i % {n}", [n], transformed_shape=[n])

    x = np.arange(5000, dtype="f4")
    assert jax.jit(hashed(5000).gather)(x).tolist() == (1000003 * np.arange(5000) % 5000).tolist()
    function = exported_by_jax(hashed("n").gather, "n")
    assert function(x[:100]).tolist() == (1000003 * np.arange(100) % 100).tolist()
    with pytest.raises(ValueError) as refusal:
        function(x)
    assert "jax_enable_x64" in str(refusal.value.__context__)


@pytest.mark.parametrize(
    ("formula", "fits", "overflows"),
    [
        ("(i + 2147483000) % n", 100, 1000),
        ("(i + i // 2**21 * 2**30) % n", 1000, 2**22 + 7),
        ("(2*i + 1) % n", 1001, 2**30 + 9),
    ],
)
def test_an_overflow_that_only_some_sizes_show_is_refused(formula, fits, overflows):
    layout = ia.Layout(f"i -> {formula}", ["n"], transformed_shape=["n"])
    function, i = exported_by_jax(layout.gather, "n"), np.arange(fits)
    assert function(i.astype("f4")).tolist() == eval(formula, {"i": i, "n": fits}).tolist()
    with pytest.raises(ValueError):
        jax.jit(function).lower(jax.ShapeDtypeStruct((overflows,), "f4")).compile()


def test_a_shape_that_has_no_value_at_the_least_sizes_is_exported():
    text = "i, j -> (i*m + j) // (m - 1), (i*m + j) % (m - 1)"
    layout, x = ia.Layout(text, ["n", "m"], assume="m >= 2"), np.ones((30, 4), "f4")
    assert exported_by_jax(layout.pack, "n, m + 1")(x).tolist() == layout.pack(x).tolist()
    with pytest.raises(ia.IndexAlgError, match="tell it their bounds"):
        exported_by_jax(layout.pack, "n, m")


@pytest.mark.parametrize(
    "formula",
    [
        "(i*m + j) // 8, (i*m + j) % 8",
        "j*n + i",
        "(i // 8 * ((m + 7) // 8) + j // 8) * 64 + i % 8 * 8 + j % 8",
        "i*m + (j + i) % m",
        "i*m + (j if i % 2 == 0 else m - 1 - j)",
    ],
)
def test_indices_that_are_proved_to_stay_below_the_count_allow_a_long_axis(formula):
    layout, x = (
        ia.Layout(f"i, j -> {formula}", ["n", "m"]),
        np.arange(2e5, dtype="f4").reshape(2, -1),
    )
    assert np.array_equal(exported_by_jax(layout.pack, "n, m")(x), layout.pack(x))


def test_an_overflow_between_the_corners_of_the_sizes_is_refused():
    """At `2**30` elements, the last term is 0 if either size is 1, and if the two are equal."""
    text = "i, j -> (i*m + j + min(n // 2**16, m - 1) * 2**28) % 7"
    layout = ia.Layout(text, ["n", "m"], transformed_shape=[7])
    function = exported_by_jax(
        lambda x, y: layout.bind(n=y.shape[0], m=y.shape[1]).gather(x), "7", "n, m"
    )
    x, y = np.arange(7, dtype="f4"), np.zeros((3, 5), "i4")
    assert function(x, y).tolist() == layout.bind(n=3, m=5).gather(x).tolist()
    with pytest.raises(ValueError):
        jax.jit(function).lower(x, jax.ShapeDtypeStruct((2**20, 2**5), "i4")).compile()


def test_a_product_of_sizes_limits_the_elements_and_no_one_size():
    layout = ia.Layout("i, j -> (i*m + j + 1) % (n*m) // m, (j + 1) % m", ["n", "m"])
    function = jax.jit(exported_by_jax(layout.gather, "n, m"))
    x = np.arange(200_000, dtype="f4").reshape(2, -1)
    assert np.array_equal(function(x).ravel(), np.roll(x.ravel(), -1))
    with pytest.raises(ValueError):
        function.lower(jax.ShapeDtypeStruct((2**16, 2**16), "f4")).compile()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: LAYOUTS["tiles"].pack(x, lambda *at: 0), "a function as pad_value"),
        (lambda x: LAYOUTS["fused, then split"].unpack(x), "no value for C, N"),
        (lambda x: layout_of("n + c").pack(x), "not shown to be injective"),
        (lambda x: LAYOUTS["tiles"].pack(x[0]), "shape must be"),
        (lambda x: LAYOUTS["tiles"].bind(N=x.shape[0]).inverse, "symbolic dimension n"),
    ],
)
def test_what_needs_the_value_of_a_size_is_refused_by_jax(call, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        exported_by_jax(call, "n, c")


def test_a_layout_that_was_bound_in_a_graph_serves_after_a_break():
    def function(x):
        sized = LAYOUTS["tiles"].bind(N=x.shape[0], C=x.shape[1])
        return sized.pack(x, lambda *at: at[0]), int(sized.padding_count), sized

    torch.compiler.reset()
    x = torch.rand(5, 9)
    packed, count, sized = torch.compile(function, backend="eager", dynamic=True)(x)
    assert (packed.tolist(), count) == (function(x)[0].tolist(), 8 * 16 - 45)
    assert sized.unpack(packed).tolist() == x.tolist()


# Tables as inputs of the graph

PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
LENGTHS = ia.table("lengths", shape=("B",))
STARTS = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
CACHE = ia.Layout(
    "b, t, d -> pages[b, t // 4], t % 4, d",
    ("B", "4*P", "D"),
    where="t < lengths[b]",
    assume=[PAGES, LENGTHS],
)
RAGGED = ia.Layout(
    "b, t -> starts[b] + t",
    ("B", "L"),
    where="t < starts[b + 1] - starts[b]",
    transformed_shape=("T",),
    assume=[STARTS],
)


def serving_step(batch, count, seed):
    """A pool, a page table with rubbish past each length, the lengths, and what they read."""
    rng = np.random.default_rng(seed)
    pool = rng.random((40 + seed, 4, 9), np.float32)
    pages = rng.permutation(40)[: batch * count].reshape(batch, count).astype("i4")
    lengths = rng.integers(1, 4 * count, batch, np.int32)
    is_stored = (np.arange(4 * count) < lengths[:, None])[..., None]
    read = np.where(is_stored, pool[pages].reshape(batch, -1, 9), 0)
    pages[4 * np.arange(count) >= lengths[:, None]] = rng.choice([-1, 2**31 - 1, pages[0, 0]])
    return pool, pages, lengths, read


def read_cache(pool, pages, lengths):
    return CACHE.bind(pages=pages, lengths=lengths).gather(pool)


def write_cache(pool, pages, lengths, tokens):
    return CACHE.bind(pages=pages, lengths=lengths).pack(tokens, None, out=pool)


def test_a_page_table_is_an_input_of_each_kind_of_graph():
    first = list(map(torch.tensor, serving_step(3, 5, 0)))
    (reading, reads), (writing, writes) = counted(read_cache), counted(write_cache)
    by_torch = reading, exported(read_cache, *first[:3])
    dtypes = "f4", "i4", "i4"
    by_jax = jax.jit(read_cache), exported_by_jax(read_cache, "n,4,d", "b,p", "b", dtypes=dtypes)
    for seed, (batch, count) in enumerate([(3, 5), (2, 7), (6, 3)]):
        *arrays, read = serving_step(batch, count, seed)
        tensors = list(map(torch.tensor, arrays))
        assert all(each(*tensors).tolist() == read.tolist() for each in by_torch)
        assert all(each(*arrays).tolist() == read.tolist() for each in by_jax)
        writing(*tensors, torch.tensor(-read))
        expected = np.where(np.isin(arrays[0], read), -arrays[0], arrays[0])
        assert tensors[0].tolist() == expected.tolist()
    assert len(reads) == len(writes) == 1


@pytest.mark.parametrize(
    ("entry", "message"), [(-1, "negative"), (40, "not below"), (None, "not distinct")]
)
def test_a_graph_fails_on_a_broken_promise_and_writes_nothing(entry, message):
    pool, pages, lengths, read = serving_step(3, 5, 0)
    pages[1, 0] = pages[0, 0] if entry is None else entry
    tensors = list(map(torch.tensor, (pool, pages, lengths, -read)))
    with pytest.raises(RuntimeError, match=f"pages is {message}"):
        exported(write_cache, *tensors)(*tensors)
    assert tensors[0].tolist() == pool.tolist()
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"pages is {message}"):
        jax.jit(read_cache)(pool, pages, lengths).block_until_ready()
    stored = jax.export.export(jax.jit(read_cache))(pool, pages, lengths)
    assert np.isnan(stored.call(pool, pages, lengths)).all()  # it cannot fail
    checked = jax.export.export(jax.jit(checkify.checkify(read_cache)))(pool, pages, lengths)
    assert f"pages is {message}" in checked.call(pool, pages, lengths)[0].get()
    assert checked.call(*serving_step(3, 5, 0)[:3])[0].get() is None


def test_exported_words_show_a_broken_promise():
    rows = ia.table("rows", shape=("n",), below="n", distinct=True)
    layout = ia.Layout(lambda i, j: [rows[i], j], ("n", 2), bits=4)
    x = np.array([[1, 2], [3, 4]]).astype(jax.numpy.uint4)
    function = jax.jit(lambda x, table: layout.bind(rows=table).pack(x))
    pack = jax.export.export(function)(x, np.int32([1, 0])).call
    assert pack(x, np.int32([1, 0])).tolist() == [[0x43], [0x21]]
    assert pack(x, np.int32([1, 1])).tolist() == [[255], [255]]


def test_a_graph_checks_what_is_assumed_of_entries_and_takes_an_empty_batch():
    options = {"where": RAGGED.where, "transformed_shape": ["T"]}
    batch = ia.Layout(RAGGED, RAGGED.shape, assume=[STARTS, "starts[0] == 0"], **options)

    def read(tokens, starts):
        return batch.bind(starts=starts, L=2).unpack(tokens)

    for function, array in ((jax.jit(read), np.array), (counted(read)[0], torch.tensor)):
        assert function(array([5, 6, 7]), array([0, 2, 3])).tolist() == [[5, 6], [7, 0]]
        assert function(array([5])[:0], array([0, 0, 0])).tolist() == [[0, 0], [0, 0]]
        with pytest.raises((ValueError, RuntimeError), match=r"assumes starts\[0\] == 0"):
            function(array([5, 6, 7]), array([1, 2, 3])).tolist()


def test_a_graph_skips_the_entries_that_mark_no_slot():
    slots = ia.table("slots", shape=("n",), below="N", distinct=True)
    layout = ia.Layout(lambda i: [slots[i]], ["n"], where=lambda i: slots[i] >= 0)

    def read(pool, table):
        return layout.bind(slots=table).gather(pool)

    arrays = np.float32([5, 6, 7]), np.int32([2, -1, -1, 0])
    assert exported_by_jax(read, "m", "n")(*arrays).tolist() == [7, 0, 0, 5]
    assert counted(read)[0](*map(torch.tensor, arrays)).tolist() == [7, 0, 0, 5]


def test_a_tracer_without_guards_serves_one_shape_of_table():
    from torch.fx.experimental.proxy_tensor import make_fx

    *tensors, read = map(torch.tensor, serving_step(3, 5, 0))
    graph = make_fx(read_cache)(*tensors)
    assert graph(*tensors).tolist() == read.tolist()
    with pytest.raises(RuntimeError):
        graph(tensors[0], tensors[1].repeat(1, 2), tensors[2])
    with pytest.raises(ia.IndexAlgError, match="would drop the check"):
        torch.jit.trace(read_cache, tensors)


def test_a_ragged_batch_with_its_gradient():
    def flattened(x, starts):
        return RAGGED.bind(starts=starts, T=6).pack(x, -1)

    x, starts = np.arange(12, dtype="f4").reshape(3, 4), np.array([0, 2, 2, 5])
    tensor, stored = torch.tensor(x, requires_grad=True), np.arange(4) < np.diff(starts)[:, None]
    packed = counted(flattened)[0](tensor, torch.tensor(starts))
    packed.sum().backward()
    assert packed.tolist() == jax.jit(flattened)(x, starts).tolist() == [0, 1, 8, 9, 10, -1]
    by_jax = jax.jit(jax.grad(lambda *given: flattened(*given).sum()))(x, starts)
    assert tensor.grad.tolist() == by_jax.tolist() == stored.tolist()
    batched = jax.vmap(flattened, (None, 0))(x, np.stack([starts, 0 * starts]))
    assert batched.tolist() == [packed.tolist(), [-1] * 6]
    with pytest.raises(RuntimeError, match="less than one before it"):
        counted(flattened)[0](tensor, torch.tensor([0, 3, 2, 5]))


def test_an_assumption_may_guard_its_divisor():
    rows = ia.table("rows", shape=("n",), below="n", distinct=True)
    layout = ia.Layout(lambda i: [rows[i]], ["n"], assume="t == 0 or n % t == 0")
    moved, _ = counted(lambda x, order: layout.bind(t=0, rows=order).pack(x))
    assert moved(torch.arange(3), torch.tensor([2, 0, 1])).tolist() == [1, 2, 0]
