"""The public `find_overflow`: each value on the way to an expression, as a claim that it fits."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from indexalg.algebra.domain.deciding import Witness, find_witness
from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.question import NO_RANGES, Question
from indexalg.arrays.dtypes import element_type
from indexalg.budget import budgeted
from indexalg.errors import IndexAlgError, UndecidedError, quoted
from indexalg.expr.conditions import TRUE, Claim, Comparison, conjunction, disjunction, tidied
from indexalg.expr.form import Expr, lone_atom
from indexalg.expr.from_text import TextReader, is_claim
from indexalg.expr.from_tvm import TvmReader, is_tvm_claim, tvm_kind
from indexalg.expr.operators import INDEX, SIZE
from indexalg.expr.printing import claim_text
from indexalg.expr.reader import ExprLike, Reader


class _Value(NamedTuple):
    expr: Expr
    guard: Claim  # where it is computed


@budgeted
def find_overflow(
    expr: ExprLike, ranges: Mapping[Any, Any] = NO_RANGES, *, dtype: Any = "int32", assume: Any = ()
) -> dict[str, int] | None:
    """Find values at which computing an expression, as it is written, leaves an integer type.

    Args:
        expr: An expression or a claim. Each name, constant and operation in it must fit, apart from
            those that an `if`, an `and`, an `or` or a chain of comparisons skips. A sympy
            expression is read as it prints, and one of TVM's node by node.
        ranges: A dict from each index to its extent or `Range`, as for `prove`.
        dtype: A signed or an unsigned integer dtype.
        assume: A condition on the sizes and indices, such as "m * n < 2**31", or a list of them.

    Returns:
        A dict with an integer for each index and size, by name, or `None` if all is proved to fit.

    Raises:
        UndecidedError: It was neither proved nor refuted.
        IndexAlgError: `dtype` is no integer type, or `expr` can divide by zero.

    >>> find_overflow("(lo + hi) // 2", {"lo": 2**30, "hi": 2**30}) is None
    True
    >>> find_overflow("(n + 127) // 128", assume="0 <= n < 2**31")
    {'n': 2147483521}
    """
    least, most = _ends_of(dtype)
    question = _Overflow(expr, ranges, assume)
    with question:
        question.check_claim_is_defined()
        is_tree = tvm_kind(expr) is not None
        values = _nodes(expr, question.reader) if is_tree else _values(question.text_reader)
        inputs: list[Claim] = []
        results: list[Claim] = []
        for value, guard in dict.fromkeys(values):
            outside = [Comparison(value - most - 1), Comparison(least - 1 - value)]
            is_input = (atom := lone_atom(value)) is not None and atom.op in (INDEX, SIZE)
            (inputs if is_input else results).extend(conjunction([guard, c]) for c in outside)
        try:
            witness = _witness(question.domain, disjunction(inputs), disjunction(results))
        except UndecidedError as error:
            for name in question.domain.sizes.tables:
                error.add_line(f"a position in {name} may overflow; bound its shape in assume=")
            raise
    return None if witness is None else witness.by_name(question.names)


def _witness(domain: Domain, in_inputs: Claim, in_results: Claim) -> Witness | None:
    """The more telling one has inputs that fit."""
    sizes = domain.sizes
    fitting = domain.with_where([*domain.where, *tidied([in_inputs.negated()])])
    try:
        witness = find_witness(fitting, in_results)
    except UndecidedError:
        # A search tries small sizes, and a product of many overflows only near their caps.
        caps = [(atom, sizes.scope.atom_interval(atom)[1]) for atom in sizes.limits]
        capped = [Comparison(atom.form - cap, "==") for atom, cap in caps if isinstance(cap, int)]
        largest = fitting.with_sizes(sizes.extended(claims=capped))
        witness = find_witness(domain, in_inputs) or find_witness(largest, in_results)
        if witness is None:
            raise
    return witness or find_witness(domain, in_inputs)


class _Overflow(Question):
    """Its claim only holds the expression, so that its divisors and lookups are checked."""

    def __init__(self, expr: ExprLike, ranges: Mapping[Any, Any], assume: Any) -> None:
        is_condition = Reader().is_claim(expr)
        exprs, claim = ([], expr) if is_condition else ([expr], sympy.true)
        super().__init__(exprs, ranges, assume, claim)
        if not isinstance(expr, str):
            expr = claim_text(self.claim, self.names) if is_condition else self.text(self.exprs[0])
        self.text_reader = TextReader(expr, self.reader.indices, tables=self.reader.tables)
        if not is_condition:
            self.claim = Comparison(self.exprs[0])

    def subject(self) -> str:
        return f"expression: {textwrap.shorten(self.text_reader.text, 400)}"


def _ends_of(dtype: Any) -> tuple[int, int]:
    name = element_type(dtype).name
    if not re.fullmatch(r"u?int(8|16|32|64)", name):
        raise IndexAlgError(f"dtype must be an integer dtype such as 'int32', not {quoted(dtype)}")
    return int(np.iinfo(name).min), int(np.iinfo(name).max)


def _nodes(tree: Any, outer: Reader) -> list[_Value]:
    """TVM keeps an expression as it was written, which our own form of it does not."""
    reader = TvmReader(outer.variables, outer.indices)
    (reader.claim if is_tvm_claim(tree) else reader.expr)(tree)
    if reader.may_skip:
        raise IndexAlgError("this may skip some of TVM's nodes; ask about each side, or give text")
    return [_Value(value, TRUE) for value in reader.values.values()]


def _values(reader: TextReader) -> Iterator[_Value]:
    """In the order in which Python computes them, operands first."""
    pending: list[tuple[ast.expr, Claim, bool]] = [(reader.tree, TRUE, False)]
    while pending:
        node, guard, has_operands = pending.pop()
        if not has_operands:
            pending.append((node, guard, True))
            operands = reversed(_operands(reader, node))
            pending += [(part, conjunction([guard, test]), False) for part, test in operands]
        elif not is_claim(node):
            yield _Value(reader.expr(node), guard)


def _operands(reader: TextReader, node: ast.expr) -> list[tuple[ast.expr, Claim]]:
    """Each, and where it is computed once `node` is."""
    parts: list[ast.expr] = []
    match node:
        case ast.IfExp(test=test, body=body, orelse=orelse):
            taken = reader.claim(test, takes_numbers=True)
            return [(test, TRUE), (body, taken), (orelse, taken.negated())]
        case ast.BoolOp(op=op, values=parts):
            tests = [reader.claim(part, takes_numbers=True) for part in parts]
            goes_on = [test if isinstance(op, ast.And) else test.negated() for test in tests]
            return [(part, conjunction(goes_on[:k])) for k, part in enumerate(parts)]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            pass  # one constant, such as -128
        case ast.UnaryOp(operand=operand) | ast.NamedExpr(value=operand):
            parts = [operand]
        case ast.BinOp(left=left, right=right):
            parts = [left, right]
        case ast.Compare(left=left, ops=ops, comparators=others):
            chains = [ast.Compare(left, ops[:k], others[:k]) for k in range(1, len(ops))]
            held = [reader.claim(ast.copy_location(chain, node)) for chain in chains]
            return list(zip([left, *others], [TRUE, TRUE, *held]))
        case ast.Call(func=ast.Attribute(value=operand, attr="bit_length")):
            parts = [operand]
        case ast.Call(args=[_, *parts]) if "bisect" in ast.unparse(node.func):
            pass
        case ast.Call(func=ast.Name(id="floor" | "ceiling" | "Piecewise")):
            raise reader.refusal(node, "this is not how integers are computed; use //, and `if`")
        case ast.Call(args=parts) | ast.Tuple(elts=parts):
            pass
        case ast.Subscript():
            while isinstance(node, ast.Subscript):
                parts += node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                node = node.value
            parts += node.args if isinstance(node, ast.Call) else []  # of `divmod`
    return [(part, TRUE) for part in parts]
