"""What the tests of signatures share."""

import numpy as np
import pytest

import indexalg as ia

DLPACK_IS_WRITABLE = np.lib.NumpyVersion(np.__version__) >= "2.2.5"


def zeros(*shape):
    return np.zeros(shape, "float32")


def of_x(*args, assume=(), **keywords):
    return ia.Signature({"x": ia.Buffer(*args, **keywords)}, assume=assume)


def refusal(signature, *args, **kwargs):
    with pytest.raises(ia.ArgumentError) as caught:
        signature.validate(*args, **kwargs)
    return caught.value


def as_input(buffer, array):
    """What a kernel gets for `array`."""
    return ia.packed_api(ia.Signature({"x": buffer}))(lambda x: x)(array)


def as_output(buffer, array):
    return ia.packed_api(ia.Signature({}, {"x": buffer}))(lambda x: x)(array)


class Producer:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__
