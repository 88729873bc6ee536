import json
import random
import subprocess
import sys

import pytest

import indexalg as ia
from indexalg.cli import main

NCHW16C = "n, c, h, w -> n, c // 16, h, w, c % 16"


def run(capsys, *arguments):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def test_the_main_job_as_a_process():
    command = [sys.executable, "-m", "indexalg", NCHW16C, "--shape", "2,30,7,7"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for line in ("(2, 2, 7, 7, 16)", "16*c_outer + c_inner >= 30", "6.25% (196 of 3136 cells)"):
        assert line in output


@pytest.mark.parametrize(
    "shape",
    [
        "2,30,7,7",
        "2x30x7x7",
        "2X30X7X7",
        "2 x 30 x 7 x 7",
        "2\u00d730\u00d77\u00d77",
        "2 30 7 7",
        " (2, 30, 7, 7) ",
        "[2,30,7,7,]",
        "torch.Size([2, 30, 7, 7])",
        "2; 30; 7; 7",
        "(1 + 1), max(30, 2), 7, (7)",
    ],
)
def test_shapes_as_people_type_them(capsys, shape):
    assert json.loads(run(capsys, NCHW16C, "--shape", shape, "--json")[1]) == {
        "transformed_shape": [2, 2, 7, 7, 16],
        "inverse": "lambda n, c_outer, h, w, c_inner: [n, 16*c_outer + c_inner, h, w]",
        "padding": "16*c_outer + c_inner >= 30",
        "padding_count": 196,
    }


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("i -> i", "[50]", [50]),
        ("i -> i", "(50,)", [50]),
        ("i -> i", "nx", ["nx"]),
        ("i -> i", "2 * n", ["2*n"]),
        ("i, j -> i, j", "MxN", ["M", "N"]),
        ("i, j -> i, j", "nx x ny", ["nx", "ny"]),
        ("i, j -> i, j", "0x30", [0, 30]),
        ("-> 0", "()", [1]),
        ("i -> i", "2\u00d7n", ["2*n"]),
        ("i, j -> i, j", "2\u00d7n, 3", ["2*n", 3]),
        ("i, j -> i, j", "nx\u00d7ny", ["nx", "ny"]),
        ("i, j -> i, j", "nx ny", ["nx", "ny"]),
        ("i, j -> i, j", "[batch\tmax_len]", ["batch", "max_len"]),
        ("i, j -> i, j", "NX NY", ["NX", "NY"]),
        ("i, j -> i, j", "NXxNY", ["NX", "NY"]),
        ("i, j -> i, j", "nxXny", ["nx", "ny"]),
        ("i, j -> i, j", "nx X ny", ["nx", "ny"]),
        ("i, j -> i, j", "x x y", ["x", "y"]),
        ("i, j -> i, j", "4 x2", [4, 2]),
        ("i, j -> i, j", "max(2, 3) nx+1", [3, "nx + 1"]),
        ("i, j -> i, j", "mxn", ["m", "n"]),
        ("i, j -> i, j", "batchx128", ["batch", 128]),
        ("i, j -> i, j", "(n + 1)x4", ["n + 1", 4]),
        ("i, j, k -> i, j, k", "t x y", ["t", "x", "y"]),
        ("i, j, k -> i, j, k", "nx idx nz", ["nx", "idx", "nz"]),
    ],
)
def test_the_rank_settles_what_an_x_means(capsys, text, shape, expected):
    output = run(capsys, "--shape", shape, "--json", "--", text)[1]
    assert json.loads(output)["transformed_shape"] == expected


def test_symbolic_sizes_and_assumptions(capsys):
    assert "(N, (C + 15)//16, H, W, 16)" in run(capsys, NCHW16C, "--shape", "N,C,H,W")[1]
    output = run(capsys, NCHW16C, "--shape", "N,C,H,W", "--assume", "C % 16 == 0", "--json")[1]
    assert (json.loads(output)["padding"], json.loads(output)["padding_count"]) == ("False", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["i -> i % 4", "--shape", "8"], "not injective"),
        (["i -> i / 4", "--shape", "8"], "use //"),
        (["i -> i", "--shape", "2x3"], "rank"),
        (["i, j -> i, j", "--shape", "max_len"], "put commas"),
        (["i, j -> i, j", "--shape", "pixels"], "put commas"),
        (["i, j -> i, j", "--shape", "MAXLEN"], "put commas"),
        (["i, j -> i, j", "--shape", "nx+1"], "put commas"),
        (["i, j, k -> i, j, k", "--shape", "nx ny"], "put commas"),
        (["i, j, k -> i, j, k", "--shape", "M x N"], "put commas"),
        (["i -> i", "--shape=-3"], "negative"),
        (["i -> i", "--shape", "2.5"], "float"),
        (["i, j -> i, j", "--shape", "2,,3"], "empty"),
        (["i -> i", "--shape", "n", "--assume", "n"], "no condition"),
        (["i -> i"], "--shape"),
    ],
)
def test_a_refusal_is_one_message(capsys, arguments, cause):
    status, output, errors = run(capsys, *arguments)
    assert status and not output
    assert cause in errors and errors.count("indexalg: ") == 1


def test_help_and_version(capsys):
    assert "examples:" in run(capsys, "--help")[1]
    assert ia.__version__ in run(capsys, "--version")[1]


def test_a_long_table_is_abbreviated_in_text_and_whole_in_json(capsys):
    order = tuple(random.Random(0).sample(range(50), 40))
    arguments = f"i -> {order}[i]", "--shape", "40"
    status, text, _ = run(capsys, *arguments)
    assert status == 0 and "... 40 entries)[i]" in text
    assert max(map(len, text.splitlines())) < 150
    results = json.loads(run(capsys, *arguments, "--json")[1])
    inverse = eval(results["inverse"])
    assert [inverse(cell) for cell in order] == [[i] for i in range(40)]
    is_padding = eval(f"{results['inverse'].partition(':')[0]}: {results['padding']}")
    assert {cell for cell in range(max(order) + 1) if not is_padding(cell)} == set(order)


def test_where_stores_part_of_the_shape(capsys):
    arguments = "i, j -> i, j", "--shape", "4,4", "--where", "j <= i", "--where", "j < 3"
    text = run(capsys, *arguments)[1]
    assert "stored where       i >= j and j < 3" in text and "(3 of 12 cells)" in text
    assert run(capsys, "i -> i", "--shape", "4", "--where", "i +")[0] == 1


@pytest.mark.slow
def test_a_much_smaller_tight_shape_is_pointed_out(capsys):
    def spread(x):
        for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
            x = (x | x << shift) & mask
        return x

    def morton(x, y):
        return [spread(x) | spread(y) << 1]

    arguments = str(ia.IndexMap.from_func(morton)), "--shape", "48,48"
    needed = 1 + max(morton(x, y)[0] for x in range(48) for y in range(48))
    assert f"({needed},) holds it too, with --tight" in run(capsys, *arguments)[1]
    assert json.loads(run(capsys, *arguments, "--json")[1])["tight_shape"] == [needed]
    assert "tight" not in run(capsys, NCHW16C, "--shape", "2,3,7,7")[1]
