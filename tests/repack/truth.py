"""What repacking must give, by a plain scatter that knows nothing of plans."""

import tracemalloc

import numpy as np

import indexalg as ia

ENGINES = ["numpy", "compiled"]

# One map of each kind that the planner or an engine treats in its own way.
KINDS = {
    "identity": (lambda i, j: [i, j], (9, 700)),
    "transpose": (lambda i, j: [j, i], (67, 131)),
    "transpose of crowded rows": (lambda i, j: [j, i], (40, 1024)),
    "ragged tiles": (lambda i, j: [i // 8, j // 32, i % 8, j % 32], (61, 100)),
    "weights": (lambda o, i, k: [o // 16, i // 16, k, i % 16 // 4, o % 16, i % 4], (35, 21, 9)),
    "planes to pixels": (lambda c, p: [p, c], (3, 2001)),
    "turned pixels": (lambda i, j, c: [j, 49 - i, c], (50, 37, 3)),
    "offset split": (lambda i, j: [(i + 3) % 8, j, (i + 3) // 8], (90, 50)),
    "strides and a pitch": (lambda i, j: [i * 151 + 3 * j + 2], (90, 50)),
    "fuse then split": (lambda i, j: [(i * 51 + j) % 8, (i * 51 + j) // 8], (90, 51)),
    "transposed fuse": (lambda i, j: [(j * 90 + i) % 7, (j * 90 + i) // 7], (90, 51)),
    "roll": (lambda i, j: [(i + 37) % 90, (j - 5) % 51], (90, 51)),
    "skew": (lambda i, j: [i + j, j], (90, 51)),
    "rotation": (lambda i, j: [i, (i + j) % 12], (400, 12)),
    "swizzle": (lambda i, j: [i, (j // 8 ^ i % 8) * 8 + j % 8], (45, 128)),
    "ragged swizzle": (lambda i, j: [i, j ^ i % 8], (100, 53)),
    "gray code": (lambda i: [i ^ i >> 1], (5000,)),
    "bit reversal": (lambda i: [sum((i >> k & 1) << 12 - k for k in range(13))], (8192,)),
    "snake": (lambda i, j: [i, j + i % 2 * (50 - 2 * j)], (91, 51)),
    "hash": (lambda i: [i * 1237 % 5003], (4900,)),
    "triangle": (lambda i, j: [(i + j) * (i + j + 1) // 2 + j], (60, 70)),
    "varying divisor": (lambda i, j: [i, (j - 30) // (i + 1) + 30, (j - 30) % (i + 1)], (9, 60)),
}  # fmt: skip


def layout_of(kind):
    return ia.Layout(*KINDS[kind])


def cells_of(layout):
    cells = layout.index_map.map_indices(list(np.indices(layout.shape)))
    return tuple(np.broadcast_to(axis, layout.shape) for axis in cells)


def scattered(layout, array, pad):
    packed = np.empty(layout.transformed_shape, array.dtype)
    packed[...] = pad
    packed[(np.newaxis, ...)][(np.zeros(layout.shape, int), *cells_of(layout))] = array
    return packed


def in_words(cells, bits, word):
    digits = (cells.astype(np.int64)[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    stream = digits.reshape(*cells.shape[:-1], cells.shape[-1] * bits)
    tail = -stream.shape[-1] % (8 * np.dtype(word).itemsize)
    stream = np.pad(stream, [(0, 0)] * (cells.ndim - 1) + [(0, tail)])
    return np.ascontiguousarray(np.packbits(stream, -1, "little")).view(word)


def codes(shape, bits, dtype="u1"):
    least = -(1 << bits - 1) if np.dtype(dtype).kind == "i" else 0
    return np.random.default_rng(0).integers(least, least + (1 << bits), shape).astype(dtype)


def by_hand(layout, x, bits, word="uint8", pad=0):
    offset = 1 << bits - 1 if layout.codes == "offset" else 0
    return in_words(scattered(layout, x.astype(np.int64), pad) + offset, bits, word)


def random_bytes(shape, dtype, seed=0):
    """Every bit pattern, signalling NaNs too, so that a move through a float would show."""
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()
