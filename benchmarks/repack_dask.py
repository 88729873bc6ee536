"""Repack a zarr array into tiles on two workers of 512 MB, beside Dask's reshape and transpose.

python benchmarks/repack_dask.py [GB]

The two take turns, and each time is the best of three. The CPU time is that of all the processes.
It needs twice that many GB of disk in the temporary folder, and frees them afterwards.
"""

import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

import indexalg as ia

CHUNK, TILE, COLUMNS = 2048, 32, 5 * 2048  # chunks of 16 MiB, five in a row
TILES = f"i, j -> i // {TILE}, j // {TILE}, i % {TILE}, j % {TILE}"


def by_dask(source, out):
    rows, columns = source.shape
    lazy = da.from_zarr(source).reshape(rows // TILE, TILE, columns // TILE, TILE)
    lazy.transpose(0, 2, 1, 3).rechunk(out.chunks).store(out, lock=False)


def by_indexalg(source, out):
    ia.Layout(TILES, source.shape).pack(source, out=out)


def create(path, shape, chunks):
    return zarr.create_array(
        path, shape=shape, chunks=chunks, dtype="f4", compressors=None, overwrite=True
    )


def clocks():
    processes = [psutil.Process(), *psutil.Process().children()]
    return np.array([time.perf_counter(), sum(sum(each.cpu_times()[:2]) for each in processes)])


def measure(folder, chunk_rows, repeats=3):
    source = create(folder / "x", (chunk_rows * CHUNK, COLUMNS), (CHUNK, CHUNK))
    da.random.default_rng(0).random(source.shape, "f4", chunks=CHUNK).store(source, lock=False)
    layout = ia.Layout(TILES, source.shape)
    start = time.perf_counter()
    tasks = len(layout.pack(source, engine="native").dask)
    line = f"{source.nbytes / 1e9:.2f} GB, {source.nchunks} chunks, {tasks} tasks"
    line += f" made in {time.perf_counter() - start:.2f} s"
    times = {by_indexalg: [], by_dask: []}
    for repack in [*times] * repeats:
        out = create(folder / "y", layout.transformed_shape, (CHUNK // TILE,) * 2 + (TILE,) * 2)
        start = clocks()
        repack(source, out)
        times[repack].append(clocks() - start)
        last = source[-TILE:].reshape(TILE, -1, TILE).transpose(1, 0, 2)
        assert np.array_equal(out[-1], last)
    for repack, runs in times.items():
        wall, cpu = np.min(runs, axis=0)
        line += f"; {repack.__name__} {wall:.2f} s ({cpu:.2f} s of CPU)"
    return line


def main():
    gigabytes = float(sys.argv[1]) if sys.argv[1:] else 4.2
    tenth = max(1, round(gigabytes * 1e9 / (10 * 4 * CHUNK * COLUMNS)))
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "512MB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster),
    ):
        measure(Path(folder), 1, repeats=1)  # the workers import what they need
        for chunk_rows in (tenth, 10 * tenth):
            print(measure(Path(folder), chunk_rows), flush=True)


if __name__ == "__main__":
    main()
