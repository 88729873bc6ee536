"""Write loop nests beside isl, and time emitted C packers beside numpy, in one run.

python benchmarks/loops.py

Needs the `bench` extra and `cc`. A nest is *tight* if it visits the right indices in order, and its
empty loops and failed tests are at most a tenth of its visits, and twenty more.
"""

import argparse
import collections
import ctypes
import itertools
import random
import re
import statistics
import subprocess
import tempfile
import time

import islpy
import numpy as np

import indexalg as ia

WARM_UP = 20
SIZES = {"n": 37, "m": 42, "t": 5, "w": 3}
DOMAINS = ["0 <= i", "j <= i", "i + j < n", "-3 <= i - j <= 2", "i - w < j <= i", "(i + j) % 2 = 0"]
PACKERS = {  # the map, the shape, the dtype; and numpy's split and order
    "transpose": ("i, j -> j, i", (4096, 4096), "f4", (4096, 4096), (1, 0)),
    "tiles": (
        "i, j -> i // 32, j // 32, i % 32, j % 32",
        (4096, 4096),
        "f4",
        (128, 32, 128, 32),
        (0, 2, 1, 3),
    ),
    "NHWC": ("n, c, p -> n, p, c", (16, 256, 3136), "f4", (16, 256, 3136), (0, 2, 1)),
    "NCHW16c": (
        "n, c, p -> n, c // 16, p, c % 16",
        (16, 256, 3136),
        "f4",
        (16, 16, 16, 3136),
        (0, 1, 3, 2),
    ),
    "VNNI pairs": ("k, n -> k // 2, n, k % 2", (8192, 4096), "i2", (4096, 2, 4096), (0, 2, 1)),
    "RGB": ("n, c, p -> n, p, c", (16, 3, 1 << 20), "u1", (16, 3, 1 << 20), (0, 2, 1)),
}


def schedules(count, seed):
    """The outputs, in Python's spelling and isl's, and a condition. Some have the tile `t`."""
    rng, cases = random.Random(seed), {}
    while len(cases) < count:
        axes = [("i", "i"), ("j", "j")]
        for _ in range(rng.randint(1, 3)):
            rng.shuffle(axes)
            (x, isl_x), (y, isl_y), k = axes.pop(), axes[0], rng.choice([4, 4, 8, 8, 16, "t"])
            tiled = [
                (f"({x} // {k})", f"floor({isl_x} / {k})"),
                (f"({x} % {k})", f"({isl_x} % {k})"),
            ]
            others = ["({} + {})", "(2*{} + {})", "(3*{})", "({} + 2)"]
            form = rng.choice(others)
            axes += rng.choice([tiled, [(form.format(x, y), form.format(isl_x, isl_y))]])
        rng.shuffle(axes)
        cases[(*map(", ".join, zip(*axes)), rng.choice(DOMAINS))] = None
    return list(cases)


def by_indexalg(outputs, _, where):
    where = where.replace(" = ", " == ")
    return str(ia.Layout(f"i, j -> {outputs}", ("n", "m"), where=where, assume="w >= 1").loops())


def by_isl(_, outputs, where):
    domain = f"0 <= i < n and 0 <= j < m and {where}"
    schedule = islpy.UnionMap(f"[n, m, w] -> {{ body[i, j] -> [{outputs}] : {domain} }}")
    build = islpy.AstBuild.from_context(islpy.Set("[n, m, w] -> { : n > 0 and m > 0 and w > 0 }"))
    return build.node_from_schedule_map(schedule).to_C_str()


def counted_in_c(source, folder):
    """isl's visits, and its waste. An empty loop counts as a failed test."""
    source = re.sub(r"for \(int (\w+) = (.*); (.*); (.*)\)", r"LOOP(\1, (\2), (\3), (\4))", source)
    program = f"""#include <stdio.h>
        #define min(a, b) ((a) < (b) ? (a) : (b))
        #define max(a, b) ((a) < (b) ? (b) : (a))
        #define floord(a, b) (((a) - ((a) % (b) + (b)) % (b)) / (b))
        #define LOOP(x, at, test, next) for (int x = at, any = tested(test); any && test; next)
        #define if(test) if (tested(test))
        #define body(i, j) printf("%d %d ", i, j)
        int waste, {", ".join(f"{name} = {value}" for name, value in SIZES.items())};
        int tested(int holds) {{ waste += !holds; return holds; }}
        int main(void) {{ {source} printf("%d", waste); }}"""
    subprocess.run(["cc", "-xc", "-", "-o", f"{folder}/run"], input=program, text=True, check=True)
    *numbers, waste = map(int, subprocess.check_output([f"{folder}/run"]).split())
    return list(zip(numbers[::2], numbers[1::2])), waste


def counted_in_python(source):
    visits, failures = [], []

    def tested(value):
        failures.append(not value)
        return value

    calls = {"body": lambda *x: visits.append(x), "range": lambda *ends: tested(range(*ends))}
    exec(re.sub(r"if (.*):\n", r"if tested(\1):\n", source), {**SIZES, **calls, "tested": tested})
    return visits, sum(failures)


def verdict(case, visits, waste):
    cell, is_stored = (
        eval(f"lambda i, j: ({x})", dict(SIZES)) for x in (case[0], case[2].replace(" = ", " == "))
    )
    points = itertools.product(range(SIZES["n"]), range(SIZES["m"]))
    if visits != sorted([x for x in points if is_stored(*x)], key=lambda x: cell(*x)):
        return "wrong"
    return "tight" if waste <= len(visits) // 10 + 20 else "loose"


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compare_loops(cases, folder):
    ours, theirs, pairs = collections.Counter(), collections.Counter(), []
    for case in cases:
        source, seconds = timed(by_indexalg, *case)
        ours[verdict(case, *counted_in_python(source))] += 1
        if re.search(r"\bt\b", case[0]):
            theirs["cannot say"] += 1
            continue
        source, isl_seconds = timed(by_isl, *case)
        theirs[verdict(case, *counted_in_c(source, folder))] += 1
        pairs.append((isl_seconds, seconds))
    isl_ms, our_ms = (1e3 * statistics.median(column) for column in zip(*pairs[WARM_UP:]))
    ratio = statistics.geometric_mean([a / b for a, b in pairs[WARM_UP:]])
    print(f"indexalg: {dict(ours)}, median {our_ms:.1f} ms")
    print(f"isl: {dict(theirs)}, median {isl_ms:.1f} ms")
    print(f"{ratio:.2f} times as fast as isl (geometric mean)")


def compare_packer(name, folder):
    text, shape, dtype, split, order = PACKERS[name]
    layout, x = (
        ia.Layout(text, shape),
        np.random.default_rng(0).integers(0, 99, shape, "i1").astype(dtype),
    )
    source = ia.emit(layout, "c", functions=["pack"], dtype=dtype)
    source += "void run(const void *x, void *y) { layout_pack(x, y, 0); }"
    command = [
        "cc",
        "-xc",
        "-",
        "-O3",
        "-march=native",
        "-shared",
        "-fPIC",
        "-o",
        f"{folder}/{name}",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    run = ctypes.CDLL(f"{folder}/{name}").run

    def in_c():
        y = np.empty(layout.transformed_shape, dtype)
        run(x.ctypes, y.ctypes)
        return y

    def by_hand():
        return np.ascontiguousarray(x.reshape(split).transpose(order))

    assert np.array_equal(in_c().ravel(), by_hand().ravel())
    hand, ours = (1e3 * min(timed(f)[1] for _ in range(5)) for f in (by_hand, in_c))
    print(f"{name:10} ms: numpy {hand:5.1f}  C {ours:5.1f}")
    return hand / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="of schedules")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_loops(schedules(options.count, options.seed), folder)
        ratios = [compare_packer(name, folder) for name in PACKERS]
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    print(f"{mean:.2f} times as fast as numpy (geometric mean), at worst {worst:.2f}")


if __name__ == "__main__":
    main()
