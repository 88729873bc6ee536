"""The LLVM IR of one piece: `copy(read, write, tables, first, last)` moves those of its blocks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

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
from indexalg.repack.plan import Piece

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
                    stop = function.choose(
                        MIN, function.op("add", starts[loop], outer[loop]), extent
                    )
                    starts[loop] = loops.enter_context(
                        function.loop(starts[loop], stop, inner[loop])
                    )
        for loop, (extent, size) in enumerate(zip(piece.extents, levels[-1])):
            # A ragged last tile steps back to stay whole, so there is no code for a remainder.
            start = (
                function.choose(MIN, starts[loop], extent - size) if extent % size else starts[loop]
            )
            function.values[index_atom(loop)] = start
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
        if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
            shift = divisor.bit_length() - 1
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
