"""The normal form: a constant plus a sum of `coefficient * atom`.

An atom is an index, a size, an operator applied to expressions, or a product of atoms. Atoms are
interned, so equal subexpressions are one object and a deep expression compares in constant time.
An expression that is constant is a plain `int`, so static layouts run on Python's own arithmetic.

Like terms are collected and products multiplied out. Nothing else is simplified here, because the
shape rule reads a map as written.
"""

from __future__ import annotations

import functools
import operator
import threading
import weakref
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, TypeAlias

from indexalg.budget import spend
from indexalg.errors import IndexAlgError
from indexalg.expr.operators import DIV, INDEX, MOD, PRODUCT, SIZE, Kind, Operator
from indexalg.limits import MAX_DEGREE, MAX_DEPTH, MAX_NESTED_DEGREE, MAX_RANK, MAX_TERMS

USES_SIZES: Final = 1  # bit 0 of `uses`; bit k + 1 stands for index k
_NO_SIZES: frozenset[str] = frozenset()
_LONG_SUM = 32  # terms; adding shorter ones is counted by the caller, as part of its own step


@functools.lru_cache(maxsize=256)
def _digest_of_text(text: str) -> int:
    return zlib.crc32(text.encode()) << 16


class Atom:
    """One term of a sum, without its coefficient. Made by `index`, `size`, `node` and `*`."""

    __slots__ = (
        "__weakref__",
        "args",
        "depth",
        "digest",
        "divisions",
        "factors",
        "form",
        "name",
        "needs_check",
        "op",
        "position",
        "sizes",
        "uses",
    )

    def __init__(
        self,
        op: Kind,
        args: tuple[Expr, ...],
        factors: tuple[Atom, ...] = (),
        name: str = "",
        position: int = -1,
    ) -> None:
        self.op = op
        self.args = args
        self.factors = factors
        self.name = name
        self.position = position
        uses = 2 << position if op is INDEX else USES_SIZES if op is SIZE or not op.is_known else 0
        depth = divisions = 0
        needs_check = op.needs_check
        # The digest orders atoms in the same way in every run, which `id` and `hash` do not.
        digest = position if op is INDEX else _digest_of_text(name or op.symbol)
        for arg in args:
            if isinstance(arg, int):
                digest = hash((digest, arg, -arg))
                continue
            uses |= arg.uses
            digest = hash((digest, arg.const, -arg.const))
            for atom, coefficient in arg.terms.items():
                depth = atom.depth if atom.depth > depth else depth
                divisions += atom.divisions
                needs_check |= atom.needs_check
                digest += hash((atom.digest, coefficient, -coefficient))
        for atom in factors:
            uses |= atom.uses
            depth = atom.depth if atom.depth > depth else depth
            divisions += atom.divisions
            needs_check |= atom.needs_check
            digest = hash((digest, atom.digest))
        self.uses: int = uses
        self.depth: int = depth + 1 if args else depth
        self.divisions: int = divisions + (op in (DIV, MOD))
        self.digest: int = digest
        self.needs_check: bool = needs_check
        self.sizes: frozenset[str] = _NO_SIZES  # the names of those that it holds
        if name:
            self.sizes = frozenset([name])
        elif uses & USES_SIZES:
            inner = list(factors)
            for expr in (*args, *op.held):
                inner += terms_of(expr)
            self.sizes = _NO_SIZES.union(*map(_sizes, inner))
        self.form: Form = Form({self: 1}, 0)

    @property
    def operator(self) -> Operator:
        """The record of an atom that has operands."""
        assert isinstance(self.op, Operator)
        return self.op

    def __reduce__(self) -> tuple[object, ...]:
        """A copy is interned too."""
        if self.op == INDEX:
            return index_atom, (self.position,)
        if self.op == SIZE:
            return size_atom, (self.name,)
        if self.factors:
            return product_atom, (self.factors,)
        return _node_atom, (self.op, *self.args)

    def __repr__(self) -> str:
        if self.op in (INDEX, SIZE):
            return self.name or f"#{self.position}"
        return f"{self.op}{self.args or self.factors}"


class Form:
    """`const + sum(coefficient * atom)`, with at least one term. Never changed once built."""

    __slots__ = ("_hash", "as_linear", "atom", "const", "terms", "uses")

    def __init__(self, terms: dict[Atom, int], const: int) -> None:
        self.terms = terms
        self.const = const
        uses = 0
        for atom in terms:
            uses |= atom.uses
        self.uses = uses
        # The atom, if the form is nothing else.
        self.atom: Atom | None = None if const or len(terms) > 1 or terms[atom] != 1 else atom
        self._hash = 0
        self.as_linear: tuple[Mapping[Atom, Expr], Expr] | None = None  # kept by `linear`

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(self.atom or (frozenset(self.terms.items()), self.const))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Form and self.const == other.const and self.terms == other.terms

    def __reduce__(self) -> tuple[object, ...]:
        return Form, (self.terms, self.const)

    def __add__(self, other: Expr) -> Expr:
        if isinstance(other, int):
            return Form(self.terms, self.const + other) if other else self
        return _combine(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Expr) -> Expr:
        if isinstance(other, int):
            return Form(self.terms, self.const - other) if other else self
        return _combine(self, other, -1)

    def __rsub__(self, other: int) -> Expr:
        return Form({atom: -k for atom, k in self.terms.items()}, other - self.const)

    def __neg__(self) -> Form:
        return Form({atom: -k for atom, k in self.terms.items()}, -self.const)

    def __mul__(self, other: Expr) -> Expr:
        if not isinstance(other, int):
            return _multiply(self, other)
        if other == 1:
            return self
        if not other:
            return 0
        if self.atom is not None:
            return Form({self.atom: other}, 0)
        return Form({atom: k * other for atom, k in self.terms.items()}, self.const * other)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        terms = [repr(atom) if k == 1 else f"{k}*{atom!r}" for atom, k in self.terms.items()]
        return " + ".join([*terms, str(self.const)] if self.const else terms)


Expr: TypeAlias = "int | Form"


class _Interned:
    """The living atoms. Dead entries are swept in bulk, which costs far less than callbacks."""

    def __init__(self) -> None:
        self._atoms: dict[object, weakref.ref[Atom]] = {}
        self._lock = threading.RLock()
        self._sweep_at = _LEAST_SWEPT

    def __call__(self, key: object, atom: Atom) -> Atom:
        with self._lock:
            first = self._atoms.setdefault(key, weakref.ref(atom))()
            if first is None:
                self._atoms[key] = weakref.ref(atom)
            if len(self._atoms) > self._sweep_at:
                self._atoms = {key: ref for key, ref in self._atoms.items() if ref() is not None}
                self._sweep_at = max(_LEAST_SWEPT, 2 * len(self._atoms))
        return first or atom


_LEAST_SWEPT = 1 << 14
_intern = _Interned()


@functools.lru_cache(maxsize=2 * MAX_RANK)
def index_atom(position: int) -> Atom:
    """Indices go by position, so that their names never matter to the algebra."""
    return _intern(position, Atom(INDEX, (), position=position))


@functools.lru_cache(maxsize=2 * MAX_RANK)
def index(position: int) -> Form:
    return index_atom(position).form


@functools.lru_cache(maxsize=256)
def size_atom(name: str) -> Atom:
    return _intern(name, Atom(SIZE, (), name=name))


def size(name: str) -> Form:
    return size_atom(name).form


@functools.lru_cache(maxsize=4096)
def node(op: Kind, *args: Expr) -> Form:
    """The operator applied as written; `arithmetic.apply` also folds constants."""
    atom = Atom(op, tuple(map(_in_order, args)))
    if atom.depth > MAX_DEPTH:
        raise IndexAlgError(f"the expression is nested deeper than the limit of {MAX_DEPTH}")
    return _intern((op, args), atom).form


def _in_order(expr: Expr) -> Expr:
    """Equal operands share one atom, which must not remember how the first of them was written."""
    if isinstance(expr, int) or len(expr.terms) == 1:
        return expr
    return Form({atom: expr.terms[atom] for atom in sorted(expr.terms, key=_digest)}, expr.const)


def _node_atom(op: Kind, *args: Expr) -> Atom | None:
    return node(op, *args).atom


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors or (atom,)


_digest, _sizes = operator.attrgetter("digest"), operator.attrgetter("sizes")


def product_atom(factors: Iterable[Atom]) -> Atom:
    """The product of one or more atoms, none of which is a product itself."""
    return _product_atom(tuple(factors))


@functools.lru_cache(maxsize=4096)
def _product_atom(factors: tuple[Atom, ...]) -> Atom:
    if len(factors) == 1:
        return factors[0]
    if len(factors) > MAX_DEGREE:
        raise IndexAlgError(f"a product has more factors than the limit of {MAX_DEGREE}")
    if sum([_degree(each) if each.args else 1 for each in factors]) > MAX_NESTED_DEGREE:
        raise IndexAlgError(f"nested products have a degree above the limit of {MAX_NESTED_DEGREE}")
    ordered = tuple(sorted(factors, key=_digest))
    return _intern(ordered, Atom(PRODUCT, (), ordered))


@functools.lru_cache(maxsize=4096)
def _degree(atom: Atom) -> int:
    """How many times as long as an index its value can be."""
    if atom.factors:
        return sum(map(_degree, atom.factors))
    operands = atom.args[1:] if atom.op == MOD else atom.args
    return max(map(_degree, [inner for each in operands for inner in terms_of(each)]), default=1)


def monomial(factors: list[Atom] | tuple[Atom, ...], coefficient: int = 1) -> Expr:
    return Form({product_atom(factors): coefficient}, 0) if factors else coefficient


def from_terms(terms: dict[Atom, int], const: int = 0) -> Expr:
    """The sum of `terms`, none of whose coefficients is 0."""
    return Form(terms, const) if terms else const


def _combine(left: Form, right: Form, sign: int) -> Expr:
    terms = left.terms.copy()
    if (count := len(terms) + len(right.terms)) > _LONG_SUM:
        spend(count // 8)
    for atom, coefficient in right.terms.items():
        if total := terms.get(atom, 0) + sign * coefficient:
            terms[atom] = total
        else:
            del terms[atom]
    const = left.const + sign * right.const
    return Form(terms, const) if terms else const


def _multiply(left: Form, right: Form) -> Expr:
    if (count := len(left.terms) * len(right.terms)) > MAX_TERMS:
        raise IndexAlgError(f"a product multiplies out to more than the limit of {MAX_TERMS} terms")
    spend(6 * count)
    terms = {atom: k * right.const for atom, k in left.terms.items()} if right.const else {}
    for second, k in right.terms.items():
        if left.const:
            terms[second] = terms.get(second, 0) + k * left.const
        tail = second.factors or (second,)
        for first, j in left.terms.items():
            atom = _product_atom((first.factors or (first,)) + tail)
            terms[atom] = terms.get(atom, 0) + j * k
    if 0 in terms.values():
        terms = {atom: k for atom, k in terms.items() if k}
    return from_terms(terms, left.const * right.const)


def uses(expr: Expr) -> int:
    return 0 if isinstance(expr, int) else expr.uses


def has_indices(expr: Expr) -> bool:
    return not isinstance(expr, int) and expr.uses > USES_SIZES


@functools.lru_cache(maxsize=256)
def positions(mask: int) -> tuple[int, ...]:
    """The positions of the indices in a `uses` mask."""
    return tuple([k for k in range(mask.bit_length() - 1) if mask >> k & 2])


def lone_atom(expr: Expr) -> Atom | None:
    """The atom, if `expr` is nothing else."""
    return None if isinstance(expr, int) else expr.atom


def is_index(expr: Expr) -> bool:
    return not isinstance(expr, int) and expr.atom is not None and expr.atom.op == INDEX


def terms_of(expr: Expr) -> Mapping[Atom, int]:
    return {} if isinstance(expr, int) else expr.terms


def constant_of(expr: Expr) -> int:
    return expr if isinstance(expr, int) else expr.const


def uses_of_all(exprs: Iterable[Expr]) -> int:
    mask = 0
    for expr in exprs:
        if not isinstance(expr, int):
            mask |= expr.uses
    return mask


def has_sizes(exprs: Iterable[Expr]) -> bool:
    for expr in exprs:  # noqa: SIM110 (every layout asks, and a generator is slower)
        if not isinstance(expr, int) and expr.uses & USES_SIZES:
            return True
    return False


def divisions(expr: Expr) -> int:
    """How many `//` and `%` it takes to write `expr` out."""
    if isinstance(expr, int):
        return 0
    count = 0
    for atom in expr.terms:
        count += atom.divisions
    return count


def linear(expr: Expr) -> tuple[Mapping[Atom, Expr], Expr]:
    """`expr` as the strides of atoms that hold an index, and a base; both may hold sizes."""
    if isinstance(expr, int):
        return {}, expr
    if not expr.uses & USES_SIZES:
        return expr.terms, expr.const
    if expr.as_linear is None:
        strides: dict[Atom, Expr] = {}
        base: dict[Atom, int] = {}
        for atom, coefficient in expr.terms.items():
            if atom.uses == USES_SIZES:
                base[atom] = coefficient
                continue
            stride: Expr = coefficient
            if atom.factors:
                sizes, atom = _split_product(atom)
                stride = coefficient if sizes is None else Form({sizes: coefficient}, 0)
            strides[atom] = strides[atom] + stride if atom in strides else stride
        expr.as_linear = strides, from_terms(base, expr.const)
    return expr.as_linear


@functools.lru_cache(maxsize=1024)
def _split_product(atom: Atom) -> tuple[Atom | None, Atom]:
    """The product of the factors that are only sizes, if there are any, and that of the rest."""
    sizes = [factor for factor in atom.factors if factor.uses == USES_SIZES]
    rest = product_atom([factor for factor in atom.factors if factor.uses != USES_SIZES])
    return product_atom(sizes) if sizes else None, rest


def from_linear(strides: Mapping[Atom, Expr], base: Expr = 0) -> Expr:
    """The inverse of `linear`."""
    terms: dict[Atom, int] = {}
    total = base
    for atom, stride in strides.items():
        if not isinstance(stride, int):
            total = total + stride * atom.form
        elif stride:
            terms[atom] = stride
    if not isinstance(total, int):
        return from_terms(terms) + total
    return Form(terms, total) if terms else total


def atoms_of(exprs: Iterable[Expr]) -> list[Atom]:
    """Every atom in `exprs` once, each after the atoms that it holds."""
    atoms_seen: dict[Atom, None] = {}
    for expr in exprs:
        if not isinstance(expr, int):
            _collect(expr.terms, atoms_seen)
    spend(2 * len(atoms_seen))
    return list(atoms_seen)


def _collect(atoms: Iterable[Atom], atoms_seen: dict[Atom, None]) -> None:
    for atom in atoms:
        if atom not in atoms_seen:
            for arg in atom.args:
                if not isinstance(arg, int):
                    if len(arg.terms) > 4:  # a long operand takes time even if its atoms are shared
                        spend(len(arg.terms))
                    _collect(arg.terms, atoms_seen)
            if atom.factors:
                _collect(atom.factors, atoms_seen)
            atoms_seen[atom] = None


def operands_in(exprs: Iterable[Expr]) -> list[Expr]:
    """Those of every operator in `exprs`, each once."""
    return list(dict.fromkeys([operand for atom in atoms_of(exprs) for operand in atom.args]))


def sums_in(exprs: Sequence[Expr]) -> list[Expr]:
    """Every sum that is computed, each once: the operands on the way, and then `exprs`."""
    return list(dict.fromkeys([*operands_in(exprs), *exprs]))


def numbers_in(exprs: Sequence[Expr]) -> set[int]:
    """The magnitude of each constant and each coefficient."""
    return {abs(k) for e in sums_in(exprs) for k in (constant_of(e), *terms_of(e).values())}


def needs_check(exprs: Iterable[Expr]) -> bool:
    """Whether they hold an operator that takes only some operands: a lookup, or a root."""
    for expr in exprs:
        if not isinstance(expr, int):
            for atom in expr.terms:
                if atom.needs_check:
                    return True
    return False


def size_names(exprs: Iterable[Expr]) -> list[str]:
    """The sizes in `exprs`, sorted by name."""
    names: set[str] = set()
    for expr in exprs:
        if not isinstance(expr, int) and expr.uses & USES_SIZES:
            for atom in expr.terms:
                names |= atom.sizes
    return sorted(names)


def independent_groups(masks: Iterable[int]) -> list[list[int]]:
    """The positions of `masks`, in groups between which no bit is shared."""
    groups: list[tuple[int, list[int]]] = []
    for position, mask in enumerate(masks):
        members = [position]
        for other in [group for group in groups if group[0] & mask]:
            groups.remove(other)
            mask, members = mask | other[0], other[1] + members
        groups.append((mask, sorted(members)))
    return [members for _, members in groups]
