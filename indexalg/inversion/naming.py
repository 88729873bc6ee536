"""Names for the transformed indices that say what each one holds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from indexalg.algebra.domain.domain import Domain
from indexalg.expr.form import USES_SIZES, Atom, Expr, is_index, linear, lone_atom, positions, uses
from indexalg.expr.operators import DIV, INDEX, MOD, OR, XOR
from indexalg.expr.printing import stride_rank
from indexalg.expr.symbols import unique_names

_MAX_NAMED = 4  # indices in the name of a fused axis


def _stem(expr: Expr, names: Sequence[str], extents: Sequence[Expr] | None = None) -> str:
    """The names of the indices in `expr`, that with the largest stride first.

    Of two with one stride, one whose extent is 1 goes last, as the low part of a fusion.
    """
    used = positions(uses(expr))
    if len(used) < 2:
        return names[used[0]] if used else ""
    ranked: list[tuple[object, bool, int, Atom]] = []
    for atom, stride in linear(expr)[0].items():
        is_unit = extents is not None and atom.op == INDEX and extents[atom.position] == 1
        ranked.append((stride_rank(stride), not is_unit, -len(ranked), atom))
    stem: list[str] = []
    for *_, atom in sorted(ranked, reverse=True):
        stem += map(names.__getitem__, positions(atom.uses))
    return "_".join(list(dict.fromkeys(stem))[:_MAX_NAMED])


@functools.lru_cache(maxsize=1024)
def _as_digit(atom: Atom) -> tuple[Expr, tuple[object, ...], str]:
    """What `atom` is cut from, the rank of its place, and its suffix if it is the only digit."""
    is_quotient = is_remainder = False
    place: Expr = 1
    inner: Atom | None = atom
    while inner is not None and inner.op in (DIV, MOD):
        source, divisor = inner.args
        if inner.op == DIV:
            is_quotient, place = True, place * divisor
        else:
            is_remainder = True
        inner = lone_atom(source)
    if is_quotient:
        suffix = "_middle" if is_remainder else "_outer"
    else:
        suffix = "_rotated" if inner is None else "_inner"
    return source, (stride_rank(place), not is_remainder), suffix


def _suffix(output: Expr) -> str:
    """For an output that is neither an index nor a digit."""
    strides, base = linear(output)
    ops = [atom.op for atom in strides]
    if XOR in ops:
        return "_swizzled"
    if len(ops) > 1 or OR in ops:
        if len(positions(uses(output))) == 1:
            return "_mapped"
        is_skewed = len({*strides.values(), *map(operator.neg, strides.values())}) < 2 * len(ops)
        return "_skewed" if is_skewed else "_fused"
    (stride,) = strides.values()
    if stride != 1:
        return "_flipped" if stride == -1 else "_strided"
    return "_shifted" if base else "_mapped"


def _digit_suffixes(count: int) -> list[str]:
    if count < 4:
        return ["_outer", "_inner"] if count == 2 else ["_outer", "_middle", "_inner"]
    return ["_outer", *[f"_middle{k}" for k in range(1, count - 1)], "_inner"]


def transformed_names(
    outputs: Sequence[Expr], names: Sequence[str], domain: Domain
) -> tuple[str, ...]:
    """`c` for an index that passes through, `c_outer` and `c_inner` for its digits, and so on."""
    wishes: list[str] = []
    digits: dict[Expr, list[tuple[tuple[object, ...], int, str]]] = {}  # by what they are cut from
    for position, output in enumerate(outputs):
        if isinstance(output, int) or output.uses <= USES_SIZES:
            wishes.append("constant")
        elif output.atom is None or output.atom.op not in (INDEX, DIV, MOD):
            wishes.append(_stem(output, names) + _suffix(output))
        elif output.atom.op == INDEX:
            wishes.append(names[output.atom.position])
        else:
            source, rank, suffix = _as_digit(output.atom)
            digits.setdefault(source, []).append((rank, position, suffix))
            wishes.append("")
    for source, ranked in digits.items():
        ranked.sort(reverse=True)
        _, top, suffix_if_alone = ranked[0]
        stem = _stem(source, names, domain.extents) or _stem(outputs[top], names)
        suffixes = _digit_suffixes(len(ranked)) if len(ranked) > 1 else [suffix_if_alone]
        for (_, position, _), suffix in zip(ranked, suffixes):
            wishes[position] = stem + suffix
    sizes = domain.sizes.names
    if len({*wishes, *sizes}) == len(wishes) + len(sizes):
        return tuple(wishes)
    # An index that passes through chooses first, so that no digit takes its name.
    order = sorted(range(len(wishes)), key=lambda k: not is_index(outputs[k]))
    chosen = dict(zip(order, unique_names([wishes[k] for k in order], sizes)))
    return tuple([chosen[position] for position in range(len(wishes))])
