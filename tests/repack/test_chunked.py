"""Dask and zarr arrays."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.repack.backends import chunked
from indexalg.testing import index_maps, layouts
from tests.repack.truth import assert_same, cells_of, layout_of, random_bytes, scattered

da = pytest.importorskip("dask.array")
zarr = pytest.importorskip("zarr")

TILES = layout_of("ragged tiles")
X = random_bytes(TILES.shape, "i4")


def computed(lazy):
    assert isinstance(lazy, da.Array)
    return np.asarray(lazy.compute(scheduler="sync"))


def halved(array):
    return da.from_array(array, [max(1, -(-extent // 2)) for extent in array.shape])


def stored(array, chunks, store=None, **options):
    return zarr.create_array(store or {}, data=array, chunks=chunks, **options)


@settings(max_examples=30)
@given(first=layouts(), data=st.data())
def test_generated_layouts(first, data):
    second = ia.Layout(data.draw(index_maps(first.shape), label="to"), first.shape)
    x = random_bytes(first.shape, "i2")
    packed = scattered(first, x, -1)
    if max(packed.size, np.prod(second.transformed_shape)) > 20 * x.size:
        return  # nearly all of very many chunks would be padding
    assert_same(computed(first.pack(halved(x), -1, engine="native")), packed)
    assert_same(computed(first.unpack(halved(packed), engine="native")), x)
    converted = first.convert(halved(packed), second, 3, engine="native")
    assert_same(computed(converted), scattered(second, x, 3))


@pytest.mark.parametrize("kind", ["ragged tiles", "roll", "ragged swizzle", "hash"])
def test_a_chunk_reads_just_the_chunks_that_it_needs(kind):
    layout = layout_of(kind)
    source = halved(np.zeros(layout.shape, int))
    numbers = np.arange(source.npartitions).reshape(source.numblocks)
    for axis, sizes in enumerate(source.chunks):
        numbers = numbers.repeat(sizes, axis)
    lazy = layout.pack(da.from_array(numbers, source.chunks), -1, engine="native")
    assert_same(computed(lazy), scattered(layout, numbers, -1))
    for key, task in lazy.dask.layers[lazy.name].items():
        read = {np.ravel_multi_index(each[1:], source.numblocks) for each in task.dependencies}
        assert read == set(computed(lazy.blocks[key[1:]]).flat) - {-1}


def test_conditions_and_a_pad_function():
    lower = ia.Layout("i, j -> i * (i + 1) // 2 + j", (9, 9), where="j <= i")
    x, turned = X[:9, :9], ia.Layout("i, j -> j + 1, i", (9, 9))
    rows = lower.pack(halved(x), engine="native")
    assert_same(computed(rows), x[np.tril_indices(9)])
    converted = lower.convert(rows, turned, lambda j, i: -i, engine="native")
    assert_same(computed(converted), scattered(turned, np.tril(x), -np.arange(9)))


def test_zeros_for_what_has_no_source_read_no_chunk():
    lower = ia.Layout("i, j -> i, j", (8, 8), where="j <= i")
    numbers = np.arange(1, 17).reshape(4, 4).repeat(2, 0).repeat(2, 1)
    source = da.from_array(numbers, 2)
    lazy = lower.convert(source, ia.Layout("i, j -> j, i", (8, 8)), engine="native")
    assert_same(computed(lazy), np.tril(numbers).T)
    for key, task in lazy.dask.layers[lazy.name].items():
        assert all(name == source.name for name, *_ in task.dependencies)
        read = {1 + 4 * row + column for _, row, column in task.dependencies}
        assert read == set(computed(lazy.blocks[key[1:]]).flat) - {0}


def test_auto_is_lazy_and_sizes_are_bound_without_a_read():
    for source in (halved(X), stored(X, (31, 50))):
        assert_same(computed(TILES.pack(source)), scattered(TILES, X, 0))
        packed = TILES.pack(source, engine="numpy")
        assert type(packed) is np.ndarray
        assert_same(packed, scattered(TILES, X, 0))
    unreadable = halved(X).map_blocks(lambda block: 1 // 0, meta=X[:0, :0])
    assert ia.Layout("i, j -> j, i", ("m", "n")).pack(unreadable).shape == (100, 61)


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("i, j -> i + j, j", None),
        ("i, j -> i * (i + 1) // 2 + j", "j <= i"),
        ("i, j -> (i + 3*j) % 50, j", "i != j or i > 20"),
    ],
)
def test_routes_that_are_bounded_and_not_listed(text, where, monkeypatch):
    monkeypatch.setattr(chunked, "MAX_LISTED_FOR_CHUNKS", 0)
    monkeypatch.setattr(chunked, "MAX_BOXES_PER_CHUNK", 0)
    layout, x = ia.Layout(text, (50, 50), where=where), X[:50, :50]
    lazy, packed = layout.pack(da.from_array(x, 17), -1), layout.pack(x, -1)
    assert_same(computed(lazy), packed)
    assert_same(computed(layout.unpack(halved(packed))), layout.unpack(packed))
    assert_same(computed(layout.convert(halved(packed), layout, -1)), packed)


def test_the_graph_of_a_large_skew_lists_no_index(monkeypatch):
    monkeypatch.delattr(chunked, "points_of")
    source = da.ones((40000, 40000), dtype="u1", chunks=10000)
    lazy = ia.Layout("i, j -> i + j, j", source.shape).pack(source)
    assert max(len(task.dependencies) for task in lazy.dask.layers[lazy.name].values()) <= 4


def test_a_skew_is_one_box_for_each_pair_of_chunks():
    lazy = ia.Layout("i, j -> i + j, j", (256, 256)).pack(da.ones((256, 256), chunks=64))
    tasks = [task.func for task in lazy.dask.layers[lazy.name].values()]
    assert {len(part.boxes) for task in tasks for part in task.parts} == {1}


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "dask.array"])
@pytest.mark.parametrize("index_map", ["w, k -> 2 * w + k", "w, k -> w // 2, k", "w, k -> k, w"])
def test_gather_in_each_library(library, index_map):
    module, layout = pytest.importorskip(library), ia.Layout(index_map, (7, 3))
    x = random_bytes(layout.transformed_shape, "i4")
    array = halved(x) if module is da else module.asarray(x)
    assert_same(np.asarray(layout.gather(array, engine="native")), x[cells_of(layout)])
    if library == "torch":
        module.compiler.reset()
        whole = module.compile(lambda v: layout.gather(v), backend="eager", fullgraph=True)
        assert_same(whole(array).numpy(), x[cells_of(layout)])


@pytest.mark.parametrize("pad", [-1, None])
@pytest.mark.parametrize("chunks", [(3, 1, 8, 32), (8, 4, 1, 1)])
@pytest.mark.parametrize("source", [np.array, halved, lambda x: stored(x, (31, 50))])
def test_zarr_as_out(source, chunks, pad):
    out = stored(np.full(TILES.transformed_shape, -1 if pad is None else 5, "i4"), chunks)
    assert TILES.pack(source(X), pad, out=out) is out
    assert_same(out[...], scattered(TILES, X, -1))


def test_refusals(tmp_path, monkeypatch):
    square, flat = stored(X[:8, :8], (4, 4), tmp_path / "x"), halved(X[0])
    turned = ia.Layout("i, j -> j, i", (8, 8))
    lying = da.from_zarr(square).map_blocks(lambda block: block[1:], dtype="i4")
    for call, message in [
        (lambda: ia.Layout("i -> i", ["n"]).pack(flat[flat > 0]), "compute_chunk_sizes"),
        (lambda: ia.Layout("i -> i", [9]).pack(flat[flat > 0]), "compute_chunk_sizes"),
        (lambda: turned.pack(flat, engine="native"), "must have"),
        (lambda: turned.pack(square, 0.5, engine="native"), "cannot hold"),
        (lambda: turned.pack(square, out=da.from_zarr(square)), "cannot be a Dask array"),
        (lambda: turned.pack(X[:8, :8], out=zarr.open_array(tmp_path / "x", mode="r")), "r\\+"),
        (lambda: turned.pack(square, out=stored(np.zeros((8, 8)), (4, 4))), "dtype"),
        (lambda: computed(turned.pack(lying, engine="native")), "must have"),
    ]:
        with pytest.raises(ia.IndexAlgError, match=message):
            call()
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ia.IndexAlgError, match=r"pip install .*\[dask\]"):
        turned.pack(square)
    assert_same(turned.pack(square, out=square)[...], X[:8, :8].T)
