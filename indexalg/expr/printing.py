"""The one walk that prints a form, and its first dialect, Python text.

`Walk` knows the order of terms and where brackets go. A `Dialect` is the table of what differs
between notations, and a subclass says how variables are named and what gets a name of its own.
LaTeX is in `latex`, and generated code in `codegen.printing`.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from indexalg.budget import spend
from indexalg.expr.branches import operands_outside, whole_branch
from indexalg.expr.conditions import FALSE, TRUE, Claim, Comparison, comparisons_in, exprs_of
from indexalg.expr.form import (
    Atom,
    Expr,
    Form,
    atoms_of,
    factors_of,
    has_indices,
    linear,
    size_names,
    terms_of,
)
from indexalg.expr.operators import BRANCHES, INDEX, Operator
from indexalg.expr.spelling import (
    BRANCH,
    CLOSED,
    PRODUCT_OF_FACTORS,
    SUM,
    Dialect,
    Helper,
    Printed,
    Spelling,
)
from indexalg.expr.symbols import SEPARATOR_NAME
from indexalg.expr.tables import Table, TableOperator
from indexalg.limits import MAX_EXPONENT

_LONG = 40  # characters: a subexpression that repeats is named if it is longer
_DEEP = 48  # levels: past this, names are defined up front, as Python reads only 200 brackets
_REPEATS = 32  # of each atom on average, among branches; past this, likewise

TEXT = Dialect("text", power="{}**{}")

TableText = Callable[[Table], str]


def in_full(table: Table) -> str:
    """For text that is Python."""
    return table.text


def abbreviated(table: Table) -> str:
    """For messages."""
    return table.abbreviated


def table_text(table: Table) -> str:
    """The call that makes it."""
    if (declaration := table.declaration) is None:
        return f"table({table.abbreviated})"
    name, shape, below, distinct, increasing, dtype = declaration
    arguments = [repr(name), f"shape={tuple(map(int_or_text, shape))}"]
    arguments += [] if below is None else [f"below={int_or_text(below)!r}"]
    arguments += ["distinct=True"] * distinct + ["increasing=True"] * increasing
    return f"table({', '.join(arguments + [f'dtype={dtype!r}'] * (dtype != 'int32'))})"


def stride_rank(stride: Expr) -> tuple[int, int]:
    """Orders strides by how fast they grow with the sizes."""
    if isinstance(stride, int):
        return 0, abs(stride)
    degree = max(len(factors_of(atom)) for atom in stride.terms)
    return degree, sum(map(abs, stride.terms.values())) + abs(stride.const)


def _atom_rank(atom: Atom) -> tuple[object, ...]:
    first_index = (atom.uses >> 1) & -(atom.uses >> 1)
    return first_index, atom.depth, [factor.name for factor in factors_of(atom)], atom.digest


def ordered_terms(expr: Form) -> list[tuple[int, list[Expr]]]:
    """The terms of `expr` in the order of printing, each as a number and its other factors."""
    strides, base = linear(expr)
    terms: list[tuple[int, list[Expr]]] = []

    def spelled(atom: Atom) -> list[Expr]:
        return [factor.form for factor in sorted(factors_of(atom), key=_atom_rank)]

    by_atom = sorted(strides, key=lambda atom: (strides[atom] == -1, _atom_rank(atom)))
    for atom in sorted(by_atom, key=lambda atom: stride_rank(strides[atom]), reverse=True):
        stride = strides[atom]
        if isinstance(stride, int):
            terms.append((stride, spelled(atom)))
        elif len(stride.terms) == 1 and not stride.const:
            ((sizes, coefficient),) = stride.terms.items()
            terms.append((coefficient, spelled(sizes) + spelled(atom)))
        else:
            sign = -1 if max(stride.terms.values()) < 0 else 1
            terms.append((sign, [stride * sign, *spelled(atom)]))
    if not isinstance(base, int):
        for atom in sorted(base.terms, key=lambda atom: (-len(atom.factors), _atom_rank(atom))):
            terms.append((base.terms[atom], spelled(atom)))
    if expr.const:
        terms.append((expr.const, []))
    negative = list(itertools.takewhile(lambda term: term[0] < 0, terms))
    if len(strides) <= len(negative) < len(terms):
        return terms[len(negative) :] + negative  # a flip reads n - 1 - i
    return terms


def as_tuple(texts: Sequence[str]) -> str:
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def sizes_text(sizes: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sizes.items())


def point_text(point: Sequence[int], sizes: Mapping[str, int]) -> str:
    return f"{point}, {sizes_text(sizes)}" if sizes else str(point)


class Walk(abc.ABC):
    """Prints forms and claims in a dialect, with each sum's largest stride first."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.known: dict[Expr, Printed] = {}  # what is not walked again

    @abc.abstractmethod
    def variable(self, atom: Atom) -> str:
        """The text of an index or a size."""

    def number(self, value: int) -> str:
        return str(value)

    def table(self, table: Table) -> str:
        return table.abbreviated

    def kept(self, expr: Form, printed: Printed) -> Printed:
        """What stands for a part that was just printed: its text, or a name for it."""
        return printed

    def terms(self, expr: Form) -> list[tuple[int, list[Expr]]]:
        return ordered_terms(expr)

    def spelling(self, op: Operator) -> Spelling | Helper:
        return self.dialect.operators.get(op.node) or getattr(op, self.dialect.column)

    def text(self, expr: Expr) -> str:
        return self.printed(expr).text

    def at_least(self, expr: Expr, binding: int) -> str:
        return self.printed(expr).at_least(binding, self.dialect.brackets)

    def printed(self, expr: Expr) -> Printed:
        if isinstance(expr, int):
            return Printed(self.number(expr), CLOSED if expr >= 0 else SUM)
        if expr in self.known:
            return self.known[expr]
        if expr.atom is None or expr.atom.factors:
            return self.kept(expr, self._sum(expr))
        if not expr.atom.args:
            return Printed(self.variable(expr.atom), CLOSED)
        return self.kept(expr, self.operation(expr.atom))

    def operation(self, atom: Atom) -> Printed:
        spelling = self.spelling(atom.operator)
        assert isinstance(spelling, Spelling), "only generated code has a place for helpers"
        table = self.table(atom.op.table) if isinstance(atom.op, TableOperator) else ""
        return spelling.filled(list(map(self.printed, atom.args)), self.dialect.brackets, table)

    def _sum(self, expr: Form) -> Printed:
        dialect, terms, text = self.dialect, self.terms(expr), ""
        for number, factors in terms:
            is_lone = abs(number) == 1 and len(factors) == 1 and (number > 0 or text)
            parts = [self.number(abs(number))] if abs(number) != 1 or not factors else []
            for factor, count in Counter(factors).items():
                if dialect.power and 1 < count <= MAX_EXPONENT:
                    parts.append(dialect.power.format(self.at_least(factor, CLOSED), count))
                else:
                    needed = dialect.lone_term if is_lone else CLOSED
                    parts += [self.at_least(factor, needed) for _ in range(count)]
            text = dialect.with_term(text, number, dialect.product(parts))
        return Printed(text, PRODUCT_OF_FACTORS if len(terms) == 1 and terms[0][0] > 0 else SUM)

    def relation(self, left: Expr, relation: str, right: Expr) -> str:
        word = self.dialect.words.get(relation, relation)
        return f"{self.at_least(left, SUM)} {word} {self.at_least(right, SUM)}"

    def comparison(self, comparison: Comparison) -> str:
        return self.relation(*comparison.sides())

    def claim(self, claim: Claim) -> str:
        if isinstance(claim, Comparison):
            return self.comparison(claim)
        dialect = self.dialect

        def part_text(part: Claim) -> str:
            is_looser = claim.word == "and" and not isinstance(part, Comparison)
            text = self.claim(part)
            return dialect.brackets.format(text) if is_looser or dialect.brackets_tests else text

        first, word = part_text(claim.parts[0]), dialect.words.get(claim.word, claim.word)
        with self.not_always_reached():
            return f" {word} ".join([first, *map(part_text, claim.parts[1:])])

    def not_always_reached(self) -> contextlib.AbstractContextManager[None]:
        """Around what is only computed on some condition."""
        return contextlib.nullcontext()


def count_uses(exprs: Sequence[Expr], atoms: Sequence[Atom]) -> Counter[Expr]:
    """How often each part would be written, if every repeated one had a name."""
    uses = Counter([*exprs, *(arg for atom in atoms for arg in atom.args)])
    for expr in list(uses):
        if not isinstance(expr, int) and (expr.atom is None or expr.atom.factors):
            uses.update(factor.form for atom in expr.terms for factor in factors_of(atom))
    return uses


class Printer(Walk):
    """Prints `exprs`, in the order in which Python will evaluate them, over the named indices."""

    def __init__(
        self, names: Sequence[str], exprs: Sequence[Expr], tables: TableText = abbreviated
    ) -> None:
        super().__init__(TEXT)
        self._names = names
        self._table_text = tables
        self._definition_count = 0
        self._exprs = exprs
        self._atoms = atoms_of(exprs)
        spend(70 * len(self._atoms))
        self._taken = {*names, *size_names(exprs)}
        self._uses = count_uses(exprs, self._atoms)

    def definitions(self) -> list[str]:
        """Names for the deep parts, to stand before everything else; none for most maps."""
        if all(atom.depth <= _DEEP for atom in self._atoms) and not _keeps_doubling(self._atoms):
            return []
        guarded = _guarded(self._atoms, self._exprs)
        deep = [
            atom
            for atom in self._atoms
            if atom.args
            and atom not in guarded
            and (self._uses[atom.form] > 1 or not atom.depth % 8)
        ]
        return [
            self._define(a.form, self.operation(a).text) for a in deep if a.form not in self.known
        ]

    def _define(self, expr: Expr, text: str) -> str:
        name = f"t{self._definition_count}"
        self._definition_count += 1
        while name in self._taken:
            name += "_"
        self.known[expr] = Printed(name, CLOSED)
        return f"({name} := {text})"

    def variable(self, atom: Atom) -> str:
        return self._names[atom.position] if atom.op == INDEX else atom.name

    def table(self, table: Table) -> str:
        return self._table_text(table)

    def kept(self, expr: Form, printed: Printed) -> Printed:
        if self._uses[expr] > 1 and len(printed.text) > _LONG:
            return Printed(self._define(expr, printed.text), CLOSED)
        return printed

    def operation(self, atom: Atom) -> Printed:
        if atom.op not in BRANCHES:
            return super().operation(atom)
        test, then, otherwise = whole_branch(atom)
        spend(70)
        condition = self.claim(test)
        with self.not_always_reached():
            first = self.at_least(then, SUM)
        with self.not_always_reached():
            return Printed(f"{first} if {condition} else {self.text(otherwise)}", BRANCH)

    @contextlib.contextmanager
    def not_always_reached(self) -> Iterator[None]:
        """A name that is defined in here must not be used afterwards."""
        outside = dict(self.known)
        yield
        self.known = outside


def _keeps_doubling(atoms: Sequence[Atom]) -> bool:
    """Whether branches repeat far too much. What one side names is not known to the other."""
    if not any(atom.op in BRANCHES for atom in atoms):
        return False
    written: dict[Atom, int] = {}  # how many atoms it takes to write each out
    for atom in atoms:
        inner = [*atom.factors, *(term for arg in atom.args for term in terms_of(arg))]
        written[atom] = 1 + sum([written[each] for each in inner])
    return max(written.values()) > _REPEATS * len(atoms)


def _guarded(atoms: Sequence[Atom], exprs: Sequence[Expr]) -> set[Atom]:
    """The atoms that may have no value, except where a branch leads to them."""
    reached = {term for expr in exprs for term in terms_of(expr)}  # whichever sides are taken
    for atom in reversed(atoms):
        if atom in reached:
            operands = atom.args[:2] if atom.op in BRANCHES else atom.args
            reached.update(atom.factors, *map(terms_of, operands))
    guarded: set[Atom] = set()
    for atom in atoms:
        inner = [*atom.factors, *(term for arg in atom.args for term in terms_of(arg))]
        is_partial = atom.args and any(
            has_indices(each.expr) for each in comparisons_in(operands_outside(atom))
        )
        if atom not in reached and (is_partial or not guarded.isdisjoint(inner)):
            guarded.add(atom)
    return guarded


def expr_text(expr: Expr, names: Sequence[str] = (), tables: TableText = abbreviated) -> str:
    return Printer(names, [expr], tables).text(expr)


def int_or_text(expr: Expr) -> int | str:
    """A size as plain data, which a caller could pass again."""
    return expr if isinstance(expr, int) else expr_text(expr, (), in_full)


def tuple_text(exprs: Iterable[Expr], names: Sequence[str] = ()) -> str:
    return as_tuple([expr_text(expr, names) for expr in exprs])


def claim_text(claim: Claim, names: Sequence[str] = (), tables: TableText = abbreviated) -> str:
    if claim in (TRUE, FALSE):
        return str(claim == TRUE)
    return Printer(names, exprs_of([claim]), tables).claim(claim)


def map_text(
    names: Sequence[str],
    outputs: Sequence[Expr],
    separators: Sequence[int] = (),
    tables: TableText = in_full,
) -> str:
    printer = Printer(names, outputs, tables)
    definitions = printer.definitions()
    items = [printer.text(output) for output in outputs]
    for position in reversed(separators):
        items.insert(position, SEPARATOR_NAME)
    body = f"[{', '.join(items)}]"
    if definitions:
        body = f"[{', '.join(definitions)}, {body}][-1]"
    return f"lambda {', '.join(names)}: {body}" if names else f"lambda: {body}"


class TablesApart:
    """Names the tables in the texts of a pickle, which holds `tables` beside them."""

    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}

    def __call__(self, table: Table) -> str:
        name = f"table_{table.digest}"
        self.tables[name] = table
        return name
