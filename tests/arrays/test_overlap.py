import mmap
import sys
import tempfile

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from indexalg.arrays import overlap
from indexalg.arrays.overlap import may_overlap, overlaps_itself


def test_slices_and_transposes_do_not_overlap_themselves():
    x = np.zeros((5, 10))
    for view in (x, x.T, x[::-2, ::3], x[None, :, None], x[0, 0, ...], np.zeros((0, 3))):
        assert not overlaps_itself(view)


def test_broadcasts_and_sliding_windows_do():
    x = np.zeros(5)
    for view in (np.broadcast_to(x, (2, 5)), sliding_window_view(x, 2)):
        assert overlaps_itself(view)


def test_interleaved_views_do_not_overlap_each_other():
    x = np.zeros(100)
    assert not may_overlap(x[::2], x[1::2])
    assert may_overlap(x[::2], x[::-3])


def test_tensors():
    import torch

    x = np.zeros(100)
    assert overlaps_itself(torch.ones(1).expand(2)) and not overlaps_itself(torch.ones(2, 3).T)
    assert may_overlap(x[:51], torch.from_numpy(x)[50:])
    assert not may_overlap(x[:50], torch.from_numpy(x)[50:])
    assert not may_overlap(torch.ones(3), torch.ones(3))


@pytest.fixture
def exact(monkeypatch):
    """Small arrays are looked at as closely as large ones."""
    monkeypatch.setattr(overlap, "COPY_IS_CHEAPER", 0)


@pytest.fixture(params=["as it is", "listing no mappings"])
def each_system(request, exact, monkeypatch, tmp_path):
    if request.param == "listing no mappings":
        monkeypatch.setattr(overlap, "MAPPINGS", tmp_path / "missing")


def test_two_mappings_of_a_file_overlap_where_their_bytes_do(tmp_path, each_system):
    first = np.memmap(tmp_path / "data", "u1", "w+", shape=10_000)
    second = np.memmap(tmp_path / "data", "u1", "r+", offset=5000)
    assert may_overlap(first[:5001], second)
    assert not may_overlap(first[:5000], second)
    assert not may_overlap(first, np.memmap(tmp_path / "other", "u1", "w+", shape=10_000))


def test_other_columns_of_a_file_do_not_overlap(tmp_path, each_system):
    first = np.memmap(tmp_path / "data", "u1", "w+", shape=(100, 100))
    for second in (first, np.memmap(tmp_path / "data", "u1", "r+", shape=(100, 100))):
        assert not may_overlap(first[:, :50], second[:, 50:])
        assert may_overlap(first[:, :51], second[:, 50:])


def test_a_file_is_the_same_under_any_of_its_names(tmp_path, each_system):
    path, link = tmp_path / "data", tmp_path / "link"
    first = np.memmap(path, "u1", "w+", shape=100)
    link.hardlink_to(path)
    by_text, by_link = np.memmap(str(path), "u1", "r+"), np.memmap(link, "u1", "r+")
    assert may_overlap(first, by_text)
    assert may_overlap(first, by_link)
    path.unlink()
    assert may_overlap(first, by_text)
    link.rename(tmp_path / "renamed")
    assert may_overlap(first, np.memmap(tmp_path / "renamed", "u1", "r+"))


def test_a_file_need_not_have_a_name(each_system):
    with tempfile.TemporaryFile() as file:
        assert may_overlap(np.memmap(file, "u1", "w+", shape=100), np.memmap(file, "u1", "r+"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its mappings")
def test_linux_sees_any_mapping_whatever_took_its_name(tmp_path, exact):
    first = np.memmap(tmp_path / "a", "u1", "w+", shape=100)
    (tmp_path / "a").rename(tmp_path / "b")
    assert not may_overlap(first, np.memmap(tmp_path / "a", "u1", "w+", shape=100))
    assert may_overlap(first, np.memmap(tmp_path / "b", "u1", "r+"))
    with open(tmp_path / "b", "r+b") as file:
        assert may_overlap(first, np.frombuffer(mmap.mmap(file.fileno(), 0), "u1"))
