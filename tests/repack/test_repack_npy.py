"""The example leaves a whole result, or nothing."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

COMMAND = [sys.executable, Path(__file__).parents[2] / "examples" / "repack_npy.py"]


def test_a_run_that_is_terminated_leaves_no_partial_file(tmp_path):
    source, target = tmp_path / "source.npy", tmp_path / "target.npy"
    np.save(source, np.ones((6000, 6000), "u1"))
    with subprocess.Popen([*COMMAND, source, target, "i, j -> (i + j) % 6000, j"]) as process:
        while process.poll() is None and not list(tmp_path.glob("*/*.npy")):
            time.sleep(0.005)
        process.terminate()
    assert set(tmp_path.iterdir()) <= {source, target}
    assert not target.exists() or np.load(target).all()


@pytest.mark.parametrize(("name", "text"), [("a.npz", "i -> i"), ("a.npy", "i -> i // t, i % t")])
def test_a_mistake_is_explained_and_leaves_nothing(tmp_path, name, text):
    (np.savez if name == "a.npz" else np.save)(tmp_path / name, np.ones(6))
    command = [*COMMAND, tmp_path / name, tmp_path / "target.npy", text]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and done.stderr.startswith("error: ")
    assert list(tmp_path.iterdir()) == [tmp_path / name]
