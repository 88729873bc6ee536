"""The LLVM IR of one piece: `copy(read, write, tables, first, last)` moves those of its blocks.

Its innermost code takes a small tile through vector registers: whole loads, two-way shuffles, whole
stores. A *cell* is an item of the tile, named by its number, and a vector is a tuple of cells.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from indexalg.algebra.simplify.bitwise import exponent_of
from indexalg.expr.conditions import Claim, Comparison
from indexalg.expr.form import Atom, Expr, atoms_of, index_atom
from indexalg.expr.operators import (
    AND,
    BRANCHES,
    DIV,
    INDEX,
    ISQRT,
    MAX,
    MIN,
    MOD,
    OR,
    POW2,
    PRODUCT,
    XOR,
    Operator,
)
from indexalg.expr.tables import Table, TableOperator, is_lookup, tables_in
from indexalg.nests.listing import Shape, block_counts
from indexalg.repack.plan import Piece, distance

COMPILED_KINDS = frozenset(
    {*BRANCHES, AND, DIV, INDEX, ISQRT, MAX, MIN, MOD, OR, POW2, PRODUCT, XOR}
)
_INSTRUCTIONS = {AND: "and", OR: "or", XOR: "xor"}
_COMPARISONS = {MIN: "slt", MAX: "sgt"}
_RELATIONS = {"<": "slt", ">=": "sge", "==": "eq", "!=": "ne"}
_HEAD = """\
declare double @llvm.sqrt.f64(double)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
define void @copy(ptr noalias %read, ptr noalias %write, ptr %tables, i64 %first, i64 %last) {
entry:"""

Value = int | str
TileMover = Callable[["Function", str, str], None]  # given where the tile is read and written


def kernel_source(piece: Piece, levels: Sequence[Shape], move: TileMover) -> str:
    """`levels` are the block, then ever smaller tiles of it; the last is moved in registers.

    `tables` points to the address of each of `tables_in(piece.exprs)`.
    """
    function = Function(tables_in(piece.exprs))
    with ExitStack() as loops:
        number = loops.enter_context(function.loop("%first", "%last", 1))
        starts = _block_start(function, number, piece.extents, levels[0])
        for outer, inner in itertools.pairwise(levels):
            for loop, extent in enumerate(piece.extents):
                if inner[loop] < outer[loop]:
                    start, step = starts[loop], inner[loop]
                    stop = function.choose(MIN, function.op("add", start, outer[loop]), extent)
                    starts[loop] = loops.enter_context(function.loop(start, stop, step))
        for loop, (extent, size) in enumerate(zip(piece.extents, levels[-1])):
            if extent % size:  # a ragged last tile steps back to stay whole, so it needs no code
                starts[loop] = function.choose(MIN, starts[loop], extent - size)
            function.values[index_atom(loop)] = starts[loop]
        for claim in piece.where:
            loops.enter_context(function.only_if(claim))
        read = function.pointer("%read", function.evaluate(piece.source))
        move(function, read, function.pointer("%write", function.evaluate(piece.target)))
    return function.text()


class Function:
    """Collects instructions, and names their results."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.lines: list[str] = []
        self.ending: list[str] = []  # after all the loops
        self.label = "entry"
        self.values: dict[Atom, Value] = {}
        self.tables = {
            table: self.emit(f"load ptr, ptr {self.pointer('%tables', 8 * number)}")
            for number, table in enumerate(tables)
        }

    def text(self) -> str:
        return "\n".join([_HEAD, *self.lines, *self.ending, "ret void", "}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def op(self, instruction: str, left: Value, right: Value) -> str:
        return self.emit(f"{instruction} i64 {left}, {right}")

    def choose(self, op: Operator, left: Value, right: Value) -> str:
        return self.select(self.op(f"icmp {_COMPARISONS[op]}", left, right), left, right)

    def select(self, test: str, then: Value, otherwise: Value) -> str:
        return self.emit(f"select i1 {test}, i64 {then}, i64 {otherwise}")

    def truth(self, claim: Claim) -> str:
        if isinstance(claim, Comparison):
            return self.op(f"icmp {_RELATIONS[claim.relation]}", self.evaluate(claim.expr), 0)
        parts = map(self.truth, claim.parts)
        return functools.reduce(lambda a, b: self.emit(f"{claim.word} i1 {a}, {b}"), parts)

    @contextmanager
    def only_if(self, claim: Claim) -> Iterator[None]:
        holds = self.truth(claim)
        name = f"if{len(self.lines)}"
        self.lines += [f"br i1 {holds}, label %{name}, label %{name}.exit", f"{name}:"]
        yield
        self.lines += [f"br label %{name}.exit", f"{name}.exit:"]

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int) -> Iterator[str]:
        """A loop over a range that is not empty."""
        name, before = f"loop{len(self.lines)}", self.label
        self.lines += [f"br label %{name}", f"{name}:"]
        self.label = name
        counter = self.emit(f"phi i64 [{start}, %{before}], [%{name}.next, %{name}.end]")
        yield counter
        self.lines += [f"br label %{name}.end", f"{name}.end:"]
        self.lines.append(f"%{name}.next = add nsw i64 {counter}, {step}")
        again = self.op("icmp slt", f"%{name}.next", stop)
        self.lines += [f"br i1 {again}, label %{name}, label %{name}.exit", f"{name}.exit:"]
        self.label = f"{name}.exit"

    def _sum(self, expr: Expr) -> Value:
        if isinstance(expr, int):
            return expr
        total: Value = expr.const
        # Outer loops first, so that the partial sums can leave the inner loops.
        for atom in sorted(expr.terms, key=lambda atom: atom.uses):
            total = self.op("add", total, self.op("mul", self.values[atom], expr.terms[atom]))
        return total

    def evaluate(self, expr: Expr) -> Value:
        for atom in atoms_of([expr]):
            if atom not in self.values:
                self.values[atom] = self._apply(atom)
        return self._sum(expr)

    def _apply(self, atom: Atom) -> Value:
        if atom.op == PRODUCT:
            product: Value = 1
            for factor in atom.factors:
                product = self.op("mul", product, self.values[factor])
            return product
        operands = [self._sum(arg) for arg in atom.args]
        if atom.op in (DIV, MOD):
            quotient, remainder = self._divmod(*operands)
            return quotient if atom.op == DIV else remainder
        if atom.op in _COMPARISONS:
            return self.choose(atom.operator, *operands)
        if atom.op in BRANCHES:
            test = self.op(f"icmp {_RELATIONS[BRANCHES[atom.op]]}", *operands[:2])
            return self.select(test, *operands[2:])
        if isinstance(atom.op, TableOperator):
            read = self._look_up if is_lookup(atom.op) else self._search
            return read(atom.op.table, operands)
        if atom.op == ISQRT:
            return self._square_root(operands[0])
        if atom.op == POW2:
            return self.op("shl", 1, operands[0])
        return self.op(_INSTRUCTIONS[atom.operator], *operands)

    def _look_up(self, table: Table, position: Sequence[Value]) -> Value:
        pointer = self.tables[table]
        for axis, stride in zip(position, table.entries.strides):
            pointer = self.pointer(pointer, self.op("mul", axis, stride))
        return self.emit(f"load i64, ptr {pointer}")

    def _search(self, table: Table, operands: Sequence[Value]) -> Value:
        """The count of entries that are at most the operand, found one bit at a time."""
        count: Value = 0
        for bit in reversed(range(table.entries.size.bit_length())):
            more = self.choose(MIN, self.op("add", count, 1 << bit), table.entries.size)
            entry = self._look_up(table, [self.op("sub", more, 1)])
            count = self.select(self.op("icmp sle", entry, operands[0]), more, count)
        return count

    def _square_root(self, value: Value) -> Value:
        """A float holds 53 bits, so the root of a large number may come out one too high."""
        real = self.emit(f"sitofp i64 {value} to double")
        real = self.emit(f"call double @llvm.sqrt.f64(double {real})")
        root = self.emit(f"fptosi double {real} to i64")
        is_high = self.op("icmp sgt", self.op("mul", root, root), value)
        return self.select(is_high, self.op("sub", root, 1), root)

    def _divmod(self, numerator: Value, divisor: Value) -> tuple[str, str]:
        """As in Python: LLVM's own division rounds towards zero."""
        if isinstance(divisor, int) and (shift := exponent_of(divisor)) is not None:
            return self.op("ashr", numerator, shift), self.op("and", numerator, divisor - 1)
        truncated, rest = self.op("sdiv", numerator, divisor), self.op("srem", numerator, divisor)
        signs_differ = self.op("ashr", self.op("xor", rest, divisor), 63)
        step = self.emit(f"select i1 {self.op('icmp ne', rest, 0)}, i64 {signs_differ}, i64 0")
        return self.op("add", truncated, step), self.op("add", rest, self.op("and", step, divisor))

    def pointer(self, base: str, offset: Value) -> str:
        return self.emit(f"getelementptr i8, ptr {base}, i64 {offset}")

    def shuffle(self, kind: str, left: str, right: str, lanes: Sequence[int | None]) -> str:
        mask = ", ".join(["i32 poison" if lane is None else f"i32 {lane}" for lane in lanes])
        return self.emit(
            f"shufflevector {kind} {left}, {kind} {right}, <{len(lanes)} x i32> <{mask}>"
        )


def _block_start(function: Function, number: str, extents: Shape, block: Shape) -> list[Value]:
    starts: list[Value] = [0] * len(extents)
    for loop, count in reversed(list(enumerate(block_counts(extents, block)))):
        if count > 1:
            starts[loop] = function.op("mul", function.op("urem", number, count), block[loop])
            number = function.op("udiv", number, count)
    return starts


VECTOR_BYTES = 16  # every 64-bit processor shuffles freely within this many
MOST_VECTORS = 48  # in one tile: more take long to compile, and spill

Vector = tuple[int, ...]
Recipes = dict[Vector, tuple[Vector, Vector]]


def lane_count(width: int) -> int:
    return 1 if VECTOR_BYTES % width else VECTOR_BYTES // width


def register_tile(extents: Shape, sides: Sequence[Shape], width: int) -> Shape:
    """The least tile that fills whole vectors on both sides, as far as their strides allow.

    >>> register_tile((1000, 3), [(3, 1), (1, 1000)], 1)  # planes to RGB
    (16, 3)
    >>> register_tile((16, 16, 9), [(4, 64, 1024), (576, 36, 4)], 4)  # 3 by 3 filters
    (4, 4, 9)
    """
    lanes = lane_count(width)
    for exact in (True, False):
        needs = [_filling(extents, strides, width, exact) for strides in sides]
        tile = tuple(map(max, *needs))
        if math.prod(tile) <= MOST_VECTORS * lanes:
            return tile
    return (1,) * len(extents)


def _filling(extents: Shape, strides: Shape, width: int, exact: bool) -> list[int]:
    """A tile with a contiguous run of a vector or more; if `exact`, of a whole number of them."""
    tile, run, lanes = [1] * len(extents), 1, lane_count(width)
    steps = [abs(stride) for stride in strides]
    while (run % lanes if exact else run < lanes) and run * width in steps:
        loop = steps.index(run * width)
        wanted = lanes // math.gcd(lanes, run) if exact else -(-lanes // run)
        if exact and extents[loop] % wanted and extents[loop] < 3 * wanted:
            wanted = extents[loop]  # the overlap of a ragged last tile would be much of the work
        tile[loop] = min(wanted, extents[loop])
        run *= tile[loop]
    return tile


def vectors_of(tile: Shape, strides: Shape, width: int) -> dict[Vector, int]:
    """Vectors that cover the tile in one array, each with its offset in bytes."""
    points = itertools.product(*map(range, tile))
    offsets = [distance(point, strides) for point in points]
    lanes, vectors = lane_count(width), {}
    for run in _runs(offsets, width):
        for start in range(0, len(run), lanes):
            start = max(0, min(start, len(run) - lanes))  # the last overlaps, to stay whole
            vectors[tuple(run[start : start + lanes])] = offsets[run[start]]
    return vectors


def _runs(offsets: list[int], width: int) -> Iterator[list[int]]:
    run: list[int] = []
    for cell in sorted(range(len(offsets)), key=offsets.__getitem__):
        if run and offsets[cell] != offsets[run[-1]] + width:
            yield run
            run = []
        run.append(cell)
    yield run


def shuffle_network(loaded: Sequence[Vector], wanted: Sequence[Vector], lanes: int) -> Recipes:
    """For each wanted vector, and each made on the way, the two vectors that it is shuffled from.

    Vectors that draw on the same loads share their steps: each takes half of those loads from one
    vector and half from another, and those two carry the cells of its neighbours as well. A square
    transpose of n vectors so takes n*log2(n) interleavings.
    """
    home = {cell: vector for vector in reversed(loaded) for cell in vector}
    recipes: Recipes = {}
    pending = [vector for vector in wanted if vector not in loaded]
    while pending:
        groups: dict[frozenset[Vector], list[Vector]] = {}
        for vector in pending:
            groups.setdefault(frozenset([home[cell] for cell in vector]), []).append(vector)
        pending = []
        for group in groups.values():
            origins = list(dict.fromkeys([home[cell] for cell in group[0]]))
            halves = [
                _carriers(group, half, home, lanes)
                for half in (origins[::2], origins[1::2] or origins)
            ]
            recipes.update(zip(group, zip(*halves)))
            pending += [v for v in dict.fromkeys(halves[0] + halves[1]) if v not in loaded]
        pending = [vector for vector in pending if vector not in recipes]
    return recipes


def _carriers(
    group: list[Vector], origins: list[Vector], home: dict[int, Vector], lanes: int
) -> list[Vector]:
    """For each vector of `group`, one that holds all the cells that it takes from `origins`."""
    if len(origins) == 1:
        return origins * len(group)
    carriers: list[Vector] = []
    cells: list[int] = []
    for done, vector in enumerate(group):
        needed = [cell for cell in vector if home[cell] in origins]
        if len(cells) + len(needed) > lanes:
            carriers += [tuple(cells)] * (done - len(carriers))
            cells = []
        cells += needed
    return carriers + [tuple(cells)] * (len(group) - len(carriers))


LINE_BYTES = 64

Side = tuple[str, dict[Vector, int]]  # a tile's pointer, and the offset of each vector from it


def move_items(
    piece: Piece, width: int, levels: Sequence[Shape], function: Function, read: str, write: str
) -> None:
    read_ahead, write_ahead = _to_next_block(piece, levels[0])
    if lane_count(width) == 1:
        if width >= LINE_BYTES:
            _prefetch(function, read, range(0, width, LINE_BYTES), read_ahead)
            _prefetch(function, write, range(0, width, LINE_BYTES), write_ahead)
        item = function.emit(f"load <{width} x i8>, ptr {read}, align 1")
        function.lines.append(f"store <{width} x i8> {item}, ptr {write}, align 1")
        return
    loads, stores = _vectors(piece, width, levels[-1])
    if len(loads) > 1:
        _prefetch(function, read, loads.values(), read_ahead)
        _prefetch(function, write, stores.values(), write_ahead)
    _move_vectors(function, width, (read, loads), (write, stores), "align 1")


def stream_items(
    piece: Piece, width: int, levels: Sequence[Shape], function: Function, read: str, write: str
) -> None:
    """As `move_items`, for a tile that writes whole aligned lines, past the cache."""
    loads, stores = _vectors(piece, width, levels[-1])
    to_next_rows = levels[1][-1] * piece.strides[0][-1]
    _prefetch(function, read, loads.values(), to_next_rows)
    streaming = f"align {VECTOR_BYTES}, !nontemporal !{{i32 1}}"
    _move_vectors(function, width, (read, loads), (write, stores), streaming)
    function.ending = ["fence seq_cst"]  # or another thread might not see these stores yet


def _vectors(piece: Piece, width: int, tile: Shape) -> list[dict[Vector, int]]:
    return [vectors_of(tile, strides, width) for strides in piece.strides]


def _move_vectors(function: Function, width: int, source: Side, target: Side, how: str) -> None:
    (read, loads), (write, stores), lanes = source, target, lane_count(width)

    def load(vector: Vector) -> str:
        pointer = function.pointer(read, loads[vector])
        value = function.emit(f"load {_kind(len(vector), width)}, ptr {pointer}, align 1")
        return resized(value, len(vector), lanes)

    def resized(value: str, old: int, new: int) -> str:
        if old == new:
            return value
        picks = [lane if lane < old else None for lane in range(new)]
        return function.shuffle(_kind(old, width), value, "poison", picks)

    registers = Registers(function, width, load, list(loads), list(stores))
    for vector, offset in stores.items():
        pointer = function.pointer(write, offset)
        value = resized(registers.get(vector), lanes, len(vector))
        function.lines.append(f"store {_kind(len(vector), width)} {value}, ptr {pointer}, {how}")


def _to_next_block(piece: Piece, block: Shape) -> list[int]:
    """The bytes from an item to the same one in the next block, in the source and the target."""
    cut = [loop for loop, extent in enumerate(piece.extents) if block[loop] < extent]
    return [block[cut[-1]] * strides[cut[-1]] if cut else 0 for strides in piece.strides]


def _prefetch(function: Function, base: str, offsets: Iterable[int], ahead: int) -> None:
    """A block touches more rows than the processor follows by itself.

    A prefetch never faults, so it may point past the array.
    """
    for line in sorted({offset // LINE_BYTES for offset in offsets}):
        pointer = function.pointer(base, line * LINE_BYTES + ahead)
        function.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")


def _kind(lanes: int, width: int) -> str:
    return f"<{lanes} x i{8 * width}>"


class Registers:
    """Loads or shuffles each vector when it is first needed, which keeps few of them alive."""

    def __init__(
        self,
        function: Function,
        width: int,
        load: Callable[[Vector], str],
        loaded: list[Vector],
        wanted: list[Vector],
    ) -> None:
        self.function, self.width, self.load, self.loaded = function, width, load, set(loaded)
        self.lanes = lane_count(width)
        self.recipes = shuffle_network(loaded, wanted, self.lanes)
        self.names: dict[Vector, str] = {}

    def get(self, vector: Vector) -> str:
        if vector not in self.names:
            self.names[vector] = self.load(vector) if vector in self.loaded else self._mix(vector)
        return self.names[vector]

    def _mix(self, vector: Vector) -> str:
        left, right = self.recipes[vector]
        lanes: list[int | None] = [
            left.index(cell) if cell in left else self.lanes + right.index(cell) for cell in vector
        ]
        lanes += [None] * (self.lanes - len(vector))
        kind = _kind(self.lanes, self.width)
        return self.function.shuffle(kind, self.get(left), self.get(right), lanes)
