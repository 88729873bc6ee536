"""What a kernel behind `packed_api` is given."""

import gc
import inspect

import numpy as np
import pytest

import indexalg as ia
from indexalg import Buffer, Scalar, Signature, packed_api
from tests.buffers.calling import Producer, as_input, as_output

PADDED = Signature(
    {"x": Buffer(("(n + 3) // 4", "m"), "int8"), "gain": Scalar("float32")},
    {"y": Buffer((), "int8")},
)
X, Y = np.full((2, 3), 7, "int8"), np.array(9, "int8")


def test_the_wrapper_looks_like_what_the_caller_passes():
    @packed_api(PADDED)
    def total(x: np.ndarray, gain, y, *, n):
        """Adds up."""
        y[0] = gain * x[:n].sum()
        return "done"

    y = Y.copy()
    assert (total.__name__, total.__doc__) == ("total", "Adds up.")
    assert str(inspect.signature(total)) == "(x, gain, n, y)"
    assert (total(X, 2, y=y, n=5), y) == ("done", 70)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, gain, n, y: (x, gain, n, y),
        lambda y, n, gain, x: (x, gain, n, y),
        lambda x, gain, y, *, n: (x, gain, n, y),
        lambda a, b, c, d, /: (a, b, c, d),
        lambda a, b, c, *, n, m: (a, b, n, c),
        lambda a, b, c, flag=5: (a, b, flag, c),
        lambda x, gain, y, flag=1, n=None: (x, gain, n * flag, y),
        lambda x, gain, y, **sizes: (x, gain, sizes == {"n": 5, "m": 3} and 5, y),
        lambda *args: args,
        lambda x, *args, **sizes: (x, *args),
        lambda **named: (named["x"], named["gain"], named["n"], named["y"]),
    ],
)
def test_a_kernel_takes_its_arguments_by_name_or_in_order(kernel):
    x, gain, n, y = packed_api(PADDED)(kernel)(X, np.float32(0.5), np.int16(5), Y)
    assert (x.tolist(), gain, n, y.tolist()) == ([7] * 6, 0.5, 5, [9])
    assert (type(gain), type(n)) == (float, int)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x, gain: 0, "no parameter for y"),
        (lambda x, gain, y, *, k: 0, "kernel's k"),
        (lambda a, b, c, d, e: 0, "kernel's e"),
        (3, "Python function"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused_when_decorated(kernel, words):
    with pytest.raises(ia.IndexAlgError, match=words):
        packed_api(PADDED)(kernel)


def test_the_decorator_needs_its_signature():
    with pytest.raises(ia.IndexAlgError, match="Signature"):
        packed_api(lambda x: x)


def test_the_kernel_does_not_run_after_a_failed_check():
    calls = []
    with pytest.raises(ia.ArgumentError):
        packed_api(PADDED)(lambda *args: calls.append(args))(X, 1.0, 9, Y)
    assert not calls


def test_bool_is_seen_as_int8():
    array = np.zeros((2, 3), bool)
    flat = as_output(Buffer((2, 3), "bool").flatten(), array)
    flat[5] = 1
    assert str(flat.dtype).endswith("int8")
    assert array.tolist() == [[False] * 3, [False, False, True]]


def test_a_dlpack_array_is_not_copied():
    array = np.zeros((2, 3), "float32")
    flat = as_input(Buffer((2, 3)), Producer(array))
    array[1, 2] = 8
    assert flat.tolist() == [0, 0, 0, 0, 0, 8]


def test_a_view_keeps_its_owner_alive_and_a_read_only_input_read_only():
    array = np.arange(1000, dtype="float32")[::-1]
    array.flags.writeable = False
    signature = Signature({"x": Buffer(("n",), strides=("s",), elem_offset="k")})
    flat = packed_api(signature)(lambda x: x)(array)
    del array
    gc.collect()
    assert flat.tolist() == list(range(1000)) and not flat.flags.writeable


def test_an_empty_array_has_an_empty_view():
    array = np.zeros((0, 3, 2))
    dtype = f"{array.dtype}x2"
    assert as_output(Buffer(("n", 3), dtype), array).shape == (0, 2)
    assert as_output(Buffer(("n", 3), dtype, strides=(9, 2), elem_offset=5), array).shape == (0, 2)
    assert as_output(Buffer(("n", 3), dtype, axis_separators=[1]), array).shape == (0, 3, 2)
