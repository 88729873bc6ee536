"""Time `pack` and `unpack` beside a plain copy, hand-written numpy and torch.

python benchmarks/repack.py
"""

import statistics
import subprocess
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

import indexalg as ia

ENGINES = ("numpy", "compiled")
POOL = ThreadPoolExecutor(2)


def blocked(split, order, pad=None):
    """What a numpy user and a torch user write: pad, reshape, transpose, copy."""

    def in_numpy(x):
        x = np.pad(x, [(0, extra) for extra in pad]) if pad else x
        return np.ascontiguousarray(x.reshape(split).transpose(order))

    def in_torch(x):
        if pad:
            x = torch.nn.functional.pad(x, [n for extra in reversed(pad) for n in (0, extra)])
        return x.reshape(split).permute(order).contiguous()

    return in_numpy, in_torch


def swizzled(x):
    rows = np.arange(8)[:, None]
    return x.reshape(-1, 8, 8, 8)[:, rows, np.arange(8) ^ rows].reshape(x.shape)


WORKLOADS = {
    "transpose": ("i, j -> j, i", (4096, 4096), "f4", blocked((4096, 4096), (1, 0))),
    "tiles 32x32": ("i, j -> i // 32, j // 32, i % 32, j % 32", (4096, 4096), "f4",
                    blocked((128, 32, 128, 32), (0, 2, 1, 3))),
    "ragged tiles": ("i, j -> i // 8, j // 128, i % 8, j % 128", (4001, 4001), "f4",
                     blocked((501, 8, 32, 128), (0, 2, 1, 3), pad=(7, 95))),
    "NCHW to NHWC": ("n, c, h, w -> n, h, w, c", (16, 256, 56, 56), "f4",
                     blocked((16, 256, 56, 56), (0, 2, 3, 1))),
    "ragged NCHW16c": ("n, c, h, w -> n, c // 16, h, w, c % 16", (16, 250, 56, 56), "f4",
                       blocked((16, 16, 16, 56, 56), (0, 1, 3, 4, 2), pad=(0, 6, 0, 0))),
    "OIhw16i16o": ("o, i, h, w -> o // 16, i // 16, h, w, i % 16, o % 16", (1024, 1024, 3, 3), "f4",
                   blocked((64, 16, 64, 16, 3, 3), (0, 2, 4, 5, 3, 1))),
    "VNNI pairs": ("k, n -> k // 2, n, k % 2", (8192, 4096), "i2",
                   blocked((4096, 2, 4096), (0, 2, 1))),
    "AMX int8": ("k, n -> n // 64, k // 64, k % 64 // 4, n % 64, k % 4", (8192, 8192), "i1",
                 blocked((128, 16, 4, 128, 64), (3, 0, 1, 4, 2))),
    "planar to RGB": ("n, c, h, w -> n, h, w, c", (16, 3, 1024, 1024), "u1",
                      blocked((16, 3, 1024, 1024), (0, 2, 3, 1))),
    "128B swizzle": ("i, j -> i, (j // 8 ^ i % 8) * 8 + j % 8", (1 << 19, 64), "i2",
                     (swizzled, swizzled)),
}  # fmt: skip

IRREGULAR = {
    "rotation by 32": "i, j -> i, j // 32, (i + j) % 32",
    "rotation of whole rows": "i, j -> i, (i + j) % 4096",
    "Gray code": "i, j -> (i * 4096 + j) ^ (i * 4096 + j) >> 1",
    "multiplicative hash": "i, j -> (i * 4096 + j) * 7919 % 16777216",
}

K, N = 4096, 11008
NIBBLES = {  # each with the split and the order that say the same to numpy
    "GPTQ": ("k, n -> k // 8, 8*n + k % 8", (K // 8, 8, N), (0, 2, 1)),
    "AWQ": ("k, n -> k, n // 8 * 8 + (0, 4, 1, 5, 2, 6, 3, 7)[n % 8]",
            (K, N // 8, 4, 2), (0, 1, 3, 2)),
    "Marlin": ("k, n -> k // 16, n // 64 * 1024 + n % 8 * 128 + k % 8 // 2 * 32"
               " + n % 64 // 16 * 8 + k % 2 * 4 + n % 16 // 8 * 2 + k % 16 // 8",
               (K // 16, 2, 4, 2, N // 64, 4, 2, 8), (0, 4, 7, 2, 5, 3, 6, 1)),
}  # fmt: skip


def least_seconds(calls, number=1, rounds=7):
    """The best time of each call. They take turns, so that noise falls on all alike."""
    times = [[timeit.timeit(call, number=number) for call in calls] for _ in range(rounds)]
    return [min(column) / number for column in zip(*times)]


def random_array(shape, dtype):
    return np.random.default_rng(0).integers(0, 127, shape, dtype=np.int8).astype(dtype)


def engine_calls(layout, x, expected):
    """`pack` and `unpack` by each engine, after checking what they give."""
    for engine in ENGINES:
        assert np.array_equal(layout.pack(x, engine=engine), expected)
        assert np.array_equal(layout.unpack(expected, engine=engine), x)
        yield lambda engine=engine: layout.pack(x, engine=engine)
        yield lambda engine=engine: layout.unpack(expected, engine=engine)


def copy_on_two_threads(x):
    halves = np.array_split(np.empty_like(x).reshape(-1), 2), np.array_split(x.reshape(-1), 2)
    list(POOL.map(np.copyto, *halves))


def time_workload(text, shape, dtype, by_hand):
    x, (in_numpy, in_torch) = random_array(shape, dtype), by_hand
    tensor, expected = torch.from_numpy(x), in_numpy(x)
    assert np.array_equal(in_torch(tensor).numpy(), expected)
    peers = [x.copy, lambda: copy_on_two_threads(x), lambda: in_numpy(x), lambda: in_torch(tensor)]
    return least_seconds([*peers, *engine_calls(ia.Layout(text, shape), x, expected)])


def print_row(name, cells):
    print(f"{name:24}" + "".join(f"{cell:>10}" for cell in cells))


def print_milliseconds(name, times):
    print_row(name, [f"{seconds * 1e3:.1f}" for seconds in times])


def print_ratios(meaning, ratios):
    print(f"{meaning}: {statistics.geometric_mean(ratios):.2f}, at worst {min(ratios):.2f}")


def large_arrays():
    print_row("", ["copy", "", "by hand", "", "numpy", "", "compiled", ""])
    print_row("ms", ["1 thread", "2 threads", "numpy", "torch", *["pack", "unpack"] * 2])
    rows = []
    for name, workload in WORKLOADS.items():
        rows.append(time_workload(*workload))
        print_milliseconds(name, rows[-1])
    copy, limit, numpy, by_torch, *ours = np.array(rows).T
    print("\ngeometric means, as a share of the speed of a plain copy")
    print_ratios("  hand-written numpy", copy / numpy)
    print_ratios("  hand-written torch", copy / by_torch)
    print_ratios("  numpy engine", [*copy / ours[0], *copy / ours[1]])
    print_ratios("  compiled engine", [*copy / ours[2], *copy / ours[3]])
    print_ratios(
        "compiled engine, against a copy on two threads", [*limit / ours[2], *limit / ours[3]]
    )
    print_ratios("numpy engine's pack, times as fast as hand-written numpy", numpy / ours[0])


def irregular_maps():
    print_row("\n4096 x 4096 float32, ms", ["copy", "scatter", *["pack", "unpack"] * 2])
    x = random_array((4096, 4096), "f4")
    for name, text in IRREGULAR.items():
        layout = ia.Layout(text, x.shape)

        def scatter(layout=layout):
            packed = np.empty(layout.transformed_shape, x.dtype)
            packed[layout.index_map.map_indices(np.indices(x.shape, sparse=True))] = x
            return packed

        calls = [x.copy, scatter, *engine_calls(layout, x, scatter())]
        print_milliseconds(name, least_seconds(calls, rounds=3))


def triangle():
    """Numpy gets its mask ready made; that is quicker than `tril_indices`."""
    x = random_array((4096, 4096), "f4")
    layout = ia.Layout("i, j -> i * (i + 1) // 2 + j", x.shape, where="j <= i")
    return layout, np.tril(x), np.tri(4096, dtype=bool)


def rows_by_a_table():
    x, order = random_array((16384, 1024), "f4"), np.random.default_rng(0).permutation(16384)
    return ia.Layout(lambda i, j: [ia.table(order)[i], j], x.shape), x, order


def paged_cache():
    x = random_array((16, 2048, 8, 128), "f2")
    pages = np.random.default_rng(0).permutation(2048).reshape(16, 128)
    table, tokens = ia.table(pages), np.arange(2048)
    layout = ia.Layout(lambda b, t, h, d: [table[b, t // 16], t % 16, h, d], x.shape)
    return layout, x, (pages[:, tokens // 16], tokens % 16)


def tables_and_conditions():
    print_row("\n", ["indexing", "", "numpy", "", "compiled", ""])
    print_row("ms", ["pack", "unpack"] * 3)
    for make in (triangle, rows_by_a_table, paged_cache):
        layout, x, index = make()

        def scatter(values, shape, index=index):
            result = np.zeros(shape, values.dtype)
            result[index] = values
            return result

        if make is triangle:  # its index selects from the logical array, not from the packed one
            packed = x[index]
            peers = [partial(x.__getitem__, index), partial(scatter, packed, x.shape)]
        else:
            packed = scatter(x, layout.transformed_shape)
            peers = [partial(scatter, x, packed.shape), partial(packed.__getitem__, index)]
        times = least_seconds([*peers, *engine_calls(layout, x, packed)])
        print_milliseconds(make.__name__.replace("_", " "), times)


def narrow_elements():
    """Words to words. By hand, numpy widens to bytes, transposes twice, and narrows."""
    print_row("\n4 bits, ms", ["copy", "by hand", *ENGINES])
    q = random_array((K, N), "u1") & 15
    layouts = {
        name: ia.Layout(text, q.shape, bits=4, word="int32") for name, (text, *_) in NIBBLES.items()
    }
    for source, target in (
        ("GPTQ", "Marlin"),
        ("AWQ", "Marlin"),
        ("AWQ", "GPTQ"),
        ("bytes", "GPTQ"),
        ("GPTQ", "bytes"),
    ):
        given, expected = to_words(q, source), to_words(q, target)
        if "bytes" in (source, target):
            call = layouts[target].pack if source == "bytes" else layouts[source].unpack
        else:
            call = partial(layouts[source].convert, to=layouts[target])
        ours = [partial(call, given, engine=engine) for engine in ENGINES]
        assert all(np.array_equal(each(), expected) for each in ours)
        peers = [given.copy, lambda x=given, a=source, b=target: to_words(from_words(x, a), b)]
        print_milliseconds(f"{source} to {target}", least_seconds([*peers, *ours], rounds=3))


def to_words(q, name):
    if name == "bytes":
        return q
    _, split, order = NIBBLES[name]
    x = np.ascontiguousarray(q.reshape(split).transpose(order)).reshape(split[0], -1)
    return (x[:, 0::2] | x[:, 1::2] << 4).view(np.int32)


def from_words(words, name):
    if name == "bytes":
        return words
    _, split, order = NIBBLES[name]
    pairs = words.view(np.uint8)
    x = np.stack([pairs & 15, pairs >> 4], -1).reshape([split[axis] for axis in order])
    return x.transpose(np.argsort(order)).reshape(K, N)


def small_arrays():
    x = random_array((32, 32), "f4")
    print()
    for text, (by_hand, _) in {
        "i, j -> j, i": blocked((32, 32), (1, 0)),
        "i, j -> i // 8, j // 8, i % 8, j % 8": blocked((4, 8, 4, 8), (0, 2, 1, 3)),
    }.items():
        layout = ia.Layout(text, x.shape)
        calls = [lambda f=by_hand: f(x), lambda layout=layout: layout.pack(x)]
        theirs, ours = least_seconds(calls, number=2000, rounds=15)
        print(f"32 x 32, {text}: {ours * 1e6:.1f} us, {ours / theirs:.1f} times hand-written numpy")


def scaling():
    for engine in ENGINES:
        arrays = [random_array((batch, 250, 56, 56), "f4") for batch in (16, 160)]
        layout = ia.Layout(WORKLOADS["ragged NCHW16c"][0], ("n", 250, 56, 56))
        calls = [lambda x=x, f=layout.pack, e=engine: f(x, engine=e) for x in arrays]
        small, large = least_seconds(calls)
        print(f"ten times the elements, {engine} engine: {large / small:.1f} times the time")


FIRST_CALLS = """
import sys, time, numpy as np, indexalg as ia
x = np.ones((16, 256, 56, 56), "f4")
layout, start = ia.Layout("n, c, h, w -> n, h, w, c", x.shape), time.perf_counter()
for call in range(100):
    layout.pack(x, engine=sys.argv[1])
    if call in (0, 99):
        print(time.perf_counter() - start)
"""


def first_calls():
    """A rule that looks at one call alone would pick the same engine for both columns."""
    print_row("\nin a new process, ms", ["1 call", "100 calls"])
    for engine in (*ENGINES, "auto"):
        runs = [
            subprocess.check_output([sys.executable, "-c", FIRST_CALLS, engine]) for _ in range(3)
        ]
        print_milliseconds(engine, np.min([list(map(float, run.split())) for run in runs], axis=0))


if __name__ == "__main__":
    large_arrays()
    irregular_maps()
    tables_and_conditions()
    narrow_elements()
    small_arrays()
    scaling()
    first_calls()
