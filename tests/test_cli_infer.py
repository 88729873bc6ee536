import json
import sys

import pytest

from tests.test_cli import run

PACKERS = """
def nibbles(q):
    assert q.dtype == "uint8"
    return q[::2] | q[1::2] << 4

def centred(q):
    return nibbles((q + 8).astype("uint8"))

def talkative(x):
    print("packing")
    return x.T

def lossy(x):
    return x[1:]
"""


@pytest.fixture(autouse=True)
def module_in_the_current_directory(tmp_path, monkeypatch):
    (tmp_path / "my_packers.py").write_text(PACKERS)
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_packers", None)


def test_a_packer_of_words(capsys):
    arguments = "--infer", "my_packers:nibbles", "--shape", "6x5", "--bits", "4", "--dtype", "uint8"
    status, text, _ = run(capsys, *arguments)
    assert status == 0
    assert "lambda i, j: [i//2, 2*j + i % 2]" in text
    assert "(3, 5) of uint8, with 4-bit elements" in text
    results = json.loads(run(capsys, *arguments, "--json")[1])
    assert eval(results["map"])(3, 4) == [1, 9]
    assert eval(results["inverse"])(1, 9) == [3, 4]
    assert [results[key] for key in ("storage_shape", "bits", "word")] == [[3, 5], 4, "uint8"]


@pytest.mark.parametrize("shape", ["N,K", "NxK", "(N, K)"])
def test_symbolic_extents(capsys, shape):
    arguments = "--infer", "my_packers:nibbles", "--shape", shape, "--bits", "4", "--dtype", "uint8"
    results = json.loads(run(capsys, *arguments, "--assume", "K < 99", "--json")[1])
    assert results["map"] == "lambda i, j: [i//2, 2*j + i % 2]"
    assert {"N % 2 == 0", "K < 99"} <= set(results["assumptions"])


def test_codes_go_with_a_packer_and_with_a_formula(capsys):
    options = "--shape", "6x5", "--bits", "4"
    for source in (["--infer", "my_packers:centred"], ["i, j -> i // 2, 2*j + i % 2"]):
        assert "with 4-bit offset codes" in run(capsys, *source, *options, "--codes", "Offset")[1]
        text = run(capsys, *source, *options, "--codes", "offset", "--json")[1]
        assert json.loads(text)["codes"] == "offset"
    assert "codes" not in json.loads(run(capsys, "i, j -> j, i", *options, "--json")[1])


def test_what_a_packer_prints_stays_out_of_the_results(capsys):
    _, text, error = run(capsys, "--infer", "my_packers:talkative", "--shape", "6x5", "--json")
    assert json.loads(text)["map"] == "lambda i, j: [j, i]"
    assert "packing" in error


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--infer", "my_packers:lossy"], 1, "drops the element (0, 0)"),
        (["--infer", "my_packers:nibbles"], 1, "raises AssertionError"),
        (["--infer", "my_packers:absent"], 1, "no attribute 'absent'"),
        (["--infer", "absent:pack"], 1, "No module named 'absent'"),
        (["--infer", "broken:pack"], 1, "ZeroDivisionError"),
        (["--infer", "my_packers"], 2, "needs MODULE:FUNCTION"),
        (["--infer", "my_packers:lossy", "i, j -> j, i"], 2, "give either"),
        (["--infer", "my_packers:lossy", "--where", "i < j"], 2, "does not go with"),
        (["--infer", "my_packers:lossy", "--tight"], 2, "does not go with"),
        (["i, j -> j, i", "--dtype", "int8"], 2, "needs --infer"),
        (["i, j -> j, i", "--codes", "signed"], 2, "needs --bits"),
    ],
)
def test_a_refusal_is_one_line(capsys, arguments, status, message):
    found, text, error = run(capsys, *arguments, "--shape", "6,5")
    assert (found, text, error.count("\n")) == (status, "", 1)
    assert message in error
