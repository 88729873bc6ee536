"""`out=` with Dask and zarr: the result is right, or the call is refused before the first write."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import indexalg as ia
from indexalg.arrays import chunk_io, overlap
from tests.repack.truth import assert_same, in_words, peak_bytes

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
zarr = pytest.importorskip("zarr")

X = np.arange(1, 32 * 32 + 1, dtype="i4").reshape(32, 32)
TURNED = ia.Layout("i, j -> j, i", X.shape)


def stored(store, values=0, **options):
    array = zarr.create_array(store, shape=X.shape, chunks=(8, 8), dtype=X.dtype, **options)
    if np.any(values):
        array[...] = values
    return array


@pytest.fixture
def one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def behind_delayed(read):
    block, starts = dask.delayed(lambda i, j: read()[i : i + 8, j : j + 8].copy()), range(0, 32, 8)
    return da.block([[da.from_delayed(block(i, j), (8, 8), "i4") for j in starts] for i in starts])


def by_links(path):
    return zarr.open_array(shutil.copytree(path, f"{path}2", copy_function=os.symlink))


READERS = {
    "links": by_links,
    "a cache": lambda path: zarr.open_array(f"simplecache::{path.as_uri()}", mode="r"),
    "itself": lambda path: zarr.open_array(path),
    "a relative path": lambda path: zarr.open_array(os.path.relpath(path)),
    "a URL": lambda path: zarr.open_array(path.parent.as_uri(), path=path.name),
    "from_zarr": lambda path: da.from_zarr(str(path)) + 0,
    "inline": lambda path: da.from_zarr(zarr.open_array(path), inline_array=True),
    "delayed": lambda path: behind_delayed(lambda: zarr.open_array(path, mode="r")),
}


@pytest.mark.parametrize("reader", READERS)
def test_out_may_be_read_by_the_source(reader, tmp_path, one_task_at_a_time, monkeypatch):
    monkeypatch.setattr(overlap, "STAGED_IN_MEMORY", 1000)
    out = stored(tmp_path / "x", X)
    assert_same(TURNED.pack(READERS[reader](tmp_path / "x"), out=out)[...], X.T)


def test_a_numpy_out_may_be_read_by_the_source(one_task_at_a_time):
    def behind_a_ufunc(x):
        read = np.frompyfunc(lambda k: x.flat[k], 1, 1)
        return da.from_array(X - 1, 8).map_blocks(read, dtype=object).astype(X.dtype)

    for lazily in (lambda x: behind_delayed(lambda: x), chunk_io.as_dask, behind_a_ufunc):
        out = X.copy()
        assert_same(TURNED.pack(lazily(out), out=out), X.T)


def test_a_source_that_is_shown_to_be_apart_is_not_staged(tmp_path, monkeypatch):
    monkeypatch.delattr(chunk_io, "scratch")
    source = stored(tmp_path / "x", X)
    for each in (source, da.from_zarr(source).rechunk(11)[:, :], da.from_array(X, 8)):
        assert_same(TURNED.pack(each, out=stored({}))[...], X.T)


def test_a_source_may_share_only_its_chunks_with_out(tmp_path, one_task_at_a_time):
    out = stored(tmp_path / "a", X)
    (tmp_path / "b").mkdir()
    shutil.copy(tmp_path / "a/zarr.json", tmp_path / "b")
    (tmp_path / "b/c").symlink_to(tmp_path / "a/c")
    assert_same(TURNED.pack(zarr.open_array(tmp_path / "b"), out=out)[...], X.T)


def test_a_chunk_of_another_dtype_is_refused_before_any_write(one_task_at_a_time):
    top, bottom = (da.from_array(half, 8) for half in np.split(X, 2))
    halves, out = [top.map_blocks(np.sqrt, dtype="i4"), bottom], np.zeros_like(X)
    for order in (halves, halves[::-1]):
        with pytest.raises(ia.IndexAlgError, match="dtype"):
            TURNED.pack(da.concatenate(order), out=out)
        assert not out.any()


@pytest.mark.parametrize("engine", ["auto", "numpy"])
def test_a_zip_file_that_was_closed_is_not_emptied(engine, tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        source = stored(store, X, name="x")
    before = (tmp_path / "a.zip").read_bytes()
    with pytest.raises(ia.IndexAlgError, match="closed"):
        TURNED.pack(source, engine=engine)
    assert (tmp_path / "a.zip").read_bytes() == before


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("source", ["zarr", "dask", "numpy"])
def test_a_zip_file_keeps_all_that_it_holds(source, tmp_path):
    x = np.triu(X)  # some chunks hold only the fill value, which zarr would delete
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        sources = {"zarr": stored(store, x, name="x"), "dask": da.from_array(x, 8), "numpy": x}
        TURNED.pack(sources[source], out=stored(store, 1, name="out"))
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="r") as store:
        assert_same(zarr.open_array(store, path="x", mode="r")[...], x)
        assert_same(zarr.open_array(store, path="out", mode="r")[...], x.T)


def test_a_late_refusal_writes_nothing(one_task_at_a_time):
    def last_is_masked(block, block_id=None):
        return np.ma.masked_equal(block, X[-1, -1]) if block_id == (3, 3) else block

    hidden = da.from_array(X, 8).map_blocks(last_is_masked, meta=X[:0, :0])
    shifted = ia.Layout("i, j -> i, j + 1", (32, 31))
    for out in (np.zeros_like(X), stored({})):
        for engine in ("auto", "numpy"):
            for source in (hidden, da.ma.masked_equal(da.from_array(X, 8), 5)):
                with pytest.raises(ia.IndexAlgError, match="mask"):
                    TURNED.pack(source, out=out, engine=engine)
                with pytest.raises(ia.IndexAlgError, match="mask"):
                    dask.compute(TURNED.pack(source, engine=engine))
        with pytest.raises(ia.IndexAlgError, match="cannot hold"):
            shifted.pack(da.from_array(X[:, 1:], 8), lambda i, j: (i == 17) / 2, out=out)
        assert not out[...].any()


@pytest.mark.parametrize(("source", "out"), [("memmap", "zarr"), ("zarr", "memmap"), ("zarr",) * 2])
def test_disk_to_disk_holds_no_whole_copy(source, out, tmp_path, one_task_at_a_time):
    shape = (4096, 4096)
    arrays = {
        "memmap": np.memmap(tmp_path / "a", "f4", "w+", shape=shape),
        "zarr": zarr.create_array(tmp_path / "b", shape=shape, chunks=(512, 512), dtype="f4"),
    }
    arrays[source][5, :] = 1
    layout = ia.Layout("i, j -> j, i", shape)
    assert peak_bytes(lambda: layout.pack(arrays[source], out=arrays[out])) < 32e6
    assert (arrays[out][:, 4:7] == [0, 1, 0]).all()


def test_a_tensor_over_a_file_is_not_held_in_memory(tmp_path, one_task_at_a_time, monkeypatch):
    torch, shape = pytest.importorskip("torch"), (4096, 4096)
    monkeypatch.setattr(torch.Tensor, "clone", None)  # tracemalloc would not see its memory
    tensor = torch.from_numpy(np.memmap(tmp_path / "a", "f4", "w+", shape=shape))
    source = zarr.create_array(tmp_path / "b", shape=shape, chunks=(512, 512), dtype="f4")
    source[5, :] = 1
    layout = ia.Layout("i, j -> j, i", shape)
    assert peak_bytes(lambda: layout.pack(source, out=tensor)) < 32e6
    assert (tensor[:, 4:7].numpy() == [0, 1, 0]).all()
    assert peak_bytes(lambda: layout.pack(tensor, out=tensor)) < 32e6
    assert (tensor[4:7].numpy().T == [0, 1, 0]).all()
    assert peak_bytes(lambda: layout.pack(tensor, out=source)) < 32e6
    assert (source[:, 4:7] == [0, 1, 0]).all()


def test_chunks_reach_a_tensor_of_any_dtype():
    torch, ml_dtypes = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes")
    halves, out = (X % 99).astype(ml_dtypes.bfloat16), torch.zeros(X.shape, dtype=torch.bfloat16)
    assert TURNED.pack(da.from_array(halves, 8), out=out.T).tolist() == (X.T % 99).tolist()
    nibbles = ia.Layout(TURNED, X.shape, bits=4, word="int32")
    words = nibbles.pack(da.from_array(X % 16, 8), out=torch.zeros(32, 4, dtype=torch.int32))
    assert words.tolist() == in_words(X.T % 16, 4, "int32").tolist()
    back = nibbles.unpack(
        da.from_array(words.numpy(), 2), out=torch.zeros(X.shape, dtype=torch.uint8)
    )
    assert back.tolist() == (X % 16).tolist()


def test_chunks_that_all_meet_each_other_are_not_held_whole(tmp_path, one_task_at_a_time):
    source, out = (
        zarr.create_array(tmp_path / name, shape=(4096, 4096), chunks=(64, 4096), dtype="f4")
        for name in "ab"
    )
    source[5, :] = 1
    assert peak_bytes(lambda: ia.Layout("i, j -> j, i", out.shape).pack(source, out=out)) < 32e6
    assert (out[:, 4:7] == [0, 1, 0]).all()


def test_a_task_that_cannot_see_the_folder_fails(tmp_path):
    sent = pickle.loads(pickle.dumps(chunk_io.Handle(stored(tmp_path / "x", X))))
    (tmp_path / "x").rename(tmp_path / "y")
    with pytest.raises(ia.IndexAlgError, match="is not on the machine"):
        sent[:8, :8]


@pytest.fixture(scope="class")
def client(tmp_path_factory):
    """One worker process on the loopback address, with a current folder of its own."""
    distributed = pytest.importorskip("distributed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("worker"))
        cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.usefixtures("client")
class TestUnderACluster:
    @pytest.mark.parametrize("place", ["x", "memory://{}", "{}/x"])
    def test_a_store_is_read_and_written_wherever_it_lies(self, place, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        array = stored(place.format(tmp_path))
        TURNED.pack(da.from_array(X, 8), out=array)
        assert_same(array[...], X.T)
        assert_same(TURNED.pack(array).compute(), X)
        assert_same(TURNED.pack(array, out=stored(tmp_path / "y", -1))[...], X)

    def test_a_source_that_the_cluster_holds(self, monkeypatch):
        monkeypatch.setattr(chunk_io, "FETCHED_BYTES", 1500)
        source = da.from_array(X, 8).map_blocks(np.copy).persist()
        for out in (stored({}), np.zeros_like(X)):
            assert_same(TURNED.pack(source, out=out)[...], X.T)

    def test_chunks_that_cross_those_of_out(self, tmp_path):
        out = zarr.create_array(tmp_path / "x", shape=X.shape, chunks=(2, 32), dtype=X.dtype)
        assert_same(TURNED.pack(da.from_array(X, (2, 32)), out=out)[...], X.T)

    def test_a_persisted_source_is_read_before_it_is_overwritten(self, client, tmp_path):
        array = stored(tmp_path / "x", X)
        busy = client.submit(time.sleep, 1, pure=False)  # persist returns before a chunk is read
        TURNED.pack(client.persist(da.from_zarr(array), priority=-1), out=array)
        assert_same(array[...], X.T)
        busy.result()

    def test_a_worker_that_is_lost(self, tmp_path):
        mark = tmp_path / "died"

        def die_once(block, block_id=None):
            if block_id == (2, 0) and not mark.exists():
                mark.touch()
                os._exit(1)
            return block

        source = da.from_zarr(stored(tmp_path / "x", X)).map_blocks(die_once, meta=X[:0, :0])
        assert_same(TURNED.pack(source, out=stored(tmp_path / "y"))[...], X.T)
        assert mark.exists()
