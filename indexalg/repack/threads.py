"""Work on other threads, all of which is over when the call returns or is interrupted.

After Ctrl-C, a call finishes the blocks or the compilation in progress, and a fork waits for a
compilation. Packing also works from `atexit`, from a thread that outlives the main one, in a forked
child, and where no thread can be started.
"""

from __future__ import annotations

import _thread
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import TypeVar

from indexalg.errors import IndexAlgError

DEFAULT_MOST_THREADS = 8  # about where a copy fills the memory bus
BYTES_PER_THREAD = 2 << 20  # starting a thread takes longer than copying less
BYTES_PER_SHARE = 8 << 20  # a few huge pages, so that threads seldom fault on the same one

_T = TypeVar("_T")


def thread_limit(nbytes: int) -> int:
    """The most threads that a call may use to write so many bytes."""
    setting = os.environ.get("INDEXALG_NUM_THREADS")
    if not setting:
        return 1 if nbytes < BYTES_PER_THREAD else min(_usable_processors(), DEFAULT_MOST_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise IndexAlgError(f"INDEXALG_NUM_THREADS must be a positive integer, not {setting!r}")
    return int(setting)


def _usable_processors() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS and Windows lack it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share(work: Callable[[range], object], blocks: int, nbytes: int, limit: int) -> None:
    """Call `work` on ranges that make up `range(blocks)`, from at most `limit` threads.

    `work` must hold a reference to each array that it touches.
    """
    count = min(limit, blocks, nbytes // BYTES_PER_THREAD)
    if count <= 1:
        work(range(blocks))
        return
    tasks = [functools.partial(work, numbers) for numbers in _shares(blocks, nbytes, count)]
    _Team(tasks).run(workers=count - 1, take_part=True)


def _shares(blocks: int, nbytes: int, threads: int) -> Iterator[range]:
    """Several for each thread, and smaller ones at the end, so that all threads finish together."""
    least, most = [max(1, blocks * size // nbytes) for size in (BYTES_PER_THREAD, BYTES_PER_SHARE)]
    start = 0
    while start < blocks:
        length = min(most, max(least, (blocks - start) // (2 * threads)))
        yield range(start, min(start + length, blocks))
        start += length


def on_own_thread(function: Callable[[], _T]) -> _T:
    """`function()`, out of reach of this thread's signal handlers and thread-local state."""
    results: list[_T] = []
    _Team([lambda: results.append(function())]).run(workers=1, take_part=False)
    return results[0]


class _Team:
    """Threads that take tasks from one queue. None is kept, so a fork inherits no dead pool.

    It uses only primitives that are written in C. An interrupt can break `Thread.start` and
    `Thread.join` halfway, and an executor refuses to work once the main thread has ended.
    """

    def __init__(self, tasks: Iterable[Callable[[], object]]) -> None:
        self._tasks = deque(tasks)
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def run(self, workers: int, take_part: bool) -> None:
        locks = [threading.Lock() for _ in range(workers)]
        try:
            started = sum([self._start(lock) for lock in locks])
            if take_part or not started:
                self._drain()
            for _ in range(started):
                if (error := self._outcomes.get()) is not None:
                    raise error
        except BaseException:
            while not self._cancel(locks):
                pass
            raise

    def _start(self, lock: threading.Lock) -> bool:
        if sys.is_finalizing():  # a new thread would never run
            return False
        try:
            _thread.start_new_thread(self._work, (lock,))
        except RuntimeError:  # the process is at its limit of threads, or is exiting
            return False
        return True

    def _work(self, lock: threading.Lock) -> None:
        try:
            with lock:
                self._drain()
        except BaseException as error:
            self._tasks.clear()
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)

    def _drain(self) -> None:
        while True:
            try:
                task = self._tasks.popleft()
            except IndexError:
                return
            task()

    def _cancel(self, locks: list[threading.Lock]) -> bool:
        """Drop the waiting tasks and wait for the running ones. False if interrupted again."""
        try:
            self._tasks.clear()
            for lock in locks:
                with lock:  # a worker holds its lock while it runs tasks
                    pass
        except KeyboardInterrupt:
            return False
        return True
