"""Dask and zarr arrays."""

import os
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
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


def test_auto_gives_numpy_and_sizes_are_bound_without_a_read():
    assert_same(TILES.pack(halved(X)), scattered(TILES, X, 0))
    unreadable = halved(X).map_blocks(lambda block: 1 // 0, meta=X[:0, :0])
    assert ia.Layout("i, j -> j, i", ("m", "n")).pack(unreadable, engine="native").shape == (
        100,
        61,
    )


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
        (lambda: turned.pack(square, out=zarr.open_array(tmp_path / "x")), "being read"),
        (lambda: turned.pack(da.from_zarr(square) + 1, out=square), "being read"),
        (lambda: turned.pack(da.from_zarr(square, inline_array=True), out=square), "being read"),
        (
            lambda: turned.pack(zarr.open_array(os.path.relpath(tmp_path / "x")), out=square),
            "being",
        ),
        (lambda: turned.pack(square, out=da.from_zarr(square)), "cannot be a Dask array"),
        (lambda: turned.pack(X[:8, :8], out=zarr.open_array(tmp_path / "x", mode="r")), "r\\+"),
        (lambda: turned.pack(square, out=stored(np.zeros((8, 8)), (4, 4))), "dtype"),
        (lambda: computed(turned.pack(lying, engine="native")), "must have"),
    ]:
        with pytest.raises(ia.IndexAlgError, match=message):
            call()
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ia.IndexAlgError, match=r"pip install .*\[dask\]"):
        turned.pack(square, engine="native")
    assert_same(turned.pack(square, out=square)[...], X[:8, :8].T)


def test_out_is_known_by_whatever_way_it_is_read(tmp_path):
    x, turned = X[:8, :8], ia.Layout("i, j -> j, i", (8, 8))
    on_disk, in_memory = (
        stored(x, (2, 2), tmp_path / "x"),
        stored(x, (2, 2), f"memory://{tmp_path}/x"),
    )
    blank = da.zeros_like(halved(x))
    for source, out in [
        (da.from_zarr(str(tmp_path / "x")), on_disk),
        (zarr.open_array(tmp_path.as_uri(), path="x"), on_disk),
        (zarr.open_array(f"memory://{tmp_path}", path="x"), in_memory),
        (blank.map_blocks(lambda _, read: read[:4, :4], read=on_disk, meta=x[:0, :0]), on_disk),
    ]:
        with pytest.raises(ia.IndexAlgError, match="being read"):
            turned.pack(source, out=out)
    assert_same(turned.pack(on_disk, out=in_memory)[...], x.T)


@pytest.mark.parametrize("scheme", [None, "memory"])
def test_a_store_in_memory_is_not_written_by_other_processes(tmp_path, scheme):
    def elsewhere(*_, **__):
        raise AssertionError

    out = stored(
        np.zeros(TILES.transformed_shape, "i4"), (4, 2, 8, 32), scheme and f"{scheme}://{tmp_path}"
    )
    with pytest.importorskip("dask").config.set(scheduler=elsewhere):
        TILES.pack(halved(X), out=out)
    assert_same(out[...], scattered(TILES, X, 0))


def test_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    mark = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id == (4, 0) and not mark.exists():
            mark.touch()
            os._exit(1)
        return block

    source = da.from_zarr(stored(X, (8, 50), tmp_path / "x")).map_blocks(die_once, meta=X[:0, :0])
    out = stored(np.zeros(TILES.transformed_shape, "i4"), (1, 2, 8, 32), tmp_path / "y")
    options = {"n_workers": 2, "threads_per_worker": 1, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        distributed.Client(cluster),
    ):
        TILES.pack(source, -1, out=out)
    assert mark.exists()
    assert_same(out[...], scattered(TILES, X, -1))
