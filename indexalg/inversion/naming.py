"""Names for the transformed indices that say what each one holds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

from indexalg.expr.form import Expr, Form, linear, lone_atom, positions, uses
from indexalg.expr.operators import DIV, INDEX, MOD, OR, XOR, Kind
from indexalg.expr.printing import stride_rank
from indexalg.expr.symbols import unique_names

_MAX_NAMED = 4  # indices in the name of a fused axis


class _Role(NamedTuple):
    """What an output holds. A digit's suffix is the one it gets if it is the only digit."""

    stem: tuple[int, ...]  # the indices that name it, the one with the largest stride first
    suffix: str
    source: Expr | None = None  # what it is a digit of
    rank: tuple[object, ...] = ()  # of its place value


@functools.lru_cache(maxsize=4096)
def _stem(expr: Expr) -> tuple[int, ...]:
    if len(used := positions(uses(expr))) < 2:
        return used
    strides = linear(expr)[0]
    stem: dict[int, None] = {}
    for atom in sorted(strides, key=lambda atom: stride_rank(strides[atom]), reverse=True):
        stem.update(dict.fromkeys(positions(atom.uses)))
    return tuple(stem)[:_MAX_NAMED]


def _digit_role(output: Form) -> _Role:
    ops: list[Kind] = []
    place: Expr = 1
    source: Expr = output
    while (atom := lone_atom(source)) is not None and atom.op in (DIV, MOD):
        ops.append(atom.op)
        source, place = atom.args[0], place * atom.args[1] if atom.op == DIV else place
    if DIV in ops:
        suffix = "_middle" if MOD in ops else "_outer"
    else:
        suffix = "_inner" if lone_atom(source) else "_rotated"
    return _Role(
        _stem(source) or _stem(output), suffix, source, (stride_rank(place), MOD not in ops)
    )


@functools.lru_cache(maxsize=4096)
def _role(output: Expr) -> _Role:
    strides, base = linear(output)
    if isinstance(output, int) or not strides:
        return _Role((), "constant")
    if output.atom is not None and output.atom.op in (DIV, MOD):
        return _digit_role(output)
    stem = _stem(output)
    ops = [atom.op for atom in strides]
    if XOR in ops:
        return _Role(stem, "_swizzled")
    if len(ops) > 1 or OR in ops:
        is_skewed = len({*strides.values(), *map(operator.neg, strides.values())}) < 2 * len(ops)
        return _Role(stem, "_mapped" if len(stem) == 1 else "_skewed" if is_skewed else "_fused")
    ((atom, stride),) = strides.items()
    if stride != 1:
        return _Role(stem, "_flipped" if stride == -1 else "_strided")
    return _Role(stem, "_shifted" if base else "" if atom.op == INDEX else "_mapped")


def _digit_suffixes(count: int) -> list[str]:
    middle = ["_middle"] if count == 3 else [f"_middle{k}" for k in range(1, count - 1)]
    return ["_outer", *middle, "_inner"]


def transformed_names(
    outputs: Sequence[Expr], names: Sequence[str], sizes: Collection[str]
) -> tuple[str, ...]:
    """`c` for an index that passes through, `c_outer` and `c_inner` for its digits, and so on."""
    wishes: list[str] = []
    digits: dict[Expr, list[tuple[tuple[object, ...], int, str]]] = {}
    for output in outputs:
        atom = None if isinstance(output, int) else output.atom
        if atom is not None and atom.op == INDEX:
            wishes.append(names[atom.position])
            continue
        stem, suffix, source, rank = _role(output)
        name = names[stem[0]] if len(stem) == 1 else "_".join(map(names.__getitem__, stem))
        if source is not None:
            digits.setdefault(source, []).append((rank, len(wishes), name))
        wishes.append(name + suffix)
    for found in digits.values():
        if len(found) > 1:
            found.sort(reverse=True)
            suffixes = ("_outer", "_inner") if len(found) == 2 else _digit_suffixes(len(found))
            for (_, position, name), suffix in zip(found, suffixes):
                wishes[position] = name + suffix
    if len({*wishes, *sizes}) == len(wishes) + len(sizes):
        return tuple(wishes)
    # An index that passes through chooses first, so that no digit takes its name.
    order = sorted(range(len(wishes)), key=lambda k: bool(_role(outputs[k]).suffix))
    chosen = dict(zip(order, unique_names([wishes[k] for k in order], sizes)))
    return tuple([chosen[position] for position in range(len(wishes))])
