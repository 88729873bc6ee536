"""The table of operators: one record for each, which every back end reads.

No field has a default, so an operator that is half defined does not import. The rewrite rules are
kept apart, by subject, in `algebra`; an operator without any is still evaluated and bounded.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from indexalg.errors import IndexAlgError
from indexalg.expr import intervals
from indexalg.expr.intervals import EVERYTHING, INFINITY, Interval
from indexalg.expr.spelling import (
    BRANCH,
    CLOSED,
    QUOTIENT,
    REMAINDER,
    SUM,
    Helper,
    Spelling,
    enclosing,
    infix,
)
from indexalg.lazy import lazy
from indexalg.limits import MAX_SHIFT


@dataclass(frozen=True, eq=False, repr=False)
class Kind:
    """What an atom is: an index, a size, a product, or an `Operator` on expressions."""

    symbol: str
    # The operators of a declared table are not known, and hold expressions for its extents.
    is_known: ClassVar[bool] = True
    held: ClassVar[Sequence[Any]] = ()

    @lazy
    def needs_check(self) -> bool:
        """Whether a map must be shown to keep to what it `accepts`: a lookup, or a root."""
        return False

    def __repr__(self) -> str:
        return self.symbol

    def __reduce__(self) -> str:
        """Kinds are compared by identity, so a copy is the constant itself."""
        return next(name for name, value in globals().items() if value is self)


@dataclass(frozen=True, eq=False, repr=False)
class Operator(Kind):
    description: str  # for a notation that has to refuse it
    on_integers: Callable[..., int]
    on_arrays: Callable[..., Any]  # where at least one operand is an array
    interval: Callable[..., Interval]  # holds the result, given one for each operand
    accepts: tuple[Interval, ...]  # where each operand must lie
    divides: bool  # whether the second operand is a divisor, which must not be 0
    node: str  # the name of its sympy class in `nodes`
    text: Spelling  # Python, as a result prints
    latex: Spelling
    python: Spelling | Helper  # in generated code, which imports nothing and also takes arrays
    c: Spelling | Helper  # `$integer` is the integer type of the generated function
    triton: Spelling | Helper  # likewise; a helper takes its type from an operand
    inline_c: str  # for `sympy.ccode`, which has nowhere to put a helper

    @property
    def arity(self) -> int:
        return len(self.text.operands)

    @lazy
    def needs_check(self) -> bool:
        """Not so for a shift: its limit is ours, and is only checked on evaluation."""
        is_partial = self is not POW2 and any(ends != EVERYTHING for ends in self.accepts)
        return is_partial or not self.is_known

    def given(self, values: Mapping[Any, Any]) -> Operator:
        """What one that is not known becomes, where sizes and tables take these values."""
        return self

    def evaluate(self, *operands: Any) -> Any:
        """Python's integers stay exact: numpy would cut them down to 64 bits."""
        if all(isinstance(operand, int) for operand in operands):
            return self.on_integers(*operands)
        result = self.on_arrays(*operands)
        return np.asarray(result, object) if any(map(is_exact_array, operands)) else result


def is_exact_array(value: Any) -> bool:
    """An array of Python's integers. So must be all that is computed from it, or that may wrap."""
    return isinstance(value, np.ndarray) and value.dtype == object


def _nonzero(divisor: Any) -> Any:
    if not np.all(divisor):
        raise ZeroDivisionError  # numpy would only warn
    return divisor


def _power_of_two(shift: int) -> int:
    if not 0 <= shift <= MAX_SHIFT:
        raise IndexAlgError(f"a shift must lie between 0 and the limit of {MAX_SHIFT}, not {shift}")
    return 1 << shift


def _powers_of_two(shifts: Any) -> Any:
    for extreme in (np.min, np.max):
        _power_of_two(int(extreme(shifts, initial=0)))  # refuses a shift that is out of range
    return 1 << shifts


def _bit_lengths(values: Any) -> Any:
    each = np.vectorize(lambda value: int(value).bit_length(), otypes=[np.asarray(values).dtype])
    return each(values)


def _square_root(value: int) -> int:
    if value < 0:
        raise IndexAlgError(f"isqrt needs a number of at least 0, not {value}")
    return math.isqrt(value)


def _square_roots(values: Any) -> Any:
    values = np.asarray(values)
    _square_root(int(values.min(initial=0)))  # refuses a negative number
    if values.dtype == object:
        return np.vectorize(math.isqrt, otypes=[object])(values)
    # A float holds 53 bits, so the root of a large number may come out one too high.
    roots = np.minimum(np.sqrt(values, dtype=np.float64), 2**32 - 1).astype(values.dtype)
    return roots - (roots * roots > values)


def _either(test: Any, then: Any, otherwise: Any) -> Any:
    """`numpy.where`, which by itself would cut a Python integer down to 64 bits."""
    sides = [np.asarray(side) for side in (then, otherwise)]
    if any(side.dtype.kind != "i" for side in sides):
        sides = [side.astype(object) for side in sides]
    return np.where(test, *sides)


INDEX = Kind("index")
SIZE = Kind("size")
PRODUCT = Kind("*")
GROUP = Kind("()")  # a sum in a product that is shown as it was written, and never computed with

_ZERO = "zero = 0*a + 0*b  # of the operands' type, which a comparison of arrays loses"

DIV = Operator(
    symbol="//",
    description="a division",
    on_integers=operator.floordiv,
    on_arrays=lambda a, b: a // _nonzero(b),
    interval=intervals.quotient,
    accepts=(EVERYTHING, EVERYTHING),
    divides=True,
    node="FloorDiv",
    # `i % 16//4` would read as if the division came first, so only a quotient goes unbracketed.
    text=Spelling("$a//$b", QUOTIENT, (QUOTIENT, CLOSED)),
    latex=enclosing(r"\left\lfloor \frac{$a}{$b} \right\rfloor", 2),
    python=infix("$a // $b"),
    c=Helper("floordiv", ("return a / b - (a % b != 0 && (a < 0) != (b < 0));",)),
    triton=Helper(
        "floordiv",
        ("rest = a % b", "return tl.where((rest != 0) & ((rest ^ b) < 0), a // b - 1, a // b)"),
    ),
    inline_c="($a - ($a % $b + $b) % $b)/$b",
)
MOD = Operator(
    symbol="%",
    description="a remainder",
    on_integers=operator.mod,
    on_arrays=lambda a, b: a % _nonzero(b),
    interval=intervals.remainder,
    accepts=(EVERYTHING, EVERYTHING),
    divides=True,
    node="FloorMod",
    text=Spelling("$a % $b", REMAINDER, (QUOTIENT, CLOSED)),
    latex=Spelling(r"$a \bmod $b", REMAINDER, (CLOSED, CLOSED)),
    python=infix("$a % $b"),
    c=Helper("floormod", ("return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;",)),
    triton=Helper(
        "floormod",
        ("rest = a % b", "return tl.where((rest != 0) & ((rest ^ b) < 0), rest + b, rest)"),
    ),
    inline_c="($a % $b + $b) % $b",
)
XOR = Operator(
    symbol="^",
    description="xor (^)",
    on_integers=operator.xor,
    on_arrays=operator.xor,
    interval=intervals.either_bit,
    accepts=(EVERYTHING, EVERYTHING),
    divides=False,
    node="BitXor",
    text=infix("$a ^ $b"),
    latex=infix(r"$a \oplus $b"),
    python=infix("$a ^ $b"),
    c=infix("$a ^ $b"),
    triton=infix("$a ^ $b"),
    inline_c="$a ^ $b",
)
OR = Operator(
    symbol="|",
    description="a bitwise or (|)",
    on_integers=operator.or_,
    on_arrays=operator.or_,
    interval=intervals.either_bit,
    accepts=(EVERYTHING, EVERYTHING),
    divides=False,
    node="BitOr",
    text=infix("$a | $b"),
    latex=infix(r"$a \mathbin{|} $b"),
    python=infix("$a | $b"),
    c=infix("$a | $b"),
    triton=infix("$a | $b"),
    inline_c="$a | $b",
)
AND = Operator(
    symbol="&",
    description="a bitwise and (&)",
    on_integers=operator.and_,
    on_arrays=operator.and_,
    interval=intervals.both_bits,
    accepts=(EVERYTHING, EVERYTHING),
    divides=False,
    node="BitAnd",
    text=infix("$a & $b"),
    latex=infix(r"$a \mathbin{\&} $b"),
    python=infix("$a & $b"),
    c=infix("$a & $b"),
    triton=infix("$a & $b"),
    inline_c="$a & $b",
)
MIN = Operator(
    symbol="min",
    description="min",
    on_integers=min,
    on_arrays=np.minimum,
    interval=intervals.smaller,
    accepts=(EVERYTHING, EVERYTHING),
    divides=False,
    node="Minimum",
    text=enclosing("min($a, $b)", 2),
    latex=enclosing(r"\min\left($a,\ $b\right)", 2),
    python=Helper("min", (_ZERO, "return (zero + a) * (a < b) + (zero + b) * (a >= b)")),
    c=Helper("min", ("return a < b ? a : b;",)),
    triton=enclosing("tl.minimum($a, $b)", 2),
    inline_c="$a < $b ? $a : $b",
)
MAX = Operator(
    symbol="max",
    description="max",
    on_integers=max,
    on_arrays=np.maximum,
    interval=intervals.larger,
    accepts=(EVERYTHING, EVERYTHING),
    divides=False,
    node="Maximum",
    text=enclosing("max($a, $b)", 2),
    latex=enclosing(r"\max\left($a,\ $b\right)", 2),
    python=Helper("max", (_ZERO, "return (zero + b) * (a < b) + (zero + a) * (a >= b)")),
    c=Helper("max", ("return a < b ? b : a;",)),
    triton=enclosing("tl.maximum($a, $b)", 2),
    inline_c="$a < $b ? $b : $a",
)
POW2 = Operator(
    symbol="1 <<",
    description="a shift by an amount that is not constant",
    on_integers=_power_of_two,
    on_arrays=_powers_of_two,
    interval=intervals.power_of_two,
    accepts=((0, MAX_SHIFT),),
    divides=False,
    node="PowerOfTwo",
    text=Spelling("(1 << $a)", CLOSED, (CLOSED,)),
    latex=enclosing("2^{$a}", 1),
    python=Spelling("1 << $a", BRANCH, (CLOSED,)),
    c=Helper("pow2", ("return ($integer)1 << a;",)),
    triton=Spelling("tl.cast(1, $integer) << $a", BRANCH, (CLOSED,)),
    inline_c="1LL << $a",
)
# This one occurs only in the shape of a xor whose operands both have symbolic bounds.
BIT_LENGTH = Operator(
    symbol="bit_length",
    description="the bit length of a size",
    on_integers=int.bit_length,
    on_arrays=_bit_lengths,
    interval=intervals.bit_length,
    accepts=(EVERYTHING,),
    divides=False,
    node="BitLength",
    text=enclosing("($a).bit_length()", 1),
    latex=enclosing(r"\operatorname{bitlength}\left($a\right)", 1),
    python=Helper("bit_length", ("return int(a).bit_length()",)),
    c=Helper(
        "bit_length",
        ("int bits = 0;", "for (a = a < 0 ? -a : a; a != 0; a >>= 1) ++bits;", "return bits;"),
    ),
    triton=Helper(
        "bit_length",
        (
            "bits = tl.full(a.shape, 0, a.dtype)",
            "for k in tl.static_range(a.dtype.primitive_bitwidth - 1):",
            "    bits = tl.where(tl.abs(a) >> k != 0, k + 1, bits)",
            "return bits",
        ),
    ),
    inline_c="$a ? ilogbl($a) + 1 : 0",
)
ISQRT = Operator(
    symbol="isqrt",
    description="a square root (isqrt)",
    on_integers=_square_root,
    on_arrays=_square_roots,
    interval=intervals.square_root,
    accepts=((0, INFINITY),),
    divides=False,
    node="SquareRoot",
    text=enclosing("isqrt($a)", 1),
    latex=enclosing(r"\left\lfloor \sqrt{$a} \right\rfloor", 1),
    python=Helper(
        "isqrt",
        (
            "root = a + (a == 0)",
            "while True:",
            "    lower = root - (root - a // (root + (root == 0)) + 1) // 2",
            "    moves = (lower < root) & (root > 0)",
            "    if not (moves.any() if hasattr(moves, 'any') else moves):",
            "        return root",
            "    root = root + (lower - root) * moves",
        ),
    ),
    c=Helper(
        "isqrt",
        (
            "$integer root = 0, bit = ($integer)1 << (sizeof(a) * 8 - 2);",
            "for (; bit != 0; bit >>= 2) {",
            "    const int fits = a >= root + bit;",
            "    a -= fits ? root + bit : 0;",
            "    root = (root >> 1) + (fits ? bit : 0);",
            "}",
            "return root;",
        ),
    ),
    triton=Helper(
        "isqrt",
        (
            "root = tl.cast(tl.sqrt(tl.cast(a, tl.float64)), a.dtype)",
            "return tl.where(root*root > a, root - 1, root)  # a float holds only 53 bits",
        ),
    ),
    inline_c="(long long)sqrtl($a)",
)
# A branch compares its first two operands, and is the third or else the fourth. Only the side that
# is taken has to be defined. `and`, `or` and `not` are spelled as nested branches.
IF_LESS = Operator(
    symbol="if <",
    description="a branch (if)",
    on_integers=lambda a, b, c, d: c if a < b else d,
    on_arrays=lambda a, b, c, d: _either(a < b, c, d),
    interval=intervals.if_less,
    accepts=(EVERYTHING,) * 4,
    divides=False,
    node="IfLess",
    text=Spelling("$c if $a < $b else $d", BRANCH, (SUM, SUM, SUM, BRANCH)),
    latex=enclosing(r"\left\{$c \text{ if } $a < $b,\ \text{else } $d\right\}", 4),
    python=Helper("if_less", (_ZERO, "return (zero + c) * (a < b) + (zero + d) * (a >= b)")),
    c=Spelling("$a < $b ? $c : $d", BRANCH, (SUM,) * 4),
    triton=Spelling("tl.where($a < $b, $c, $d)", CLOSED, (SUM,) * 4),
    inline_c="$a < $b ? $c : $d",
)
IF_EQUAL = Operator(
    symbol="if ==",
    description="a branch (if)",
    on_integers=lambda a, b, c, d: c if a == b else d,
    on_arrays=lambda a, b, c, d: _either(a == b, c, d),
    interval=intervals.if_equal,
    accepts=(EVERYTHING,) * 4,
    divides=False,
    node="IfEqual",
    text=Spelling("$c if $a == $b else $d", BRANCH, (SUM, SUM, SUM, BRANCH)),
    latex=enclosing(r"\left\{$c \text{ if } $a = $b,\ \text{else } $d\right\}", 4),
    python=Helper("if_equal", (_ZERO, "return (zero + c) * (a == b) + (zero + d) * (a != b)")),
    c=Spelling("$a == $b ? $c : $d", BRANCH, (SUM,) * 4),
    triton=Spelling("tl.where($a == $b, $c, $d)", CLOSED, (SUM,) * 4),
    inline_c="$a == $b ? $c : $d",
)
BRANCHES: dict[Kind, str] = {IF_LESS: "<", IF_EQUAL: "=="}  # each with its relation

# A lookup and a search have one record for each table, in `tables`.
OPERATORS = tuple(value for value in list(globals().values()) if isinstance(value, Operator))
