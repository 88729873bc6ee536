"""Read text in Python syntax into forms, through `ast` and never `eval`."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import (
    apply,
    branch,
    ceiling_division,
    power,
    shift_left,
    shift_right,
    within_limits,
)
from indexalg.expr.calls import CALLS
from indexalg.expr.conditions import (
    FALSE,
    TRUE,
    Claim,
    Comparison,
    compare,
    conjunction,
    disjunction,
    equivalence,
)
from indexalg.expr.form import Expr, has_indices, index, size
from indexalg.expr.operators import AND, BIT_LENGTH, DIV, MOD, OR, XOR
from indexalg.expr.symbols import SEPARATOR_NAME
from indexalg.expr.tables import NO_SUCH_TABLE, Declaration, Table, declared, table_of
from indexalg.limits import MAX_DEPTH, MAX_RANK, MAX_TEXT_LENGTH

Binary = Callable[[Expr, Expr], Expr]

_BINARY: Mapping[type[ast.operator], Binary] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: functools.partial(apply, DIV),
    ast.Mod: functools.partial(apply, MOD),
    ast.BitXor: functools.partial(apply, XOR),
    ast.BitOr: functools.partial(apply, OR),
    ast.BitAnd: functools.partial(apply, AND),
    ast.LShift: shift_left,
    ast.RShift: shift_right,
    ast.Pow: power,
}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_REFUSED: Mapping[type[ast.AST], str] = {
    ast.Attribute: "an attribute is not allowed",
    ast.Compare: "a comparison is no integer; write `1 if ... else 0`",
    ast.Subscript: NO_SUCH_TABLE,
}
_EQUATIONS = {"Eq": "==", "Ne": "!="}  # as sympy prints them
_JUNCTIONS = {"And": conjunction, "Or": disjunction}
_MODULES = ("math", "bisect", "ia", "indexalg")  # that a call may be written with
_NO_TABLES: Mapping[str, Table] = {}
_COMMENT_OR_JOIN = re.compile(r"#[^\r\n]*|\\(?=[\r\n])")
# What word processors, PDFs and web pages put in place of the characters that were typed.
_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{MIDDLE DOT}": "*",
        "\N{RIGHTWARDS ARROW}": "->",
        "\N{RIGHTWARDS ARROW FROM BAR}": "->",
        "\N{LESS-THAN OR EQUAL TO}": "<=",
        "\N{GREATER-THAN OR EQUAL TO}": ">=",
        "\N{NOT EQUAL TO}": "!=",
        "\N{FULLWIDTH COMMA}": ",",
        "\N{ZERO WIDTH SPACE}": "",
        "\N{ZERO WIDTH NO-BREAK SPACE}": "",
    }
)


def limited(text: str) -> str:
    """A caller's text, unless it is too long."""
    if not isinstance(text, str):
        raise IndexAlgError(f"text is needed, not {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise IndexAlgError(f"the text is longer than the limit of {MAX_TEXT_LENGTH} characters")
    return text


def clean(text: str) -> str:
    """`text` on one line, without comments or typographic stand-ins."""
    return " ".join(_COMMENT_OR_JOIN.sub(" ", text.translate(_TYPOGRAPHY)).split())


def excerpt(text: str, column: int) -> str:
    """Lines for a message, which point at a place in `text`."""
    start = max(0, column - 50)
    return f"\n  {text[start : column + 50]}\n  {' ' * (column - start)}^"


@functools.lru_cache(maxsize=8)  # a call may look at a text before it reads it
def _tree(text: str) -> ast.expr:
    if not text:
        raise IndexAlgError("the text is empty")
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        column = (error.offset or len(text) + 1) - 1
        raise IndexAlgError(f"cannot read the text: {error.msg}{excerpt(text, column)}") from None
    except ValueError as error:
        raise IndexAlgError(f"cannot read the text: {error}") from None
    except (RecursionError, MemoryError):
        raise IndexAlgError(f"the text is nested deeper than the limit of {MAX_DEPTH}") from None


def _name_called(node: ast.Call) -> str:
    match node.func:
        case ast.Name(id=name) if not node.keywords:
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
            return "" if node.keywords else name
    return ""


def is_claim(node: ast.expr) -> bool:
    """Whether it is true or false, and no number."""
    match node:
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor(), right=part):
            return is_claim(part)
        case ast.UnaryOp(op=ast.Invert(), operand=part) | ast.Tuple(elts=[part, *_]):
            return is_claim(part)
        case ast.Call():
            return _name_called(node) in (*_EQUATIONS, *_JUNCTIONS, "Not")
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
            return True
    return False


class TextReader:
    """Reads one text. `names` are indices, `tables` are tables, and the rest are sizes."""

    def __init__(
        self,
        text: str,
        names: Mapping[str, Expr],
        multiply: Binary = operator.mul,
        tables: Mapping[str, Table] = _NO_TABLES,
    ) -> None:
        self.text = clean(text)
        self.tree = _tree(self.text)
        self.names = dict(names)
        self._multiply = multiply
        self.sizes_read: set[str] = set()  # those that cancel too
        self._tables = tables
        self.names_tables = False  # whether a table may be declared later, as in a map's text

    def refusal(self, node: ast.expr, cause: str) -> IndexAlgError:
        column = len(self.text.encode()[: node.col_offset].decode())
        return IndexAlgError(cause + excerpt(self.text, column))

    def expr(self, node: ast.expr) -> Expr:
        # A long sum leans left, so that side is walked in a loop.
        pending = []
        while isinstance(node, ast.BinOp):
            pending.append(node)
            node = node.left
        value = within_limits(self._operand(node))
        for step in reversed(pending):
            binary = self._multiply if isinstance(step.op, ast.Mult) else _BINARY.get(type(step.op))
            if binary is None:
                is_division = isinstance(step.op, ast.Div)
                raise self.refusal(
                    step, "`/` makes a fraction; use //" if is_division else "no `@`"
                )
            right = self.expr(step.right)
            try:
                value = within_limits(binary(value, right))
            except IndexAlgError as error:
                raise self.refusal(step.right, str(error)) from None
        return value

    def _operand(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return value
            case ast.Constant(value=float(value)):
                raise self.refusal(node, f"{value} is a float, and index arithmetic is on integers")
            case ast.Name(id=name) if name != SEPARATOR_NAME:
                if name in self.names:
                    return self.names[name]
                self.sizes_read.add(name)
                return size(name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.expr(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.expr(operand)
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return -1 - self.expr(operand)
            case ast.NamedExpr(target=ast.Name(id=name), value=definition):
                self.names[name] = self.expr(definition)
                return self.names[name]
            case ast.Subscript(value=call, slice=ast.Constant(value=0 | 1 as k)) if (
                pair := self._divmod(call)
            ):
                return pair[1] if k else pair[0]
            case ast.Subscript() if (lookup := self._lookup(node)) is not None:
                return lookup
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self._branch(test, body, orelse)
            case ast.Call(ast.Attribute(operand, "bit_length"), [], []):
                if not has_indices(number := self.expr(operand)):  # as in the shape of a xor
                    return apply(BIT_LENGTH, number)
                raise self.refusal(node, "bit_length takes sizes, and no index")
            case ast.Call():
                return self._call(node)
        raise self.refusal(node, _REFUSED.get(type(node), "this is no integer expression"))

    def _call(self, node: ast.Call) -> Expr:
        match _name_called(node), node.args:
            case name, operands if name in CALLS and CALLS[name].takes(len(operands)):
                return CALLS[name].build(*map(self.expr, operands))
            case "floor", [operand]:
                return apply(DIV, *self._fraction(operand))
            case "ceiling", [operand]:
                return ceiling_division(*self._fraction(operand))
            case "Piecewise", [*pieces, ast.Tuple(elts=[last, ast.Constant(value=True)])]:
                return self._piecewise(pieces, last)
            case "where" | "Where", [test, then, otherwise]:
                return self._branch(test, then, otherwise)
            case "bisect" | "bisect_right", [entries, operand] if table := self._table(entries):
                return apply(table.search, self.expr(operand))
        allowed = "min, max, ceildiv, divmod, isqrt, where, bisect in a table, and integer nodes"
        raise self.refusal(
            node, f"this call is not allowed; the calls are {allowed} of sympy and PyTorch"
        )

    def _fraction(self, node: ast.expr) -> tuple[Expr, Expr]:
        """The numerator and the divisor of what sympy prints in a `floor`, such as `n/4 + 1/2`."""
        match node:
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                a, b = self._fraction(operand)
                return -a, b
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op):
                (a, b), (c, d) = self._fraction(node.left), self._fraction(node.right)
                if isinstance(op, ast.Mult):
                    a, b = a * c, b * d
                elif isinstance(op, ast.Div):
                    a, b = a * d, b * c
                elif b == d:
                    a = _BINARY[type(op)](a, c)
                else:
                    a, b = _BINARY[type(op)](a * d, c * b), b * d
                if b == 0:
                    raise self.refusal(node.right, "the divisor of a `/` is zero")
                return within_limits(a), within_limits(b)
        return self.expr(node), 1

    def _piecewise(self, pieces: list[ast.expr], last: ast.expr) -> Expr:
        result = self.expr(last)
        for piece in reversed(pieces):
            if not isinstance(piece, ast.Tuple) or len(piece.elts) != 2:
                raise self.refusal(piece, "a piece is written as (value, condition)")
            result = branch(self.claim(piece.elts[1]), self.expr(piece.elts[0]), result)
        return result

    def _branch(self, test: ast.expr, then: ast.expr, otherwise: ast.expr) -> Expr:
        claim = self.claim(test, takes_numbers=True)
        return branch(claim, self.expr(then), self.expr(otherwise))

    def _table(self, node: ast.expr, rank: int = 1) -> Table | None:
        def entries(item: ast.expr) -> object:
            if isinstance(item, ast.Tuple | ast.List):
                return [entries(each) for each in item.elts]
            if not isinstance(entry := self.expr(item), int):
                raise self.refusal(item, "a table holds only constants; choose with `if`")
            return entry

        if isinstance(node, ast.Tuple | ast.List):
            return table_of(entries(node))
        if not isinstance(node, ast.Name) or node.id in self.names:
            return None
        if node.id not in self._tables and self.names_tables:
            return declared(Declaration(node.id, (0,) * rank))
        return self._tables.get(node.id)

    def _lookup(self, node: ast.Subscript) -> Expr | None:
        """`table[a][b]` or `table[a, b]`."""
        position: list[ast.expr] = []
        inner: ast.expr = node
        while isinstance(inner, ast.Subscript):
            position[:0] = inner.slice.elts if isinstance(inner.slice, ast.Tuple) else [inner.slice]
            inner = inner.value
        if (table := self._table(inner, len(position))) is None:
            return None
        if len(position) != len(table.shape):
            cause = f"the table has rank {len(table.shape)}, and the position {len(position)}"
            raise self.refusal(node, cause)
        return apply(table.lookup, *map(self.expr, position))

    def _divmod(self, node: ast.expr) -> list[Expr] | None:
        match node:
            case ast.Call(func=ast.Name(id="divmod"), args=[first, second], keywords=[]):
                numerator, divisor = self.expr(first), self.expr(second)
                return [apply(DIV, numerator, divisor), apply(MOD, numerator, divisor)]
        return None

    def outputs(self, node: ast.expr) -> list[Expr | None]:
        """A list, a tuple or one expression; `None` stands for a separator."""
        match node:
            case ast.Subscript(
                value=ast.List(elts=[*definitions, ast.List() as last]),
                slice=ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=1)),
            ):
                for definition in definitions:
                    self.expr(definition)
                return self.outputs(last)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [output for item in items for output in self._output(item)]
        return list(self._divmod(node) or [self.expr(node)])

    def _output(self, node: ast.expr) -> list[Expr | None]:
        if isinstance(node, ast.Name) and node.id == SEPARATOR_NAME:
            return [None]
        return self.outputs(node.value) if isinstance(node, ast.Starred) else [self.expr(node)]

    def claim(self, node: ast.expr, takes_numbers: bool = False) -> Claim:
        """With `takes_numbers`, as after `if`, a number is true unless it is 0."""
        read = functools.partial(self.claim, takes_numbers=takes_numbers)
        match node:
            case _ if takes_numbers and not is_claim(node):
                return Comparison(self.expr(node), "!=")
            case ast.Constant(value=bool(value)):
                return TRUE if value else FALSE
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) | ast.BinOp(
                left, ast.BitXor() as op, right
            ) if is_claim(left) and is_claim(right):
                same = equivalence(self.claim(left), self.claim(right))
                return same if isinstance(op, ast.Eq) else same.negated()
            case ast.Compare(ops=ops) if all(type(op) in _RELATIONS for op in ops):
                sides = [self.expr(side) for side in (node.left, *node.comparators)]
                relations = [_RELATIONS[type(op)] for op in ops]
                return conjunction(map(compare, sides, relations, sides[1:]))
            case ast.Call(args=[left, right]) if _name_called(node) in _EQUATIONS:
                return compare(self.expr(left), _EQUATIONS[_name_called(node)], self.expr(right))
            case ast.Call(args=parts) if _name_called(node) in _JUNCTIONS:
                return _JUNCTIONS[_name_called(node)]([self.claim(part) for part in parts])
            case ast.Call(args=[operand]) if _name_called(node) == "Not":
                return self.claim(operand).negated()
            case ast.BoolOp(op=ast.And(), values=parts) | ast.Tuple(elts=parts):
                return conjunction([read(part) for part in parts])
            case ast.BoolOp(op=ast.Or(), values=parts):
                return disjunction([read(part) for part in parts])
            case ast.BinOp(op=ast.BitAnd(), left=left, right=right):
                return conjunction([self.claim(left), self.claim(right)])
            case ast.BinOp(op=ast.BitOr(), left=left, right=right):
                return disjunction([self.claim(left), self.claim(right)])
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
                return read(operand).negated()
        raise self.refusal(node, "this is no condition; write a comparison such as 'n % 4 == 0'")


def _index_names(text: str) -> list[str]:
    if not text:
        return []
    reader = TextReader(text, {})
    items = reader.tree.elts if isinstance(reader.tree, ast.List | ast.Tuple) else [reader.tree]
    for item in items:
        if not isinstance(item, ast.Name):
            raise reader.refusal(item, "only the names of indices may stand before ->")
    return [item.id for item in items if isinstance(item, ast.Name)]


def check_index_names(names: list[str]) -> None:
    if len(names) > MAX_RANK:
        raise IndexAlgError(f"a map has more indices than the limit of {MAX_RANK}")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise IndexAlgError(f"the index name {repeated!r} is repeated")


def read_map(
    text: str, tables: Mapping[str, Table] = _NO_TABLES
) -> tuple[list[str], list[Expr | None]]:
    """The index names and the outputs of `lambda i, j: [j, i]` or of `i, j -> j, i`."""
    head, arrow, tail = clean(text).partition("->")
    if arrow:
        names, reader = _index_names(head.strip()), TextReader(tail, {}, tables=tables)
        body = reader.tree
    else:
        reader = TextReader(head, {}, tables=tables)
        match reader.tree:
            case ast.Lambda(args=args, body=body):
                pass
            case ast.Tuple(elts=[ast.Lambda(args=args, body=first), *rest]):
                body = ast.Tuple([first, *rest]) if rest else first
            case _:
                example = "'lambda i, j: [j, i]' or 'i, j -> j, i'"
                raise reader.refusal(reader.tree, f"a map is written as {example}")
        if args.vararg or args.kwarg or args.defaults or any(args.kw_defaults):
            cause = "in text, a lambda takes only the names of indices, and of sizes after a *"
            raise reader.refusal(reader.tree, cause)
        names = [arg.arg for arg in args.posonlyargs + args.args]
    check_index_names(names)
    reader.names = {name: index(position) for position, name in enumerate(names)}
    reader.names_tables = True
    return names, reader.outputs(body)
