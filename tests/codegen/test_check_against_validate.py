"""Random signatures, and the same good and bad calls to `validate` and to the generated check."""

import collections
import math
import mmap
import random
import re
from unittest import mock

import numpy as np
import pytest
import sympy
from numpy.lib.stride_tricks import as_strided

import indexalg as ia
from indexalg.algebra.domain.sizes import Sizes
from tests.codegen.checked_calls import FIELDS, Call, Tensor, run_checks

EXTENTS = ["n", "n", "m", "m", "p", "3", "2*m + 1", "n + m", "n*m", "n*m + p", "(n + 3) // 4"]
EXTENTS += ["n - m + 4", "n // p", "min(n, m)", "1 << p", "n ^ m", "n if n < m else 2*m"]
STRIDES = ["s", "s", "t", "1", "1", "m", "2*s", "s*t", "s + t", "s*n"]
ASSUMED = [
    "s >= m",
    "s % 4 == 0",
    "t >= s*n",
    "t > 0",
    "n % 2 == 0 or m != 1",
    "n*m < 12",
    "p <= 3",
]
ASSUMED += ["k < 6", "k + s >= n", "s != 2"]
MAPS = ["i -> i // 4, i % 4", "i -> i % p, i // p", "i -> 2*i + 1"]
DTYPES = {"float32": (2, 32, 1), "int8": (0, 8, 1), "uint16": (1, 16, 1), "complex64": (5, 64, 1)}
FAULTS = ["ndim", "dtype", "extent", "extent", "stride", "stride", "offset", "bytes"]
EXTREMES = [-(2**63), 1 - 2**63, -1, 2**31, 2**32, 2**62, 2**63 - 1]
MEMORY = mmap.mmap(-1, 1 << 22)  # it starts on a page, so alignments are the same in each run


def random_buffer(rng):
    dtype = rng.choice(list(DTYPES)) + rng.choice(["", "", "", "x2"])
    keywords = {"alignment": rng.choice([None, None, 16])}
    if rng.random() < 0.3:
        keywords |= {"elem_offset": rng.choice(["k", "k", "2*k", 2, "k + n"])}
        keywords |= {"offset_factor": rng.choice([1, 2])}
    if rng.random() < 0.15:
        return ia.Buffer([rng.choice("nm")], dtype, **keywords).transform_layout(rng.choice(MAPS))
    shape = rng.choices(EXTENTS, k=rng.choice([0, 1, 2, 2, 3]))
    strides = rng.choices(STRIDES, k=len(shape)) if rng.random() < 0.5 else None
    return ia.Buffer(shape, dtype, strides=strides, **keywords)


def random_signature(rng):
    """The signature, and its buffers by name."""
    buffers = {name: random_buffer(rng) for name in "xyz"[: rng.randint(1, 3)]}
    scalars = {name: ia.Scalar("int8") for name in "np" if rng.random() < 0.2}
    assume = rng.sample(ASSUMED, rng.choice([0, 0, 1, 2, 3]))
    if rng.random() < 0.15:  # a guard, as opposed to a requirement
        buffers["w"] = ia.Buffer([2], strides=[sympy.Symbol("u", positive=True)])
    try:
        return ia.Signature(buffers | scalars, assume=assume), buffers
    except ia.IndexAlgError:
        return random_signature(rng)


def random_array(rng, buffer, sizes, faults):
    """One array, for numpy and as a `DLTensor`. It fits `sizes` unless there are `faults`."""

    def at_sizes(exprs):
        return [int(eval(str(each), dict(sizes))) for each in exprs]

    item, _, lanes = re.fullmatch(r"(.*?\d+)(x(\d))?", buffer.dtype).groups("1")
    lane_axis = [] if lanes == "1" else [int(lanes)]
    shape = [max(n, 0) for n in at_sizes(buffer.shape)] + lane_axis
    if "dtype" in faults:
        item = rng.choice(list(DTYPES))
    if "extent" in faults and shape:
        shape[rng.randrange(len(shape))] = rng.randrange(6)
    strides = compact = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    if buffer.strides is not None:
        strides = [int(lanes) * s for s in at_sizes(buffer.strides)] + [1] * len(lane_axis)
    strides = [
        rng.randint(-2, 9) if n < 2 and rng.random() < 0.5 else s for n, s in zip(shape, strides)
    ]
    if "stride" in faults and shape:
        strides[rng.randrange(len(shape))] = rng.randint(-2, 9)
    itemsize = np.dtype(item).itemsize
    offset = at_sizes([buffer.elem_offset])[0] * int(lanes) * itemsize
    if not buffer.elem_offset:
        offset = 4096
    elif "offset" in faults:
        offset = rng.randrange(12) * itemsize
    offset += "bytes" in faults
    if "ndim" in faults:
        shape, strides, compact = [1, *shape], [1, *strides], None
    start = np.ndarray(1, item, MEMORY, offset)
    array = as_strided(start, shape, [itemsize * s for s in strides])
    shown = None if strides == compact and rng.random() < 0.5 else strides
    return array, Tensor(shape, shown, DTYPES[item], offset, array.ctypes.data - offset)


def random_call(rng, signature, buffers):
    sizes = {name: rng.choice([0, 1, 1, 2, 2, 3, 4]) for name in "nmk"} | {"p": rng.randint(1, 4)}
    sizes |= {name: rng.choice([-1, 0, 1, 2, 4, 4, 8, 16]) for name in "stu"}
    rate = rng.choice([0, 0, 0.05, 0.15])
    arrays, tensors = [], []
    for name in signature.parameters:
        if name in buffers:
            faults = [fault for fault in FAULTS if rng.random() < rate]
            array, tensor = random_array(rng, buffers[name], sizes, faults)
        else:
            array = tensor = rng.choice([-1, 0, 5, 200]) if rng.random() < 2 * rate else sizes[name]
        arrays.append(array)
        tensors.append(tensor)
    return arrays, Call(signature, tensors)


def validated(signature, arrays):
    try:
        return None, signature.validate(*arrays), ""
    except ia.ArgumentError as error:
        return error.field, {}, str(error)


def with_extremes(rng, call):
    """The call with some numbers at the ends of 64 bits, which numpy cannot have."""

    def changed(number):
        return rng.choice(EXTREMES) if rng.random() < 0.2 else number

    def changed_argument(given):
        if not isinstance(given, Tensor):
            return changed(given)
        return given._replace(
            shape=list(map(changed, given.shape)),
            strides=given.strides and list(map(changed, given.strides)),
            byte_offset=changed(given.byte_offset) % 2**64,
        )

    return call._replace(arguments=list(map(changed_argument, call.arguments)))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Of ordinary calls and of extreme ones, each with its buffers or its arrays."""
    rng = random.Random(0)
    made = [random_signature(rng) for _ in range(24)]
    ordinary = [random_call(rng, *each) for each in made for _ in range(50)]
    extreme = [
        (buffers, with_extremes(rng, random_call(rng, signature, buffers)[1]))
        for signature, buffers in made
        for _ in range(50)
    ]
    calls = [call for _, call in ordinary + extreme]
    results = iter(run_checks(calls, tmp_path_factory.mktemp("checks")))
    return [[(*pair, next(results)) for pair in pairs] for pairs in (ordinary, extreme)]


def test_the_check_accepts_and_refuses_as_validate_does(outcomes):
    counts = collections.Counter()
    for arrays, call, outcome in outcomes[0]:
        with mock.patch.object(
            Sizes, "samples", autospec=True, side_effect=Sizes.samples
        ) as search:
            field, sizes, message = validated(call.signature, arrays)
        if search.called and outcome.field != field:  # C does not search for unused strides
            assert outcome.field in ("strides", "offset"), call
            counts["searched"] += 1
        elif field is None:
            assert outcome == (None, sizes, ""), call
        else:
            assert outcome.field == field and field in outcome.message, (call, message)
            if field != "ndim":  # C does not read a shape of the wrong rank
                counts["same words" if outcome.message.endswith(message) else "other words"] += 1
        counts[field] += 1
    # numpy has no null array, and only one device.
    assert all(counts[field] >= 5 for field in FIELDS if field not in ("type", "device"))
    assert counts["same words"] > 10 * counts["other words"]
    assert counts[None] > 100 * counts["searched"]


def test_extreme_numbers_pass_only_where_exact_arithmetic_agrees(outcomes):
    accepted = [each for each in outcomes[1] if each[2].field is None]
    assert any(abs(n) > 2**30 for *_, outcome in accepted for n in outcome.sizes.values())
    for buffers, call, outcome in accepted:
        tensors = dict(zip(call.signature.parameters, call.arguments))
        for name, buffer in buffers.items():
            shape = [eval(str(extent), dict(outcome.sizes)) for extent in buffer.shape]
            assert tensors[name].shape[: len(shape)] == shape, call
