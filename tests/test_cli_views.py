import importlib
import json

import pytest

import indexalg as ia
from indexalg.cli import main
from indexalg.plotting import text_grid

SPLIT = "i -> i // 4, i % 4"
LAYOUT = ia.Layout(SPLIT, [6])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _with_matplotlib():
    """The command would turn its absence into a message."""
    importlib.import_module("matplotlib")


draws = pytest.mark.usefixtures("_with_matplotlib")


def test_the_derivation_and_the_grid_follow_the_results(capsys):
    assert main([SPLIT, "--shape", "6", "--explain", "--grid"]) == 0
    results, explanation, grid = capsys.readouterr().out.rstrip().split("\n\n")
    assert "25% (2 of 8 cells)" in results
    assert (explanation, grid) == (str(LAYOUT.explain()), text_grid(LAYOUT))


def test_json_holds_them_too(capsys):
    assert main([SPLIT, "--shape", "6", "--explain", "--grid", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["padding_count"], printed["grid"]) == (2, text_grid(LAYOUT))
    assert printed["explanation"] == str(LAYOUT.explain())


@draws
@pytest.mark.parametrize(
    ("name", "start"),
    [("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF"), ("a", b"\x89PNG")],
)
def test_the_picture_is_saved_under_its_name(tmp_path, name, start):
    assert main([SPLIT, "--shape", "6", "--plot", name]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@draws
@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        (["i, j -> i, j", "--shape", "3,3", "--where", "j <= i", "--tight", "--json"], "2,1"),
        (["i, j -> i, j", "--shape", "3,3", "--where", "j <= i", "--emit", "c"], "2,1"),
        (["#ttg.linear<{register=[], lane=[[1],[2],[0],[0],[0]], warp=[], block=[]}>"], "T3 V0"),
    ],
)
def test_the_picture_is_of_the_layout_that_was_asked_about(tmp_path, arguments, label):
    assert main([*arguments, "--plot", "a.svg"]) == 0
    assert label in (tmp_path / "a.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("#ttg.padded_shared<[2:+1] {order = [0], shape = [4]}>", "0 1 . 2 3"),
        (
            "%0 = linalg.pack %a padding_value(%z : f32) inner_dims_pos = [0] inner_tiles = [4]\n"
            "  into %b : tensor<6xf32> -> tensor<2x4xf32> loc(#loc3)",
            "4 5 . .",
        ),
    ],
)
def test_a_pasted_text_with_padding_brings_its_shape(capsys, text, cells):
    assert main([text, "--grid"]) == 0
    assert capsys.readouterr().out.rstrip().endswith(cells)


@draws
def test_a_map_that_is_refused_is_still_explained_and_drawn(capsys, tmp_path):
    assert main(["i -> i // 2", "--shape", "4", "--explain", "--grid", "--plot", "a.png"]) == 1
    printed, errors = capsys.readouterr()
    assert "(0,) and (1,) both land in (0,)" in printed and "0! 2!" in printed
    assert "not injective" in errors
    assert (tmp_path / "a.png").exists()


@draws
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["n", "--grid"], "a number in place of n"),
        (["n", "--plot", "a.png"], "a number in place of n"),
        (["6", "--plot", "a.doc"], "cannot save the picture 'a.doc'"),
        (["6", "--plot", "missing/a.png"], "cannot save the picture"),
    ],
)
def test_a_picture_that_cannot_be_made_is_one_line_and_no_file(capsys, tmp_path, arguments, cause):
    assert main([SPLIT, "--shape", *arguments]) == 1
    printed, errors = capsys.readouterr()
    assert not printed and cause in errors and errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_map_with_no_inverse_still_gets_its_forward_function(capsys):
    assert main(["i -> i % 4", "--shape", "8", "--emit", "python", "--name", "ring"]) == 1
    printed, errors = capsys.readouterr()
    exec(printed, code := {})
    assert [code["ring_forward"](i) for i in range(8)] == [(i % 4,) for i in range(8)]
    assert "ring_inverse" not in code
    assert (
        "not injective" in errors and "only ring_forward" in errors and "functions=" not in errors
    )


def test_source_is_not_mixed_with_prose(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([SPLIT, "--shape", "6", "--emit", "c", "--explain"])
    assert "--emit" in capsys.readouterr().err
