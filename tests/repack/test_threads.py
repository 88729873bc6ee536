"""Threads, interrupts, forks and the end of the process."""

import _thread
import os
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import indexalg as ia
from indexalg.repack import threads
from indexalg.repack.engines import compiled_engine
from tests.repack.truth import ENGINES, assert_same, layout_of, random_bytes, scattered

PLENTY = 1 << 30  # bytes, so that work is shared


def output_of(script):
    """`transposes(n)` packs enough for two threads, with a kernel that is new for each `n`."""
    head = """
        import atexit, os, signal, threading, numpy as np, indexalg as ia
        def transposes(n, engine="compiled"):
            x = np.arange(n * 1024).reshape(n, 1024)
            return (ia.Layout("i, j -> j, i", x.shape).pack(x, engine=engine) == x.T).all()
    """
    command = [sys.executable, "-c", textwrap.dedent(head) + textwrap.dedent(script)]
    env = {**os.environ, "INDEXALG_NUM_THREADS": "2"}
    run = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


@pytest.mark.parametrize("engine", ENGINES)
def test_one_layout_from_many_threads(engine):
    layout, start = ia.Layout("i, j -> j // 8, i, j % 8", (203, 1024)), threading.Barrier(6)

    def pack(seed):
        x = random_bytes(layout.shape, "i4", seed)
        start.wait()
        return x, layout.pack(x, engine=engine)

    with ThreadPoolExecutor(6) as pool:
        for x, packed in list(pool.map(pack, range(6))):
            assert_same(packed, scattered(layout, x, 0))


@pytest.mark.parametrize(("setting", "count"), [("1", 1), ("3", 3)])
def test_the_number_of_threads_can_be_set(setting, count, monkeypatch):
    monkeypatch.setenv("INDEXALG_NUM_THREADS", setting)
    together, done = threading.Barrier(count, timeout=30), {}

    def work(numbers):
        if threading.get_ident() not in done:
            together.wait()
        done.setdefault(threading.get_ident(), []).extend(numbers)

    threads.share(work, 10, 8 << 20, threads.thread_limit(8 << 20))
    assert len(done) == count
    assert sorted(number for numbers in done.values() for number in numbers) == list(range(10))


@pytest.mark.parametrize("setting", ["0", "many"])
def test_a_bad_number_of_threads_is_refused(setting, monkeypatch):
    monkeypatch.setenv("INDEXALG_NUM_THREADS", setting)
    with pytest.raises(ia.IndexAlgError, match="INDEXALG_NUM_THREADS"):
        layout_of("transpose").pack(np.zeros((67, 131)))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_the_number_of_threads_follows_the_affinity(monkeypatch):
    monkeypatch.delenv("INDEXALG_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert threads.thread_limit(PLENTY) == 1
    finally:
        os.sched_setaffinity(0, allowed)
    assert threads.thread_limit(PLENTY) == min(len(allowed), 8)


def test_an_interrupt_waits_for_running_work_and_drops_the_rest():
    caller, together, events = threading.get_ident(), threading.Barrier(2, timeout=30), []

    def work(numbers):
        together.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        threading.Event().wait(0.2)
        events.append("finished")

    with pytest.raises(KeyboardInterrupt):
        threads.share(work, 100, PLENTY, 2)
    assert events == ["finished"]


def test_an_error_on_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.on_own_thread(lambda: 1 // 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_process_that_can_start_no_thread_still_packs(engine, monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setenv("INDEXALG_NUM_THREADS", "2")
    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    x = random_bytes((1031, 1024), "i8")
    assert_same(ia.Layout("i, j -> j, i", x.shape).pack(x, engine=engine), x.T)


def test_the_work_of_a_kernel_keeps_its_arrays_alive(monkeypatch):
    kept = []
    monkeypatch.setattr(compiled_engine, "share", lambda work, *_: kept.append(work))
    x = np.zeros((67, 131))
    arrays = [weakref.ref(x), weakref.ref(layout_of("transpose").pack(x, engine="compiled"))]
    del x
    assert kept and all(array() is not None for array in arrays)


@pytest.mark.skipif(sys.platform == "win32", reason="no interval timers")
@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_is_written_after_an_interrupt(engine):
    script = f"""
        layout, x = ia.Layout("i, j -> j, i", (2048, 2048)), np.ones((2048, 2048), "f4")
        out, stopped = layout.pack(x, engine={engine!r}), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for step in range(1, 40):
            try:
                signal.setitimer(signal.ITIMER_REAL, step * 5e-5)
                layout.pack(x, out=out, engine={engine!r})
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                stopped += 1
            out[...] = 0
            threading.Event().wait(0.01)
            assert not out.any()
        print(stopped > 0, transposes(1024))
    """
    assert output_of(script) == ["True", "True"]


@pytest.mark.parametrize("engine", ENGINES)
def test_packing_works_after_the_main_thread_has_ended(engine):
    script = f"""
        late = lambda n: print(transposes(n, {engine!r}))
        atexit.register(late, 1025), atexit.register(late, 1026), atexit.register(late, 1025)
        threading.Thread(target=lambda: (threading.main_thread().join(), late(1025))).start()
    """
    assert output_of(script) == ["True"] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_child_that_is_forked_during_a_compile_can_compile():
    script = """
        from llvmlite import binding
        compiling, parse = threading.Event(), binding.parse_assembly
        def slow_parse(source):
            compiling.set(), threading.Event().wait(0.3)
            return parse(source)
        binding.parse_assembly = slow_parse
        threading.Thread(target=transposes, args=(1024,)).start()
        compiling.wait()
        if not os.fork():
            signal.alarm(30)
            print(transposes(1025), flush=True)
            os._exit(0)
        os.wait()
        print(transposes(1026))
    """
    assert output_of(script) == ["True", "True"]
