"""Sharing the blocks of a copy between threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from indexalg.errors import IndexAlgError

DEFAULT_MOST_THREADS = 8  # about where a copy fills the memory bus
BYTES_PER_THREAD = 2 << 20  # starting a thread takes longer than copying less
BYTES_PER_SHARE = 8 << 20  # a few huge pages, so that threads seldom fault on the same one


def thread_limit(nbytes: int) -> int:
    """The most threads that a call may use to write so many bytes."""
    setting = os.environ.get("INDEXALG_NUM_THREADS")
    if not setting:
        return 1 if nbytes < BYTES_PER_THREAD else min(os.cpu_count() or 1, DEFAULT_MOST_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise IndexAlgError(f"INDEXALG_NUM_THREADS must be a positive integer, not {setting!r}")
    return int(setting)


def share(work: Callable[[range], object], blocks: int, nbytes: int, limit: int) -> None:
    """Call `work` on ranges that make up `range(blocks)`, from at most `limit` threads."""
    count = min(limit, blocks, nbytes // BYTES_PER_THREAD)
    if count <= 1:
        work(range(blocks))
        return
    # Several shares each, so that a thread on a busy processor does not hold up the rest.
    parts = max(count, min(blocks, nbytes // BYTES_PER_SHARE))
    shares = iter([range(blocks * k // parts, blocks * (k + 1) // parts) for k in range(parts)])
    lock = threading.Lock()

    def drain() -> None:
        while True:
            with lock:
                numbers = next(shares, None)
            if numbers is None:
                return
            work(numbers)

    # No pool outlives the call, so a fork never inherits one without its threads.
    with ThreadPoolExecutor(count - 1) as pool:
        others = [pool.submit(drain) for _ in range(count - 1)]
        drain()
        for other in others:
            other.result()
