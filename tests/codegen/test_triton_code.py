"""Emitted Triton, run in its interpreter and compiled for a GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

import indexalg as ia
from indexalg.limits import MAX_TRITON_TABLE_ENTRIES
from tests.codegen.compiled import Case
from tests.codegen.examples import large, odd_names, unusual
from tests.codegen.in_triton import check_triton, compile_triton, load
from tests.codegen.test_irregular_code import ON_A_BOX, WIDE

FORWARD = ("forward",)


def irregular():
    roots = [46340**2 - 3, (2**26 + 1) ** 2 - 3, 3037000499**2 - 3, 2**31 - 7, 2**63 - 7]
    texts = [*ON_A_BOX, *WIDE, "i, j -> bisect((-5, 3000000000), j - i)"]
    texts.append("i, j -> (-5000000000, -4999999997)[i % 2]")
    return [
        *[Case(ia.Layout(text, (9, 5)), functions=FORWARD) for text in texts],
        *[Case(ia.Layout(f"i -> isqrt(i + {n})", [7]), functions=FORWARD) for n in roots],
        Case(ia.Layout("i, j -> i*(i + 1)//2 + j", ("n", "n"), where="j <= i"), {"n": 9}, "j <= i"),
        Case(
            ia.Layout("b, t -> (0, 3, 3, 8)[b] + t", (4, 5), where="t < (3, 0, 5, 2)[b]"),
            where="t < (3, 0, 5, 2)[b]",
        ),
    ]


def short_and_unusual():
    """The long chains of maps are slow in the interpreter, and have no operator of their own."""
    return [case for case in unusual() if ":=" not in str(case.layout)]


def some_large():
    return large()[1::2]


@pytest.mark.parametrize("examples", [odd_names, short_and_unusual, irregular, some_large])
def test_blocks_and_scalars_in_the_interpreter(examples, tmp_path):
    for case in examples():
        check_triton(case, tmp_path)


def test_sizes_may_be_constexpr(tmp_path):
    layout = ia.Layout("i -> (i + k) // t, (k - i) % -t, k // t, min(k, t), isqrt(t), 1 << t", [9])
    check_triton(Case(layout, {"k": -7, "t": 3}, functions=FORWARD), tmp_path, are_constexpr=True)


@pytest.mark.parametrize("bits", [1, 3, 11, 31, 32, 63])
@pytest.mark.parametrize("is_signed", [False, True])
def test_tables_of_each_width(bits, is_signed, tmp_path):
    most = 2**bits - 1
    values = np.random.default_rng(bits).integers(-most * is_signed, most, (7, 10), endpoint=True)
    layout = ia.Layout(lambda i, j: [ia.table(values)[i, j]], values.shape)
    check_triton(Case(layout, functions=FORWARD), tmp_path)


def test_a_table_past_the_limit_is_refused():
    values = np.arange(MAX_TRITON_TABLE_ENTRIES + 1) ** 2 % 251
    layout = ia.Layout(lambda i: [ia.table(values)[i]], values.shape)
    with pytest.raises(ia.IndexAlgError, match="pass it to the kernel as a tensor"):
        ia.emit(layout, "triton", functions=FORWARD)


def test_the_kernel_of_the_manual(tmp_path):
    torch = pytest.importorskip("torch")
    page = (Path(__file__).parents[2] / "docs" / "generated-code.md").read_text(encoding="utf-8")
    (kernel,) = re.findall(r"^from tiles import tiles_forward\n(.*?)^```", page, re.M | re.S)
    tiles = ia.Layout("i, j -> i // 4 * ((N + 2) // 3) + j // 3, i % 4 * 3 + j % 3", ["M", "N"])
    module = load(ia.emit(tiles, "triton", "tiles") + kernel, tmp_path)
    plain, found = torch.arange(130).reshape(13, 10), torch.zeros(13, 10).long()
    module.unpack[(2, 2)](tiles.bind(M=13, N=10).pack(plain), found, 13, 10, 8)
    assert torch.equal(found, plain)


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
def test_it_compiles_for_a_gpu_without_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    outputs = [
        "(i - k) // 3 + (i - k) % 5 + i*i + (i | k) + (i & k) + (i ^ k) + (k << i), 7",
        "min(i, k) if i < 3 else max(i, k), isqrt(i), (3, 0, 2, 1)[i % 4], bisect((1, 4), i)",
    ]
    layout = ia.Layout(f"i -> {', '.join(outputs)}", [9])
    (wide,) = compile_triton(Case(layout, {"k": 2}, functions=FORWARD), tmp_path)
    layout = ia.Layout("i -> i // t, i % t", ["n"], assume="n + t < 2**31")
    (narrow,) = compile_triton(Case(layout, {"n": 9, "t": 2}, functions=FORWARD), tmp_path)
    layout = ia.Layout("i -> i * 2654435761 % n, i * p // n", ["n"])
    (products,) = compile_triton(Case(layout, {"n": 9, "p": 2}, functions=FORWARD), tmp_path)
    assert "div.rn.f64" in products
    assert "sqrt.rn.f64" in wide and "div.s32" in narrow and "div.s64" not in narrow
