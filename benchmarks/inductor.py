"""Time the kernels of `torch.compile` with `interop.inductor()` and without it, in one run.

Needs the `bench` extra and g++. A block is a few views around some arithmetic, as models have them.
Each compile is in a new process with empty caches, so that neither side finds the other's work.
Every kernel's result is compared with eager PyTorch's.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import time
import timeit

import torch
from torch._inductor.utils import fresh_cache
from torch.nn import functional

from indexalg import interop


def video_windows(x):
    b, d, h, w, c = x.shape
    y = x.view(b, d // 2, 2, h // 4, 4, w // 4, 4, c).permute(0, 1, 3, 5, 2, 4, 6, 7)
    y = y.reshape(-1, 32, c).relu().view(b, d // 2, h // 4, w // 4, 2, 4, 4, c)
    return y.permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(x.shape) + x


def padded_windows(x):
    b, h, w, c = x.shape
    padded = functional.pad(x, (0, 0, 0, -w % 4, 0, -h % 4))
    rows, columns = padded.shape[1] // 4, padded.shape[2] // 4
    y = padded.view(b, rows, 4, columns, 4, c).transpose(2, 3).reshape(-1, 16, c).relu()
    y = y.view(b, rows, columns, 4, 4, c).transpose(2, 3).reshape(padded.shape)
    return y[:, :h, :w] + x


def pixel_unshuffle(x):
    return functional.pixel_unshuffle(x, 2).relu().reshape(x.shape) + x


def split_heads(x):
    b, s, e = x.shape
    q, k, v = x.view(b, s, 3, 4, e // 12).permute(2, 0, 3, 1, 4).reshape(3, b * 4, s, -1)
    return (q * k + v).view(b, 4, s, -1).transpose(1, 2).reshape(b, s, -1) + 1


def shuffled_norm(x):
    b, c, h, w = x.shape
    y = x.view(b, 4, c // 4, h, w).transpose(1, 2).reshape(b, c, h * w)
    y = y - y.mean(-1, keepdim=True)
    return y.view(b, c // 4, 4, h, w).transpose(1, 2).reshape(x.shape) + x


def upsampled(x):
    b, c, h, w = x.shape
    y = x.flip(3)[:, :, :, None, :, None].expand(b, c, h, 2, w, 2).reshape(b, c, 2 * h, 2 * w)
    return y.relu().permute(0, 2, 3, 1).reshape(b, -1) + 1


def softmax(x):
    return x.softmax(-1) + x


SHAPES = {
    video_windows: (2, 8, 32, 24, 48),
    padded_windows: (2, 54, 45, 96),
    pixel_unshuffle: (2, 16, 128, 96),
    split_heads: (2, 256, 768),
    shuffled_norm: (2, 64, 56, 48),
    upsampled: (2, 32, 56, 48),
    softmax: (4, 256, 512),
}


def measure(block, is_dynamic, is_hooked):
    """Seconds for a call, and the processor time that Python took to compile it."""
    torch.compiler.reset()
    x, compiled = torch.randn(SHAPES[block]), torch.compile(block, dynamic=is_dynamic)
    with interop.inductor() if is_hooked else contextlib.nullcontext(), fresh_cache():
        start = time.process_time()
        result = compiled(x)
        compiling = time.process_time() - start
    torch.testing.assert_close(result, block(x), atol=1e-4, rtol=1e-4)
    return min(timeit.repeat(lambda: compiled(x), number=1, repeat=50)), compiling


def in_new_process(*arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measure, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", choices=["dynamic", "static"])
    is_dynamic = parser.parse_args().sizes == "dynamic"
    torch.set_num_threads(1)
    torch._inductor.config.compile_threads = 1  # noqa: SLF001 (it has no public name)
    measure(softmax, is_dynamic, is_hooked=True)  # loads the compiler, for both sides
    print("| block | ms, Inductor | ms, with indexalg | times as fast | compiling, times as long |")
    print("| --- | --- | --- | --- | --- |")
    gains, costs = [], []
    for block in SHAPES:
        (stock, stock_compiling), (ours, compiling) = (
            in_new_process(block, is_dynamic, is_hooked) for is_hooked in (False, True)
        )
        gains.append(stock / ours)
        costs.append(compiling / stock_compiling)
        times = f"{stock * 1e3:.2f} | {ours * 1e3:.2f}"
        print(f"| {block.__name__} | {times} | {gains[-1]:.1f} | {costs[-1]:.2f} |", flush=True)
    gain, cost = map(statistics.geometric_mean, (gains, costs))
    print(f"| geometric mean | | | {gain:.2f} | {cost:.2f} |")


if __name__ == "__main__":
    main()
