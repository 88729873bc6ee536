"""Arguments and dtypes of torch, ml_dtypes and TVM."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
import tvm
from torch._subclasses import FakeTensorMode

import indexalg as ia
from indexalg import Buffer, Scalar, Signature
from indexalg.arrays.torch_library import as_integers
from indexalg.arrays.views import shape_of, view_of
from tests.buffers.calling import Producer, as_input, as_output, of_x, refusal

PLACEMENTS = [{}, {"strides": ["s"]}, {"elem_offset": "k"}]


def test_a_tensor_is_viewed_as_its_numpy_array_is():
    array = np.zeros((4, 6), "int16")[1:, ::2].T
    assert view_of(torch.from_numpy(array))[1:] == view_of(array)[1:]
    assert type(shape_of(torch.zeros(2, 3))) is tuple


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex64, torch.complex128])
def test_a_tensor_on_the_host_shares_its_memory(dtype):
    tensor = torch.ones(2, 3, dtype=dtype).T
    as_integers(tensor).numpy()[2, 1] = 0
    assert (tensor == 0).nonzero().tolist() == [[2, 1]]


def test_an_offset_counts_from_the_storage():
    for array in (torch.zeros(12)[4:], torch.zeros(12)[4:].numpy()):
        assert of_x(("n",), elem_offset="k").validate(array) == {"n": 8, "k": 4}


def test_arguments_share_a_device():
    signature = Signature({"x": Buffer(("n",))}, {"y": Buffer(("n",))})
    host, meta = torch.zeros(3), torch.zeros(3, device="meta")
    assert signature.validate(meta, meta) == signature.validate(host.numpy(), host) == {"n": 3}
    error = refusal(signature, host, meta)
    assert (error.argument, error.field, error.expected, error.actual) == (
        "y",
        "device",
        "cpu",
        "meta",
    )


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
@pytest.mark.parametrize("start", [0, 2])
@pytest.mark.parametrize("nbytes", [0, 24, 31, 32])
def test_a_tensor_passes_only_while_its_storage_holds_it(nbytes, start, placement):
    signature, tensor = of_x(("n",), **placement), torch.zeros(8)[start:]
    empty = tensor[:0]
    tensor.untyped_storage().resize_(nbytes)
    assert signature.validate(empty)["n"] == 0
    if nbytes == 32:
        assert signature.validate(tensor)["n"] == 8 - start
    else:
        assert ("freed" if nbytes == 0 else f"holds {nbytes}") in str(refusal(signature, tensor))


def test_a_dlpack_array_without_memory_is_refused():
    tensor = torch.zeros(8)
    tensor.untyped_storage().resize_(0)
    assert refusal(of_x((8,)), Producer(tensor)).field == "type"


def fake():
    with FakeTensorMode():
        return torch.zeros(2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
@pytest.mark.parametrize(
    "make",
    [
        fake,
        torch.nn.UninitializedParameter,
        lambda: torch.masked.masked_tensor(torch.zeros(2), torch.tensor([True, False])),
        lambda: torch.zeros(2).to_sparse(),
        lambda: torch.zeros(2, 2).to_sparse_csr(),
        lambda: torch.nested.nested_tensor([torch.zeros(2)]),
        lambda: torch.nested.nested_tensor([torch.zeros(2)], layout=torch.jagged),
        lambda: torch.ones(2, dtype=torch.complex64).conj(),
        lambda: torch.ones(1, dtype=torch.complex64).conj().imag,
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make, placement):
    assert refusal(of_x(("n",), **placement), make()).field == "type"


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad, torch.func.functionalize])
def test_a_tensor_inside_a_transform_is_refused(transform):
    def function(tensor):
        assert refusal(of_x(tuple(tensor.shape)), tensor).field == "type"
        return tensor.sum()

    transform(function)(torch.ones(2, 3))


def test_a_subclass_with_memory_of_its_own_is_written_detached():
    class Tagged(torch.Tensor):
        pass

    for tensor in (torch.nn.Parameter(torch.zeros(2, 3)), torch.zeros(2, 3).as_subclass(Tagged)):
        as_output(Buffer((2, 3)), tensor)[4] = 1
        assert tensor.tolist() == [[0, 0, 0], [0, 1, 0]]


def test_bool_is_seen_as_int8():
    tensor = torch.zeros((2, 3), dtype=torch.bool)
    flat = as_output(Buffer((2, 3), "bool"), tensor)
    flat[5] = 1
    assert (flat.dtype, tensor.nonzero().tolist()) == (torch.int8, [[1, 2]])


def test_an_empty_tensor_has_an_empty_view():
    buffer = Buffer(("n", 3), "float32x2", strides=(9, 2), elem_offset=5)
    assert as_output(buffer, torch.zeros(0, 3, 2)).shape == (0, 2)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (torch.bfloat16, "bfloat16"),
        (torch.float8_e4m3fn, "float8_e4m3fn"),
        (torch.float4_e2m1fn_x2, "float4_e2m1fn_x2"),
        (torch.bits4x2, "bits4x2"),
        (torch.complex32, "complex32"),
        (torch.uint4, "torch.uint4"),
        (np.dtype(ml_dtypes.bfloat16), "bfloat16"),
        (np.dtype(ml_dtypes.float8_e5m2), "float8_e5m2"),
        (np.dtype(ml_dtypes.int4), "ml_dtypes.int4"),
        (np.dtype(ml_dtypes.float6_e2m3fn), "ml_dtypes.float6_e2m3fn"),
    ],
    ids=str,
)
@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_dtype_that_fills_whole_bytes(dtype, name, placement):
    raw = np.arange(6 * dtype.itemsize, dtype="uint8")
    is_torch = isinstance(dtype, torch.dtype)
    array = (torch.from_numpy(raw) if is_torch else raw).view(dtype)
    buffer = Buffer((6,), dtype, **placement)
    assert (buffer.dtype, Buffer((6,), dtype).nbytes) == (name, raw.size)
    assert buffer == eval(repr(buffer)) == pickle.loads(pickle.dumps(buffer))
    flat = as_output(buffer, array)
    assert (flat.dtype, view_of(flat).address, len(flat)) == (dtype, raw.ctypes.data, 6)
    assert refusal(Signature({"x": buffer}), raw.view(f"u{dtype.itemsize}")).field == "dtype"


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        ("bfloat16", torch.zeros(2, dtype=torch.float16)),
        ("bfloat16", np.zeros(2, np.dtype(ml_dtypes.bfloat16).newbyteorder())),
        ("uint16", Producer(torch.zeros(2, dtype=torch.bfloat16))),
        (ml_dtypes.int4, np.zeros(2, ml_dtypes.uint4)),
    ],
)
def test_a_dtype_of_the_same_width_is_another(dtype, array):
    assert refusal(of_x((2,), dtype), array).field == "dtype"


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_a_transposed_array_of_extra_floats_is_written(name):
    buffer = Buffer((2, 2), name, strides=("s", "t"), elem_offset="k")
    for owner in (
        np.zeros(6, getattr(ml_dtypes, name)),
        torch.zeros(6, dtype=getattr(torch, name)),
    ):
        flat = as_output(buffer, owner[2:].reshape(2, 2).T)
        flat[3] = 2.0
        assert (flat.dtype, flat.shape, float(owner[3])) == (owner.dtype, (6,), 2.0)


def test_scalars_of_types_that_numpy_lacks():
    assert Signature({"a": Scalar("bfloat16")}).validate(ml_dtypes.bfloat16(2)) == {}
    for dtype in (ml_dtypes.int4, torch.float4_e2m1fn_x2):
        with pytest.raises(ia.IndexAlgError, match="use Buffer"):
            Scalar(dtype)


FLOATS_OF_TORCH = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e8m0fnu"]
OTHER_FLOATS = ["float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("name", FLOATS_OF_TORCH + OTHER_FLOATS)
def test_extra_floats_over_dlpack(name):
    values = [0.5, 1.0, 2.0, 4.0]
    producers = [tvm.runtime.tensor(np.array(values, getattr(ml_dtypes, name)))]
    if name in FLOATS_OF_TORCH:
        producers.append(Producer(torch.tensor(values).to(getattr(torch, name))))
    for producer in producers * 2:
        flat = as_input(Buffer((4,), name), producer)
        assert (str(flat.dtype), flat.astype(float).tolist()) == (name, values)
        packed = ia.Layout("i -> 3 - i", (4,)).pack(producer)
        assert packed.astype(float).tolist() == values[::-1]


def test_extra_floats_over_dlpack_name_what_they_need(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    producer = Producer(torch.zeros(2, dtype=torch.bfloat16))
    assert "needs ml_dtypes" in str(refusal(of_x((2,), "bfloat16"), producer))


def test_packed_narrow_elements_over_dlpack_are_refused():
    assert refusal(of_x((4,), ml_dtypes.int4), tvm.runtime.empty((4,), "int4")).field == "type"
