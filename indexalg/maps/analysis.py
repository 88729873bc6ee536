"""A formula on a domain: its shape, its digits and its inverse, each worked out once."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from indexalg.algebra.domain.deciding import check_is_consistent, check_lookups
from indexalg.algebra.domain.domain import Domain, from_zero
from indexalg.algebra.domain.sizes import Span
from indexalg.algebra.prove.promises import with_lookups, with_peeks
from indexalg.algebra.prove.scope import Scope
from indexalg.algebra.simplify.bitwise import minimum
from indexalg.algebra.simplify.rewriting import fold_remainders, readable, simplify_sizes
from indexalg.budget import attempt
from indexalg.errors import IndexAlgError, NotInjectiveError, UndecidedError
from indexalg.expr.arithmetic import (
    for_indices,
    for_sizes,
    substitute,
    substituted,
    substituted_claim,
)
from indexalg.expr.conditions import FALSE, Claim, Comparison, exprs_of
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, index, size_names
from indexalg.expr.printing import claim_text, point_text
from indexalg.expr.symbols import Symbols, adopt_all, symbol_for, unique_names
from indexalg.expr.tables import Table, declared, declared_in
from indexalg.inversion.collisions import list_all_for_collision, right_inverse
from indexalg.inversion.derivation import Derivation, derive, inverse_of, not_injective, padding_of
from indexalg.inversion.naming import transformed_names
from indexalg.inversion.padding import may_be_padded, padding_requirements, round_trip_requirements
from indexalg.inversion.solver import Solution
from indexalg.iterators.digit_map import DigitMap
from indexalg.iterators.equivalence import find_difference
from indexalg.iterators.shape_rule import ShapeRule
from indexalg.lazy import lazy
from indexalg.limits import MAX_LISTED_CELLS, MAX_LISTED_TO_ANSWER, MAX_SAMPLED_SIZES
from indexalg.maps.formula import Formula, Refusals
from indexalg.maps.shapes import check_not_negative, output_spans, tight_shape
from indexalg.maps.words import Words
from indexalg.regions import as_slices, image, preimage, read_region


class Inverse(NamedTuple):
    formula: Formula
    padding: Claim  # over the indices of `formula`


@dataclass(eq=False, repr=False)
class Analysis:
    """Nothing is worked out, or refused, until it is asked for. `replace` makes a fresh one."""

    formula: Formula
    ranges: Sequence[Span]
    condition: Sequence[Claim] = ()
    symbols: Symbols = field(default_factory=dict)
    allocated: tuple[Expr, ...] | None = None  # a transformed shape in place of the shape rule's
    axis_names: tuple[str, ...] | None = None
    where: Sequence[Claim] = ()  # only the indices that meet it are stored
    # The layout with declared tables that this one is an instance of, and the values that it took.
    origin: tuple[Analysis, Mapping[Atom, Expr]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.symbols = dict(self.symbols)
        if self.formula.supplied is not None:
            adopt_all(self.symbols, self.formula.supplied.symbols)
        if not self.where:
            return
        tables = declared_in(exprs_of(self.where))
        taken = [*size_names(exprs_of(self.where)), *tables]
        if tables:
            self.where = with_peeks(self.where, self.formula.outputs, Scope({}))
        if not set(self.formula.names).isdisjoint(taken):  # in text, one name cannot be both
            self.formula = self.formula.with_names_apart_from(taken)

    def assuming(self, more: Sequence[Claim]) -> Analysis:
        return replace(self, condition=[*self.condition, *more])

    def refusals(self, is_budgeted: bool = True) -> Refusals:
        return Refusals(self.formula, self.ranges, None, is_budgeted)

    @lazy
    def shape(self) -> tuple[Expr, ...]:
        """The logical shape, as it was given."""
        return tuple([stop for _, stop in self.ranges])

    def _own_exprs(self) -> list[Expr]:
        ends = [*itertools.chain(*self.ranges), *(self.allocated or ())]
        return [*self.formula.all_outputs, *ends, *exprs_of(self.where)]

    @lazy
    def size_names(self) -> list[str]:
        return size_names([*self._own_exprs(), *exprs_of(self.condition)])

    @lazy
    def tables(self) -> dict[str, Table]:
        """The declared ones, in order of name."""
        return declared_in([*self._own_exprs(), *exprs_of(self.condition)])

    def check_is_static(self, what: str) -> None:
        if names := [*self.size_names, *self.tables]:
            example = ", ".join(f"{name}=..." for name in names)
            raise IndexAlgError(
                f"{what} needs a value for {', '.join(names)}; use layout.bind({example})"
            )

    @lazy
    def domain(self) -> Domain:
        outputs, allocated = self.formula.all_outputs, self.allocated or ()
        where = self.where
        if where and declared_in(exprs_of(where)):
            where = list(dict.fromkeys([*where, *with_lookups(where, self.formula.outputs)]))
        domain = Domain.of(self.ranges, outputs, self.symbols, self.condition, allocated, where)
        if self.condition:
            strays = set(self.size_names).difference(size_names(self._own_exprs()))
            if indices := sorted(strays.intersection(self.formula.names)):
                raise IndexAlgError(
                    f"assume= is about sizes, and {indices[0]} is an index; "
                    "narrow its range, or give a Layout the condition as where="
                )
            check_is_consistent(domain, self.condition, self.formula.names)
        check_lookups(domain, self.formula.outputs, self.formula.names)
        return domain

    @property
    def assumptions(self) -> tuple[str, ...]:
        sizes = self.domain.sizes
        unsure = [Comparison(n) for n in self.domain.extents if not sizes.scope.proves(n)]
        return tuple(dict.fromkeys([*sizes.texts(), *[claim_text(each) for each in unsure]]))

    @lazy
    def shape_rule(self) -> ShapeRule:
        return ShapeRule(self.domain)

    @lazy
    def scope(self) -> Scope:
        """What holds at each logical index."""
        return self.domain.scope()

    @lazy
    def outputs(self) -> tuple[Expr, ...]:
        """As written, except that equal sizes are written alike."""
        sizes = self.domain.sizes
        written = self.formula.outputs
        return simplify_sizes(sizes.scope, written) if sizes.names else written

    @lazy
    def box(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The start and the stop of each output, by the shape rule."""
        spans = output_spans(self.outputs, self.shape_rule)
        starts, stops = zip(*spans) if spans else ((), ())
        return starts, stops

    @lazy
    def needed_shape(self) -> tuple[Expr, ...]:
        """The transformed shape by the shape rule, as a person would write it."""
        starts, stops = self.box
        if any(starts):
            check_not_negative(self.outputs, starts, self.domain)
        sizes = self.domain.sizes
        if not sizes.names:
            return stops
        if sizes.scope.congruences:
            stops = tuple([fold_remainders(sizes.scope, stop) for stop in stops])
        return readable(stops)

    @property
    def transformed_shape(self) -> tuple[Expr, ...]:
        return self.needed_shape if self.allocated is None else self.allocated

    def tight_shape(self) -> tuple[Expr, ...]:
        """The least shape that holds the image."""
        return tight_shape(self.outputs, self.shape_rule, self.box)

    def storage_shape(self, words: Words | None) -> tuple[Expr, ...]:
        """The transformed shape, whose last axis counts `words` if there are any."""
        shape = self.transformed_shape
        return shape if words is None else words.storage_shape(shape, self.domain.sizes.scope)

    @lazy
    def own_allocation(self) -> tuple[Expr, ...] | None:
        """The transformed shape, unless the map needs it anyway, under the same assumptions."""
        if self.allocated is None:
            return None
        plain = replace(self, allocated=None)
        with contextlib.suppress(IndexAlgError), self.refusals():
            if plain.assumptions == self.assumptions and plain.needed_shape == self.allocated:
                return None
        return self.allocated

    @lazy
    def cells(self) -> Domain:
        """The box of the transformed shape."""
        stops = self.transformed_shape
        if self.allocated is None:
            stops = self.box[1]  # in the form that the rules keep
        return self.domain.with_box((0,) * len(stops), stops)

    def spanned_cells(self, with_offsets: bool) -> Domain:
        """The box of the ranges; `with_offsets` makes it start at 0, so an offset is padding."""
        starts, stops = self.box
        if with_offsets and any(starts):
            known = self.domain.sizes.scope  # the box has cells even where the domain has none
            starts = tuple([minimum(known, start, 0) for start in starts])
        return self.domain.with_box(starts, stops)

    @property
    def cell_names(self) -> tuple[str, ...]:
        if self.axis_names is not None:
            return self.axis_names
        return transformed_names(self.outputs, self.formula.names, self.domain)

    @property
    def digit_map(self) -> DigitMap:
        return DigitMap(self.outputs, self.domain.sizes.scope)

    def derive(self, cells: Domain, gives_up_early: bool = False) -> Derivation:
        return derive(self.digit_map, self.shape_rule, cells, gives_up_early)

    @lazy
    def derivation(self) -> Derivation:
        return self.derive(self.cells)

    @lazy
    def inverse(self) -> Inverse:
        """The inverse and the padding, over the transformed shape."""
        if self.origin is not None and self._is_injective_for_any_entries:
            general, values = self.origin
            if general.derivation.solution is not None:
                formula, padding = general.inverse
                outputs = substitute(formula.outputs, values)
                formula = formula.with_outputs(outputs, formula.separators, self.symbols)
                return Inverse(formula, substituted_claim(padding, values))
        return self.inverse_on()

    def inverse_on(self, cells: Domain | None = None) -> Inverse:
        """`cells` replace its own."""
        if (supplied := self.formula.supplied) is None:
            return self._derived(self.derive(cells) if cells else self.derivation)
        derivation = Derivation()
        with attempt(1 / 2):  # the rest of the work is for the inverse that the caller knows
            derivation = self.derive(cells) if cells else self.derivation
        if derivation.collision is not None:
            raise not_injective(derivation.collision)
        return self._verified(supplied, derivation.solution, cells or self.cells)

    def _derived(self, derivation: Derivation) -> Inverse:
        formula, solution = self.formula, derivation.solution
        if solution is None:
            raise derivation.refusal(formula.names, self.cell_names)
        inverse = Formula(self.cell_names, inverse_of(solution), (), {})
        if self.symbols:
            inverse = Formula.of(inverse.names, inverse.outputs, (), self.symbols)
        if formula.index_symbols is not None:
            own = dict(zip(formula.names, formula.index_symbols))  # for indices that pass through
            symbols = tuple([symbol_for(name, own) for name in inverse.names])
            inverse = inverse._replace(index_symbols=symbols)
        return Inverse(inverse, padding_of(solution.requirements))

    def right_inverse(self, cells: Domain) -> Inverse:
        """An index for each cell that is reached, whether or not the map is injective."""
        derivation = self.derive(cells)
        if derivation.solution is None:
            derivation = Derivation(right_inverse(self.outputs, self.domain, cells))
        return self._derived(derivation)

    def _verified(self, supplied: Formula, solution: Solution | None, cells: Domain) -> Inverse:
        """A supplied inverse, once it is proved to undo the map, with the padding."""
        if solution is None or inverse_of(solution) != supplied.outputs:
            _check_undoes(supplied, self.outputs, self.domain)
        if solution is not None:
            requirements = solution.requirements
        elif not may_be_padded(self.domain, cells):
            requirements = ()
        else:
            box = cells.scope()
            exact = round_trip_requirements(self.outputs, supplied.outputs, self.domain, box)
            requirements = padding_requirements(exact, self.domain, cells)
        names = unique_names(self.axis_names or supplied.names, self.domain.sizes.names)
        formula = Formula.of(names, supplied.outputs, supplied.separators, self.symbols)
        if formula.names == supplied.names:
            formula = formula._replace(index_symbols=supplied.index_symbols)
        return Inverse(formula, padding_of(requirements))

    def check_is_injective(
        self, most_cells: int = MAX_LISTED_CELLS, cells: Domain | None = None
    ) -> None:
        """Without an inverse, a static map is listed in full. `cells` replace its own."""
        if self._is_injective_for_any_entries:
            return
        try:
            with self.refusals():
                derivation = self.derivation if cells is None else self.derive(cells)
                if derivation.solution is not None or derivation.is_injective:
                    return
                raise derivation.refusal(self.formula.names, self.cell_names)
        except UndecidedError:
            if self.domain.sizes:
                raise
            with self.refusals():
                points, box = self.domain.at({}), (cells or self.cells).at({})
            # Without a condition, more indices than cells soon give a collision.
            listed = points.size if self.where else 0
            if max(listed, min(box.size, 8 * points.size)) > most_cells:
                raise
        outputs = [output - start for output, start in zip(self.outputs, box.starts)]
        if collision := list_all_for_collision(outputs, points, box.extents):
            raise not_injective(collision)

    @property
    def is_injective(self) -> bool:
        """Unlike the checks, it also answers for a map that goes negative, and so has no shape."""
        if self.allocated is None and (capped := self._with_tables_capped()) is not self:
            return capped.is_injective
        with self.refusals():
            is_moved = self.allocated is None and any(self.box[0])
        cells = self.spanned_cells(with_offsets=False) if is_moved else None
        try:
            self.check_is_injective(MAX_LISTED_TO_ANSWER, cells)
        except NotInjectiveError:
            return False
        return True

    @property
    def _is_injective_for_any_entries(self) -> bool:
        return self.origin is not None and self.origin[0].is_known_to_be_injective

    def _with_tables_capped(self) -> Analysis:
        """A table without `below` gives no shape, but its entries are bounded by their dtype."""
        tables: dict[str, Any] = {
            name: declared(promises._replace(below=int(np.iinfo(promises.dtype).max) + 1))
            for name, table in declared_in(self.formula.outputs).items()
            if (promises := table.declaration) and promises.below is None
        }
        if not tables:
            return self
        values = for_sizes(tables)
        formula = self.formula.with_sizes(tables, self.symbols)
        ranges = from_zero(substitute(self.shape, values))
        condition, where = (substituted(each, values) for each in (self.condition, self.where))
        return Analysis(formula, ranges, condition, self.symbols, where=where)

    def check_cells_are_distinct(self) -> None:
        """As `check_is_injective`, but by a supplied inverse where there is one."""
        if self.formula.supplied is None:
            self.check_is_injective()
        else:
            _ = self.inverse  # verifying it shows that the map is injective

    @lazy
    def padding_count(self) -> Expr:
        self.check_cells_are_distinct()
        spare = self.cells.count - self.domain.count
        if isinstance(spare, int) and spare < 0:
            raise IndexAlgError(f"no entries of {', '.join(self.tables)} keep their promises here")
        if isinstance(spare, int):
            return spare
        is_full = self.derivation.solution and self.inverse.padding == FALSE
        return 0 if is_full else readable([spare])[0]

    def image(self, region: Any) -> list[tuple[slice, ...]]:
        self.check_is_static("image")
        indices = read_region(region, evaluate(self.shape))
        with self.refusals():
            _ = self.transformed_shape  # refuses a map whose outputs go negative
        cells = image(self.outputs, self.domain, indices, self.is_known_to_be_injective)
        return list(map(as_slices, cells))

    def preimage(self, region: Any) -> list[tuple[slice, ...]]:
        self.check_is_static("preimage")
        with self.refusals():
            cells = read_region(region, evaluate(self.transformed_shape))
        return list(map(as_slices, preimage(self.outputs, self.domain, cells)))

    @lazy
    def is_known_to_be_injective(self) -> bool:
        if self._is_injective_for_any_entries:
            return True
        try:
            with self.refusals():
                return self.derivation.solution is not None or self.derivation.is_injective
        except IndexAlgError:
            return False

    def sizes_with_padding(self, cells: Domain) -> tuple[dict[str, int], int] | None:
        """Sizes at which an injective map leaves cells over, and how many."""
        for sizes in self.domain.sample_sizes([*self.outputs, *cells.extents], MAX_SAMPLED_SIZES):
            total = math.prod(max(n, 0) for n in evaluate(cells.extents, (), sizes))
            if spare := total - self.domain.at(sizes).count:
                return sizes, spare
        return None


def _check_undoes(supplied: Formula, outputs: Sequence[Expr], domain: Domain) -> None:
    there_and_back = substitute(supplied.outputs, for_indices(outputs))
    identity = [index(position) for position in range(len(there_and_back))]
    try:
        difference = find_difference(there_and_back, identity, domain)
    except UndecidedError as error:
        raise UndecidedError(f"the supplied inverse could not be verified: {error}") from None
    if difference is not None:
        point, sizes = difference
        raise IndexAlgError(
            f"the supplied inverse {supplied.quoted} is wrong: it takes the index "
            f"{point_text(point, sizes)} back to {evaluate(there_and_back, point, sizes)}"
        )
