"""The methods of a layout that do what numpy's views and `shares_memory` do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from indexalg.arrays.views import allocation_of, byte_offset, stays_in_allocation, view_of
from indexalg.budget import PublicCall
from indexalg.errors import IndexAlgError
from indexalg.expr.reader import ExprLike
from indexalg.expr.symbols import Sympy
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.inversion.collisions import Collision
from indexalg.layout.facts import LayoutFacts, analysis_of, assembled
from indexalg.maps.accesses import find_overlap, in_wider_cells
from indexalg.maps.analysis import Analysis
from indexalg.maps.views import Viewer, first_offset, strided, strides_of

_L = TypeVar("_L", bound="LayoutViews")


class LayoutViews(LayoutFacts):
    __iter__ = None  # Python would otherwise iterate by `__getitem__`
    _memory: range | None = None  # the addresses of its cells, if it was made from an array

    @classmethod
    def from_strides(
        cls: type[_L],
        shape: Sequence[ExprLike],
        strides: Sequence[ExprLike],
        offset: ExprLike = 0,
        *,
        assume: Any = (),
    ) -> _L:
        """Make the layout of a strided array, whose one output is the offset of an element.

        Args:
            shape: The logical shape. Its indices are named `i0`, `i1` and so on.
            strides: An expression for each axis, in elements.
            offset: That of the first element. A size in it or in a stride is at least 0, unless
                `assume` bounds it otherwise.
            assume: A condition on the sizes, such as "ld >= n", or a list of them.

        Returns:
            A `Layout`, whose transformed shape is that of the shape rule.

        Raises:
            IndexAlgError: The ranks differ, or an entry is no integer expression.

        >>> print(Layout.from_strides(("m", "n"), ("ld", 1), 4).index_map)
        lambda i0, i1: [ld*i0 + i1 + 4]
        """
        with PublicCall():
            return assembled(cls, strided(shape, strides, offset, assume))

    @classmethod
    def from_array(cls: type[_L], array: Any) -> _L:
        """Make the layout of an array within the memory that it is a view of.

        Args:
            array: A numpy array or a torch tensor. None of its elements is read.

        Returns:
            A strided `Layout`. Its cells are the elements of numpy's base or of torch's storage.

        Raises:
            IndexAlgError: It has no strides, or does not lie on whole elements of that memory.

        >>> import numpy as np
        >>> Layout.from_array(np.zeros((4, 6))[1:, ::2])
        Layout('lambda i0, i1: [6*i0 + 2*i1 + 6]', (3, 3), transformed_shape=(24,))
        """
        with PublicCall():
            view = view_of(array)
            if not stays_in_allocation(view.array):
                raise IndexAlgError("the array reaches outside the memory that it is a view of")
            moving = [stride for stride, extent in zip(view.strides, view.shape) if extent > 1]
            start, width = byte_offset(view), view.itemsize
            if not width or any(each % width for each in (start, *moving)):
                raise IndexAlgError(
                    f"the array does not lie on whole elements of {width} bytes; view it as bytes"
                )
            memory = allocation_of(view.array)
            strides = [each // width for each in view.strides]
            analysis = strided(view.shape, strides, start // width, ())
            analysis.allocated = (len(memory) // width,)
            layout = assembled(cls, analysis, None, width)
            layout._memory = memory  # noqa: SLF001 (of its own class)
            return layout

    def __getitem__(self: _L, key: Any) -> _L:
        """`layout[key]` is a view by integers, slices, `None` and `...`, as in numpy.

        A bound may be an expression, if it is proved to lie within its axis.

        >>> print(Layout("i, j -> j // 4, i, j % 4", (2, 16))[1, ::2].index_map)
        lambda j: [j//2, 1, 2*(j % 2)]
        """
        with self._analysis.refusals():
            return self._viewed(Viewer(self._analysis).indexed(key))

    def transpose(self: _L, *axes: Any) -> _L:
        """Give the logical axes another order.

        Args:
            *axes: The old axis for each new one, as in numpy. By default they are reversed.

        Returns:
            A view: a `Layout` with the same cells.

        Raises:
            IndexAlgError: They do not name each axis once.

        >>> Layout.from_strides((2, 3, 4), (12, 4, 1)).transpose((2, 0, 1)).strides
        (1, 12, 4)
        """
        with self._analysis.refusals():
            order = axes[0] if len(axes) == 1 else axes or None
            return self._viewed(Viewer(self._analysis).transposed(order))

    def reshape(self: _L, *shape: Any) -> _L:
        """Give the elements, in row-major order, another logical shape. It never needs a copy.

        Args:
            *shape: The extents, as in numpy. They may be expressions, and one may be -1.

        Returns:
            A view: a `Layout` with the same cells.

        Raises:
            UndecidedError: The two shapes were not shown to have as many elements.
            IndexAlgError: They do not.

        >>> print(Layout.from_strides((2, 3), (1, 2)).reshape(-1).index_map)
        lambda i0: [2*(i0 % 3) + i0//3]
        """
        with self._analysis.refusals():
            extents = shape[0] if len(shape) == 1 else shape
            return self._viewed(Viewer(self._analysis).reshaped(extents))

    def broadcast_to(self: _L, shape: Sequence[ExprLike]) -> _L:
        """Repeat the axes of extent 1, and the whole along new first axes.

        Args:
            shape: The new logical shape, as in numpy.

        Returns:
            A view: a `Layout` with the same cells.

        Raises:
            IndexAlgError: An extent other than 1 would change.

        >>> Layout.from_strides((3, 1), (1, 1)).broadcast_to((2, 3, "n")).strides
        (0, 1, 0)
        """
        with self._analysis.refusals():
            return self._viewed(Viewer(self._analysis).broadcast(shape))

    @property
    def strides(self) -> tuple[Sympy, ...] | None:
        """The stride of each axis over the cells in row-major order, or `None` if there are none.

        Raises:
            UndecidedError: Strides were neither found nor ruled out.

        >>> tiles = Layout("i, j -> j // 4, i, j % 4", (2, 8))
        >>> tiles.strides, tiles.reshape((2, 2, 4)).strides
        (None, (4, 8, 1))
        """
        with self._analysis.refusals():
            strides = strides_of(self._analysis)
            return (
                None if strides is None else SympyBuilder(self._analysis.symbols).results(strides)
            )

    @property
    def offset(self) -> Sympy:
        """Where the first element is, among the cells in row-major order.

        >>> Layout("i, j -> i, j", ("m", "n"))[-1, ::-1].offset
        m*n - 1
        """
        with self._analysis.refusals():
            return SympyBuilder(self._analysis.symbols).result(first_offset(self._analysis))

    def find_overlap(self, other: LayoutViews) -> Collision | None:
        """Find a cell that two layouts both reach, as `numpy.shares_memory` does at one size.

        Args:
            other: A `Layout` of the same memory. Sizes are matched by name, and meet the
                assumptions of both. Views from arrays of two dtypes meet in the wider one's cells.

        Returns:
            `None` if it is proved that there is none. Else a witness, with an index of this layout
                as `first`, one of the other as `second`, the `sizes` and the `cell`.

        Raises:
            UndecidedError: An overlap was neither found nor ruled out.
            IndexAlgError: `other` is no layout, or its cells have another rank or other `bits`;
                or the two come from arrays that count their shared memory from different places.

        >>> row = Layout("i -> i", ["n"])
        >>> row[::2].find_overlap(row[1::2]) is None
        True
        >>> row[::2].find_overlap(row[1::3])
        Collision(first=(2,), second=(1,), sizes={'n': 5}, cell=(4,))
        """
        with self._analysis.refusals():
            theirs = analysis_of(other, "find_overlap")
            if self.bits != other.bits:
                raise IndexAlgError("the two layouts differ in bits=, so their cells do too")
            _check_have_one_origin(self._memory, other._memory)
            ours, our_size, their_size = self._analysis, self._itemsize, other._itemsize
            if our_size and their_size:
                ours = in_wider_cells(ours, our_size, their_size)
                theirs = in_wider_cells(theirs, their_size, our_size)
            return find_overlap(ours, theirs)

    def _viewed(self: _L, view: Analysis) -> _L:
        layout = assembled(type(self), view, self._words, self._itemsize)
        layout._memory = self._memory  # noqa: SLF001 (of its own class)
        return layout


def _check_have_one_origin(first: range | None, second: range | None) -> None:
    """`torch.from_numpy(a[8:])` counts its cells from 8, so they cannot be compared with `a`'s."""
    if first and second and (first.start in second[1:] or second.start in first[1:]):
        raise IndexAlgError(
            "the two arrays lie in one memory, but count their cells from different places in it; "
            "make both as views of one array or of one tensor"
        )
