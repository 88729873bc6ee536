"""The methods of a layout that move an array, or list parts of one."""

from __future__ import annotations

from typing import Any

from indexalg.arrays.torch_library import is_dynamo_reading
from indexalg.errors import IndexAlgError, quoted
from indexalg.layout.facts import LayoutFacts
from indexalg.lazy import lazy
from indexalg.maps.formula import Refusals
from indexalg.repack.repacker import Repacker


class LayoutArrays(LayoutFacts):
    @lazy
    def _repacker(self) -> Repacker:
        if self._binding is None:
            return Repacker(self._analysis, self._words)
        return Repacker(self._binding.declared, self._words, self._binding)

    def _as_bound(self) -> tuple[Any, tuple[dict[str, Any], ...]]:
        """For `torch.compile`: a layout from outside its function, and what was bound inside."""
        return self, ()

    def _refusals(self) -> Refusals:
        analysis = self._analysis if self._binding is None else self._binding.declared
        return analysis.refusals(is_budgeted=False)

    def pack(self, array: Any, pad_value: Any = 0, *, out: Any = None, engine: str = "auto") -> Any:
        """Move a logical array into this layout.

        Args:
            array: A numpy array, nested lists, a torch tensor, or a JAX, Dask or DLPack array, of
                the logical shape. Symbolic sizes are bound from its shape.
            pad_value: What the padding gets: a constant, a function of arrays of transformed
                indices, or `None` to leave the padding of `out` as it is.
            out: An array to write into, with the result's shape, dtype and device.
            engine: "numpy"; "compiled", which needs the `fast` extra; "native", for the operations
                of the array's own library; or "auto", which compiles only once that pays.

        Returns:
            `out`, or a new array of `storage_shape`. A tensor gives a tensor, a JAX array a JAX
                array, and a Dask or zarr array a lazy Dask array. The dtype is kept, or with `bits`
                is `word`.

        Raises:
            NotInjectiveError: Two indices share a cell.
            IndexAlgError: A shape or a dtype does not match, a size is left unbound, or a value
                does not fit the dtype or the `bits`. Nothing has been written then.

        >>> Layout("i -> i // 4, i % 4", ["n"]).pack([1, 2, 3, 4, 5, 6], pad_value=-1).tolist()
        [[1, 2, 3, 4], [5, 6, -1, -1]]
        """
        return self._move("pack", array, pad_value, out, engine)

    def unpack(
        self,
        array: Any,
        *,
        out: Any = None,
        engine: str = "auto",
        fill_value: Any = 0,
        dtype: Any = None,
    ) -> Any:
        """Move an array in this layout back to its logical shape, which undoes `pack`.

        Args:
            array: An array of `storage_shape`.
            out: As for `pack`. Its shape also binds the sizes that padding hides in `array`.
            engine: As for `pack`.
            fill_value: What the elements get that `where` leaves out.
            dtype: Only with `bits`: the result's dtype, which must hold what the `codes` mean. By
                default it is that of `out`, or else `uint8`, or `int8` for negative values.

        Returns:
            `out`, or a new array of the logical shape.

        Raises:
            NotInjectiveError: Two indices share a cell; `gather` allows that.
            IndexAlgError: A shape or a dtype does not match, or a size is left unbound.

        >>> Layout("i -> i // 4, i % 4", [6]).unpack([[1, 2, 3, 4], [5, 6, 0, 0]]).tolist()
        [1, 2, 3, 4, 5, 6]
        """
        return self._move("unpack", array, fill_value, out, engine, dtype)

    def gather(
        self,
        array: Any,
        *,
        out: Any = None,
        engine: str = "auto",
        fill_value: Any = 0,
        dtype: Any = None,
    ) -> Any:
        """Read an array through the map. It is `unpack` for a map that may read a cell twice.

        Args:
            array: An array of `storage_shape`.
            out: As for `unpack`.
            engine: As for `pack`.
            fill_value: As for `unpack`.
            dtype: As for `unpack`.

        Returns:
            `out`, or a new array of the logical shape, with `result[index] = array[map(index)]`.

        Raises:
            IndexAlgError: A shape or a dtype does not match, or a size is left unbound.

        >>> Layout("window, k -> window + k", (3, 2)).gather([5, 6, 7, 8]).tolist()
        [[5, 6], [6, 7], [7, 8]]
        """
        return self._move("gather", array, fill_value, out, engine, dtype)

    def _move(
        self, what: str, array: Any, pad: Any, out: Any, engine: str, dtype: Any = None
    ) -> Any:
        if is_dynamo_reading():
            return _compiled([self._as_bound()], what, array, pad, out, engine, dtype)
        try:
            return self._repacker.move(what, array, pad, out, engine, dtype)
        except IndexAlgError:
            with self._refusals():  # entered only on an error, as it would slow a small call
                raise

    def convert(
        self,
        array: Any,
        to: LayoutArrays,
        pad_value: Any = 0,
        *,
        out: Any = None,
        engine: str = "auto",
    ) -> Any:
        """Move an array from this layout into another, with no logical array in between.

        Args:
            array: An array in this layout.
            to: A `Layout` of the same logical shape.
            pad_value: What the padding of `to` gets, as for `pack`.
            out: As for `pack`.
            engine: As for `pack`.

        Returns:
            What `to.pack(self.unpack(array), pad_value)` gives, in `out` if there is one.

        Raises:
            IndexAlgError: The logical shapes differ, the same index names come in another order,
                or `unpack` or `to.pack` would refuse.

        >>> rows, columns = Layout("i -> i // 4, i % 4", [6]), Layout("i -> i % 2, i // 2", [6])
        >>> rows.convert([[1, 2, 3, 4], [5, 6, 0, 0]], columns).tolist()
        [[1, 3, 5], [2, 4, 6]]
        """
        if is_dynamo_reading() and isinstance(to, LayoutArrays):
            layouts = [self._as_bound(), to._as_bound()]
            return _compiled(layouts, "convert", array, pad_value, out, engine, None)
        with self._refusals():
            if not isinstance(to, LayoutArrays):
                raise IndexAlgError(f"convert needs a Layout to convert to, not {quoted(to)}")
            return self._repacker.convert(array, to._repacker, pad_value, out, engine)

    def padding_mask(self) -> Any:
        """Mark the padding of a static layout.

        Returns:
            A boolean numpy array of the transformed shape, true on the padding.

        Raises:
            NotInjectiveError: Two indices share a cell.
            IndexAlgError: A size is unbound.

        >>> Layout("i -> i // 4, i % 4", [6]).padding_mask().tolist()
        [[False, False, False, False], [False, False, True, True]]
        """
        with self._analysis.refusals(is_budgeted=False):
            return self._repacker.padding_mask()

    def image(self, region: Any) -> list[tuple[slice, ...]]:
        """Find the cells that a region of the logical array reaches.

        Args:
            region: Slices and integers, as they would index the logical array.

        Returns:
            A list of disjoint tuples of slices, which cover exactly those cells.

        Raises:
            IndexAlgError: A size is unbound, or the region passes the end of an axis.

        >>> Layout("i -> i // 4, i % 4", [12]).image(slice(2, 12))
        [(slice(0, 1, None), slice(2, 4, None)), (slice(1, 3, None), slice(0, 4, None))]
        """
        with self._analysis.refusals(is_budgeted=False):
            return self._analysis.image(region)

    def preimage(self, region: Any) -> list[tuple[slice, ...]]:
        """Find the logical indices that land in a region of cells, such as one shard.

        Args:
            region: Slices and integers, as they would index the transformed array.

        Returns:
            A list of disjoint tuples of slices, which cover exactly those indices. They are a set,
                and are not in the order of their cells.

        Raises:
            IndexAlgError: A size is unbound, or the region passes the end of an axis.

        >>> Layout("i -> i // 4, i % 4", [10]).preimage((slice(None), 1))
        [(slice(1, 10, 4),)]
        """
        with self._analysis.refusals(is_budgeted=False):
            return self._analysis.preimage(region)


def _compiled(*call: Any) -> Any:
    from indexalg.repack import dynamo  # it imports torch

    return dynamo.call(*call)
