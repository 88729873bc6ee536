"""`--at`, `--bits`, `--tight` and `--where`, alone and together, against enumeration."""

import itertools
import json
import math

import numpy as np
import pytest

import indexalg as ia
from tests.test_cli import run

TEXT, SHAPE = "i, j -> j // 4, i * 5 + j % 4", (3, 7)
POINTS = list(itertools.product(*map(range, SHAPE)))


def cell_of(i, j):
    return [j // 4, i * 5 + j % 4]


def results(capsys, *arguments):
    status, output, errors = run(capsys, *arguments, "--json")
    assert (status, errors) == (0, "")
    return json.loads(output)


def at(points):
    return [word for point in points for word in ("--at", str(point))]


@pytest.mark.parametrize("bits", [[], ["--bits", "3"]])
@pytest.mark.parametrize("tight", [[], ["--tight"]])
@pytest.mark.parametrize("where", ["True", "j <= 2 * i", "j != 3 and i < 2"])
def test_the_options_go_together(capsys, where, tight, bits):
    arguments = [TEXT, "--shape", "3,7", "--where", where, *tight, *bits]
    stored = [(i, j) for i, j in POINTS if eval(where)]
    cells = [cell_of(*point) for point in stored]
    found = results(capsys, *arguments, *at(stored), "--explain", "--grid")
    shape = found["transformed_shape"]
    assert [place["cell"] for place in found["at"]] == cells
    assert found["padding_count"] == math.prod(shape) - len(stored)
    assert str(tuple(shape)) in found["explanation"]
    assert all(f" {i},{j}" in found["grid"] for i, j in stored)
    if tight:
        assert shape == (np.max(cells, axis=0) + 1).tolist()
    if bits:
        assert found["storage_shape"] == [shape[0], math.ceil(3 * shape[1] / 8)]
    else:
        offsets = np.ravel_multi_index(tuple(np.transpose(cells)), shape)
        assert [place["offset"] for place in found["at"]] == offsets.tolist()
    code = {}
    exec(run(capsys, *arguments, "--emit", "python")[1], code)
    assert [code["layout_inverse"](*cell) for cell in cells] == stored
    everywhere = map(list, itertools.product(*map(range, shape)))
    assert all(code["layout_is_padding"](*cell) == (cell not in cells) for cell in everywhere)


def test_a_narrow_element_is_found_where_pack_puts_it(capsys):
    values = np.random.default_rng(0).integers(8, size=SHAPE)
    words = ia.Layout(TEXT, SHAPE, bits=3).pack(values)
    places = results(capsys, TEXT, "--shape", "3,7", "--bits", "3", *at(POINTS))["at"]
    for point, place in zip(POINTS, places, strict=True):
        row, first = place["word"]
        assert int.from_bytes(words[row, first:], "little") >> place["bit"] & 7 == values[point]


@pytest.mark.parametrize("index", ["2,5", "n - 1, n - 1", "n // 2, 1", "0 0", "1,n-3"])
def test_a_symbolic_place_holds_at_the_sizes_that_it_names(capsys, index):
    found = results(capsys, "i, j -> j, i", "--shape", "n,n", "--where", "j >= i", "--at", index)
    (place,) = found["at"]
    for n in range(1, 10):
        sizes = {"n": n}
        i, j = [eval(str(x), sizes) for x in place["index"]]
        is_stored = 0 <= i <= j < n
        assert eval(place.get("if", "True"), sizes) == is_stored
        if is_stored:
            assert [eval(str(x), sizes) for x in place["cell"]] == [j, i]


@pytest.mark.parametrize("where", ["i == 0 or (1, 0, 1)[i - 1] == 1", "i > 0 and 4 // i > 1"])
def test_a_condition_is_read_from_the_left_at_an_index(capsys, where):
    for i in range(4):
        status, _, errors = run(capsys, "i -> i", "--shape", "4", "--where", where, "--at", str(i))
        assert status == 0 if eval(where) else "is not stored" in errors


def test_an_index_with_no_value_at_some_sizes_says_so(capsys):
    (place,) = results(capsys, "i -> i", "--shape", "n", "--at", "4 // (n - 1)")["at"]
    assert [n for n in range(1, 6) if eval(place["if"], {"n": n})] == [3, 4, 5]


def test_a_tight_shape_at_symbolic_sizes(capsys):
    arguments = "i, j -> i * lda + j", "--shape", "m,n", "--assume", "lda >= n", "--tight"
    (extent,) = results(capsys, *arguments)["transformed_shape"]
    assert eval(extent, {"m": 3, "n": 4, "lda": 10}) == 2 * 10 + 3 + 1


def test_a_place_is_given_where_there_is_no_inverse(capsys):
    status, output, errors = run(capsys, "i -> i % 4", "--shape", "8", "--at", "5")
    assert (status, output.split()) == (1, ["at", "(5,)", "->", "(1,)"])
    assert "not injective" in errors


def test_an_extent_that_names_an_index_is_refused(capsys):
    status, _, errors = run(capsys, "i, j -> i, j", "--shape", "n,i+1")
    assert status == 1 and 'where="j < i + 1"' in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--at", "3,0"], "the index (3, 0) lies outside the shape"),
        (["--at=-1,0"], "lies outside the shape"),
        (["--at", "1,2,3"], "has rank 3, but the map has rank 2"),
        (["--at", "1"], "--at '1' does not plainly have so many"),
        (["--at", "i,0"], "i is neither"),
        (["--at", "1.5,0"], "float"),
        (["--at", "1,2", "--where", "j <= i"], "is not stored, as it does not meet i >= j"),
        (["--at", "1,2", "--emit", "c"], "does not go with --at"),
        (["--where", "k < 2"], "the indices, which are i, j"),
        (["--bits", "8"], "from 1 to 7"),
        (["--bits", "4", "--codes", "gray"], "codes must be"),
    ],
)
def test_a_refusal_names_the_cause(capsys, arguments, cause):
    status, output, errors = run(capsys, TEXT, "--shape", "3,7", *arguments)
    assert status and not output and cause in errors
