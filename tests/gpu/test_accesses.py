"""Vector widths, coalescing and conflicts, against counting and against tensor-layouts."""

import random
from fractions import Fraction

import numpy as np
import pytest

import indexalg as ia
from indexalg import gpu
from indexalg.interop import from_cute
from tests.gpu import by_counting

PLAIN = ia.Layout("i, j -> i, j", (32, 32))
ROWS = ia.Layout("t, v -> t, v", (32, 32))
MEMORIES = [
    "i, j -> i, j",
    "i, j -> j, i",
    "i, j -> 36*i + j",
    "i, j -> 34*j + i + 2",
    "i, j -> i, j ^ i % 8 * 4",
    "i, j -> j // 8, i, j % 8",
    "i, j -> i, (j + 4*i) % 32",
    "i, j -> i if i < 16 else 47 - i, j",
    "i, j -> (2, 0, 3, 1)[j // 8], i, j % 8",
]


def cases(count):
    rng = random.Random(0)
    for _ in range(count):
        memory, itemsize = ia.Layout(rng.choice(MEMORIES), (32, 32)), rng.choice([1, 2, 4, 8, 16])
        threads = by_counting.shuffled_bits(
            rng, (32, 32), rng.choice([1, 4, 16]), rng.randint(4, 6), rng.randrange(2)
        )
        shape = [rng.choice([n, n, n - n // 4]) for n in threads.shape]  # also part of a warp
        yield memory, ia.Layout(threads.index_map, shape), itemsize


@pytest.mark.slow
def test_generated_cases_agree_with_counting():
    seen = set()
    for memory, threads, itemsize in cases(60):
        rows = by_counting.offsets(memory, threads)
        vector = max(
            v for v in (1, 2, 4, 8, 16) if v * itemsize <= 16 and by_counting.is_whole(rows, v)
        )
        assert gpu.vector_width(memory, threads, itemsize) == vector
        wanted = {
            (t // 32, v // vector, offset)
            for t, row in enumerate(rows)
            for v, offset in enumerate(row)
        }
        sectors = {(warp, access, offset * itemsize // 32) for warp, access, offset in wanted}
        share = len(wanted) * itemsize / (32 * len(sectors))
        assert gpu.coalescing(memory, threads, itemsize, vector=vector) == pytest.approx(share)
        for device in ("nvidia", "cdna3"):
            worst = gpu.conflicts(memory, threads, itemsize, vector=vector, device=device)
            assert worst.degree == by_counting.degree(rows, itemsize, vector, device)
            words = {rows[t][worst.value] * itemsize // 4 for t in worst.threads}
            groups = {by_counting.group_of(t, vector * itemsize, device) for t in worst.threads}
            sizes = len(words), len({word % 32 for word in words}), len(groups)
            assert sizes == ((worst.degree, 1, 1) if worst.degree > 1 else (0, 0, 0))
            seen.add((vector, worst.degree))
    assert len(seen) > 12


def test_vector_widths_agree_with_tensor_layouts():
    import tensor_layouts as cute

    rng = random.Random(1)
    for _ in range(40):
        strides = [2**k for k in range(8)]
        kept = rng.randrange(5)
        strides[kept:] = rng.sample(strides[kept:], 8 - kept)
        theirs = cute.Layout(((2,) * 8,), (tuple(strides),))
        if rng.randrange(2):
            theirs = cute.compose(cute.Swizzle(1, kept, 3), cute.Layout(256, 1))
        common = cute.max_common_vector(theirs, cute.Layout(256, 1))
        threads = ia.Layout("t, v -> 16*t + v", (16, 16))
        assert gpu.vector_width(from_cute(str(theirs)), threads, 1) == min(common, 16)


@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize("strides", [(4, 8), (4, 32), (16, 4), (0, 4), (12, 100), (64, 0)])
def test_coalescing_agrees_with_tensor_layouts(strides, itemsize):
    import tensor_layouts as cute
    from tensor_layouts.analysis import coalescing_efficiency

    theirs = cute.Layout(((2, 16), 4), (strides, 1))
    expected = coalescing_efficiency(theirs, element_bytes=itemsize, cache_line_bytes=32)
    share = gpu.coalescing(ia.Layout("x -> x", [4096]), from_cute(str(theirs)), itemsize, vector=4)
    assert share == pytest.approx(expected["efficiency"])


def test_cdna3_serves_lanes_that_are_not_neighbours():
    line = ia.Layout("x -> x", [4096])
    apart = ia.Layout("t, v -> 4*(t ^ t // 16 % 2 * 4) + v", (64, 4))
    assert gpu.conflicts(line, apart, 4, vector=4).degree == 1
    assert gpu.conflicts(line, apart, 4, vector=4, device="cdna3") == (2, 0, (0, 20))


def test_values_that_where_leaves_out_are_idle():
    ragged = ia.Layout("t, v -> t, v", (64, 8), where="t < 3 and v < 4")
    assert gpu.vector_width(PLAIN, ragged, 2) == 4
    assert gpu.conflicts(PLAIN, ragged, 4, vector=4) == (3, 0, (0, 1, 2))
    assert gpu.coalescing(PLAIN, ragged, 4, vector=4) == 0.5
    with pytest.raises(ia.IndexAlgError, match="partly left out"):
        gpu.conflicts(PLAIN, ragged, 2, vector=8)


@pytest.mark.parametrize("call", [gpu.vector_width, gpu.coalescing, gpu.conflicts])
@pytest.mark.parametrize(
    ("memory", "threads", "itemsize", "cause"),
    [
        (
            PLAIN,
            ia.Layout("t, v -> t, v", (33, 2)),
            4,
            r"leaves the tile: thread 32 holds \(32, 0\)",
        ),
        (PLAIN, ia.Layout("t, v -> t, v - 1", (32, 2)), 4, r"leaves the tile.*\(0, -1\)"),
        (PLAIN, ia.Layout("t, v -> t + v", (4, 2)), 4, "rank 1"),
        (PLAIN, ia.Layout("t -> t, 0", [4]), 4, "two indices"),
        (PLAIN, ia.Layout("t, v -> t, v", (0, 2)), 4, "no thread"),
        (PLAIN, ia.Layout("t, v -> 0, 0", (10**9, 10**9)), 4, "limit"),
        (PLAIN, ia.Layout("t, v -> t, v", ("n", 2)), 4, "bind"),
        (PLAIN, "t, v -> t, v", 4, "needs a Layout"),
        (ia.Layout("i, j -> i, j", ("n", 32)), ROWS, 4, "bind"),
        (ia.Layout("i, j -> 2**70 * i + j", (32, 32)), ROWS, 4, "limit of 56 bits"),
        (ia.Layout("i, j -> i, j", (32, 32), where="j <= i"), ROWS, 4, "where= does not store"),
        (ia.Layout("i, j -> i, j", (32, 32), bits=4), ROWS, 1, "bits="),
        (PLAIN, ROWS, 3, "is 3"),
        (PLAIN, ROWS, "float16", "itemsize must be"),
    ],
)
def test_bad_input_is_named(call, memory, threads, itemsize, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        call(memory, threads, itemsize)


@pytest.mark.parametrize("call", [gpu.coalescing, gpu.conflicts])
@pytest.mark.parametrize(
    ("memory", "threads", "vector", "cause"),
    [
        (ia.Layout("i, j -> j, i", (32, 32)), ROWS, 2, "thread 0 .* not contiguous"),
        (ia.Layout("i, j -> 33*i + j", (32, 32)), ROWS, 2, "thread 1 .* not aligned"),
        (PLAIN, ia.Layout("t, v -> t, v", (32, 6)), 4, "6 values"),
        (PLAIN, ROWS, 16, "is 64"),
    ],
)
def test_a_vector_that_is_not_whole_is_named(call, memory, threads, vector, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        call(memory, threads, 4, vector=vector)


def test_an_unknown_device_is_named():
    with pytest.raises(ia.IndexAlgError, match="'nvidia' or 'cdna3', not 'tpu'"):
        gpu.conflicts(PLAIN, ROWS, 4, device="tpu")


@pytest.mark.parametrize("itemsize", [Fraction(1, 2), 0.25, Fraction(1, 8), Fraction(2)])
@pytest.mark.parametrize("pitch", [256, 258, 288, 512])
def test_parts_of_a_byte_and_accesses_of_32_bytes_are_counted(itemsize, pitch):
    memory = ia.Layout(f"i, j -> {pitch}*i + j", (32, 256))
    threads, bits = ia.Layout("t, v -> t, v", (32, 256)), int(8 * itemsize)
    rows = [[pitch * t + v for v in range(256)] for t in range(32)]
    fitting = [2**k for k in range(9) if by_counting.is_whole(rows, 2**k) and bits << k <= 256]
    assert gpu.vector_width(memory, threads, itemsize, limit=32) == fitting[-1]
    for vector in fitting:
        starts = [[row[v] * bits for row in rows] for v in range(0, 256, vector)]
        sectors = sum(len({bit // 256 for bit in access}) for access in starts)
        assert gpu.coalescing(memory, threads, itemsize, vector=vector) == 32 * bits / sectors
        if (width := bits * vector) <= 128:
            lanes = min(32, 1024 // width)
            groups = [each[k : k + lanes] for each in starts for k in range(0, 32, lanes)]
            words = [{(bit + k) // 32 for bit in each for k in range(width)} for each in groups]
            degree = max(np.bincount([word % 32 for word in each]).max() for each in words)
            assert gpu.conflicts(memory, threads, itemsize, vector=vector).degree == degree


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gpu.vector_width(PLAIN, ROWS, 0.75), "1/2, 1/4 or 1/8"),
        (lambda: gpu.vector_width(PLAIN, ROWS, 1.5), "itemsize must be"),
        (lambda: gpu.vector_width(PLAIN, ROWS, 4, limit=64), "limit is"),
        (lambda: gpu.vector_width(PLAIN, ROWS, 4, limit=2), "up to 2"),
        (lambda: gpu.conflicts(PLAIN, ROWS, 0.5, vector=3), "is 3/2"),
        (lambda: gpu.conflicts(PLAIN, ROWS, 4, vector=8), "up to 16"),
        (lambda: gpu.coalescing(PLAIN, ROWS, 8, vector=8), "up to 32"),
    ],
)
def test_a_width_that_no_instruction_has_is_refused(call, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        call()


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_an_itemsize_may_be_computed_from_bits(bits):
    memory, threads = ia.Layout("i, j -> i, j", (32, 32)), ia.Layout("t, v -> t, v", (32, 32))
    assert gpu.vector_width(memory, threads, bits / 8) == 128 // bits
