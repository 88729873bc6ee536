import subprocess
import sys

import numpy as np
import pytest

from indexalg.arrays.views import as_array, shape_of, shared_array, view_of
from indexalg.errors import IndexAlgError


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_every_kind_of_array_gives_the_same_view():
    base = np.zeros((4, 6), "int16")
    array = base[1:, ::2].T
    for value in (array, memoryview(array), OnlyDlpack(array)):
        view = view_of(value)
        assert (view.shape, view.strides, view.itemsize) == ((3, 3), (4, 12), 2)
        assert (view.dtype, view.device) == ("int16", "cpu")
        assert view.address == base.ctypes.data + 12


def test_read_only_arrays_are_reported():
    assert view_of(np.zeros(2)).writable
    assert not view_of(np.broadcast_to(0, (2,))).writable


@pytest.mark.parametrize(
    ("value", "shape"),
    [(5, ()), ([], (0,)), (OnlyDlpack(np.zeros((1, 2))), (1, 2))],
)
def test_shape_of(value, shape):
    assert shape_of(value) == shape
    assert type(shape_of(value)) is tuple


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([[1], [2, 3]], "cannot read a list"),
        (np.ma.masked_array([1, 2], [True, False]), "mask"),
        (OnlyDlpack(np.zeros(2, "M8[s]")), "DLPack"),
    ],
)
def test_what_is_not_a_dense_array_is_refused(value, cause):
    with pytest.raises(IndexAlgError, match=cause):
        as_array(value)


def test_a_list_has_no_memory_to_share():
    with pytest.raises(IndexAlgError, match="not list"):
        shared_array([1, 2])


def test_repacking_numpy_arrays_loads_no_optional_package():
    script = (
        "import sys, numpy, indexalg\n"
        "indexalg.Layout('i, j -> j, i', (100, 100)).pack(numpy.ones((100, 100)), 1.5)\n"
        "print(sorted({'torch', 'llvmlite', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
