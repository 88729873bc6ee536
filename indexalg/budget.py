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

from indexalg.errors import UndecidedError
from indexalg.limits import MAX_WORK

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Work(threading.local):
    left: int | None = None  # between calls, nothing is counted


_WORK = _Work()


class OutOfBudgetError(UndecidedError):
    """Whatever more is tried within the same call raises this again."""


def open_budget() -> bool:
    """Whether a budget was started, to be closed later. A call within another shares that one's."""
    if _WORK.left is not None:
        return False
    _WORK.left = MAX_WORK
    return True


def close_budget() -> None:
    _WORK.left = None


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
    @functools.wraps(function)
    def within_budget(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        is_opened = open_budget()
        try:
            return function(*args, **kwargs)
        finally:
            if is_opened:
                close_budget()

    return within_budget


@contextlib.contextmanager
def attempt(share: float, is_extra: bool = False) -> Iterator[None]:
    """For one of several ways to an answer. It ends once it has used that share of the rest.

    Work that `is_extra` is not taken from the ways that follow.
    """
    if (before := _WORK.left) is None:
        yield
        return
    kept = int(max(before, 0) * (1 - share))
    _WORK.left = before - kept
    try:
        yield
    except OutOfBudgetError:
        if not kept:
            raise
    finally:
        _WORK.left = before if is_extra else max(_WORK.left, 0) + kept
