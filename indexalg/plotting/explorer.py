"""`explore`: a layout's formulas as JavaScript, beside the script `explorer.js` that draws them.

They compute on `BigInt`, so that no value is rounded or cut to 32 bits. The helpers are in
`formulas.js`. Each has a value for every operand, so a part that is named may be computed even
where no branch takes it. No name in the code comes from a user.
"""

from __future__ import annotations

import contextlib
import hashlib
import html
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from indexalg.algebra.domain.deciding import find_witness
from indexalg.algebra.domain.sizes import holds_at
from indexalg.algebra.prove.scope import Scope
from indexalg.budget import attempt
from indexalg.codegen.printing import CodePrinter, Language, Module, Namespace
from indexalg.errors import IndexAlgError
from indexalg.expr.arithmetic import branch
from indexalg.expr.branches import operands_outside, undefined_where
from indexalg.expr.conditions import Comparison, Condition, conjunction
from indexalg.expr.evaluate import evaluate
from indexalg.expr.form import Atom, Expr, atoms_of, has_indices, index_atom, size_atom, size_names
from indexalg.expr.operators import BIT_LENGTH, DIV, ISQRT, MAX, MIN, MOD, POW2, Operator
from indexalg.expr.printing import claim_text, point_text
from indexalg.expr.spelling import Dialect, Helper, Spelling, call, enclosing
from indexalg.expr.tables import TableOperator
from indexalg.gpu.accesses import ItemSize
from indexalg.inference.trials import Trials
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_LISTED_FOR_PICTURE, MAX_SAMPLED_SIZES
from indexalg.maps.analysis import Analysis
from indexalg.plotting.colouring import (
    BANKS,
    THREAD_ROLES,
    Colouring,
    Colourings,
    logical_tiles,
    scale,
    transformed_tiles,
)
from indexalg.plotting.scene import COLOURS

_SCRIPTS = ("formulas.js", "explorer.js")
_THREAD_NAMES = (("thread", "value"), ("t", "v"))
_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{title}</title>
<body>
{view}
</body>
</html>
"""
_HELPERS = {
    DIV: "floorDiv",
    MOD: "floorMod",
    MIN: "min",
    MAX: "max",
    POW2: "pow2",
    BIT_LENGTH: "bitLength",
    ISQRT: "isqrt",
}
# Bit operators and branches are spelled as in C.
JAVASCRIPT = Language(
    Dialect("c", operators={op.node: call(name, op.arity) for op, name in _HELPERS.items()}),
    definition="const {name} = {value};",
)


def _array(values: Iterable[int]) -> str:
    return f"[{','.join([f'{value}n' for value in values])}]"


class _Printer(CodePrinter):
    def number(self, value: int) -> str:
        return f"{value}n"


class Script(Module):
    """Functions of an array of indices and an array of the `sizes`, and the tables they share."""

    language = JAVASCRIPT

    def __init__(self, sizes: Sequence[str]) -> None:
        super().__init__("", [])
        self._sizes = {size_atom(name): f"s[{k}]" for k, name in enumerate(sizes)}

    def namespace(self) -> Namespace:
        return Namespace(str, ())

    def helper(self, op: Operator, helper: Helper, width: int) -> Spelling:
        assert isinstance(op, TableOperator), "the dialect spells every other operator"
        name = f"table{self.tables.setdefault(op.table, len(self.tables))}"
        if name not in self.helpers:
            shape, entries = _array(op.table.entries.shape), _array(op.table.entries.flat)
            self.helpers[name] = f"const {name} = new Table({shape}, {entries});"
        operands = ", ".join([f"${letter}" for letter in ascii_lowercase[: op.arity]])
        return enclosing(f"{name}.{op.node.lower()}({operands})", op.arity)

    def function(self, exprs: Sequence[Expr], rank: int = 0) -> str:
        """It returns an array with the value of each of `exprs`, which have `rank` indices."""
        variables = {index_atom(k): f"x[{k}]" for k in range(rank)} | self._sizes
        printer = _Printer(self, self.namespace(), variables, exprs, Scope({}))
        values = ", ".join(map(printer.text, exprs))
        return " ".join(["(x, s) => {", *printer.statements, f"return [{values}]; }}"])


class Explorer:
    """What `explore` gives. A notebook displays it.

    >>> "<canvas" in explore(Layout("i -> i % 4, i // 4", [10]))._repr_html_()
    True
    """

    def __init__(self, heading: str, model: str) -> None:
        self._heading, self._model = heading, model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the view as one HTML file, which needs no network.

        Args:
            path: The file to write.

        Returns:
            Nothing.

        Raises:
            OSError: The file cannot be written.
        """
        page = _PAGE.format(title=html.escape(self._heading), view=self._repr_html_())
        Path(path).write_bytes(page.encode("ascii", "xmlcharrefreplace"))

    def _repr_html_(self) -> str:
        """A custom element starts wherever and however often a notebook inserts it."""
        scripts = [(resources.files(__package__) / name).read_text("ascii") for name in _SCRIPTS]
        code = "".join([*scripts, self._model])
        tag = f"indexalg-view-{hashlib.blake2b(code.encode(), digest_size=8).hexdigest()}"
        return (
            f"<{tag}>{html.escape(self._heading)} (this view needs JavaScript; in Jupyter, trust "
            f'the notebook)</{tag}>\n<script>(() => {{\n{code}\ndefine("{tag}", model);\n}})();'
            "</script>"
        )

    def __repr__(self) -> str:
        return f"<an interactive view of {self._heading}; save(path) writes it as HTML>"


def _assumed(analysis: Analysis) -> Condition:
    """What the sizes in the page's fields must meet."""
    shape = analysis.shape
    atoms = atoms_of([*analysis.outputs, *shape, *analysis.transformed_shape])
    shifts = [atom for atom in atoms if atom.op == POW2 and not has_indices(atom.form)]
    return [
        *analysis.domain.sizes.assumptions(),
        *[Comparison(extent) for extent in shape if not isinstance(extent, int)],
        *[operands_outside(atom).negated() for atom in shifts],
    ]


def _first_sizes(analysis: Analysis, assumed: Condition) -> dict[str, int]:
    """Values to start from: if they are allowed, extents of several tiles with a part left over."""
    extent = 50 if len(size_names(analysis.shape)) < 3 else 6
    guesses = []
    with contextlib.suppress(IndexAlgError):  # an extent has no value at some sizes
        guesses.append(Trials(analysis, tile_values=[8]).near([extent] * len(analysis.shape)))
    samples = analysis.domain.sample_sizes(analysis.outputs, MAX_SAMPLED_SIZES)
    for sizes in itertools.chain(guesses, samples):
        if holds_at(assumed, sizes):
            return sizes
    raise IndexAlgError("found no sizes that meet the assumptions; give some with layout.bind")


def _way_back(analysis: Analysis) -> tuple[Sequence[Expr] | None, bool]:
    """A formula for an index in each cell, if one is needed and found; and if that is all."""
    with contextlib.suppress(IndexAlgError), attempt(1 / 2):
        return analysis.inverse.formula.outputs, True
    if analysis.size_names or analysis.domain.at({}).size > MAX_LISTED_FOR_PICTURE:
        with contextlib.suppress(IndexAlgError), attempt(1 / 2):
            return analysis.right_inverse(analysis.cells).formula.outputs, False
    return None, False


def _offered(colourings: Colourings, sizes: dict[str, int]) -> Iterator[Colouring]:
    """The choices on the page, the default first."""
    analysis, names = colourings.analysis, colourings.analysis.formula.names
    yield from map(colourings.read, THREAD_ROLES if names in _THREAD_NAMES else ())
    yield colourings.default(list(map(range, evaluate(analysis.shape, (), sizes))))
    tile = ["tile"] if logical_tiles(analysis.outputs) else []
    yield from map(colourings.read, (*tile, "bank", *names, *analysis.cell_names))


def _check_has_values(analysis: Analysis, exprs: Sequence[Expr]) -> None:
    """The script would show 0 where Python raises."""
    own = set(atoms_of(analysis.outputs))

    def is_doubtful(atom: Atom) -> bool:
        """The map's lookups were checked when it was made, and `_assumed` bounds its shifts."""
        is_assumed = atom.op == POW2 and bool(analysis.size_names)
        return atom not in own or not (atom.op.needs_check or is_assumed)

    fault = undefined_where(exprs, is_doubtful)
    if witness := find_witness(analysis.domain, fault):
        raise IndexAlgError(f"the map or color_by has no value at the index {point_text(*witness)}")


def _data(value: Any) -> str:
    """As a literal in which no text can end the script."""
    return json.dumps(value).replace("<", "\\u003c")


def _object(**fields: str) -> str:
    return "{" + ",\n".join([f"{name}: {code}" for name, code in fields.items()]) + "}"


def _model(analysis: Analysis, heading: str, colourings: Colourings, color_by: Any) -> str:
    """The statements that define `model`, which is all that the script knows of the layout."""
    names, outputs, assumed = analysis.formula.names, analysis.outputs, _assumed(analysis)
    sizes = _first_sizes(analysis, assumed)
    script, cell_names = Script(list(sizes)), analysis.cell_names
    asked = [] if color_by is None else [colourings.read(color_by)]
    _check_has_values(analysis, [*outputs, *[each.expr for each in asked]])
    choices: dict[str, Colouring] = {}
    for each in [*asked, *_offered(colourings, sizes)]:
        choices.setdefault(each.meaning, each)

    def colouring(each: Colouring) -> str:
        # Neighbouring threads must differ, which on a scale they hardly would.
        ends = [analysis.scope.bound(each.expr, side) for side in (-1, 1)]
        known = [end for end in ends if end is not None and each.meaning != "thread"]
        return _object(
            meaning=_data(each.meaning),
            hasKey=_data(each.has_key),
            value=script.function([each.expr], len(names)),
            ends=script.function(known if len(known) == 2 else []),
        )

    def side(own: Sequence[str], shape: Sequence[Expr], tiles: list[Expr], line: int | None) -> str:
        tile = script.function(tiles, len(own))
        return _object(
            names=_data(own), shape=script.function(shape), tile=tile, line=f"{line or 0}n"
        )

    where, line = conjunction(analysis.where), colourings.line(color_by)
    inverse, is_injective = _way_back(analysis)
    model = _object(
        heading=_data(heading + (f" where {claim_text(where, names)}" if analysis.where else "")),
        sizes=_data([(name, str(value)) for name, value in sizes.items()]),
        assumptions=_data(list(map(claim_text, assumed))),
        holds=script.function([branch(claim, 1, 0) for claim in assumed]),
        logical=side(names, analysis.shape, logical_tiles(outputs), None),
        transformed=side(cell_names, analysis.transformed_shape, transformed_tiles(outputs), line),
        hasCondition=_data(bool(analysis.where)),
        isStored=script.function([branch(where, 1, 0)], len(names)),
        forward=script.function(outputs, len(names)),
        inverse="null" if inverse is None else script.function(inverse, len(outputs)),
        isInjective=_data(is_injective),
        mostListed=f"{MAX_LISTED_FOR_PICTURE}n",
        colourings=f"[{', '.join(map(colouring, choices.values()))}]",
        colours=_data(COLOURS),
        scale=_data(scale(BANKS.banks)),
    )
    return "\n".join([*script.helpers.values(), f"const model = {model};"])


def explore(
    layout: Layout, *, color_by: int | str | None = None, itemsize: ItemSize = 4
) -> Explorer:
    """Make an interactive view, in which pointing at a cell shows its partner in the other array.

    It computes from the formulas, so it takes a layout of any size, and needs no extra.

    Below 2 pixels, one cell stands for those around it. If the map has no inverse and over 2**18
    indices, a cell gives one of its indices where a formula is found, and else is marked as not
    known.

    Args:
        layout: A `Layout`. Each symbolic size becomes a field that the reader can change.
        color_by: The colouring to start with, as for `plot`. The page offers others.
        itemsize: The bytes of an element, for "bank", unless the layout has `bits`.

    Returns:
        A view that a notebook displays. Its `save(path)` writes one HTML file.

    Raises:
        IndexAlgError: An option does not fit the layout, or a table has no entries yet.

    >>> explore(Layout("i -> i // 32, i % 32", ["n"]))
    <an interactive view of lambda i: [i//32, i % 32]; save(path) writes it as HTML>
    """
    analysis = analysis_of(layout, "explore")
    with analysis.refusals():
        if analysis.tables:
            example = ", ".join(f"{name}=..." for name in analysis.tables)
            raise IndexAlgError(
                f"explore needs the entries of each table; use layout.bind({example})"
            )
        heading = analysis.formula.short_text
        return Explorer(heading, _model(analysis, heading, Colourings(layout, itemsize), color_by))
