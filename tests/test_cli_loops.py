"""The command prints the loops and the packers that the library gives."""

import json

import numpy as np
import pytest

import indexalg as ia
from indexalg.cli import main

TEXT = "i, j -> i // 4, j, i % 4"
LAYOUT = ia.Layout(TEXT, ("n", 3))
C_LOOPS = {"body": "body(i, j);", "pad": "pad(i_outer, j, i_inner);"}


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--loops", LAYOUT.loops),
        ("--loops --loop-split", lambda: LAYOUT.loops(split=True)),
        ("--loop-padding --emit c", lambda: ia.emit(LAYOUT.loops(padding=True), "c", **C_LOOPS)),
        ("--emit numpy --name it", lambda: ia.emit(LAYOUT, "numpy", "it")),
        (
            "--emit c --functions pack,forward --dtype int8",
            lambda: ia.emit(LAYOUT, "c", functions=["forward", "pack"], dtype="int8"),
        ),
    ],
)
def test_only_the_source_is_printed(capsys, options, wanted):
    assert main([TEXT, "--shape", "n,3", *options.split()]) == 0
    assert capsys.readouterr().out.strip() == str(wanted()).strip()


def test_json_has_the_loops(capsys):
    assert main([TEXT, "--shape", "n,3", "--loops", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loops"] == str(LAYOUT.loops())


X = np.arange(24).reshape(4, 6)


@pytest.mark.parametrize(
    ("source", "target", "before", "after"),
    [
        (["i, j -> j, i", "--shape", "m,n"], "i, j -> m - 1 - i, j", X.T, X[::-1]),
        (["--from", "NC", "--to", "CN", "--shape", "4x6"], "NC2c", X.T, X.reshape(4, 3, 2)),
        (["--from", "NC", "--to", "CN", "--shape", "4x6"], "(4,6):(6,1)", X.T, X.ravel()),
        (["f32[4,6]{0,1}"], "affine_map<(d0, d1) -> (d0 * 6 + d1)>", X.T, X.ravel()),
        (["--infer", "numpy:rot90", "--shape", "4,6"], "numpy:flip", np.rot90(X), np.flip(X)),
        (["--infer", "numpy:rot90", "--shape", "4,6"], "i, j -> j, i", np.rot90(X), X.T),
    ],
)
def test_a_conversion_to_another_layout(capsys, source, target, before, after):
    assert main([*source, "--emit", "numpy", "--convert-to", target]) == 0
    exec(capsys.readouterr().out, code := {})
    assert np.array_equal(code["layout_convert"](before), after)


def test_a_target_of_another_shape_is_refused(capsys):
    assert main(["(4,6):(6,1)", "--emit", "c", "--convert-to", "(6,4):(4,1)"]) == 1
    assert "--convert-to: the text has the shape (6, 4)" in capsys.readouterr().err


def test_a_target_of_threads_is_refused_though_its_shape_agrees(capsys):
    columns = "sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 1]"
    target = f"#ttg.blocked<{{{columns}, order = [0, 1]}}>"
    assert main(["(32,4):(4,1)", "--emit", "numpy", "--convert-to", target]) == 1
    assert "needs a layout of memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        "--functions pack",
        "--loops --grid",
        "--emit c --dtype int8",
        "--convert-to 15:1",
        "--emit c --functions convert",
    ],
)
def test_options_that_do_not_go_together_are_refused(capsys, options):
    with pytest.raises(SystemExit, match="2"):
        main([TEXT, "--shape", "5,3", *options.split()])
    assert options.split()[-2] in capsys.readouterr().err
