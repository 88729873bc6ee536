"""Reshard a fused QKV weight with grouped heads from 2 ranks to 4: by slices, and in zarr.

The whole weight holds all the rows of Q, then those of K, then those of V. Each rank holds its
share of the three, so a shard is three slices of the whole, and of another sharding too.

It needs the `dask` extra.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr
from dask.diagnostics import ProgressBar

import indexalg as ia

HEADS, KV_HEADS, HEAD_SIZE, HIDDEN = 16, 4, 64, 1024
Q_ROWS, KV_ROWS = HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE
SHAPE = (Q_ROWS + 2 * KV_ROWS, HIDDEN)


def sharded(ranks):
    """From a row and a column of the whole to a rank, a row of its shard and that column."""
    q, kv = Q_ROWS // ranks, KV_ROWS // ranks

    def place(row, column):
        if row < Q_ROWS:
            return [row // q, row % q, column]
        is_v, within = (row - Q_ROWS) // KV_ROWS, (row - Q_ROWS) % KV_ROWS
        return [within // kv, q + is_v * kv + within % kv, column]

    return ia.Layout(place, SHAPE, transformed_shape=(ranks, q + 2 * kv, HIDDEN))


def by_hand(weight, ranks):
    parts = np.split(weight, [Q_ROWS, Q_ROWS + KV_ROWS])
    return np.concatenate([part.reshape(ranks, -1, HIDDEN) for part in parts], axis=1)


def by_copies(shards, old, new):
    """In memory, with nothing but slices. Each pair could as well be a message between ranks."""
    resharded = np.empty(new.transformed_shape, shards.dtype)
    for source, target in old.copies(new):
        print(f"new[{as_text(target)}] = old[{as_text(source)}]")
        resharded[target] = shards[source].reshape(resharded[target].shape)
    return resharded


def as_text(region):
    return ", ".join(f"{s.start}:{s.stop}" + (f":{s.step}" if s.step else "") for s in region)


def main():
    old, new = sharded(2), sharded(4)
    weight = np.random.default_rng(0).random(SHAPE, np.float32)
    assert np.array_equal(by_copies(by_hand(weight, 2), old, new), by_hand(weight, 4))
    chunks = (1, HEAD_SIZE, HIDDEN)  # one head each
    with tempfile.TemporaryDirectory() as folder:
        source = zarr.create_array(Path(folder, "two"), data=by_hand(weight, 2), chunks=chunks)
        target = zarr.create_array(
            Path(folder, "four"), shape=new.transformed_shape, chunks=chunks, dtype=source.dtype
        )
        with ProgressBar(out=sys.stdout):
            old.convert(source, new, out=target)
        assert np.array_equal(target[...], by_hand(weight, 4))


if __name__ == "__main__":
    main()
