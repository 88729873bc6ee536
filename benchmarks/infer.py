"""Time `infer` on a layer of 4096 by 11008 weights, and at every size, beside its packer."""

import time

import numpy as np

import indexalg as ia

SHAPE = (4096, 11008)
ORDER = np.random.default_rng(0).permutation(SHAPE[0])


def tiles(x):
    return x.reshape(len(x) // 16, 16, x.shape[1] // 64, 64).swapaxes(1, 2).copy()


def gptq(q):
    pairs = q[::2] | q[1::2] << 4
    words = pairs.reshape(len(q) // 8, 4, q.shape[1]).swapaxes(1, 2).copy()
    return words.reshape(len(words), -1).view(np.int32)


CASES = {
    "tiles of int64": (tiles, {}),
    "GPTQ": (gptq, {"dtype": "uint8", "bits": 4}),
    "GPTQ with act-order": (lambda q: gptq(q[ORDER]), {"dtype": "uint8", "bits": 4}),
    "tiles, at every size": (tiles, {"shape": ("N", "K")}),
    "GPTQ, at every size": (gptq, {"shape": ("K", "N"), "dtype": "uint8", "bits": 4}),
}


def measure(packer, options):
    calls = []

    def timed(array):
        start = time.perf_counter()
        result = packer(array)
        calls.append(time.perf_counter() - start)
        return result

    start = time.perf_counter()
    ia.infer(timed, **{"shape": SHAPE} | options)
    return f"{time.perf_counter() - start:.1f} | {sum(calls):.1f} | {len(calls)}"


if __name__ == "__main__":
    print("| packer | seconds | of which in the packer | calls |\n| --- | --- | --- | --- |")
    for name, case in CASES.items():
        print(f"| {name} | {measure(*case)} |")
