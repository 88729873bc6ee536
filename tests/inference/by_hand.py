"""Packers as people write them, with reshapes, tables and shifts. They do not use the library."""

import itertools

import numpy as np


def in_words(cells, bits=4, word="int32"):
    """Each row of the last axis as one string of bits, cut into words."""
    stream = cells.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    stream = stream.reshape(*cells.shape[:-1], -1)
    spare = -stream.shape[-1] % (8 * np.dtype(word).itemsize)
    stream = np.pad(stream, [(0, 0)] * (cells.ndim - 1) + [(0, spare)])
    return np.ascontiguousarray(np.packbits(stream, -1, "little")).view(word)


def gptq(q):
    q = q.astype(np.uint32)
    return sum(q[k::8] << 4 * k for k in range(8)).view(np.int32)


def awq(q):
    q = q.astype(np.uint32)
    return sum(q[:, n::8] << 4 * k for k, n in enumerate([0, 2, 4, 6, 1, 3, 5, 7])).view(np.int32)


def marlin(q):
    """Each of 32 threads has a word of each 16 by 16 block in a tile of four blocks."""
    nibbles = [(0, 0), (8, 0), (0, 8), (8, 8), (1, 0), (9, 0), (1, 8), (9, 8)]
    order = [
        (thread % 4 * 2 + down) * 64 + 16 * block + thread // 4 + across
        for thread, block, (down, across) in itertools.product(range(32), range(4), nibbles)
    ]
    tiles = q.reshape(len(q) // 16, 16, -1, 64).swapaxes(1, 2).reshape(len(q) // 16, -1, 1024)
    return in_words(tiles[..., order].reshape(len(tiles), -1))


def q4_0(q):
    """With zeros for the two bytes of each block's scale."""
    blocks = q.astype(np.uint8).reshape(len(q), -1, 2, 16)
    pairs = blocks[:, :, 0] | blocks[:, :, 1] << 4
    return np.pad(pairs, ((0, 0), (0, 0), (2, 0))).reshape(len(q), -1)
