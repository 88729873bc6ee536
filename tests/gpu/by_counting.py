"""The truth about threads and banks, in plain Python; and thread layouts to ask about."""

import math
from collections import Counter

import numpy as np

import indexalg as ia

QUADS = [(0, 5), (1, 4), (2, 7), (3, 6), (8, 13), (9, 12), (10, 15), (11, 14)]  # AMD's ds_read_b128


def table(layout):
    """`table(layout)[index]` is the tuple of outputs."""
    points = list(np.ndindex(layout.shape))
    outputs = layout.index_map.map_indices(list(np.array(points).T))
    return dict(zip(points, zip(*[each.tolist() for each in outputs])))


def offsets(memory, threads):
    """A list of offsets for each thread."""
    cells, held, shape = table(memory), table(threads), memory.transformed_shape
    strides = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return [
        [sum(map(int.__mul__, cells[held[t, v]], strides)) for v in range(threads.shape[1])]
        for t in range(threads.shape[0])
    ]


def is_whole(rows, vector):
    starts = [(row, v) for row in rows for v in range(0, len(row), vector)]
    return all(
        row[v] % vector == 0 and row[v : v + vector] == [*range(row[v], row[v] + vector)]
        for row, v in starts
    )


def group_of(thread, width, device):
    if device == "cdna3" and width == 16:
        return thread // 64, [thread % 64 // 4 in pair for pair in QUADS].index(True)
    return thread // min(32, 128 // width)


def degree(rows, itemsize, vector, device="nvidia"):
    words = {
        (group_of(t, itemsize * vector, device), v // vector, byte // 4)
        for t, row in enumerate(rows)
        for v, offset in enumerate(row)
        for byte in range(offset * itemsize, (offset + 1) * itemsize, min(itemsize, 4))
    }
    return max(Counter((group, access, word % 32) for group, access, word in words).values())


def copy(shape, vector, threads=128):
    """The threads take the vectors of a row-major tile in turn."""
    threads = math.gcd(threads, math.prod(shape) // vector)
    flat = f"(v // {vector} * {threads} + t) * {vector} + v % {vector}"
    text = f"t, v -> ({flat}) // {shape[1]}, ({flat}) % {shape[1]}"
    return ia.Layout(text, (threads, math.prod(shape) // threads))


def ldmatrix(shape, vector):
    """`ldmatrix.x4`: 16 rows of two vectors, and a warp for each 16 rows."""
    column = f"(v // {vector} * 2 + t // 16 % 2) * {vector} + v % {vector}"
    return ia.Layout(f"t, v -> t // 32 * 16 + t % 16, {column}", (2 * shape[0], shape[1] // 2))


def from_bits(shape, thread_steps, value_steps):
    """Each bit of the thread and of the value xors a step into the row-major position."""

    def position(t, v):
        total = 0
        for number, steps in [(t, thread_steps), (v, value_steps)]:
            for bit, step in enumerate(steps):
                total ^= number // 2**bit % 2 * step
        return [total // shape[1], total % shape[1]]

    return ia.Layout(position, (2 ** len(thread_steps), 2 ** len(value_steps)))


def shuffled_bits(rng, shape, vector, thread_bits, axis=1):
    """A vector along `axis`, and the other bits of the tile dealt at random."""
    inner = [2**k * (1 if axis else shape[1]) for k in range(vector.bit_length() - 1)]
    rest = [2**k for k in range(math.prod(shape).bit_length() - 1) if 2**k not in inner]
    rng.shuffle(rest)
    return from_bits(shape, rest[:thread_bits], inner + rest[thread_bits:])
