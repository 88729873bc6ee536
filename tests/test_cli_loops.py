"""The command prints the loops and the packers that the library gives."""

import json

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


@pytest.mark.parametrize("options", ["--functions pack", "--loops --grid", "--emit c --dtype int8"])
def test_options_that_do_not_go_together_are_refused(capsys, options):
    with pytest.raises(SystemExit, match="2"):
        main([TEXT, "--shape", "5,3", *options.split()])
    assert options.split()[-2] in capsys.readouterr().err
