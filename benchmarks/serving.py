"""One step of serving, `bind` included, against numpy's own indexing. Each call gets new tables.

    python benchmarks/serving.py [PAGES]

Run it again with ten times as many pages in the pool: neither time nor memory should grow.
"""

import statistics
import sys
import time
import tracemalloc

import numpy as np

import indexalg as ia

COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
WIDTH, ROUNDS = 1024, 31

rng = np.random.default_rng(0)
pool, tokens = np.ones((COUNT, 16, WIDTH), np.int16), np.ones((256, WIDTH), np.int16)
batch = np.ones((64, 256, WIDTH), np.int16)

pages = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
lengths = ia.table("lengths", shape=("B",))
slots = ia.table("slots", shape=("B",), below="16*N", distinct=True)
starts = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
PAGED = "b, t, d -> pages[b, t // 16], t % 16, d", ("B", "16*P", WIDTH)
cache = ia.Layout(*PAGED, assume=[pages])
partial = ia.Layout(*PAGED, where="t < lengths[b]", assume=[pages, lengths])
latest = ia.Layout(
    lambda b, d: [slots[b] // 16, slots[b] % 16, d],
    ("B", WIDTH),
    transformed_shape=("N", 16, WIDTH),
)
ragged = ia.Layout(
    "b, t, d -> starts[b] + t, d",
    ("B", "L", WIDTH),
    where="t < starts[b + 1] - starts[b]",
    transformed_shape=("T", WIDTH),
    assume=[starts],
)


def page_table():
    return rng.choice(COUNT, (32, 32), replace=False)


def with_rubbish():
    table, used = page_table(), rng.integers(1, 513, 32)
    table[16 * np.arange(32) >= used[:, None]] = -1
    return table, used


def read_partial(table, used):
    read = pool[table].reshape(32, -1, WIDTH)
    read[np.arange(512) >= used[:, None]] = 0
    return read


def append(table):
    pool[table // 16, table % 16] = tokens
    return pool


# Each has a function that draws the tables, numpy's step, and ours.
STEPS = {
    "read 32 sequences": (
        lambda: [page_table()],
        lambda table: pool[table].reshape(32, -1, WIDTH),
        lambda table: cache.bind(pages=table, N=COUNT).gather(pool),
    ),
    "the same, with rubbish": (
        with_rubbish,
        read_partial,
        lambda table, used: partial.bind(pages=table, lengths=used).gather(pool),
    ),
    "append 256 tokens": (
        lambda: [rng.choice(16 * COUNT, 256, replace=False)],
        append,
        lambda table: latest.bind(slots=table, N=COUNT).pack(tokens, None, out=pool),
    ),
    "drop a batch's padding": (
        lambda: [np.cumsum([0, *rng.integers(1, 257, 64)])],
        lambda table: batch[np.arange(256) < np.diff(table)[:, None]],
        lambda table: ragged.bind(starts=table, T=int(table[-1])).pack(batch),
    ),
}


def milliseconds(step, tables):
    """Of the processors, so that threads gain nothing."""
    start = time.process_time()
    step(*tables)
    return 1e3 * (time.process_time() - start)


for name, (draw, by_numpy, ours) in STEPS.items():
    tables = draw()
    assert np.array_equal(ours(*tables), by_numpy(*tables))
    times = [[milliseconds(step, draw()) for step in (by_numpy, ours)] for _ in range(ROUNDS)]
    theirs, mine = map(statistics.median, zip(*times))
    tracemalloc.start()
    ours(*tables)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"{name:23} {theirs / mine:.2f} of numpy's speed, {mine:6.3f} ms, {peak:5.2f} MiB")
