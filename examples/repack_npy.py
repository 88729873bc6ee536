"""Repack one .npy file into another, even if neither fits in memory.

python examples/repack_npy.py weights.npy blocked.npy "o, i -> o // 16, i, o % 16"

With no arguments it repacks a file of its own making, and checks the result.
"""

import argparse
import signal
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import indexalg as ia


def repack_file(source, target, index_map):
    array = np.load(source, mmap_mode="r")
    if not isinstance(array, np.ndarray):
        raise ValueError(f"{source} is an archive of arrays; save one of them as a .npy file")
    layout = ia.Layout(index_map, array.shape)
    if not all(isinstance(extent, int) for extent in layout.transformed_shape):
        raise ValueError(f"the shape {layout.transformed_shape} has sizes; write numbers for them")
    # The file gets its name only once it is whole, since one of zeros would pass for a result.
    with tempfile.TemporaryDirectory(dir=Path(target).parent) as folder:
        partial = Path(folder, "partial.npy")
        packed = np.lib.format.open_memmap(partial, "w+", array.dtype, layout.transformed_shape)
        layout.pack(array, out=packed)
        packed.flush()
        print(f"{array.shape} -> {packed.shape}, {packed.nbytes / 1e6:.0f} MB written")
        del packed  # Windows renames no file that is mapped
        partial.rename(target)


def demonstrate():
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "weights.npy"), Path(folder, "blocked.npy")
        weights = np.random.default_rng(0).random((4001, 4096), np.float32)
        np.save(source, weights)
        tracemalloc.start()
        repack_file(source, target, "o, i -> o // 16, i, o % 16")
        print(f"most memory in use: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()
        by_hand = np.pad(weights, ((0, 15), (0, 0))).reshape(-1, 16, 4096).transpose(0, 2, 1)
        assert np.array_equal(np.load(target), by_hand)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, help="a file that does not exist yet")
    parser.add_argument("index_map")
    options = parser.parse_args()
    if options.target.exists():
        parser.error(f"{options.target} exists already")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to clean up
    try:
        repack_file(options.source, options.target, options.index_map)
    except (EOFError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    if sys.argv[1:]:
        main()
    else:
        demonstrate()
