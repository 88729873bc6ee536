"""Names, and the sympy symbol that each stands for within one call."""

from __future__ import annotations

import functools
import keyword
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import sympy

from indexalg.errors import IndexAlgError

Sympy: TypeAlias = Any  # sympy ships no types; a result may also be a Python int
Symbols: TypeAlias = dict[str, Sympy]  # the caller's own symbols, by name

SEPARATOR_NAME = "AXIS_SEPARATOR"


@functools.lru_cache(maxsize=1024)
def plain_symbol(name: str) -> Sympy:
    """What a name in text stands for. It has no assumptions, so that `subs("n", 4)` finds it."""
    return sympy.Symbol(name)


class Widened(sympy.Symbol):  # type: ignore[misc]
    """A TVM `Var` that the caller cast up to `int64`, as a result holds no casts.

    It is not equal to the plain symbol, or sympy's cache would hand out the one for the other.
    """

    __slots__ = ()

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return new if old in (self, plain_symbol(self.name)) else None


def symbol_for(name: str, symbols: Symbols) -> Sympy:
    return symbols[name] if name in symbols else plain_symbol(name)


def name_of(symbol: Sympy) -> str:
    """The name as Python's parser would read it, so that text and symbols agree."""
    return unicodedata.normalize("NFKC", symbol if isinstance(symbol, str) else symbol.name)


@functools.lru_cache(maxsize=1024)
def is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and name != SEPARATOR_NAME


def adopt(symbols: Symbols, symbol: Sympy) -> str:
    """Record one of the caller's symbols, and return its name."""
    name = name_of(symbol)
    earlier = symbols.setdefault(name, symbol)
    if earlier != symbol and {earlier, symbol} == {plain_symbol(name), Widened(name)}:
        symbols[name] = Widened(name)
    elif earlier != symbol:
        raise IndexAlgError(
            f"two different sympy symbols are named {name!r}; use the same symbol throughout"
        )
    if symbol.is_integer is False:
        raise IndexAlgError(f"the symbol {name!r} is declared not to be an integer")
    return name


def adopt_all(symbols: Symbols, others: Mapping[str, Sympy]) -> None:
    for symbol in others.values():
        adopt(symbols, symbol)


def joined_symbols(first: Symbols, second: Symbols) -> Symbols:
    symbols = dict(first)
    adopt_all(symbols, second)
    return symbols


def unique_names(wishes: Iterable[str], taken: Container[str]) -> tuple[str, ...]:
    """Python names as close to `wishes` as can be, none repeated and none in `taken`."""
    names: list[str] = []
    for wish in wishes:
        if not is_name(wish):
            wish = re.sub(r"\W", "_", wish, flags=re.ASCII)
            wish = wish if is_name(wish) else f"i_{wish}"
        name, count = wish, 1
        while name in taken or name in names:
            count += 1
            name = f"{wish}_{count}"
        names.append(name)
    return tuple(names)


def describe_symbol(symbol: Sympy) -> tuple[str, dict[str, Any]]:
    """A symbol as plain data, which outlives any version of sympy."""
    dummy = {"dummy_index": symbol.dummy_index} if isinstance(symbol, sympy.Dummy) else {}
    return symbol.name, {**symbol.assumptions0, **dummy}


def restore_symbol(name: str, assumptions: Mapping[str, Any]) -> Sympy:
    return (sympy.Dummy if "dummy_index" in assumptions else sympy.Symbol)(name, **assumptions)


def restore_symbols(described: Sequence[tuple[str, Mapping[str, Any]]]) -> Symbols:
    return {name_of(name): restore_symbol(name, assumptions) for name, assumptions in described}
