"""Random buffers and calls, against numpy's and torch's own addressing."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg import Buffer, Scalar, Signature, packed_api
from indexalg.algebra.domain.size_solving import solve_sizes
from indexalg.buffers.geometry import spec_of
from indexalg.expr.form import size
from indexalg.testing import layouts
from tests.oracle import function, value

byte_bounds = getattr(np.lib, "array_utils", np).byte_bounds  # it moved in numpy 2


class Placed(NamedTuple):
    """A buffer, an array that fits it, and the allocation that the array lies in."""

    buffer: Buffer
    array: object
    owner: object


def separators(rank):
    return st.sets(st.integers(1, rank - 1)).map(sorted) if rank > 1 else st.just([])


@st.composite
def strided(draw):
    shape = draw(st.lists(st.integers(1, 4), max_size=4))
    groups = draw(st.just([]) | separators(len(shape)))
    has_offset = not groups and draw(st.booleans())
    strides, span = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape)))):
        pitch = span + draw(st.integers(0, 2))
        strides[axis] = pitch * draw(st.sampled_from([1, 1, 0, -1] if has_offset else [1, 1, 0]))
        span += abs(strides[axis]) * (shape[axis] - 1)
    is_compact = draw(st.integers(0, 3)) == 0
    if is_compact:
        strides, span = [math.prod(shape[k + 1 :]) for k in range(len(shape))], math.prod(shape)
    below = sum(-stride * (n - 1) for stride, n in zip(strides, shape) if stride < 0)
    lead = draw(st.integers(0, 5))
    lanes = draw(st.sampled_from([1, 1, 3]))
    owner = np.zeros((lead + span, lanes), "int32")
    full = [*shape, lanes][: len(shape) + (lanes > 1)]
    steps = [*(stride * lanes for stride in strides), 1][: len(full)]
    array = np.ndarray(full, "int32", owner, 4 * lanes * (lead + below), [4 * s for s in steps])
    if min(strides, default=0) >= 0 and draw(st.booleans()):
        array = torch.from_numpy(owner).as_strided(full, steps, lanes * lead)

    def some_named(values, letter):
        return [f"{letter}{k}" if draw(st.booleans()) else n for k, n in enumerate(values)]

    offset = some_named([lead + below], "k")[0] if has_offset else 0
    is_fixed = isinstance(offset, int) and min(strides, default=0) < 0
    buffer = Buffer(
        shape if is_fixed else some_named(shape, "n"),
        f"int32x{lanes}",
        strides=None if is_compact else some_named(strides, "s"),
        elem_offset=offset,
        axis_separators=groups,
    )
    return Placed(buffer, array, owner)


@settings(max_examples=200)
@given(strided())
def test_writes_through_the_flat_view_appear_in_a_strided_array(placed):
    buffer, array, owner = placed
    rank = len(buffer.shape)
    flat, sizes = packed_api(Signature({}, {"x": buffer.flatten()}))(lambda x, **s: (x, s))(array)
    view, points = np.asarray(flat), list(np.ndindex(*array.shape[:rank]))
    names = [f"i{axis}" for axis in range(rank)]
    physical = function(f"lambda {', '.join(names)}: {buffer.flatten_index(names)}", sizes)
    places = [physical(*point) for point in points]
    extents = tuple(value(n, **sizes) for n in buffer.flatten().shape)
    assert view.shape == extents + tuple(array.shape[rank:])
    assert np.min(places) >= 0 and tuple(np.max(places, axis=0) + 1) == extents
    (low, high), (start, stop) = map(byte_bounds, (view, owner))
    assert start <= low and high <= stop
    for number, (point, place) in enumerate(zip(points, places), 1):
        view[place] = written = 10 * number + np.arange(owner.shape[1]).reshape(array.shape[rank:])
        assert np.array_equal(array[point], written)


@given(layouts(max_size=128), st.data())
def test_writes_through_the_flat_view_appear_in_a_transformed_array(layout, data):
    offset = data.draw(st.integers(0, 3))
    buffer = Buffer(layout.shape, "int64", elem_offset=offset).transform_layout(layout.index_map)
    axes = [f"a{k}" for k in range(len(buffer.shape))]
    outputs = data.draw(st.permutations(axes))
    second = function(f"lambda {', '.join(axes)}: [{', '.join(outputs)}]")
    for position in [] if offset else reversed(data.draw(separators(len(axes)))):
        outputs.insert(position, "AXIS_SEPARATOR")
    buffer = buffer.transform_layout(f"{', '.join(axes)} -> {', '.join(outputs)}")
    first = function(layout.index_map)
    logical = np.arange(1, math.prod(layout.shape) + 1).reshape(layout.shape)
    array = np.zeros(offset + math.prod(buffer.shape), "int64")[offset:].reshape(buffer.shape)

    @packed_api(Signature({}, {"x": buffer}))
    def fill(x):
        assert x.shape == buffer.flatten().shape
        for point in np.ndindex(layout.shape):
            x[buffer.flatten_index(second(*first(*point)))] = logical[point]

    fill(array)
    assert np.array_equal(buffer.layout.unpack(array), logical)
    assert np.array_equal(buffer.layout.pack(logical), array)


def allocated(shape, dtype=torch.float32, lead=0, pitch=1, shift=0):
    """A tensor `lead` elements into an allocation that is `shift` elements past an alignment."""
    aligned = torch.zeros(shift + lead + pitch * math.prod(shape), dtype=dtype)
    owner = torch.from_numpy(aligned.numpy()[shift:]) if shift else aligned
    return owner[lead::pitch].reshape(shape)


def read_only(tensor):
    array = tensor.numpy()
    array.flags.writeable = False
    return array


CHANGES = {
    "type": lambda shape, lead, axis: allocated(shape).tolist(),
    "ndim": lambda shape, lead, axis: allocated([*shape[:axis], 1, *shape[axis:]], lead=lead),
    "dtype": lambda shape, lead, axis: allocated(shape, torch.int32, lead),
    "shape": lambda shape, lead, axis: allocated(
        [n + (k == axis) for k, n in enumerate(shape)], lead=lead
    ),
    "strides": lambda shape, lead, axis: allocated(shape, lead=lead, pitch=2),
    "offset": lambda shape, lead, axis: allocated(shape, lead=lead + 1),
    "alignment": lambda shape, lead, axis: allocated(shape, lead=lead, shift=1),
    "device": lambda shape, lead, axis: torch.zeros(lead + math.prod(shape), device="meta")[
        lead:
    ].reshape(shape),
    "writable": lambda shape, lead, axis: read_only(allocated(shape, lead=lead)),
}
EXTENTS = ["n", "m", "2*m + 1", "n + m", "n*m", "(n + p) // 2", "3"]


@settings(max_examples=200)
@given(st.data(), st.sampled_from([*CHANGES, "count", "value"]))
def test_one_changed_property_gives_exactly_that_field(data, field):
    sizes = {name: data.draw(st.integers(2, 4)) for name in "nmp"}
    texts = data.draw(st.lists(st.sampled_from(EXTENTS), min_size=1, max_size=3))
    shape = [value(text, **sizes) for text in texts]
    lead = data.draw(st.sampled_from([2, 4] if field == "offset" else [0, 0, 2]))
    offset = data.draw(st.sampled_from([lead, "k"])) if lead else 0
    is_pitched = data.draw(st.booleans())
    output = Buffer(
        texts,
        strides=[*(f"s{k}" for k in range(len(texts) - 1)), 1] if is_pitched else None,
        elem_offset=offset,
        offset_factor=2,
        alignment=16,
    )
    signature = Signature({"x": Buffer(("n + m", "n")), "p": Scalar("int16")}, {"y": output})
    x, y = allocated((sizes["n"] + sizes["m"], sizes["n"])), allocated(shape, lead=lead)
    uses_numpy = data.draw(st.booleans())

    def validate(*args):
        is_hosted = [uses_numpy and torch.is_tensor(each) and each.is_cpu for each in args]
        return signature.validate(*[a.numpy() if h else a for a, h in zip(args, is_hosted)])

    assert validate(x, sizes["p"], y).items() >= sizes.items()
    if field in CHANGES:
        axis = data.draw(st.integers(0, len(shape) - 1))
        args = x, sizes["p"], CHANGES[field](shape, lead, axis)
    else:
        args = (x, sizes["p"]) if field == "count" else (x, 2**16 + sizes["p"], y)
    try:
        found = validate(*args)
    except ia.ArgumentError as error:
        found = error.argument, error.field
    assert found == ("p" if field == "value" else "y", field)


@settings(max_examples=200)
@given(st.data())
def test_the_usual_check_accepts_only_what_the_whole_one_does(data):
    def pairs(options):
        return st.tuples(st.sampled_from(options), st.sampled_from(options))

    shape = data.draw(pairs(["n", "m", "n*m", "2*m + 1", "n // m"]))
    strides = data.draw(st.none() | pairs([1, "s", "t", "m", "2*s"]))
    condition = data.draw(st.sampled_from([(), "s >= n", "n % 2 == 0 or m != 1"]))
    signature = Signature({"x": Buffer(shape, "int16", strides=strides)}, assume=condition)
    owner = np.zeros((4, 6), "int16")
    for rows, columns, step in itertools.product((0, 1, 2, 4), (1, 3), (1, 2, -1)):
        for array in (owner[:rows, ::step][:, :columns], owner[:rows, :columns].copy()):
            args = array, *[2] * (len(signature.parameters) - 1)
            if (sizes := spec_of(signature).usual_check(args)) is not None:
                assert spec_of(signature).whole_check(args)[1] == sizes
                assert tuple(value(extent, **sizes) for extent in shape) == array.shape


SYSTEMS = st.lists(st.lists(st.integers(-2, 2), min_size=4, max_size=4), min_size=1, max_size=4)


@given(SYSTEMS, st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_a_size_is_solved_exactly_when_linear_algebra_determines_it(rows, values):
    truth = dict(zip("abcd", values))
    exprs = [sum(k * size(name) for k, name in zip(row, truth)) for row in rows]
    free = sympy.Matrix(rows).nullspace()
    determined = [name for k, name in enumerate(truth) if not any(vector[k] for vector in free)]
    measured = [int(np.dot(row, values)) for row in rows]
    assert solve_sizes(exprs, measured) == {name: truth[name] for name in determined}


@given(
    st.lists(st.sampled_from([*EXTENTS, "n - m", "m*p + n", "p"]), min_size=1, max_size=3),
    st.data(),
)
def test_a_shape_passes_exactly_when_one_choice_of_sizes_gives_it(texts, data):
    signature = Signature({"x": Buffer(texts, "int8")})
    names = sorted({letter for text in texts for letter in text if letter.isalpha()})
    shape = [data.draw(st.integers(0, 5)) for _ in texts]
    scalars = {name: data.draw(st.integers(0, 3)) for name in signature.parameters[1:]}
    unknown = [name for name in names if name not in scalars]
    shape_at = function(f"lambda {', '.join(names)}: [{', '.join(texts)}]")
    choices = [scalars | dict(zip(unknown, each)) for each in np.ndindex(*[11] * len(unknown))]
    fitting = [sizes for sizes in choices if shape_at(**sizes) == shape]
    for array in (np.zeros(shape, "int8"), torch.zeros(shape, dtype=torch.int8)):
        try:
            assert [signature.validate(array, **scalars)] == fitting
        except ia.ArgumentError as error:
            assert error.field == "shape"
            assert not fitting or "undetermined" in str(error)
