"""What the quick and the full run make of a test that lacks something."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TESTS = """
import subprocess, sys, pytest
from hypothesis import given, settings, strategies as st
from indexalg.extras import require

def test_peer(): import einops
def test_extra(): require("einops", "test", "this")
def test_typo(): import einoops
def test_program(): subprocess.run([sys.executable, "-c", ""])
def test_skip(): pytest.importorskip("absent")
@pytest.mark.slow
def test_slow(): pass
@pytest.mark.skipif(True, reason="no fork here")
def test_platform(): pass
@settings(max_examples=20)
@given(st.integers())
def test_property(n): print("drawn")
"""


@pytest.mark.parametrize(
    ("options", "failed", "left_out", "examples"),
    [
        ([], ["skip", "typo"], {"no fork here": 1}, 20),
        (["--quick"], ["typo"], {"is slow": 1, "needs einops": 2, "starts Python anew": 1}, 5),
    ],
)
def test_nothing_is_skipped_silently(pytester, monkeypatch, options, failed, left_out, examples):
    import einops

    monkeypatch.delitem(sys.modules, einops.__name__)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest((ROOT / "conftest.py").read_text(encoding="utf-8"))
    pytester.makeini("[pytest]\nmarkers = slow")
    pytester.makepyfile(test_these=TESTS)
    result = pytester.runpytest_inprocess("-s", "--tb=no", *options)
    failures = [report.head_line for report in result.reprec.getfailures()]
    assert sorted(failures) == [f"test_{name}" for name in failed]
    assert {f"{why}: test_these.py({n})" for why, n in left_out.items()} <= set(result.outlines)
    assert result.stdout.str().count("drawn") == examples
