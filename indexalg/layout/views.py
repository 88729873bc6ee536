"""The methods of a layout that do what numpy's views do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from indexalg.arrays.views import allocation_of, byte_offset, stays_in_allocation, view_of
from indexalg.budget import PublicCall
from indexalg.errors import IndexAlgError
from indexalg.expr.reader import ExprLike
from indexalg.expr.symbols import Sympy
from indexalg.expr.to_sympy import SympyBuilder
from indexalg.layout.facts import AnyLayout, LayoutFacts, assembled
from indexalg.maps.views import Viewer, first_offset, strided, strides_of


class LayoutViews(LayoutFacts):
    __iter__ = None  # Python would otherwise iterate by `__getitem__`

    @classmethod
    def from_strides(
        cls: type[AnyLayout],
        shape: Sequence[ExprLike],
        strides: Sequence[ExprLike],
        offset: ExprLike = 0,
        *,
        assume: Any = (),
    ) -> AnyLayout:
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
    def from_array(cls: type[AnyLayout], array: Any) -> AnyLayout:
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
            made = strided(view.shape, [each // width for each in view.strides], start // width, ())
            made.allocated = (len(allocation_of(view.array)) // width,)
            return assembled(cls, made, None, width)

    def __getitem__(self: AnyLayout, key: Any) -> AnyLayout:
        """`layout[key]` is a view by integers, slices, `None` and `...`, as in numpy.

        A bound may be an expression, if it is proved to lie within its axis.

        >>> print(Layout("i, j -> j // 4, i, j % 4", (2, 16))[1, ::2].index_map)
        lambda j: [j//2, 1, 2*(j % 2)]
        """
        with self._analysis.refusals():
            return self._viewed(Viewer(self._analysis).indexed(key))

    def transpose(self: AnyLayout, *axes: Any) -> AnyLayout:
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

    def reshape(self: AnyLayout, *shape: Any) -> AnyLayout:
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

    def broadcast_to(self: AnyLayout, shape: Sequence[ExprLike]) -> AnyLayout:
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
