"""Triton's encodings, from their text to their *bases*.

A basis is the logical index at one bit of a register, a lane or an offset. A bit of the hardware
steps along one axis, just past what the earlier bits cover. So an encoding is told by the order in
which its bits take the axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.errors import IndexAlgError, Point, quoted
from indexalg.expr.form import Expr
from indexalg.interop.mlir_text import MlirScanner
from indexalg.limits import MAX_BITS

_ENCODING = r"#(?:ttg|triton_gpu|ttng|triton_nvidia_gpu)\.(\w+) ?<"
_CLUSTER_FIELDS = ("CGALayout", "CTAsPerCGA", "CTASplitNum", "CTAOrder")
_MFMA_TILES = [[32, 32], [16, 16], [64, 4], [4, 64]]
_WAVE = 64  # lanes, on AMD's CDNA
_BOX = 256  # the longest side of what the tensor memory accelerator copies at once


class Encoding(NamedTuple):
    """`#ttg.kind<{fields}>`. A field is an integer, a boolean, a list or another encoding."""

    kind: str
    fields: dict[str, Any]


def read_encoding(text: str) -> tuple[Encoding, tuple[Expr, ...] | None]:
    """The encoding that `text` ends in, and the shape if that is a tensor's type."""
    scanner = MlirScanner(text, "Triton encoding")
    return scanner.whole(partial(_read_encoding, scanner), "an encoding")


def _read_encoding(scanner: MlirScanner) -> Encoding:
    kind = scanner.expect(_ENCODING, "an encoding such as `#ttg.blocked<{...}>`")
    if kind[1] not in _KINDS:
        cause = f"the encoding {kind[1]} is not known; those that are: {', '.join(_KINDS)}"
        raise scanner.refusal(cause, kind.start())
    fields: dict[str, Any] = {}
    if kind[1] == "padded_shared":
        scanner.expect(r"\[", "the intervals, as in `[32:+4]`")
        fields["paddings"] = scanner.items("]", partial(_read_padding, scanner))
    scanner.expect(r"\{", "`{`")
    known = (*_KINDS[kind[1]].fields.split(), *_CLUSTER_FIELDS)

    def read_field() -> None:
        written = scanner.expect(r"(\w+) ?=", "a field, as in `order = [1, 0]`")
        name = written[1]
        if name == "elementType":  # Triton once printed the type in place of its width
            name = "elementBitWidth"
            scanner.expect("[fi](?=[0-9])", "a type such as f32")
        if name in fields or name not in known:
            fault = "is given twice" if name in fields else f"is no field of {kind[1]}"
            raise scanner.refusal(f"{written[1]} {fault}", written.start())
        fields[name] = _read_value(scanner)

    scanner.items("}", read_field)
    scanner.expect("(?:, ?alignment ?= ?[0-9]+ ?)?>", "`>`")
    return Encoding(kind[1], fields)


def _read_padding(scanner: MlirScanner) -> tuple[int, int]:
    pair = scanner.expect(r"([0-9]+) ?: ?\+ ?([0-9]+)", "an interval and a padding, as `32:+4`")
    interval, padding = scanner.integer(pair, 1), scanner.integer(pair, 2)
    if None in (exponent_of(interval), exponent_of(padding)):
        raise scanner.refusal("an interval and its padding are powers of two", pair.start())
    return interval, padding


def _read_value(scanner: MlirScanner) -> Any:
    if scanner.accept(r"\["):
        return scanner.items("]", partial(_read_value, scanner))
    if scanner.sees("[0-9]"):
        return scanner.number()
    if flag := scanner.accept("true|false"):
        return flag[0] == "true"
    if not scanner.sees("#"):
        raise scanner.refusal("expected a number, a list, `true`, `false` or an encoding")
    return scanner.attribute(partial(_read_encoding, scanner))


class Bases:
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

    def drop_copies(self) -> None:
        self.of["register"] = [basis for basis in self.of["register"] if any(basis)]


class _Fields:
    """The fields of an encoding, each checked as it is read."""

    def __init__(self, encoding: Encoding, rank: int) -> None:
        self.kind, self._fields = encoding
        self._rank = rank
        fields = self._fields
        if fields.get("CGALayout") or fields.get("block") or self._has_several("CTAsPerCGA"):
            raise self.refusal("spans a cluster of blocks; ask about one block")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def _has_several(self, name: str) -> bool:
        return name in self and max(self.counts(name)) > 1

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

    def parent(self) -> Encoding:
        parent = self._get("parent")
        if not isinstance(parent, Encoding) or "shared" in parent.kind:
            raise self._needs("parent", "a distributed encoding")
        return parent


def _blocked(fields: _Fields, shape: Point, whole_axis: int | None = None) -> Bases:
    """For an operand, each thread holds all of `whole_axis`."""
    bases, order = Bases(shape), fields.order()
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


def _mma(fields: _Fields, shape: Point, operand: int | None = None, width: int = 2) -> Bases:
    """An accumulator, or its operand 0 or 1. Four lanes hold a row, `width` elements each."""
    rank, version = len(shape), fields.choice("versionMajor", (2, 3))
    if rank not in ((2, 3) if version == 2 else (2,)):
        raise fields.refusal(f"is for a matrix, not for the shape {shape}")
    rows, columns = fields.counts("instrShape", rank if version == 2 else 3)[rank - 2 : rank]
    if min(rows, columns) < 8 or (version, operand) == (3, 1):
        raise fields.refusal("has no such tile in registers")
    outer, inner = (rank - 1, rank - 2) if operand == 1 else (rank - 2, rank - 1)
    bases = Bases(shape)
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


def _mfma(fields: _Fields, shape: Point, operand: int | None = None, width: int = 0) -> Bases:
    """An accumulator, or its operand 0 or 1. A lane holds a run, and its neighbours lie across."""
    rank, bases = len(shape), Bases(shape)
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


def _operand(fields: _Fields, shape: Point) -> Bases:
    operand, parent = fields.choice("opIdx", (0, 1)), _Fields(fields.parent(), len(shape))
    if parent.kind in ("nvidia_mma", "amd_mfma"):
        instruction = _mma if parent.kind == "nvidia_mma" else _mfma
        return instruction(parent, shape, operand, fields.count("kWidth"))
    if parent.kind == "blocked" and len(shape) > 1:
        return _blocked(parent, shape, len(shape) - 1 - operand)
    raise fields.refusal("needs a matrix, and nvidia_mma, amd_mfma or blocked as its parent")


def _slice(fields: _Fields, shape: Point) -> Bases:
    axis, bases = fields.choice("dim", range(len(shape) + 1)), Bases(shape)
    for level, whole in bases_of(fields.parent(), (*shape[:axis], 1, *shape[axis:])).of.items():
        bases.of[level] = [[*basis[:axis], *basis[axis + 1 :]] for basis in whole]
    bases.drop_copies()
    return bases


def _linear(fields: _Fields, shape: Point) -> Bases:
    """Triton cuts the bases down to a smaller shape, and adds registers for a larger one."""
    bases = Bases(shape)
    for level in ("register", "lane", "warp"):
        for basis in fields.bases(level):
            inside = [x % extent for x, extent in zip(basis, shape)]
            if level != "register" or any(inside) or not any(basis):
                bases.add(level, inside)
    moved = [axis for basis in fields.bases("register") for axis, x in enumerate(basis) if x]
    bases.fill("register", dict.fromkeys([*moved, *reversed(range(len(shape)))]))
    return bases


def _swizzled(fields: _Fields, shape: Point) -> Bases:
    bases, order = Bases(shape), fields.order()
    vector, per_phase, phases = map(fields.count, ("vec", "perPhase", "maxPhase"))
    bases.fill("offset", order)
    if len(order) > 1:
        column, row = order[:2]
        for basis in bases.of["offset"]:
            basis[column] ^= vector * (basis[row] // per_phase % phases) % shape[column]
    return bases


def _nvmma(fields: _Fields, shape: Point) -> Bases:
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
    bases, box = Bases(shape), [min(extent, _BOX) for extent in shape]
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


def _shared_linear(fields: _Fields, shape: Point) -> Bases:
    bases = Bases(shape)
    for basis in fields.bases("offset"):
        if any(x >= extent for x, extent in zip(basis, shape)):
            raise fields.refusal(f"reaches {basis}, which is outside the shape {shape}")
        bases.add("offset", basis)
    return bases


def _padded(fields: _Fields, shape: Point) -> Bases:
    """The order of the elements before any padding goes between them."""
    if "shape" in fields and (own := tuple(fields.counts("shape"))) != shape:
        raise fields.refusal(f"is about the shape {own}, but shape is {shape}")
    if "offset" in fields:
        if "order" in fields:
            raise fields.refusal("has either offset or order")
        return _shared_linear(fields, shape)
    bases = Bases(shape)
    bases.fill("offset", fields.order())
    return bases


class _Kind(NamedTuple):
    bases: Callable[[_Fields, Point], Bases]
    fields: str


_KINDS = {
    "blocked": _Kind(_blocked, "sizePerThread threadsPerWarp warpsPerCTA order"),
    "linear": _Kind(_linear, "register lane warp block"),
    "generic_linear": _Kind(_linear, "register lane warp block"),
    "nvidia_mma": _Kind(_mma, "versionMajor versionMinor warpsPerCTA instrShape"),
    "amd_mfma": _Kind(
        _mfma,
        "version versionMajor versionMinor warpsPerCTA instrShape isTransposed tilesPerWarp "
        "elementBitWidth",
    ),
    "dot_op": _Kind(_operand, "opIdx parent kWidth"),
    "slice": _Kind(_slice, "dim parent"),
    "swizzled_shared": _Kind(_swizzled, "vec perPhase maxPhase order"),
    "nvmma_shared": _Kind(_nvmma, "swizzlingByteWidth transposed elementBitWidth fp4Padded rank"),
    "shared_linear": _Kind(_shared_linear, "offset block"),
    "padded_shared": _Kind(_padded, "order shape offset block"),
}


def bases_of(encoding: Encoding, shape: Point) -> Bases:
    return _KINDS[encoding.kind].bases(_Fields(encoding, len(shape)), shape)
