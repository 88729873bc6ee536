"""Layouts at the edges of what code generation has to get right."""

import functools

import sympy

import indexalg as ia
from tests.codegen.compiled import Case


def _chain(step, count):
    return functools.reduce(ia.IndexMap.then, [ia.IndexMap.parse(step)] * count)


def _case(text, shape, assume=(), **sizes):
    return Case(ia.Layout(text, shape, assume=assume), sizes)


ODD_NAMES = [
    *["int", "new", "catch", "out", "NULL", "I", "linux", "errno", "int64_t", "INT32_MAX", "t0"],
    *["threadIdx", "_Bool", "__x", "\u03bb", "\u03bc", "int_", "i32", "i", "hasattr", "min"],
    *["case0_floordiv32", "case1_floormod64", "_layout_wide", "_layout_min", "_", "restrict"],
]


def odd_names():
    indices = ia.IndexMap(ODD_NAMES, [f"3*{name} + 2" for name in ODD_NAMES])
    sized = ia.Layout(f"j -> (j - {' - '.join(ODD_NAMES)}) % 7", [7])
    comment = sympy.Symbol("*/ #error /*")
    return [
        Case(ia.Layout(indices, [2] * len(ODD_NAMES))),
        Case(sized, {name: k * k - 20 for k, name in enumerate(ODD_NAMES)}),
        Case(ia.Layout(ia.IndexMap([comment], [comment + 1]), [3])),
        Case(ia.Layout(lambda n: [n // 4, n % 4], ["n"]), {"n": 6}),
    ]


def unusual():
    return [
        _case("lambda: []", ()),
        _case("lambda: [2, 0]", ()),
        _case("i -> []", [1]),
        _case("i -> i + 2", [0]),
        _case("i, j -> i, j", [0, 3]),
        _case("i -> (i - 5) // 3 + 2, (i - 5) % 3", [10]),
        _case("i -> (i - 5) // 4 + 2, (i - 5) % 4", [10]),
        _case("i -> i // -3 + 4, -(i % -3)", [10]),
        _case("i -> i // -4 + 4, -(i % -4)", [10]),
        _case("i -> min(i, 3), max(i - 3, 0)", [9]),
        _case("i -> i + 2*max(i - 4, 0)", [9]),
        _case("i, j -> i, (j - 9 ^ i) % 16, i | j, (i - 3 & j - 2) % 5", [7, 16]),
        _case("i, j -> i, j, i*i*j, (j << i) >> j, j % (1 << i), (j - 3) // (i + 1) + 3", [5, 6]),
        _case("i, j -> i, j + i*(i + 1)//2", [5, 6]),
        _case("i, j -> i, j, (i - j) // (2*j - 5) + 5, (i - 3) % (2*j - 5) + 5", [5, 6]),
        Case(ia.Layout("i -> i + 1", [4], transformed_shape=["halo + 5"]), {"halo": 2}),
        _case("i, j -> i*lda + j", ["m", "n"], "lda >= n", m=3, n=4, lda=6),
        _case("i -> (i + shift) % n", ["n"], n=7, shift=-30),
        _case("i -> i // t, i % t", ["n"], ["n <= 100", "t <= 10"], n=23, t=5),
        _case("i -> i >> k, i % (1 << k)", ["n"], "k >= 0", n=23, k=3),
        _case("i -> i, 1000 >> i, (-5 >> i) + 5", [40]),
        _case("i -> i + (1000 >> k)", [4], "k >= 0", k=35),
        _case("i, j -> i, i ^ j", ["m", "n"], m=5, n=3),
        _case("i -> n - 1 - i", ["n"], "n % 2 == 0 or n == 5", n=5),
        Case(ia.Layout(_chain("i -> i % 8 * 8 + i // 8", 30), [64])),
        Case(ia.Layout(_chain("i -> i % 3 * 5 + i // 3", 40), [15])),
        Case(ia.Layout(_chain("i -> (5*i + 3) % 64", 100), [64])),
        Case(ia.Layout(_chain("i, j -> j, (i + j) % 7", 40), [7, 7])),
    ]


def without_inverse():
    """Not injective, undecided, negative, and with no known shape."""
    cases = [
        _case("i, j -> i % 3, (i + j) // 2", [7, 4]),
        _case("i -> (i*i*i + 3*i) % n", ["n"], n=11),
        _case("i -> (i - k) // 3, -i", [9], k=5),
        _case("i, j -> (i*j ^ i) - isqrt(i + j*j)", ["m", "n"], m=6, n=5),
    ]
    return [case._replace(functions=("forward",)) for case in cases]


def large():
    extents = [2**31 - 1, 2**31, 2**31 + 1, 2**32 + 5, 2**62]
    maps = ["i -> i // 3, i % 3", "i -> i // 16, i % 16", "i -> i + 1", "i -> i ^ i >> 3 & 7"]
    return [
        *[_case(text, [extent]) for text in maps for extent in extents],
        _case("i -> i // 2**40, i % 2**40", [100]),
        _case("i -> i // 2**31, i % 2**31", [2**31]),
        _case("i -> i // 4, i % 4", [2**63]),
        _case("i -> 2**63 - 1 - i", [2**63]),
        _case("i -> (i + 2**30) % (2**31 - 1)", [2**31 - 1]),
        _case("i -> (2**62 * i - 7) // 2**63 + 1, i % 2", [9]),
        _case("i -> i * 40503 % 65537", [65537]),
        _case("i -> (6364136223846793005*i + 1) % 1021", [1021]),
        _case("i, j -> i * 2**16 + j", [2**15, 2**16]),
        _case("i, j -> i * 2**16 + j", [2**15 + 1, 2**16]),
        _case("i, j -> i * m + j", ["n", "m"], n=2**31, m=2**31 + 1),
    ]
