"""One budget of work for each call.

The algebra spends from it as it goes, in units that are counted and not timed, so a call ends in
the same way on every machine. A unit is about the work on one term of a sum.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from indexalg.errors import IndexAlgError, UndecidedError
from indexalg.limits import MAX_DEPTH, MAX_WORK

_P = ParamSpec("_P")
_T = TypeVar("_T")
_C = TypeVar("_C", bound="PublicCall")


class _Work(threading.local):
    left: int | None = None  # between calls, nothing is counted
    spare: int = 0  # what attempts that are extra may still get back


_WORK = _Work()


class OutOfBudgetError(UndecidedError):
    """Whatever more is tried within the same call raises this again."""


class PublicCall:
    """The context of one public call. It has a budget, and says what each refusal is about.

    A call within another shares that one's budget. One that moves an array has none, as its work is
    in proportion to that array.
    """

    _is_budgeted = True

    def subject(self) -> str | None:
        return None

    def __enter__(self: _C) -> _C:
        self._has_opened = self._is_budgeted and _WORK.left is None
        if self._has_opened:
            _WORK.left, _WORK.spare = MAX_WORK, MAX_WORK // 2
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._has_opened:
            _WORK.left = None
        if error is None:
            return
        if isinstance(error, RecursionError):
            raise _too_deep() from None
        if isinstance(error, IndexAlgError) and error.subject is None and (about := self.subject()):
            error.subject = about
            error.add_line(about)


def _too_deep() -> IndexAlgError:
    return IndexAlgError(f"the expression is nested too deeply to follow; the limit is {MAX_DEPTH}")


def spend(units: int) -> None:
    if (left := _WORK.left) is not None:
        _WORK.left = left - units
        if left < units:
            raise OutOfBudgetError(
                f"the work passed the limit of {MAX_WORK} steps for one call; "
                "ask about a smaller part, or bind the sizes"
            )


def affordable(units: int) -> int:
    """As many of `units` as are left."""
    return units if _WORK.left is None else max(min(units, _WORK.left), 0)


def budgeted(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Make each call of `function` a `PublicCall`."""

    @functools.wraps(function)
    def within_budget(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with PublicCall():
            return function(*args, **kwargs)

    return within_budget


def depth_limited(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """For one that needs no budget: only refuse input that is nested too deeply for the stack."""

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise _too_deep() from None

    return guarded


@contextlib.contextmanager
def attempt(share: float, is_extra: bool = False) -> Iterator[None]:
    """For one of several ways to an answer. It ends once it has used that share of the rest.

    Work that `is_extra` is not taken from the ways that follow, until it adds up to half a
    budget. Even then it leaves them half.
    """
    if _WORK.left is None:
        yield
        return
    before = max(_WORK.left, 0)
    kept = int(before * (1 - share))
    if is_extra and share > 1 / 2:
        kept = max(kept, before // 2 - _WORK.spare)
    _WORK.left = before - kept
    try:
        yield
    except OutOfBudgetError:
        if not kept:
            raise
    finally:
        _WORK.left = max(_WORK.left, 0) + kept
        refund = min(before - _WORK.left, _WORK.spare) if is_extra else 0
        _WORK.left, _WORK.spare = _WORK.left + refund, _WORK.spare - refund


@contextlib.contextmanager
def where_defined() -> Iterator[None]:
    """Skip the rest of a block that meets a value which does not exist, such as `x // 0`.

    Unlike `contextlib.suppress`, it does not hide that the budget is used up.
    """
    try:
        yield
    except OutOfBudgetError:
        raise
    except IndexAlgError:
        pass
