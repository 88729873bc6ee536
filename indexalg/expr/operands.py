"""What stands for an index while a function is traced, and the tracer that follows its `if`s."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply, indicator, power, shift_left, shift_right, within_limits
from indexalg.expr.bounds import Intervals
from indexalg.expr.branches import merged
from indexalg.expr.conditions import Claim, Comparison, compare, conjunction, disjunction, is_true
from indexalg.expr.form import Expr, Form, node
from indexalg.expr.from_text import Binary
from indexalg.expr.intervals import EVERYTHING
from indexalg.expr.operators import AND, DIV, MAX, MOD, OR, XOR, Operator
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols
from indexalg.limits import MAX_PATHS

_NO_SINGLE_VALUE = (
    "an index or a size has no single value, so it cannot be converted to a number, hashed, or "
    "look up a list; write indexalg.table(values)[i] for a lookup, and indexalg.isqrt for "
    "math.isqrt"
)

_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": operator.pow,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _both_ways(binary: Binary) -> tuple[Callable[[Traced, Any], Traced], ...]:
    def forward(self: Traced, other: Any, combine: Binary = binary) -> Traced:
        try:
            operand = other if type(other) is int else read_operand(other, self.reader)
            return Traced(combine(self.expr, operand), self.reader)
        except IndexAlgError:
            with self.reader:  # it keeps the refusal; entered only now, as that takes time
                raise

    def backward(self: Traced, other: Any) -> Traced:
        return forward(self, other, lambda right, left: binary(left, right))

    return forward, backward


def _dividing(op: Operator) -> tuple[Callable[[Traced, Any], Traced], ...]:
    general, backward = _both_ways(functools.partial(apply, op))

    def forward(self: Traced, other: Any) -> Traced:
        if type(other) is int and other and type(self.expr) is Form:
            return Traced(node(op, self.expr, other), self.reader)
        return general(self, other)

    return forward, backward


def _comparing(relation: str) -> Any:
    def compared(self: Traced, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented  # as for an integer, `==` is false and `<` an error
        with self.reader:
            operand = read_operand(other, self.reader)
        return TracedTest(compare(self.expr, relation, operand), self.reader)

    return compared


def _refusing(cause: str) -> Any:
    def refuse(self: Traced, *_: object) -> NoReturn:
        self.reader.refuse(cause)

    return refuse


class Traced:
    """An index, or something computed from one, inside the function being read."""

    __slots__ = ("expr", "reader")

    def __init__(self, expr: Expr, reader: Tracer) -> None:
        self.expr = expr
        self.reader = reader

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __floordiv__, __rfloordiv__ = _dividing(DIV)
    __mod__, __rmod__ = _dividing(MOD)
    __xor__, __rxor__ = _both_ways(functools.partial(apply, XOR))
    __or__, __ror__ = _both_ways(functools.partial(apply, OR))
    __and__, __rand__ = _both_ways(functools.partial(apply, AND))
    __lshift__, __rlshift__ = _both_ways(shift_left)
    __rshift__, __rrshift__ = _both_ways(shift_right)
    _power, __rpow__ = _both_ways(power)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        return self._power(exponent) if modulus is None else self._power(exponent) % modulus

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """A numpy integer on the left of an operator comes here."""
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or options:
            self.reader.refuse(f"the function cannot be traced: an index has no {ufunc.__name__}")
        with self.reader:
            traced = [Traced(read_operand(each, self.reader), self.reader) for each in operands]
        return _UFUNCS[ufunc.__name__](*traced)

    def __format__(self, specification: str) -> str:
        return self.reader.refuse(_NO_SINGLE_VALUE) if specification else repr(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def traced_node(self, op: Operator, operands: tuple[Any, ...]) -> Traced:
        """What one of our sympy nodes gives, when called on an index."""
        return Traced(
            apply(op, *[read_operand(each, self.reader) for each in operands]), self.reader
        )

    def __repr__(self) -> str:
        return "<an index>"

    def __neg__(self) -> Traced:
        return Traced(-self.expr, self.reader)

    def __pos__(self) -> Traced:
        return self

    def __invert__(self) -> Traced:
        return Traced(-1 - self.expr, self.reader)

    __truediv__ = __rtruediv__ = _refusing("`/` makes a fraction; use //")
    __eq__, __ne__ = _comparing("=="), _comparing("!=")
    __lt__, __le__ = _comparing("<"), _comparing("<=")
    __gt__, __ge__ = _comparing(">"), _comparing(">=")

    def __abs__(self) -> Traced:
        return Traced(apply(MAX, self.expr, -self.expr), self.reader)

    @property
    def claim(self) -> Claim:
        """Where `if` takes it as true."""
        return Comparison(self.expr, "!=")

    def __bool__(self) -> bool:
        return self.reader.decide(self.claim)

    # `int` and `float` also end here. Were they defined, sympy would call them in `n * i`.
    __index__ = __hash__ = _refusing(_NO_SINGLE_VALUE)
    # sympy's functions ask an argument for this, and its operators do not.
    flat = property(_refusing("an index has no single value, so sympy's functions cannot take it"))

    def __round__(self) -> Traced:
        return self

    __floor__ = __ceil__ = __trunc__ = __round__


# Not by `__getattr__`, which would slow the reading of every other attribute.
for _name in [name for name in dir(int) if not name.startswith("_")]:
    _cause = f"the function cannot be traced: an index has no {_name}"
    setattr(Traced, _name, property(_refusing(_cause)))


class TracedTest(Traced):
    """A comparison of indices. As in numpy, it is 0 or 1, and `&`, `|` and `~` are logical."""

    __slots__ = ("_claim",)

    def __init__(self, claim: Claim, reader: Tracer) -> None:
        super().__init__(indicator(claim), reader)
        self._claim = claim

    @property
    def claim(self) -> Claim:
        return self._claim

    def __and__(self, other: Any) -> Any:
        if not isinstance(other, TracedTest):
            return Traced(self.expr, self.reader) & other
        return TracedTest(conjunction([self.claim, other.claim]), self.reader)

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, TracedTest):
            return Traced(self.expr, self.reader) | other
        return TracedTest(disjunction([self.claim, other.claim]), self.reader)

    def __invert__(self) -> Traced:
        self.reader.has_negated_a_test = True
        return TracedTest(self.claim.negated(), self.reader)


def read_operand(value: Any, reader: Reader) -> Expr:
    if not isinstance(value, Traced):
        return reader.expr(value)
    if value.reader is not reader:
        raise IndexAlgError("the function uses an index of another map")
    expr = value.expr
    return expr if type(expr) is Form and expr.atom else within_limits(expr)


Items: TypeAlias = "list[Expr | None]"  # outputs, among which `None` stands for a separator

_TOO_MANY_PATHS = (
    f"the function has more paths than the limit of {MAX_PATHS}, or a loop that an index ends; "
    "indexalg.where and indexalg.table need only one"
)


class Tracer(Reader):
    """Reads one function. It answers each `if`, in another way on each run.

    As a context, it keeps the refusal that leaves it. The function may catch that, and so take a
    path that it would never take on integers; numpy and torch also replace it by their own error.
    """

    refusal: IndexAlgError | None = None
    is_refusal_final = False
    has_met_sympy = False
    has_negated_a_test = False  # by `~`, which means something else to Python's `bool`
    taken: Sequence[Comparison] = ()  # what holds on the present path, in the order of its `if`s
    _planned: Sequence[bool] = ()  # the first answers of this run; later ones are true
    _runs = 0
    _place = 0  # a number for the path so far

    def __init__(self, symbols: Symbols | None = None) -> None:
        super().__init__(symbols)
        self._outcomes: dict[tuple[int, Comparison], set[bool]] = {}
        self._places: dict[object, int] = {}
        self._tests: dict[int, Comparison] = {}  # the one that follows each path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, IndexAlgError) and self.refusal is None:
            self.refusal = error

    def refuse(self, cause: str) -> NoReturn:
        with self:
            raise IndexAlgError(cause)

    def _refuse_its_memory(self) -> NoReturn:
        self.is_refusal_final = True  # another trace would meet no test at all
        self.refuse(
            "the function runs once for each path through its tests, and made other tests when it "
            "ran again; it must not keep a result from one call to the next, as a cache does"
        )

    def decide(self, claim: Claim) -> bool:
        if not isinstance(claim, Comparison):
            return is_true(claim, self.decide)
        if isinstance(claim.expr, int):
            return bool(claim.test(claim.expr))
        # Each run passes again through the tests of the runs before it.
        if (key := (self._place, claim)) not in self._outcomes:
            self._outcomes[key] = _outcomes(claim.expr, claim, self.taken)
        if len(self._outcomes[key]) == 1:
            return True in self._outcomes[key]
        if self._tests.setdefault(self._place, claim) != claim:
            self._refuse_its_memory()
        depth = len(self.taken)
        if depth >= MAX_PATHS:
            self.refuse(_TOO_MANY_PATHS)
        answer = self._planned[depth] if depth < len(self._planned) else True
        self.taken = [*self.taken, claim if answer else claim.negated()]
        self._place = self._places.setdefault((key, answer), len(self._places) + 1)
        return answer

    def along_each_path(self, run: Callable[[], Items], planned: Sequence[bool] = ()) -> Items:
        """The result of `run` on all the paths that start with the answers `planned`."""
        self._runs += 1
        if self._runs > MAX_PATHS:
            self.refuse(_TOO_MANY_PATHS)
        self.taken, self._planned, self._place = (), planned, 0
        items, taken = run(), self.taken
        if self.refusal is not None:
            self.is_refusal_final = True
            raise self.refusal
        if len(taken) < len(planned):
            self._refuse_its_memory()
        for depth in reversed(range(len(planned), len(taken))):
            others = self.along_each_path(run, [*planned, *[True] * (depth - len(planned)), False])
            if [item is None for item in items] != [item is None for item in others]:
                raise IndexAlgError("the function returns other axes on one path than on another")
            items = [
                None if item is None or other is None else merged(taken[depth], item, other)
                for item, other in zip(items, others)
            ]
        return items


def _outcomes(expr: Form, test: Comparison, taken: Sequence[Comparison]) -> set[bool]:
    """What `test` of `expr` can give after earlier tests of the same sum, as in a row of `elif`."""
    entries = {atom: EVERYTHING for atom in expr.terms if not atom.op.is_known}  # may mark no slot
    (least, most), excluded = Intervals(entries).interval(expr), set()
    signs = {expr - expr.const: 1, expr.const - expr: -1}
    for earlier, relation in taken:
        if isinstance(earlier, Form) and (sign := signs.get(earlier - earlier.const)):
            turn = expr.const - sign * earlier.const  # the value at which the earlier sum is 0
            if relation == "!=":
                excluded.add(turn)
                continue
            least = max(least, turn) if sign > 0 or relation == "==" else least
            most = min(most, turn) if sign < 0 or relation == "==" else most
    turns = [turn for turn in (0, least, most, *excluded) if isinstance(turn, int)]
    nearby = {turn + step for turn in turns for step in (-1, 0, 1)} - excluded
    return {test.test(value) for value in nearby if least <= value <= most}
