"""The public strategies: their options checked, and Hypothesis loaded on first use."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import sympy

from indexalg.errors import IndexAlgError, UndecidedError, quoted
from indexalg.expr.reader import integer_at_least, sequence
from indexalg.expr.table_lookup import table
from indexalg.extras import require
from indexalg.index_map import IndexMap
from indexalg.layout import Layout, analysis_of
from indexalg.limits import MAX_DRAWN_STEPS, MAX_RANK

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from indexalg.testing.generator import DrawnMap, Options

DEFAULT_KINDS = ("blocked", "strided", "modular", "swizzle")


def layouts(
    *,
    min_rank: int = 1,
    max_rank: int = 4,
    max_extent: int = 32,
    max_size: int = 4096,
    padding: bool | None = None,
    kinds: str | Iterable[str] = DEFAULT_KINDS,
    max_steps: int = 4,
    symbolic: bool = False,
) -> SearchStrategy[Layout]:
    """Generate random injective layouts for a Hypothesis test.

    Args:
        min_rank: The least number of logical axes.
        max_rank: The greatest.
        max_extent: The greatest extent of a logical axis.
        max_size: The most cells in a static transformed shape.
        padding: `True` for only padded layouts, `False` for only bijections, or `None` for both.
        kinds: One or several kinds of step. The default is "blocked", "strided", "modular" and
            "swizzle"; there are also "piecewise" and "table". With "triangular", a layout may store
            only a triangle of its first two axes. With "declared", one output may be looked up in
            `pages`, a table of distinct entries that come at run time.
        max_steps: The most steps in a layout. A transposition follows them.
        symbolic: Whether extents and tile sizes may be names.

    Returns:
        A Hypothesis strategy for `Layout`s, each of which has an `inverse` once its table is bound.

    Raises:
        IndexAlgError: An option is out of range, or the `testing` extra is not installed.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=10, deadline=None)
    ... @given(layouts(kinds="blocked", padding=True))
    ... def test_padding_is_counted(layout):
    ...     assert layout.padding_mask().sum() == layout.padding_count > 0
    >>> test_padding_is_counted()
    """
    options = _options(
        min_rank, max_rank, max_extent, max_size, max_steps, padding, kinds, symbolic
    )
    return _layouts(options, None)


def index_maps(
    shape: Sequence[int] | None = None,
    *,
    min_rank: int = 1,
    max_rank: int = 4,
    max_size: int | None = None,
    padding: bool | None = None,
    kinds: str | Iterable[str] = DEFAULT_KINDS,
    max_steps: int = 4,
    symbolic: bool = False,
) -> SearchStrategy[IndexMap]:
    """Generate random injective maps for a Hypothesis test.

    Args:
        shape: The shape on which they are injective, as integers; by default, every shape.
        min_rank: As for `layouts`, if there is no shape.
        max_rank: Likewise.
        max_size: As for `layouts`. It needs a shape.
        padding: As for `layouts`. It needs a shape.
        kinds: As for `layouts`, but not "triangular" or "declared".
        max_steps: As for `layouts`.
        symbolic: Whether a tile size may be a name.

    Returns:
        A Hypothesis strategy for `IndexMap`s.

    Raises:
        IndexAlgError: An option is out of range or needs a shape, or the `testing` extra is not
            installed.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=10, deadline=None)
    ... @given(index_maps([4, 6], padding=False))
    ... def test_the_inverse_undoes_the_map(m):
    ...     assert m.inverse([4, 6])(*m(3, 5)) == (3, 5)
    >>> test_the_inverse_undoes_the_map()
    """
    if shape is None and (max_size is not None or padding is not None):
        raise IndexAlgError("max_size and padding depend on a shape; pass one, or use layouts()")
    given = [] if shape is None else sequence(shape, "a shape")
    extents = [integer_at_least(1, extent, "an extent") for extent in given]
    most = max(4096, 4 * math.prod(extents)) if max_size is None else max_size
    options = _options(min_rank, max_rank, 1, most, max_steps, padding, kinds, symbolic)
    if "triangular" in options.kinds:
        raise IndexAlgError('the kind "triangular" needs where=, which a map lacks; use layouts()')
    if "declared" in options.kinds:
        raise IndexAlgError('the kind "declared" needs assume=, which a map lacks; use layouts()')
    if math.prod(extents) > most or (padding and math.prod(extents) == most):
        raise IndexAlgError(f"max_size is {most}, too few cells for the shape {tuple(extents)}")
    from indexalg.testing.generator import cases, unbounded_shapes

    if shape is not None:
        return _layouts(options, tuple(extents)).map(lambda layout: layout.index_map)
    return cases(options, unbounded_shapes(options)).map(lambda case: IndexMap.parse(case.text))


def _options(
    min_rank: int,
    max_rank: int,
    max_extent: int,
    max_size: int,
    max_steps: int,
    padding: bool | None,
    kinds: str | Iterable[str],
    symbolic: bool,
) -> Options:
    require("hypothesis", "testing", "generating layouts")
    from indexalg.testing.generator import MOVES, Options

    is_one = isinstance(kinds, str | range) or not np.iterable(kinds)
    named = [kinds] if is_one else list(kinds)
    if not named or not all(isinstance(kind, str) and kind in MOVES for kind in named):
        raise IndexAlgError(f"kinds are chosen from {', '.join(MOVES)}; got {quoted(kinds)}")
    if padding is not None and not isinstance(padding, bool):
        raise IndexAlgError(f"padding must be True, False or None, not {quoted(padding)}")
    if not isinstance(symbolic, int | np.bool_ | None):
        raise IndexAlgError(f"symbolic must be True or False, not {quoted(symbolic)}")
    min_rank = integer_at_least(1, min_rank, "min_rank")
    if min_rank > MAX_RANK:
        raise IndexAlgError(f"min_rank is past the limit of {MAX_RANK} axes")
    return Options(
        tuple(kind for kind in MOVES if kind in named),
        min_rank,
        min(integer_at_least(min_rank, max_rank, "max_rank"), MAX_RANK),
        integer_at_least(1, max_extent, "max_extent"),
        integer_at_least(2 if padding else 1, max_size, "max_size"),
        min(integer_at_least(1 if padding else 0, max_steps, "max_steps"), MAX_DRAWN_STEPS),
        padding,
        bool(symbolic),
    )


def _layouts(options: Options, shape: tuple[int, ...] | None) -> SearchStrategy[Layout]:
    from hypothesis.strategies import just

    from indexalg.testing.generator import cases

    drawn = cases(options, None if shape is None else just(shape))
    return drawn.map(_layout).filter(functools.partial(_meets, options))


def _layout(case: DrawnMap) -> Layout:
    tables = []
    if case.pages is not None:
        length, pool = case.pages
        tables.append(table("pages", shape=[length], below=pool, distinct=True))
    return Layout(case.text, case.shape, where=case.where, assume=tables)


def _meets(options: Options, layout: Layout) -> bool:
    """The generator only bounds the extents, so the options are checked on the layout."""
    try:
        cells = math.prod(layout.transformed_shape)
        if analysis_of(layout).tables:  # it has no inverse yet
            is_padded = layout.is_injective and layout.padding_count != 0
        else:
            is_padded = layout.padding is not sympy.false
    except UndecidedError:
        return False
    if isinstance(cells, int) and cells > options.max_size:
        return False
    return options.padding in (None, is_padded)
