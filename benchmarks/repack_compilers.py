"""Compare llvmlite with numba on the same tiled, threaded loop nests. Needs numba installed.

python benchmarks/repack_compilers.py llvmlite
python benchmarks/repack_compilers.py numba
"""

import argparse
import statistics
import timeit

import numpy as np

from indexalg.arrays.views import Memory
from indexalg.nests.listing import block_count, block_counts
from indexalg.nests.nest import all_loops, offset_of, row_major, stride_of
from indexalg.repack.engines import compiled_engine
from indexalg.repack.plan import Piece, in_writing_order
from indexalg.repack.threads import share, thread_limit

TRANSPOSES = [  # shape, order of the axes, item size: the dense workloads of repack.py
    ((4096, 4096), (1, 0), 4),
    ((128, 32, 128, 32), (0, 2, 1, 3), 4),
    ((16, 256, 56, 56), (0, 2, 3, 1), 4),
    ((16, 16, 16, 56, 56), (0, 1, 3, 4, 2), 4),
    ((64, 16, 64, 16, 3, 3), (0, 2, 4, 5, 3, 1), 4),
    ((4096, 2, 4096), (0, 2, 1), 2),
    ((128, 16, 4, 128, 64), (3, 0, 1, 4, 2), 1),
    ((16, 3, 1024, 1024), (0, 2, 3, 1), 1),
]


def with_llvmlite(piece, width):
    copy = compiled_engine.CompiledCopy(piece, width)
    return lambda x, y: copy(Memory(x), Memory(y), thread_limit(x.nbytes))


def python_nest(piece, width, block, tile):
    """The same blocks and tiles as Python, with constant extents for numba to vectorise."""
    loops = range(len(piece.extents))
    starts = [
        f"        number, b{k} = divmod(number, {count}); b{k} *= {block[k]}"
        for k, count in reversed(list(enumerate(block_counts(piece.extents, block))))
    ]
    heads = [
        f"for t{k} in range(b{k}, min(b{k} + {block[k]}, {extent}), {tile[k]}):"
        if tile[k] < block[k]
        else f"for t{k} in (b{k},):"
        for k, extent in enumerate(piece.extents)
    ]
    heads += [
        f"for v{k} in range({f'min({tile[k]}, {extent} - t{k})' if extent % tile[k] else tile[k]}):"
        for k, extent in enumerate(piece.extents)
    ]
    source, target = (
        " + ".join(f"(t{k} + v{k}) * {stride_of(offset, k) // width}" for k in loops)
        for offset in (piece.source, piece.target)
    )
    body = [*heads, f"y[np.uint64({target})] = x[np.uint64({source})]"]
    nest = [" " * (8 + depth) + line for depth, line in enumerate(body)]
    return "\n".join(["def copy(x, y, a, b):", "    for number in range(a, b):", *starts, *nest])


def with_numba(piece, width):
    import numba

    piece, names = in_writing_order(piece), {"np": np}
    block, tile, _ = compiled_engine.tiling(piece, width)
    exec(python_nest(piece, width, block, tile), names)
    copy, count = numba.njit(nogil=True)(names["copy"]), block_count(piece.extents, block)
    return lambda x, y: share(
        lambda part: copy(x, y, part.start, part.stop), count, x.nbytes, thread_limit(x.nbytes)
    )


def measure(compiler, shape, order, width):
    """The seconds to the first result, and the share of the speed of a plain copy after it."""
    loops, moved = all_loops(len(shape)), [shape[axis] for axis in order]
    target = offset_of([loops[axis] for axis in order], row_major(moved, width))
    piece = Piece(shape, (offset_of(loops, row_major(shape, width)), target))
    x = np.random.default_rng(0).integers(0, 255, piece.size, "u1").astype(f"u{width}")
    start, y = timeit.default_timer(), np.empty_like(x)
    copy = compiler(piece, width)
    copy(x, y)
    first = timeit.default_timer() - start
    assert np.array_equal(y.reshape(moved), x.reshape(shape).transpose(order))
    ours = min(timeit.repeat(lambda: copy(x, np.empty_like(x)), number=1, repeat=7))
    return first, min(timeit.repeat(x.copy, number=1, repeat=7)) / ours


if __name__ == "__main__":
    compilers = {"llvmlite": with_llvmlite, "numba": with_numba}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler", choices=compilers)
    compiler = compilers[parser.parse_args().compiler]
    firsts, shares = zip(*[measure(compiler, *transpose) for transpose in TRANSPOSES])
    print(f"first result in a process: {firsts[0] * 1e3:.0f} ms")
    print(
        f"first result of each later layout, median: {statistics.median(firsts[1:]) * 1e3:.0f} ms"
    )
    mean = statistics.geometric_mean(shares)
    print(f"share of the speed of a plain copy: {mean:.2f}, at worst {min(shares):.2f}")
