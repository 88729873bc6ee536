"""One step of serving a model: append to a paged cache, drop a batch's padding, route to experts.

The layouts are proved once, for every table that keeps its promises. A step only binds its tables.
"""

import numpy as np

import indexalg as ia

PAGE, WIDTH, POOL_PAGES, EXPERTS, CAPACITY = 16, 8, 64, 4, 32

pages = ia.table("pages", shape=("B", "P"), below=POOL_PAGES, distinct=True)
lengths = ia.table("lengths", shape=("B",))
cache = ia.Layout(
    lambda b, t, d: [pages[b, t // PAGE], t % PAGE, d],
    ("B", f"{PAGE}*P", WIDTH),
    where=lambda b, t, d: t < lengths[b],
)

starts = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
ragged = ia.Layout(
    lambda b, t, d: [starts[b] + t, d],
    ("B", "L", WIDTH),
    where=lambda b, t, d: t < starts[b + 1] - starts[b],
    transformed_shape=("T", WIDTH),
)

slots = ia.table("slots", shape=("T",), below=EXPERTS * CAPACITY, distinct=True)
routing = ia.Layout(lambda i, d: [*divmod(slots[i], CAPACITY), d], ("T", WIDTH))


def step(pool, rng):
    counts = rng.integers(1, 2 * PAGE + 1, 3)
    padded = rng.random((3, 2 * PAGE, WIDTH), np.float32)
    is_token = np.arange(2 * PAGE) < counts[:, None]

    # The page table holds -1 past the end of each sequence.
    owned = rng.permutation(POOL_PAGES)[:6].reshape(3, 2)
    table = np.where(PAGE * np.arange(2) < counts[:, None], owned, -1)
    sequences = cache.bind(pages=table, lengths=counts)
    sequences.pack(padded, None, out=pool)
    assert np.array_equal(sequences.gather(pool), padded * is_token[..., None])

    offsets = np.cumsum([0, *counts])
    tokens = ragged.bind(starts=offsets, L=2 * PAGE, T=offsets[-1]).pack(padded)
    assert np.array_equal(tokens, padded[is_token])

    places = rng.permutation(EXPERTS * CAPACITY)[: len(tokens)]
    routed = routing.bind(slots=places)
    by_expert = routed.pack(tokens)
    assert np.array_equal(by_expert[places // CAPACITY, places % CAPACITY], tokens)
    assert np.array_equal(routed.unpack(by_expert), tokens)
    return len(tokens)


def main():
    assert cache.is_injective and ragged.is_injective and routing.is_injective
    pool, rng = np.zeros(cache.transformed_shape, np.float32), np.random.default_rng(0)
    for number in range(3):
        print(f"step {number}: {step(pool, rng)} tokens")


if __name__ == "__main__":
    main()
