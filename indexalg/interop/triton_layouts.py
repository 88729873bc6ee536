"""Triton's encodings, in and out. Apart from padding, all of them are linear over GF(2).

So each is read into its *bases*. A basis is the logical index at one bit of a register, a lane or
an offset. A bit of the hardware steps along one axis, just past what the earlier bits cover. So an
encoding is told by the order in which its bits take the axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.budget import depth_limited
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.arithmetic import digit, row_major_offset
from indexalg.expr.bit_matrix import BitMatrix, as_formula
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Expr, index
from indexalg.expr.printing import tuple_text
from indexalg.expr.reader import Reader, integer_at_least
from indexalg.gpu.accesses import WARP, Held, held_by
from indexalg.index_map import index_map_of
from indexalg.interop.scanner import MlirScanner
from indexalg.layout import Layout
from indexalg.limits import MAX_BITS, MAX_RANK
from indexalg.maps.formula import Formula

_ENCODING = r"#(?:ttg|triton_gpu|ttng|triton_nvidia_gpu)\.(\w+) ?<"
_CLUSTER_FIELDS = ("CGALayout", "CTAsPerCGA", "CTASplitNum", "CTAOrder")
_MFMA_TILES = [[32, 32], [16, 16], [64, 4], [4, 64]]
_WAVE = 64  # lanes, on AMD's CDNA
_BOX = 256  # the longest side of what the tensor memory accelerator copies at once


class _Encoding(NamedTuple):
    """`#ttg.kind<{fields}>`. A field is an integer, a boolean, a list or another encoding."""

    kind: str
    fields: dict[str, Any]


class _EncodingReader(MlirScanner):
    def encoding(self) -> _Encoding:
        kind = self.expect(_ENCODING, "an encoding such as `#ttg.blocked<{...}>`")
        if kind[1] not in _KINDS:
            cause = f"the encoding {kind[1]} is not known; those that are: {', '.join(_KINDS)}"
            raise self.refusal(cause, kind.start())
        fields: dict[str, Any] = {}
        if kind[1] == "padded_shared":
            self.expect(r"\[", "the intervals, as in `[32:+4]`")
            fields["paddings"] = self.items("]", self._padding)
        self.expect(r"\{", "`{`")
        _, own_fields = _KINDS[kind[1]]
        known = (*own_fields.split(), *_CLUSTER_FIELDS)

        def read_field() -> None:
            written = self.expect(r"(\w+) ?=", "a field, as in `order = [1, 0]`")
            name = written[1]
            if name == "elementType":  # Triton once printed the type in place of its width
                name = "elementBitWidth"
                self.expect("[fi](?=[0-9])", "a type such as f32")
            if name in fields or name not in known:
                fault = "is given twice" if name in fields else f"is no field of {kind[1]}"
                raise self.refusal(f"{written[1]} {fault}", written.start())
            fields[name] = self._value()

        self.items("}", read_field)
        self.expect("(?:, ?alignment ?= ?[0-9]+ ?)?>", "`>`")
        return _Encoding(kind[1], fields)

    def _padding(self) -> tuple[int, int]:
        pair = self.expect(r"([0-9]+) ?: ?\+ ?([0-9]+)", "an interval and a padding, as `32:+4`")
        interval, padding = self.integer(pair, 1), self.integer(pair, 2)
        if None in (exponent_of(interval), exponent_of(padding)):
            raise self.refusal("an interval and its padding are powers of two", pair.start())
        return interval, padding

    def _value(self) -> Any:
        if self.accept(r"\["):
            return self.items("]", self._value)
        if self.sees("[0-9]"):
            return self.number()
        if flag := self.accept("true|false"):
            return flag[0] == "true"
        if not self.sees("#"):
            raise self.refusal("expected a number, a list, `true`, `false` or an encoding")
        return self.attribute(self.encoding)


def _read_encoding(text: str) -> tuple[_Encoding, tuple[Expr, ...] | None]:
    """The encoding that `text` ends in, and the shape if that is a tensor's type."""
    reader = _EncodingReader(text, "Triton encoding")
    return reader.whole(reader.encoding, "an encoding")


class _Bases:
    def __init__(self, shape: Point) -> None:
        self.shape = shape
        self.of: dict[str, list[list[int]]] = {"register": [], "lane": [], "warp": [], "offset": []}
        self._covered = [1] * len(shape)

    def step(self, level: str, axis: int, count: int, *, moves: bool = True) -> None:
        """`count` times as many of `level`. They hold copies past the shape, or unless `moves`."""
        for _ in range(count.bit_length() - 1):
            basis = [0] * len(self.shape)
            if moves and self._covered[axis] < self.shape[axis]:
                basis[axis] = self._covered[axis]
                self._covered[axis] *= 2
            self.add(level, basis)

    def add(self, level: str, basis: list[int]) -> None:
        if len(self.of[level]) == MAX_BITS:
            raise IndexAlgError(f"the encoding has more {level} bits than the limit of {MAX_BITS}")
        self.of[level].append(basis)
        self._covered = [max(n, 1 << x.bit_length()) for n, x in zip(self._covered, basis)]

    def fill(self, level: str, axes: Iterable[int], limits: Sequence[int] | None = None) -> None:
        """Repeat the pattern along each of `axes` in turn, up to `limits` or the shape."""
        for axis in axes:
            self.step(level, axis, (limits or self.shape)[axis] // self._covered[axis] or 1)


class _Fields:
    """The fields of an encoding, each checked as it is read."""

    def __init__(self, encoding: _Encoding, rank: int) -> None:
        self.kind, self._fields = encoding
        self._rank = rank
        has_several = "CTAsPerCGA" in self and max(self.counts("CTAsPerCGA")) > 1
        if has_several or self._fields.get("CGALayout") or self._fields.get("block"):
            raise self.refusal("spans a cluster of blocks; ask about one block")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def refusal(self, fault: str) -> IndexAlgError:
        return IndexAlgError(f"the {self.kind} encoding {fault}")

    def _get(self, name: str, default: Any = None) -> Any:
        if name not in self._fields and default is None:
            raise self.refusal(f"lacks {name}")
        return self._fields.get(name, default)

    def _needs(self, name: str, what: str) -> IndexAlgError:
        return self.refusal(f"needs {what} as {name}, not {quoted(self._fields.get(name))}")

    def choice(self, name: str, allowed: Sequence[int], default: int | None = None) -> int:
        if (value := self._get(name, default)) not in allowed:
            raise self._needs(name, " or ".join([str(each).lower() for each in allowed]))
        return int(value)

    def count(self, name: str) -> int:
        if exponent_of(value := self._get(name)) is None:
            raise self._needs(name, "a power of two")
        return int(value)

    def counts(self, name: str, length: int | None = None) -> list[int]:
        values, length = self._get(name), length or self._rank
        if (
            not isinstance(values, list)
            or [exponent_of(x) is None for x in values] != [False] * length
        ):
            raise self._needs(name, f"{length} powers of two, for a shape of rank {self._rank},")
        return values

    def instruction(self) -> tuple[int, int]:
        """The rows and columns of an MFMA. Its depth, which Triton once left out, moves nothing."""
        shape = self._get("instrShape")
        if not isinstance(shape, list) or shape[:2] not in _MFMA_TILES or len(shape) > 3:
            raise self._needs("instrShape", f"one of {_MFMA_TILES}, and a depth,")
        return shape[0], shape[1]

    def order(self) -> list[int]:
        order = self._get("order")
        is_listed = isinstance(order, list) and len(order) == self._rank
        if not is_listed or not all(axis in order for axis in range(self._rank)):
            raise self._needs("order", f"an order of the {self._rank} axes of the shape")
        return list(order)

    def bases(self, name: str) -> list[list[int]]:
        bases = self._get(name)
        if not isinstance(bases, list) or not all(
            isinstance(basis, list) and [type(x) for x in basis] == [int] * self._rank
            for basis in bases
        ):
            raise self._needs(name, f"a list of indices of rank {self._rank}")
        return bases

    def parent(self) -> _Encoding:
        parent = self._get("parent")
        if not isinstance(parent, _Encoding) or "shared" in parent.kind:
            raise self._needs("parent", "a distributed encoding")
        return parent


def _blocked(fields: _Fields, shape: Point, whole_axis: int | None = None) -> _Bases:
    """For an operand, each thread holds all of `whole_axis`."""
    bases, order = _Bases(shape), fields.order()
    sizes = [min(pair) for pair in zip(fields.counts("sizePerThread"), shape)]
    if whole_axis is not None:
        sizes = [*fields.counts("sizePerThread")]
        sizes[whole_axis] = shape[whole_axis]
    counts = sizes, fields.counts("threadsPerWarp"), fields.counts("warpsPerCTA")
    for level, each in zip(("register", "lane", "warp"), counts):
        for axis in order:
            bases.step(level, axis, each[axis])
    bases.fill("register", order)
    return bases


def _mma(fields: _Fields, shape: Point, operand: int | None = None, width: int = 2) -> _Bases:
    """An accumulator, or its operand 0 or 1. Four lanes hold a row, `width` elements each."""
    rank, version = len(shape), fields.choice("versionMajor", (2, 3))
    if rank not in ((2, 3) if version == 2 else (2,)):
        raise fields.refusal(f"is for a matrix, not for the shape {shape}")
    rows, columns = fields.counts("instrShape", rank if version == 2 else 3)[rank - 2 : rank]
    if min(rows, columns) < 8 or (version, operand) == (3, 1):
        raise fields.refusal("has no such tile in registers")
    outer, inner = (rank - 1, rank - 2) if operand == 1 else (rank - 2, rank - 1)
    bases = _Bases(shape)
    bases.step("register", inner, width)
    bases.step("lane", inner, 4)
    bases.step("lane", outer, 8)
    bases.step("register", outer, 1 if operand == 1 else rows // 8)
    if operand is None:
        bases.step("register", inner, columns // 8)
    elif rows > 8:  # the 8 by 8 instruction, for float64, is half as deep
        bases.step("register", inner, 2)
    warps = fields.counts("warpsPerCTA")
    axes = reversed(range(rank)) if version == 2 else range(rank)
    for axis in axes:
        bases.step("warp", axis, warps[axis], moves=operand is None or axis != inner)
    bases.fill("register", [inner, outer, *range(rank - 2)])
    return bases


def _mfma(fields: _Fields, shape: Point, operand: int | None = None, width: int = 0) -> _Bases:
    """An accumulator, or its operand 0 or 1. A lane holds a run, and its neighbours lie across."""
    rank, bases = len(shape), _Bases(shape)
    if rank not in (2, 3):
        raise fields.refusal(f"is for a matrix, not for the shape {shape}")
    row, column, warps = rank - 2, rank - 1, fields.counts("warpsPerCTA")
    sides = dict(zip((row, column), fields.instruction()))
    tiles = fields.counts("tilesPerWarp") if "tilesPerWarp" in fields else [1] * rank
    is_transposed = fields.choice("isTransposed", (False, True))
    if operand is None:
        width = 1 if fields.choice("elementBitWidth", (32, 64), default=32) == 64 else 4
        if sides[row] == _WAVE and not is_transposed:
            raise fields.refusal("has a 64 by 4 tile only if it is transposed")
    runs_across = is_transposed if operand is None else operand == 0
    across, along = (row, column) if runs_across else (column, row)
    bases.step("register", along, width)
    bases.step("lane", across, sides[across])
    bases.step("lane", along, _WAVE // sides[across])
    if operand is None:
        bases.step("register", along, math.prod(sides.values()) // (_WAVE * width) or 1)
    elif sides[across] == _WAVE:  # the wide operand of a 4 by 64 tile is 16 instructions deep
        bases.step("register", along, 16)
    if operand is not None:
        bases.fill("register", [along])
    for axis in (column, row):
        if operand is None or axis == across:
            bases.step("register", axis, tiles[axis])
        bases.step("warp", axis, warps[axis])
        bases.fill("register", [axis])
    if rank == 3:
        bases.step("warp", 0, warps[0])
        bases.fill("register", [0])
    return bases


def _operand(fields: _Fields, shape: Point) -> _Bases:
    operand, parent = fields.choice("opIdx", (0, 1)), _Fields(fields.parent(), len(shape))
    if parent.kind in ("nvidia_mma", "amd_mfma"):
        instruction = _mma if parent.kind == "nvidia_mma" else _mfma
        return instruction(parent, shape, operand, fields.count("kWidth"))
    if parent.kind == "blocked" and len(shape) > 1:
        return _blocked(parent, shape, len(shape) - 1 - operand)
    raise fields.refusal("needs a matrix, and nvidia_mma, amd_mfma or blocked as its parent")


def _slice(fields: _Fields, shape: Point) -> _Bases:
    axis, bases = fields.choice("dim", range(len(shape) + 1)), _Bases(shape)
    for level, whole in _bases_of(fields.parent(), (*shape[:axis], 1, *shape[axis:])).of.items():
        bases.of[level] = [[*basis[:axis], *basis[axis + 1 :]] for basis in whole]
    bases.of["register"] = list(filter(any, bases.of["register"]))  # no thread holds copies
    return bases


def _linear(fields: _Fields, shape: Point) -> _Bases:
    """Triton cuts the bases down to a smaller shape, and adds registers for a larger one."""
    bases = _Bases(shape)
    for level in ("register", "lane", "warp"):
        for basis in fields.bases(level):
            inside = [x % extent for x, extent in zip(basis, shape)]
            if level != "register" or any(inside) or not any(basis):
                bases.add(level, inside)
    moved = [axis for basis in fields.bases("register") for axis, x in enumerate(basis) if x]
    bases.fill("register", dict.fromkeys([*moved, *reversed(range(len(shape)))]))
    return bases


def _swizzled(fields: _Fields, shape: Point) -> _Bases:
    bases, order = _Bases(shape), fields.order()
    vector, per_phase, phases = map(fields.count, ("vec", "perPhase", "maxPhase"))
    bases.fill("offset", order)
    if len(order) > 1:
        column, row = order[:2]
        for basis in bases.of["offset"]:
            basis[column] ^= vector * (basis[row] // per_phase % phases) % shape[column]
    return bases


def _nvmma(fields: _Fields, shape: Point) -> _Bases:
    """Boxes of rows that are as wide as the swizzle, which xors units of 16 bytes."""
    rank = fields.choice("rank", [len(shape)], default=2)
    row_bytes = fields.choice("swizzlingByteWidth", (0, 32, 64, 128))
    unit = 128 // fields.choice("elementBitWidth", (8, 16, 32, 64))
    is_transposed = fields.choice("transposed", (False, True), default=False)
    is_padded = fields.choice("fp4Padded", (False, True), default=False)
    if (is_transposed and rank != 2) or (is_padded and (row_bytes, unit) != (128, 16)):
        raise fields.refusal(
            "is transposed only for a matrix, and padded only for 128 one-byte cells"
        )
    order = [0, 1] if is_transposed else list(reversed(range(rank)))
    bases, box = _Bases(shape), [min(extent, _BOX) for extent in shape]
    if not row_bytes:
        bases.fill("offset", order, box)
        bases.fill("offset", reversed(range(rank)))
        return bases
    column, units = order[0], row_bytes // 16
    unit //= 2 if is_padded else 1
    box[column] = unit * units
    if shape[column] < box[column] or math.prod(box) < 8 * box[column]:
        raise fields.refusal(f"needs 8 rows of {box[column]} elements, and the shape is {shape}")
    bases.step("offset", column, unit)
    bases.step("offset", column, 2 if is_padded else 1, moves=False)
    bases.step("offset", column, units)
    first_row = len(bases.of["offset"])
    bases.fill("offset", order[1:], box)
    for bit, basis in enumerate(bases.of["offset"][first_row : first_row + 3]):
        basis[column] = unit * ((units << bit) // 8)  # the number of its line of 128 bytes
    bases.fill("offset", range(rank))
    return bases


def _shared_linear(fields: _Fields, shape: Point) -> _Bases:
    bases = _Bases(shape)
    for basis in fields.bases("offset"):
        if any(x >= extent for x, extent in zip(basis, shape)):
            raise fields.refusal(f"reaches {basis}, which is outside the shape {shape}")
        bases.add("offset", basis)
    return bases


def _padded(fields: _Fields, shape: Point) -> _Bases:
    """The order of the elements before any padding goes between them."""
    if "shape" in fields and (own := tuple(fields.counts("shape"))) != shape:
        raise fields.refusal(f"is about the shape {own}, but shape is {shape}")
    if "offset" in fields:
        if "order" in fields:
            raise fields.refusal("has either offset or order")
        return _shared_linear(fields, shape)
    bases = _Bases(shape)
    bases.fill("offset", fields.order())
    return bases


# For each kind, how its bases follow from its fields, and the names of those.
_KINDS: dict[str, tuple[Callable[[_Fields, Point], _Bases], str]] = {
    "blocked": (_blocked, "sizePerThread threadsPerWarp warpsPerCTA order"),
    "linear": (_linear, "register lane warp block"),
    "generic_linear": (_linear, "register lane warp block"),
    "nvidia_mma": (_mma, "versionMajor versionMinor warpsPerCTA instrShape"),
    "amd_mfma": (
        _mfma,
        "version versionMajor versionMinor warpsPerCTA instrShape isTransposed tilesPerWarp "
        "elementBitWidth",
    ),
    "dot_op": (_operand, "opIdx parent kWidth"),
    "slice": (_slice, "dim parent"),
    "swizzled_shared": (_swizzled, "vec perPhase maxPhase order"),
    "nvmma_shared": (_nvmma, "swizzlingByteWidth transposed elementBitWidth fp4Padded rank"),
    "shared_linear": (_shared_linear, "offset block"),
    "padded_shared": (_padded, "order shape offset block"),
}


def _bases_of(encoding: _Encoding, shape: Point) -> _Bases:
    build, _ = _KINDS[encoding.kind]
    return build(_Fields(encoding, len(shape)), shape)


def _read_shape(shape: Sequence[int]) -> Point:
    extents = Reader().shape(shape)
    bits = [each for each in map(exponent_of, extents) if each is not None]
    if not bits or len(bits) < len(extents):
        raise IndexAlgError(f"the extents of Triton's tiles are powers of two, not {quoted(shape)}")
    if sum(bits) > MAX_BITS or len(bits) > MAX_RANK:
        raise IndexAlgError(f"the shape is past the limit of {MAX_BITS} bits or {MAX_RANK} axes")
    return evaluate(extents)


def _onto_elements(bases: Sequence[Sequence[int]], shape: Point) -> Sequence[int] | None:
    """For each bit of a row-major position, the bases that add up to it, if all are reached."""
    positions = BitMatrix(evaluate([row_major_offset(basis, shape) for basis in bases]))
    return positions.right_inverse(math.prod(shape).bit_length() - 1)


def _thread_layout(bases: _Bases) -> Layout:
    threads, values = [*bases.of["lane"], *bases.of["warp"]], bases.of["register"]
    if _onto_elements([*threads, *values], bases.shape) is None:
        raise IndexAlgError(f"the encoding does not hold every element of the shape {bases.shape}")
    outputs = [
        as_formula([(index(0), [x[axis] for x in threads]), (index(1), [x[axis] for x in values])])
        for axis in range(len(bases.shape))
    ]
    formula = index_map_of(Formula.of(["thread", "value"], outputs))
    return Layout(formula, [1 << len(threads), 1 << len(values)], transformed_shape=bases.shape)


def _memory_layout(bases: _Bases, paddings: Sequence[tuple[int, int]]) -> Layout:
    """Each of `paddings` is an interval, and the cells that follow it, except at the very end."""
    shape = bases.shape
    if (images := _onto_elements(bases.of["offset"], shape)) is None:
        raise IndexAlgError(f"the encoding does not store every element of the shape {shape}")
    inputs = []
    for axis in reversed(range(len(shape))):
        bits = shape[axis].bit_length() - 1
        inputs.append((index(axis), images[:bits]))
        images = images[bits:]
    offset, last = as_formula(inputs), (1 << len(bases.of["offset"])) - 1
    gaps = [digit(offset, interval) * cells for interval, cells in paddings if interval <= last]
    size = last + 1 + sum([last // interval * cells for interval, cells in paddings])
    formula = Formula.of([f"dim{axis}" for axis in range(len(shape))], [offset + sum(gaps)])
    index_map = index_map_of(formula)
    return Layout(index_map.simplify(shape) if gaps else index_map, shape, transformed_shape=[size])


@depth_limited
def from_triton(text: str, shape: Sequence[int]) -> Layout:
    """Read a layout encoding of Triton.

    It has the meaning that Triton 3.9 gives it. Triton 3.7 lacks `generic_linear`, and differs at
    least on an operand of the 8 by 8 `nvidia_mma`, on a transposed `nvmma_shared` without a
    swizzle, and on the registers of a `blocked` whose `sizePerThread` exceeds the shape.

    Args:
        text: An encoding, an alias or a type. Lines that define aliases may come first.
        shape: That of the tile, in powers of two.

    Returns:
        For a distributed encoding, a thread layout, whose `thread` counts the lanes of one warp
        after another and whose `value` is the register. For a shared one, a memory layout with the
        offset as its one output.

    Raises:
        IndexAlgError: The encoding is malformed or not known, or does not fit the shape.

    >>> from_triton("#ttg.swizzled_shared<{vec=8, perPhase=2, maxPhase=4, order=[1, 0]}>", (16, 32))
    Layout('lambda dim0, dim1: [32*dim0 + 8*((dim1//8) ^ (dim0//2 % 4)) + dim1 % 8]', (16, 32))
    """
    shape = _read_shape(shape)
    encoding, written = _read_encoding(text)
    is_shared = "shared" in encoding.kind
    # The buffer of a pipelined loop has an axis of stages first, which its encoding leaves out.
    is_one_stage = is_shared and written is not None and written[1:] == shape
    if written is not None and written != shape and not is_one_stage:
        raise IndexAlgError(
            f"the text is about the shape {tuple_text(written)}, but shape is {shape}"
        )
    bases = _bases_of(encoding, shape)
    if is_shared:
        return _memory_layout(bases, encoding.fields.get("paddings", ()))
    return _thread_layout(bases)


@depth_limited
def shape_in_triton(text: str) -> Sequence[int] | None:
    """The shape of one tile, if `text` has a type, or bases that say how far they reach."""
    encoding, written = _read_encoding(text)
    fields = encoding.fields
    levels = [fields.get(level) for level in ("register", "lane", "warp", "offset")]
    try:
        bases = [basis for level in levels for basis in level or ()]
        spanned = tuple([1 << max(axis).bit_length() for axis in zip(*bases)])
        spanned = spanned or tuple(fields.get("shape", ()))
        rank = len(spanned or fields.get("order", ())) or fields.get("rank", 2)
    except (TypeError, AttributeError):
        raise IndexAlgError(f"the {encoding.kind} encoding needs lists of numbers") from None
    if written is None:
        return spanned or None
    has_stages = "shared" in encoding.kind and len(written) - 1 == rank
    return Reader().results(written[1:] if has_stages else written)


def _bases_in(held: Held) -> tuple[list[list[int]], list[list[int]]]:
    """What the threads and the values at the powers of two hold, once that gives all the rest."""
    extents = held.is_active.shape
    if not held.is_active.all() or None in map(exponent_of, extents):
        raise IndexAlgError("Triton needs powers of two of threads and of values, without where=")
    threads = [list(held.index_at(1 << k, 0)) for k in range(extents[0].bit_length() - 1)]
    values = [list(held.index_at(0, 1 << k)) for k in range(extents[1].bit_length() - 1)]
    thread, value = np.indices(extents)
    for axis, actual in enumerate(held.coordinates):
        linear = BitMatrix([x[axis] for x in threads])(thread)
        linear ^= BitMatrix([x[axis] for x in values])(value)
        if (is_wrong := (actual != linear) | (actual < 0)).any():
            raise IndexAlgError(
                f"Triton needs a layout that is linear in its bits, but {held.first(is_wrong)}, "
                "which is not the xor of what their single bits hold"
            )
    return threads, values


def to_triton(threads: Layout, *, warp: int = WARP) -> str:
    """Write a thread layout as a `#ttg.linear` encoding of Triton.

    Args:
        threads: A static layout from `(thread, value)` to an index of the tile.
        warp: The lanes in a warp.

    Returns:
        The text. Where a basis repeats or has several bits, Triton takes only
        `#ttg.generic_linear`, and that is written.

    Raises:
        IndexAlgError: Triton cannot express the layout. The message says why.

    >>> to_triton(Layout("t, v -> 2*t + v", (64, 2)))
    '#ttg.linear<{register = [[1]], lane = [[2], [4], [8], [16], [32]], warp = [[64]], block = []}>'
    """
    lane_bits = exponent_of(integer_at_least(1, warp, "warp"))
    held = held_by(threads, "to_triton")
    with held.analysis.refusals():
        by_thread, registers = _bases_in(held)
        if lane_bits is None or lane_bits > len(by_thread):
            raise IndexAlgError(
                f"{len(held.is_active)} threads are no whole warps of {quoted(warp)}"
            )
        lanes, warps = by_thread[:lane_bits], by_thread[lane_bits:]
        shape = tuple([1 << int(axis.max()).bit_length() for axis in held.coordinates])
        if not shape or _onto_elements([*registers, *by_thread], shape) is None:
            raise IndexAlgError(f"Triton needs every element of the tile {shape} to have a thread")
        if diagonal := [x for x in [*registers, *lanes] if np.count_nonzero(x) > 1]:
            raise IndexAlgError(
                f"in Triton a bit of a register or lane steps along one axis, not by {diagonal[0]}"
            )
    ones = sum([x.bit_count() for basis in [*registers, *by_thread] for x in basis])
    kind = "linear" if 1 << ones == math.prod(shape) else "generic_linear"
    return f"#ttg.{kind}<{{register = {registers}, lane = {lanes}, warp = {warps}, block = []}}>"
