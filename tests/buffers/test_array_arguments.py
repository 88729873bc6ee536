"""The memory behind numpy, DLPack and buffer-protocol arguments."""

import array
import ctypes
import itertools
import mmap
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import indexalg as ia
from indexalg import Buffer
from tests.buffers.calling import (
    DLPACK_IS_WRITABLE,
    Producer,
    as_input,
    as_output,
    of_x,
    refusal,
    zeros,
)

PLACEMENTS = [{}, {"strides": ["s"]}, {"elem_offset": "k"}]


def past_its_owner():
    return as_strided(zeros(4), (8,), (4,))


def of_a_closed_mapping():
    mapping = mmap.mmap(-1, 32)
    view = np.ndarray(8, "float32", mapping)
    mapping.close()
    return view


def of_an_emptied_bytearray():
    memory = bytearray(32)
    view = np.ndarray(8, "float32", memory)
    memory.clear()
    return view


def of_a_shrunk_array():
    owner = zeros(8)
    view = owner[:]
    owner.resize(2, refcheck=False)
    return view


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
@pytest.mark.parametrize(
    "make",
    [
        past_its_owner,
        lambda: past_its_owner()[5:],
        lambda: memoryview(past_its_owner()),
        of_a_closed_mapping,
        of_an_emptied_bytearray,
        of_a_shrunk_array,
    ],
)
def test_an_array_outside_its_allocation_is_refused(make, placement):
    assert refusal(of_x(("n",), **placement), make()).field == "strides"


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
def test_an_array_inside_any_kind_of_owner_passes(placement, tmp_path):
    kept = zeros(4)
    unrelated = SimpleNamespace(__array_interface__=kept.__array_interface__, base=b"a parent")
    arrays = [
        np.asarray(unrelated),
        as_strided(zeros(8)[:2], (4,), (4,)),
        np.frombuffer(bytearray(16), "float32"),
        np.ndarray(4, "float32", mmap.mmap(-1, 32), offset=16),
        np.memmap(tmp_path / "file", "float32", "w+", shape=4, offset=8),
        np.ctypeslib.as_array((ctypes.c_float * 4)()),
        np.from_dlpack(zeros(4)),
    ]
    assert [of_x(("n",), **placement).validate(each)["n"] for each in arrays] == [4] * len(arrays)


FIELDS = [("a", "i4"), ("b", "i4")]
RECORDS = [np.dtype(FIELDS), np.dtype(FIELDS, align=True), np.dtype((np.record, FIELDS))]


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
def test_records_are_judged_by_their_fields_and_their_address(placement):
    for declared, passed in itertools.product(RECORDS, RECORDS):
        signature = of_x(("n",), declared, **placement)
        assert signature.validate(np.zeros(3, passed))["n"] == 3
        assert signature.validate(np.zeros(3, passed).view(np.recarray))["n"] == 3
        assert refusal(signature, np.zeros(3, [("a", "i4"), ("c", "i4")])).field == "dtype"
        odd = np.asarray(memoryview(bytearray(25))[1:]).view(passed)
        if "elem_offset" in placement:
            assert refusal(signature, odd).field == "offset"
        elif declared.alignment == 4:
            assert refusal(signature, odd).field == "alignment"
        else:
            assert signature.validate(odd)["n"] == 3


def test_a_record_is_named_as_it_is_whatever_came_before():
    for dtype in RECORDS + RECORDS[::-1]:
        assert refusal(of_x((1,)), np.zeros(1, dtype)).actual == str(dtype)


@pytest.mark.parametrize("dtype", RECORDS)
@pytest.mark.parametrize("lanes", [(), (2,)])
def test_the_name_of_a_record_reads_back(dtype, lanes):
    buffer = Buffer((), np.dtype((dtype, lanes)))
    assert (Buffer((), buffer.dtype), buffer.nbytes) == (buffer, 16 if lanes else 8)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: bytearray(6), "uint8"),
        (lambda: mmap.mmap(-1, 6), "uint8"),
        (lambda: array.array("d", [0] * 6), "float64"),
        (lambda: (ctypes.c_int16 * 6)(), "int16"),
        (lambda: memoryview(bytearray(24)).cast("f"), "float32"),
    ],
)
def test_a_kernel_writes_through_the_buffer_protocol(make, dtype):
    memory = make()
    as_output(Buffer((6,), dtype), memory)[4] = 7
    assert [memory[k] for k in range(6)] == [0, 0, 0, 0, 7, 0]


def test_the_buffer_protocol_is_checked_as_any_array():
    assert of_x(("n", "m")).validate(memoryview(zeros(2, 3))) == {"n": 2, "m": 3}
    placed = of_x(("n",), "uint8", strides=["s"], elem_offset="k")
    assert placed.validate(memoryview(bytes(9))[3::2]) == {"n": 3, "s": 2, "k": 3}
    assert refusal(of_x(("n",)), bytes(8)).field == "dtype"
    assert refusal(ia.Signature({}, {"y": Buffer((8,), "uint8")}), bytes(8)).field == "writable"
    released = memoryview(bytes(8))
    released.release()
    for value in (released, (ctypes.c_void_p * 8)(), np.datetime64(1, "s"), "12345678"):
        assert refusal(of_x((8,), "uint8"), value).field == "type"


class CopiesUnlessForbidden:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, *, copy=None, **options):
        return (self.array if copy is False else self.array.copy()).__dlpack__(**options)


class MustCopy(CopiesUnlessForbidden):
    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("only a copy can be exported")
        return self.array.copy().__dlpack__(**options)


class OwnsUpToACopy(CopiesUnlessForbidden):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**(options | {"copy": True} if options else {}))


class BeforeVersion1(CopiesUnlessForbidden):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize(
    ("producer", "shares"),
    [
        (Producer, True),
        (CopiesUnlessForbidden, True),
        (MustCopy, False),
        (OwnsUpToACopy, False),
        (BeforeVersion1, False),
    ],
)
def test_a_write_reaches_a_dlpack_array_or_is_refused(producer, shares):
    memory, layout = np.arange(4.0), ia.Layout("i -> 3 - i", (4,))
    buffer = Buffer((4,), "float64")
    assert as_input(buffer, producer(memory)).tolist() == [0, 1, 2, 3]
    if shares and DLPACK_IS_WRITABLE:
        layout.pack(np.arange(4.0), out=producer(memory))
        as_output(buffer, producer(memory))[0] = 9
        assert memory.tolist() == [9, 2, 1, 0]
    else:
        with pytest.raises(ia.ArgumentError, match=r"numpy 2\.2\.5") as caught:
            as_output(buffer, producer(memory))
        assert caught.value.field == "writable"
        with pytest.raises(ia.IndexAlgError, match="out is read-only"):
            layout.pack(np.arange(4.0), out=producer(memory))


@pytest.mark.parametrize("export", [None, lambda **options: 3, lambda: None])
def test_a_broken_producer_is_refused(export):
    producer = Producer(zeros(2))
    producer.__dlpack__, producer.__dlpack_device__ = export, lambda: 1
    assert refusal(of_x((2,)), producer).field == "type"
