"""Code at the largest sizes that it allows, where the sanitizer would see an overflow."""

import itertools
import math
import random
import subprocess

import numpy as np
import pytest

import indexalg as ia
from indexalg.algebra.domain.widths import Ceilings, is_proved_to_fit
from indexalg.expr.printing import expr_text
from indexalg.layout import analysis_of
from tests.codegen.compiled import Case, check_c, python_functions, run_c
from tests.codegen.in_triton import check_triton

MOST = 2**31 - 1
_ROWS = "min(M - p // (G*N) * G, G)"
GROUPED = f"p -> p // (G*N) * G + p % {_ROWS}, p % (G*N) // {_ROWS}"
# The map, its shape, the assumptions, and sizes at their edge.
NARROW = [
    (
        "p -> p // (G*N) * G + p % G, p % (G*N) // G",
        ["Q*G*N"],
        ["Q*G*N < 2**31"],
        [{"G": MOST, "N": 1, "Q": 1}, {"G": 1290, "N": 1290, "Q": 1290}],
    ),
    (
        "i, j -> i*lda + j",
        ["m", "n"],
        ["lda >= n", "m*lda < 2**31"],
        [{"lda": MOST, "m": 1, "n": MOST}, {"lda": 46341, "m": 46340, "n": 46000}],
    ),
    (
        "m, k -> m // 128 * ((K + 3) // 4) + k // 4, m % 32, m % 128 // 32 * 4 + k % 4",
        ["M", "K"],
        ["M*K < 2**24"],
        [{"K": 2**24 - 1, "M": 1}, {"K": 1, "M": 2**24 - 1}],
    ),
    (
        "i, j -> (i // 8 * (n // b) + j // b) * 8*b + i % 8 * b + j % b",
        ["m", "n"],
        ["m*n < 2**31", "m % 8 == 0", "n % b == 0"],
        [{"b": 2**28 - 1, "m": 8, "n": 2**28 - 1}, {"b": 5, "m": 46336, "n": 46345}],
    ),
    (GROUPED, ["M*N"], ["M*N < 2**30", "G <= M"], [{"G": 63, "M": 32767, "N": 32769}]),
]


def widths(layout):
    """Of each function that computes anything."""
    source = ia.emit(layout, "triton")
    return {width for width in (32, 64) if f"tl.int{width}" in source}


def test_assumptions_on_products_prove_32_bits(tmp_path):
    cases = []
    for text, shape, assume, edges in NARROW:
        layout = ia.Layout(text, shape, assume=assume)
        assert widths(layout) == {32}, text
        cases += [Case(layout, sizes) for sizes in edges]
    check_c(cases, tmp_path)


# Each result fits 32 bits, or nearly, but something on the way does not.
WIDE = [
    ("i, j -> i*n + j", ["m", "n"], ["m*n <= 2**31"], {"m": 1, "n": 2**31}),
    ("i -> i // t, i % t", ["n"], ["n < 2**31", "t <= n"], {"n": MOST, "t": MOST - 1}),
    ("i -> i // (a*b), i % (a*b)", ["n"], ["a + b + n < 2**31"], {"a": 2**20, "b": 2**20, "n": 9}),
    (
        "i -> i, a*b*i",
        ["n"],
        ["a*b*(n - 1) < 2**31", "1 <= a < 2**21", "1 <= b < 2**21", "n < 9"],
        {"a": 2**20, "b": 2**20, "n": 1},
    ),
    ("i -> (i + n // 2) % n", ["n"], ["n < 2**31"], {"n": MOST}),
    ("i -> i, (i + k) // 2 + 2**30", ["n"], ["n < 2**31", "-n <= k <= n"], {"k": MOST, "n": MOST}),
]


def wide_cases():
    return [Case(ia.Layout(t, shape, assume=a), sizes) for t, shape, a, sizes in WIDE]


def test_what_may_overflow_on_the_way_keeps_64_bits(tmp_path):
    cases = wide_cases()
    assert [case for case in cases if 64 not in widths(case.layout)] == []
    check_c(cases, tmp_path)


def test_triton_widens_its_32_bit_arguments(tmp_path):
    for case in wide_cases():
        check_triton(case, tmp_path)


@pytest.mark.parametrize("language", ["c", "triton"])
def test_an_assumption_can_prove_64_bits(language):
    text, caps = "i, j -> i*n + j", ["m < 2**40", "n < 2**40"]
    with pytest.raises(ia.IndexAlgError, match="does not fit 64 bits"):
        ia.emit(ia.Layout(text, ["m", "n"], assume=caps), language)
    assert "n*i + j" in ia.emit(
        ia.Layout(text, ["m", "n"], assume=[*caps, "m*n < 2**63"]), language
    )


# Each passes 64 bits on the way, for arrays that can exist.
PRODUCTS = [
    ("i * 2654435761 % n", {"n": 2**33 + 1}),
    ("i * 2654435761 % n", {"n": 2**56 - 5}),
    ("i * 2654435761 % 2**32 >> 20", {"n": 2**40}),
    ("(7*i**3 - 6364136223846793005*i + 5) % n", {"n": 2**55 + 3}),
    ("(a*i + b) % n", {"a": -(2**63) + 25, "b": 2**63 - 1, "n": 2**56 - 1}),
    ("i * 2654435761 % n, i * 2246822519 % n", {"n": 2**40 + 1}),
    ("i * p // n", {"n": 2**56 - 3, "p": 2**55 + 12345}),
    ("(7 - i*p) // (n + 1)", {"n": 2**40 + 1, "p": 2**50 - 1}),
    ("i ^ i >> k, i % (1 << k) % 7", {"k": 70, "n": 2**40}),
]


def product_cases():
    layouts = [ia.Layout(f"i -> {text}", ["n"]) for text, _ in PRODUCTS]
    cases = [Case(layout, sizes) for layout, (_, sizes) in zip(layouts, PRODUCTS)]
    cases.append(Case(ia.Layout("i -> i * 2654435761 % (2**33 + 1)", [2**33 + 1])))
    return [case._replace(functions=("forward",)) for case in cases]


def test_a_product_under_a_division_may_pass_64_bits_in_c(tmp_path):
    check_c(product_cases(), tmp_path)


def test_a_product_under_a_division_may_pass_64_bits_in_triton(tmp_path):
    for case in product_cases():
        check_triton(case, tmp_path)


def test_c_stops_at_sizes_that_would_overflow(tmp_path):
    roots = ia.emit(ia.Layout("i -> isqrt(i*i + i)", ["n"]), "c", functions=["forward"])
    layout = ia.Layout("i -> i, k*k*i % 3", ["n"])
    packer = ia.emit(layout, "c", functions=["pack"], dtype="int8")
    loops = ia.emit(
        ia.Layout("i -> (i + k*k) % n", ["n"]).loops(),
        "c",
        body='printf("%d", (int)i);',
    )
    for header, statements, printed in [
        (roots, 'int64_t x; layout_forward(k - 1, k, &x); printf("%d", (int)x);', "1073741823"),
        (packer, 'int8_t x[] = {7, 8}, y[6]; layout_pack(x, y, 0, k, 2); printf("%d", y[4]);', "8"),
        ("", f"int n = 2; {loops}", "01"),
    ]:
        assert run_c(header, ["int64_t k = 1 << 30;", statements], tmp_path) == printed
        with pytest.raises(subprocess.CalledProcessError) as stopped:
            run_c(header, ["int64_t k = 1LL << 32;", statements], tmp_path)
        assert stopped.value.returncode < 0  # by a signal, and not by the sanitizer


def test_triton_asks_for_a_bound_where_it_would_overflow():
    def source(assume):
        layout = ia.Layout("i -> isqrt(i*i + i)", ["n"], assume=assume)
        return ia.emit(layout, "triton", functions=["forward"])

    with pytest.raises(ia.IndexAlgError, match=r"can reach n\*\*2.*assume="):
        source(())
    assert "i + i*i" in source("n < 2**31")


@pytest.mark.parametrize(
    ("text", "shape", "where"),
    [
        ("n, c, h, w -> n, c // b, h, w, c % b", ["N", "C", "H", "W"], None),
        ("i, j -> (i // a * ((n + b - 1) // b) + j // b) * a*b + i % a * b + j % b", "mn", None),
        ("i, j -> n*i - i*(i + 1)//2 + j", "nn", "j >= i"),
        ("i -> (i + shift) % n", "n", None),
        (GROUPED, ["M*N"], None),
    ],
)
def test_a_layout_that_fits_with_its_arrays_needs_no_check(text, shape, where):
    layout = ia.Layout(text, list(shape), where=where)
    source = ia.emit(layout, "c", functions=["forward", "inverse", "is_padding", "pack"])
    assert "double" not in source


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "int64", "uint64"])
def test_python_never_wraps_around_on_tensors(dtype):
    import torch

    layout = ia.Layout("i -> i * 2654435761 % n", ["n"])
    (forward,) = python_functions(layout, functions=["forward"])
    indices = torch.tensor([0, 3, 255]).to(getattr(torch, dtype))
    for n in (2**31 + 11, torch.tensor(1000, dtype=torch.int16)):
        assert forward(indices, n)[0].tolist() == [i * 2654435761 % int(n) for i in (0, 3, 255)]
    with pytest.raises(OverflowError, match="use numpy"):
        forward(indices, 2**33 + 1)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_python_never_wraps_around_where_a_library_has_only_32_bits():
    import jax.numpy as jnp

    (forward,) = python_functions(ia.Layout("i -> 1000*i", ["n"]), functions=["forward"])
    assert forward(jnp.asarray(np.int8([100])), 101)[0].tolist() == [100_000]
    with pytest.raises(OverflowError, match="int32"):
        forward(jnp.asarray([2**22]), 2**22 + 1)


def test_no_value_is_over_its_ceiling():
    rng = random.Random(0)
    forms = ["{} - {}", "{} * {}", "{} ^ {}", "min({}, {})", "{} if i < 2 else {}", "1 << {} % n"]
    forms += ["{} // (n + 1)", "{} * {} // (2*t)", "t * ({} // t)", "{} % t", "isqrt(abs({}))"]

    def drawn(depth):
        if not depth:
            return rng.choice(["i", "i", "n", "k", "5", "-3"])
        return f"({rng.choice(forms).format(drawn(depth - 1), drawn(depth - 1))})"

    for text in [drawn(2) for _ in range(60)]:
        analysis = analysis_of(ia.Layout(f"i -> {text}", ["n"]))
        ceiling = expr_text(Ceilings(analysis.domain).of(*analysis.outputs))
        for n, k, t in itertools.product((1, 2, 7), (-6, 0, 5), (1, 4)):
            known = {"n": n, "k": k, "t": t, "isqrt": math.isqrt}
            most = max(abs(eval(text, {"i": i, **known})) for i in range(n))
            assert most <= eval(ceiling, known), (text, known)


def test_what_is_proved_to_fit_does_at_every_point():
    """In 8 bits, where all sizes with `n*m <= 64` can be listed."""
    rng, outcomes = random.Random(0), set()
    terms = ["i*m", "j", "i", "j*n", "n*m", "i*j", "i*i", "i // 4 * m", "abs(n - m)*i", "(i ^ j)"]
    for _ in range(40):
        chosen = rng.sample(terms, rng.randint(2, 3))
        total = " + ".join(f"{rng.choice((1, 1, 2, -1))}*{term}" for term in chosen)
        layout = ia.Layout(f"i, j -> ({total}) % (n + m)", ["n", "m"], assume="n*m <= 64")
        analysis = analysis_of(layout)
        fits = is_proved_to_fit(analysis.domain, analysis.scope, analysis.outputs, 8)
        outcomes.add(fits)
        code = compile(total, "", "eval")
        for n, m in itertools.product(range(1, 65 if fits else 0), repeat=2):
            for i, j in itertools.product(range(n * (n * m <= 64)), range(m)):
                assert abs(eval(code, {"i": i, "j": j, "n": n, "m": m})) < 128, total
    assert outcomes == {False, True}


def test_triton_takes_strides_of_any_sign(tmp_path):
    layout = ia.Layout("i, j -> i // 2 * s0 + j * s1 + base", ["n", "m"])
    sizes = {"n": 5, "m": 3, "s0": -(2**40), "s1": 7, "base": 2**42}
    check_triton(Case(layout, sizes, functions=("forward",)), tmp_path)


def test_an_entry_of_a_table_may_have_all_of_its_bits(tmp_path):
    entry, tokens = 0x7123456789ABCDEF, ia.table("tok", shape=["n"], dtype="int64")
    for text in ("tok[i] * 31 % T", "(tok[i] + i) % T"):
        layout = ia.Layout(f"i -> {text}", ["n"], assume=[tokens])
        header = ia.emit(layout, "c", functions=["forward"])
        statements = [
            f"int64_t tok[] = {{0, {entry}}}, x; layout_forward(1, 1000003, 2, tok, &x);",
            'printf("%d", (int)x);',
        ]
        expected = eval(text, {"tok": [0, entry], "i": 1, "T": 1000003})
        assert run_c(header, statements, tmp_path) == str(expected)


@pytest.mark.parametrize("language", ["c", "numpy"])
def test_a_packer_that_could_never_run_is_refused(language):
    def source(where, **promises):
        lengths = ia.table("ln", shape=["B"], dtype="int64", **promises)
        layout = ia.Layout("b, t -> b, t", ["B", "L"], where=where, assume=[lengths])
        return ia.emit(layout, language, functions=["pack"])

    with pytest.raises(ia.IndexAlgError, match="below="):
        source("t < ln[b] * 128")
    assert "4.5" not in source("t < ln[b] * 128", below=2**20) + source("t < ln[b]")
