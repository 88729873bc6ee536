"""Results as PyTorch's sympy nodes, for a caller and for PyTorch's own compiler, Inductor.

Those nodes rewrite themselves whenever they are built or substituted into, and some rewrites take
signs for granted. So each node is used only where the symbols' assumptions make its rewrites true.
The way in is `expr/calls.py`, which needs no torch.

Inductor simplifies each index with `SizeVarAllocator._simplify_with_ranges`. The hook lets that
run, simplifies what it leaves under torch's guards, and keeps ours if the loops then divide less.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
from sympy.core.function import Application

from indexalg.algebra.domain.domain import Domain
from indexalg.algebra.domain.multiples import Multiples, multiples_of
from indexalg.algebra.domain.sizes import Sizes
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.knowledge import Bounds
from indexalg.algebra.simplify.rewriting import best_to_read, equal_forms, with_strides_showing
from indexalg.budget import PublicCall, attempt, depth_limited
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import apply
from indexalg.expr.branches import whole_branch
from indexalg.expr.conditions import Claim, Comparison, exprs_of
from indexalg.expr.form import (
    Atom,
    Expr,
    atoms_of,
    constant_of,
    divisions,
    factors_of,
    has_indices,
    index,
    lone_atom,
    node,
    size_atom,
    size_names,
    terms_of,
    uses,
)
from indexalg.expr.operators import (
    AND,
    BRANCHES,
    DIV,
    INDEX,
    MAX,
    MIN,
    MOD,
    OR,
    POW2,
    SIZE,
    XOR,
    Kind,
)
from indexalg.expr.reader import Reader
from indexalg.expr.symbols import Symbols, Sympy, symbol_for
from indexalg.extras import require
from indexalg.limits import MAX_INDUCTOR_WORK, MAX_SIZES_IN_GUARD, MAX_WORK
from indexalg.version import __version__

_METHOD = "_simplify_with_ranges"
_CACHE_TAG = f"+indexalg-{__version__}"
_BITWISE: dict[Kind, str] = {
    AND: "BitwiseFn_bitwise_and",
    OR: "BitwiseFn_bitwise_or",
    XOR: "BitwiseFn_bitwise_xor",
}


class _Writer:
    """`skippable` are the expressions that Python may leave out, and PyTorch computes anyway.

    `proves` shows that an expression is at least 0, where the symbols' assumptions do not.
    """

    def __init__(
        self,
        symbols: Symbols,
        skippable: Iterable[Expr] = (),
        indices: Sequence[Sympy] = (),
        proves: Callable[[Expr], bool] = lambda _: False,
    ) -> None:
        self.torch = require("torch.utils._sympy.functions", "torch", "to_torch")
        self._symbols = symbols
        self._indices = indices
        self._proves = proves
        self._skippable = set(atoms_of(skippable))
        self._built: dict[Atom, Sympy] = {}

    def claim(self, claim: Claim) -> Sympy:
        if isinstance(claim, Comparison):
            left, relation, right = claim.sides()
            return sympy.Rel(self.expr(left), self.expr(right), relation)
        return (sympy.And if claim.word == "and" else sympy.Or)(*map(self.claim, claim.parts))

    def expr(self, expr: Expr) -> Sympy:
        if isinstance(expr, int):
            return sympy.Integer(expr)
        for atom in expr.terms:
            if atom not in self._built:
                self._built[atom] = self._atom(atom)
        return sympy.Add(expr.const, *[k * self._built[atom] for atom, k in expr.terms.items()])

    def _atom(self, atom: Atom) -> Sympy:
        torch = self.torch
        if atom.op == INDEX:
            return self._indices[atom.position]
        if atom.op == SIZE:
            return symbol_for(atom.name, self._symbols)
        if atom.factors:
            return sympy.Mul(*[self.expr(factor.form) for factor in atom.factors])
        if atom.op in BRANCHES:
            test, then, otherwise = whole_branch(atom)
            return self._where(self.claim(test), self.expr(then), self.expr(otherwise))
        operands = [self.expr(arg) for arg in atom.args]
        if atom.op in (DIV, MOD):
            return self._division(atom, *operands)
        if atom.op in (MIN, MAX):
            return self._extreme(atom.op, *operands)
        if atom.op == POW2:
            shift = self._at_least(0, operands[0]) if atom in self._skippable else operands[0]
            return torch.PowByNatural(2, shift)
        if atom.op in _BITWISE and hasattr(torch, _BITWISE[atom.op]):
            return getattr(torch, _BITWISE[atom.op])(*operands)
        raise IndexAlgError(f"PyTorch's nodes cannot express {atom.operator.description}")

    def _division(self, atom: Atom, x: Sympy, divisor: Sympy) -> Sympy:
        torch = self.torch
        if self._proves(atom.args[1] - 1):
            if atom.op == DIV:
                return torch.FloorDiv(x, divisor)
            is_natural = self._proves(atom.args[0])
            return (
                torch.ModularIndexing(x, 1, divisor) if is_natural else self._remainder(x, divisor)
            )
        may_be_zero = atom in self._skippable and not divisor.is_nonzero

        def with_sign(sign: int, has_sign: bool) -> Sympy:
            """`x // -d` is `-x // d`, and `x % -d` is `-(-x % d)`."""
            d = (
                sign * divisor
                if has_sign and not may_be_zero
                else self._at_least(1, sign * divisor)
            )
            if atom.op == DIV:
                return torch.FloorDiv(sign * x, d)
            return sign * self._remainder(sign * x, d)

        for sign in (1, -1):
            if self._is_natural(sign * divisor):
                return with_sign(sign, has_sign=True)
        if _is_plain(x) and not may_be_zero:
            return torch.FloorDiv(x, divisor) if atom.op == DIV else self._remainder(x, divisor)
        return self._where(divisor > 0, with_sign(1, has_sign=False), with_sign(-1, has_sign=False))

    def _where(self, test: Sympy, then: Sympy, otherwise: Sympy) -> Sympy:
        """A `Where` that is not known to commute makes a sum that sympy refuses to compare."""
        where = self.torch.Where(test, then, otherwise)
        if isinstance(where, self.torch.Where):
            where._assumptions = facts = where._assumptions.copy()  # noqa: SLF001 (no public way)
            facts.deduce_all_facts({"commutative": True})
        return where

    def _at_least(self, least: int, x: Sympy) -> Sympy:
        return self.torch.Max(x, sympy.Integer(least))

    def _is_natural(self, divisor: Sympy) -> bool:
        """Factor by factor, as PyTorch cancels those that the numerator shares."""
        factors = sympy.Mul.make_args(divisor)
        return all(f.is_nonnegative or isinstance(f, self.torch.PowByNatural) for f in factors)

    def _remainder(self, x: Sympy, divisor: Sympy) -> Sympy:
        torch = self.torch
        if x.is_nonnegative and self._is_natural(divisor):
            return torch.ModularIndexing(x, 1, divisor)
        result = torch.PythonMod(x, divisor)
        if isinstance(result, torch.PythonMod):
            return result
        # It folded by sympy's test of divisibility, to which 6 divides any even number.
        return x - divisor * torch.FloorDiv(x, divisor)

    def _extreme(self, op: Kind, a: Sympy, b: Sympy) -> Sympy:
        torch = self.torch
        own, other = (torch.Min, torch.Max) if op == MIN else (torch.Max, torch.Min)
        # A `Min` takes a constant in a `Min` under a `Max` for a bound on itself.
        if any(inner.has(own) for inner in a.atoms(other) | b.atoms(other)):
            return self._where(a < b, a, b) if op == MIN else self._where(a < b, b, a)
        return own(a, b)


def _is_plain(x: Sympy) -> bool:
    """Whether a negative divisor is harmless: `x` holds no quotient, and never looks negative."""
    if x.has(Application):
        return False
    return x.is_nonnegative or not any(symbol.is_real for symbol in x.free_symbols)


def _sides(exprs: Iterable[Expr]) -> list[Expr]:
    return [side for atom in atoms_of(exprs) if atom.op in BRANCHES for side in atom.args[2:]]


@contextlib.contextmanager
def _failures_as_refusals() -> Iterator[None]:
    """The nodes call sympy's simplifiers, which can fail on the condition within a `Where`."""
    try:
        yield
    except IndexAlgError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise IndexAlgError(
            f"PyTorch's nodes fail on this with {error!r:.200}; it may help to write it over sympy "
            "symbols that are declared as integers"
        ) from error


@depth_limited
def to_torch(expr: Any) -> Sympy:
    """Write an expression or a predicate in the nodes of `torch.utils._sympy`.

    PyTorch merges `a // b // c` for any `c`, so a divisor that can be negative, under more than a
    plain sum, gets a `Where` on its sign. `Where` computes both sides, so a divisor or a shift in a
    branch gets a `Max` that keeps it valid. A `min` of a `max` of a `min`, or the reverse, becomes
    a `Where`, because PyTorch's `Min` drops an operand there.

    Args:
        expr: Text or a sympy expression.

    Returns:
        An equal one over the same symbols. A remainder is `ModularIndexing` where the symbols are
        declared so that nothing in it is negative, and else `PythonMod`.

    Raises:
        IndexAlgError: torch is not installed, the expression has a table, `bisect` or `isqrt`, or
            PyTorch fails to build a node.

    >>> to_torch("(k - 1) % 4")
    PythonMod(k - 1, 4)
    """
    reader = Reader()
    if not reader.is_claim(expr):
        form = reader.expr(expr)
        with _failures_as_refusals():
            return _Writer(reader.symbols, _sides([form])).expr(form)
    claim = reader.claim(expr)
    compared = exprs_of([claim])
    skippable = _sides(compared) if isinstance(claim, Comparison) else compared
    with _failures_as_refusals():
        return _Writer(reader.symbols, skippable).claim(claim)


# Inside Inductor


def _guarded_sizes(shape_env: Any, symbols: Symbols, names: Sequence[str]) -> Sizes:
    """What holds at every size that the kernel is run at. None of our defaults applies."""
    limits = {size_atom(name): _bounds(shape_env, symbols[name]) for name in names}
    guards = [guard.expr for guard in shape_env.guards if isinstance(guard.expr, sympy.Eq)]
    read = dict.fromkeys(_equation(guard.xreplace(shape_env.replacements)) for guard in guards)
    equations = [each for each in read if each and set(size_names([each.expr])) <= set(names)]
    equations = [*_exact_factors(equations, Sizes(limits)), *equations]
    return Sizes(limits, [each for each in dict.fromkeys(equations) if _is_telling(each)])


def _bounds(shape_env: Any, symbol: Sympy) -> Bounds:
    if (known := shape_env.var_to_range.get(symbol)) is None:  # such as an index that is loaded
        return (0 if symbol.is_nonnegative else None), None
    least, most = (int(end) if end.is_Integer else None for end in (known.lower, known.upper))
    return least, most


@functools.lru_cache(maxsize=4096)
def _equation(guard: Sympy) -> Comparison | None:
    """`None` for one that is not about a few integers."""
    if len(guard.free_symbols) <= MAX_SIZES_IN_GUARD and _is_over_integers(guard):
        with contextlib.suppress(IndexAlgError):
            if isinstance(claim := Reader().claim(guard), Comparison):
                return claim
    return None


def _is_over_integers(expr: Sympy) -> bool:
    return all(symbol.is_integer for symbol in expr.free_symbols)


def _exact_factors(equations: Sequence[Comparison], bounded: Sizes) -> Iterator[Comparison]:
    """A view guards `h % 7 == 0` in two halves: `h % (h//7) == 0` and `h // (h//7) == 7`."""
    zeros = [zero for each in equations for zero in (each.expr, -each.expr)]
    for zero in zeros:
        for atom in terms_of(zero):
            if atom.op == DIV and node(MOD, *atom.args) in zeros:
                factor = atom.form - zero
                if not divisions(factor) and bounded.scope.is_nonzero(factor):
                    yield Comparison(apply(MOD, atom.args[0], factor), "==")


def _is_telling(equation: Comparison) -> bool:
    """Whether it is on one size, or as plain as `e % h == 0`. The rest mostly restate those."""
    atom = lone_atom(equation.expr)
    return len(size_names([equation.expr])) == 1 or (atom is not None and atom.depth == 1)


def _divisions(expr: Expr) -> list[Atom]:
    return [atom for atom in atoms_of([expr]) if atom.op in (DIV, MOD)]


def _nonzero_divisors(expr: Expr, sizes: Sizes) -> list[Comparison]:
    """What holds wherever `expr` has a value, and the bounds of the sizes do not show."""
    divisors = [atom.args[1] for atom in _divisions(expr) if not has_indices(atom.args[1])]
    products = [terms_of(d) for d in divisors if len(terms_of(d)) == 1 and not constant_of(d)]
    factors = dict.fromkeys(factor.form for (term,) in products for factor in factors_of(term))
    return [Comparison(f, "!=") for f in factors if sizes.scope.interval(f)[0] < 1]


def _cost(expr: Expr) -> tuple[int, int]:
    """The divisions of indices, and those of one size by another, which C++ may leave in a loop."""
    atoms = _divisions(expr)
    of_sizes = [atom for atom in atoms if not has_indices(atom.form)]
    return len(atoms) - len(of_sizes), sum(not isinstance(atom.args[1], int) for atom in of_sizes)


def _is_cheaper(expr: Expr, written: Expr, innermost: Expr) -> bool:
    """C++ compilers lift remainders out of a loop, but only a few quotients by a size."""

    def quotients_by_sizes(each: Expr) -> int:
        atoms = [atom for atom in _divisions(each) if atom.op == DIV and has_indices(atom.form)]
        return sum(not isinstance(atom.args[1], int) for atom in atoms)

    is_lifted = not any(atom.uses & uses(innermost) for atom in _divisions(written))
    if is_lifted and quotients_by_sizes(expr) > quotients_by_sizes(written):
        return False
    return _cost(expr) < _cost(written)


def _may_overflow(scope: Scope, expr: Expr) -> bool:
    """At static sizes, a kernel for a GPU may compute its indices in 32 bits."""
    sums = [expr, *(operand for atom in atoms_of([expr]) for operand in atom.args)]
    parts = [*sums, *(k * atom.form for each in sums for atom, k in terms_of(each).items())]
    ends = [end for part in parts if scope.is_static(part) for end in scope.interval(part)]
    return any(abs(end) >= 1 << 31 for end in ends)


def _as_nodes(
    expr: Expr, multiples: Multiples, symbols: Symbols, variables: Sequence[Sympy]
) -> Sympy | None:
    """`expr` in torch's nodes, or `None` if a kernel could not compute it safely."""
    in_loops, ahead_of_loops = multiples.domain.scope(), multiples.domain.sizes.scope

    def proves(goal: Expr, scope: Scope = in_loops) -> bool:
        return scope.proves(*multiples.into([goal]))

    # A division of sizes may be computed ahead of the loops, and so even where they are empty.
    if _may_overflow(in_loops, expr) or not all(
        proves(atom.args[1] - 1, in_loops if has_indices(atom.form) else ahead_of_loops)
        for atom in _divisions(expr)
    ):
        return None
    writer = _Writer(symbols, indices=variables, proves=proves)
    nodes = writer.expr(expr)
    return None if nodes.has(writer.torch.Where) else nodes  # Inductor prints none in an index


def _better(shape_env: Any, expr: Sympy, var_ranges: Mapping[Sympy, Any]) -> Sympy | None:
    """An index that is equal to `expr` within the loops, and costs less."""
    variables = [variable for variable in var_ranges if expr.has(variable)]
    stops = [sympy.sympify(var_ranges[v]).xreplace(shape_env.replacements) for v in variables]
    if not all(map(_is_over_integers, (expr, *stops))):
        return None
    reader = Reader()
    extents = reader.shape(stops)
    reader.indices = {variable.name: index(k) for k, variable in enumerate(variables)}
    written = reader.expr(expr)
    if not any(_cost(written)) or any(atom.op in BRANCHES for atom in atoms_of([written])):
        return None
    sizes = _guarded_sizes(shape_env, reader.symbols, size_names([written, *extents]))
    domain = Domain([0] * len(extents), extents, sizes, _nonzero_divisors(written, sizes))
    multiples = multiples_of(domain) or Multiples((), domain)
    scope = multiples.domain.scope()
    if multiples.domain.is_empty or scope.is_impossible:
        return None
    forms = equal_forms(scope, *multiples.into([written]))
    (best,) = multiples.back([with_strides_showing(best_to_read(forms))])
    is_cheaper = _is_cheaper(best, written, index(len(variables) - 1) if variables else 0)
    return _as_nodes(best, multiples, reader.symbols, variables) if is_cheaper else None


def _after(stock: Any, config: Any) -> Any:
    """Inductor's method `stock`, followed by our simplifier."""

    def simplify_with_ranges(self: Any, expr: Sympy, var_ranges: Mapping[Sympy, Any]) -> Sympy:
        own, better = stock(self, expr, var_ranges), None
        # The tag is a setting of one thread, and another's kernels are cached as Inductor's own.
        if _CACHE_TAG in config.cache_key_tag:
            refusals = contextlib.suppress(IndexAlgError)  # of a node that we do not read
            with refusals, PublicCall(), attempt(MAX_INDUCTOR_WORK / MAX_WORK):
                better = _better(self.shape_env, own, var_ranges)
        return own if better is None else better

    return simplify_with_ranges


class _Hook:
    """In place from the first entry to the last exit, whichever threads those are on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stock: Any = None

    @contextlib.contextmanager
    def installed(self, allocator: Any, config: Any) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._stock = getattr(allocator, _METHOD)
                setattr(allocator, _METHOD, _after(self._stock, config))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    setattr(allocator, _METHOD, self._stock)


_HOOK = _Hook()


def _known_allocator(torch: Any) -> Any:
    """The class to hook, if all that the hook uses is there."""
    with contextlib.suppress(ImportError, AttributeError):
        allocator = importlib.import_module("torch._inductor.sizevars").SizeVarAllocator
        shape_env = allocator().shape_env
        if (
            len(inspect.signature(getattr(allocator, _METHOD)).parameters) == 3
            and all(hasattr(shape_env, name) for name in ("guards", "replacements", "var_to_range"))
            and isinstance(torch.compiler.config.cache_key_tag, str)
        ):
            return allocator
    raise IndexAlgError(
        f"inductor() does not know the inside of PyTorch {torch.__version__}, whose "
        f"SizeVarAllocator.{_METHOD} or ShapeEnv is not that of 2.13; compile without it"
    )


@contextlib.contextmanager
def inductor() -> Iterator[None]:
    """Have `torch.compile` simplify its index expressions with indexalg, within a `with` block.

    A function is compiled at its first call, so that call must be in the block. Its kernels stay
    in use afterwards. They gain at dynamic sizes, and not at static ones.

    Returns:
        A context manager. It nests, and leaves torch as it was.

    Raises:
        IndexAlgError: torch is not installed, or its compiler has changed where this hooks in.

    >>> import torch
    >>> with inductor():
    ...     flatten = torch.compile(torch.flatten, dynamic=True)
    ...     flatten(torch.arange(6).reshape(2, 3).T).tolist()
    [0, 3, 1, 4, 2, 5]
    """
    torch = require("torch", "torch", "inductor")
    allocator, config = _known_allocator(torch), torch.compiler.config
    tag = config.cache_key_tag.replace(_CACHE_TAG, "") + _CACHE_TAG
    with _HOOK.installed(allocator, config), config.patch(cache_key_tag=tag):
        yield
