"""The form of emitted code, and what `emit` refuses."""

import math
import re
import subprocess

import numpy as np
import pytest

import indexalg as ia
from indexalg.cli import main
from tests.codegen.compiled import WARNINGS, python_functions

BLOCKED = ia.Layout("i -> i // 16, i % 16", [50])


def code(text, shape, **options):
    """The C, without its comments."""
    return re.sub(r"/\*.*?\*/", "", ia.emit(ia.Layout(text, shape, **options), "c"), flags=re.S)


def compiles(source):
    command = ["gcc", "-std=c99", *WARNINGS, "-fsyntax-only", "-x", "c", "-"]
    return not subprocess.run(command, input=source, text=True, capture_output=True).returncode


@pytest.mark.parametrize("text", ["i -> i // 16, i % 16", "i -> (i - 3) // 16 + 1, (i - 3) % 16"])
def test_powers_of_two_are_shifts_and_masks(text):
    source = code(text, ["n"])
    assert ">> 4" in source and "& 15" in source and not re.search("[/%]", source)


def test_division_is_bare_only_where_no_operand_is_negative():
    assert "floor" not in code("i -> i // t, i % t", ["n"])
    assert "layout_floormod(i - k, 7)" in code("i -> (i - k) % 7", [7])
    assert "((int32_t)i + 4) % 7" in code("i -> (i - 3) % 7", [7])


@pytest.mark.parametrize(
    ("text", "shape", "assume", "is_narrow"),
    [
        ("i -> i", [2**31], (), True),
        ("i -> i", [2**31 + 1], (), False),
        ("i -> i", ["n"], (), False),
        ("i -> i", ["n"], "n <= 1000", True),
        ("i -> i * 40503 % 65537", [65537], (), False),
    ],
)
def test_32_bits_only_where_every_intermediate_fits(text, shape, assume, is_narrow):
    forward = code(text, shape, assume=assume).partition("layout_forward")[2].partition("}")[0]
    assert ("int32_t" in forward) == is_narrow


def test_what_repeats_is_computed_once():
    assert code("i, j -> (i + 7*j) // 3, (i + 7*j) % 3", [7, 5]).count("7*(int32_t)j") == 1


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("i -> i", [2**63 + 1]),
        ("i, j -> i * 2**40 + j", [2**40, 2**40]),
        ("i -> (i + 2**62) % (2**63 - 1)", [2**63 - 1]),
        ("i, j -> i * 2**64 + j", ["n", 2]),
    ],
)
@pytest.mark.parametrize("language", ["c", "triton"])
def test_what_does_not_fit_64_bits_is_refused(text, shape, language):
    with pytest.raises(ia.IndexAlgError, match="does not fit 64 bits"):
        ia.emit(ia.Layout(text, shape), language)


def test_no_name_is_made_up_for_a_narrowed_parameter():
    source = code("i0, i1 -> (i0*N + i1) // G, (i0*N + i1) % G", ["G", "N"], assume="G*N < 2**31")
    assert "(int32_t i0, int32_t i1, int32_t G, int32_t N, int64_t *out)" in source
    assert "layout_forward(int64_t i0, int64_t i1, int64_t G, int64_t N, int64_t *out)" in source
    assert set(re.findall(r"\b[a-z]\w*32\w*|\b[GN]\w+", source)) == {"int32_t"}


@pytest.mark.parametrize("language", ["c", "python", "triton"])
@pytest.mark.parametrize("functions", [["inverse"], ("is_padding", "forward"), {"forward"}])
def test_only_the_chosen_functions_are_written(language, functions):
    source = ia.emit(BLOCKED, language, functions=functions)
    assert sorted(re.findall(r" layout_(\w+)\(", source)) == sorted(functions)


@pytest.mark.parametrize("functions", [[], ["backward"], "forward", [["forward"]], 3])
def test_other_functions_are_refused(functions):
    with pytest.raises(ia.IndexAlgError, match=r"^functions "):
        ia.emit(BLOCKED, "c", functions=functions)


def test_a_header_may_be_included_twice_but_never_hides_another():
    header = ia.emit(BLOCKED, "c")
    other = ia.Layout("i -> i // 8, i % 8", [50])
    assert compiles(header + header + ia.emit(other, "c", name="LAYOUT"))
    assert not compiles(header + ia.emit(other, "c"))


def test_a_keyword_is_a_good_prefix():
    assert compiles(ia.emit(BLOCKED, "c", name="int"))
    assert python_functions(BLOCKED, name="class")[0](49) == (3, 1)


@pytest.mark.parametrize("language", ["c", "python", "triton"])
@pytest.mark.parametrize("name", ["", "2d", "a-b", "a b", "x(){}", "ok\n", "\u03bb", 7])
def test_a_name_that_is_no_identifier_is_refused(language, name):
    with pytest.raises(ia.IndexAlgError, match="no identifier"):
        ia.emit(BLOCKED, language, name=name)


def test_other_refusals():
    with pytest.raises(ia.IndexAlgError, match="'python', not 'rust'"):
        ia.emit(BLOCKED, "rust")
    with pytest.raises(ia.IndexAlgError, match="needs a Layout"):
        ia.emit(BLOCKED.index_map, "c")
    with pytest.raises(ia.NotInjectiveError, match=r"functions=\['forward'\] needs no inverse"):
        ia.emit(ia.Layout("i -> i % 4", [8]), "c")


def test_command_line(capsys):
    words = ["i -> i // 16, i % 16", "--shape", "50", "--emit"]
    assert main([*words, "c"]) == 0
    assert compiles(source := capsys.readouterr().out) and source == ia.emit(BLOCKED, "c")
    assert main([*words, "python", "--name", "tile"]) == 0
    assert capsys.readouterr().out == ia.emit(BLOCKED, "python", name="tile")


@pytest.mark.parametrize("language", ["c", "triton", "python"])
def test_the_code_of_narrow_elements_says_that_it_counts_no_words(language):
    source = ia.emit(ia.Layout("k, n -> n, k", (8, 8), bits=4), language)
    assert source.count("A cell is a 4-bit element, not a word.") == 3


@pytest.mark.parametrize(
    "text",
    [
        "i * 2654435761 % n",
        "i*n + i",
        "i**3 % n",
        "min(i * i, n * n) + (n if i < 2 else 1)",
        "(i << n % 70) // 3",
        "isqrt(i * n * n)",
    ],
)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("n", [101, 2**31, 2**33 + 1, 2**63 + 5, 2**80])
def test_python_never_wraps_around_on_arrays(text, dtype, n):
    functions = {}
    exec(ia.emit(ia.Layout(f"i -> {text}", ["n"]), "python", functions=["forward"]), functions)
    most = min(n - 1, 1 if dtype == "bool" else np.iinfo(dtype).max)
    indices = [0, 1, min(2**32, most), most]
    truth = [eval(text, {"i": i, "n": n, "isqrt": math.isqrt}) for i in indices]
    (cells,) = functions["layout_forward"](np.array(indices, dtype), n)
    assert cells.tolist() == truth
    assert cells.dtype == (np.int64 if max(truth) < 2**63 else object)
    assert functions["layout_forward"](np.dtype(dtype).type(most), n) == (truth[-1],)
