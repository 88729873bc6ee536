"""Rewrite whole expressions with the rewrite rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from indexalg.algebra.simplify import bitwise
from indexalg.algebra.simplify.bitwise import possible_bits
from indexalg.algebra.simplify.division import floordiv, floormod, recombine
from indexalg.algebra.simplify.knowledge import Knowledge
from indexalg.algebra.simplify.polynomials import (
    by_atom,
    exact_quotient,
    least_residues,
    multiple_within,
)
from indexalg.budget import spend
from indexalg.expr.arithmetic import apply, branch, substitute
from indexalg.expr.conditions import compare
from indexalg.expr.form import (
    USES_SIZES,
    Atom,
    Expr,
    Form,
    atoms_of,
    divisions,
    factors_of,
    from_terms,
    has_indices,
    is_index,
    linear,
    lone_atom,
    node,
    terms_of,
    uses,
)
from indexalg.expr.operators import AND, BRANCHES, DIV, INDEX, MAX, MIN, MOD, OR, XOR, Operator

_REWRITERS: Mapping[Operator, Callable[[Knowledge, Expr, Expr], Expr]] = {
    DIV: floordiv,
    MOD: floormod,
    XOR: bitwise.bit_xor,
    OR: bitwise.bit_or,
    AND: bitwise.bit_and,
    MIN: bitwise.minimum,
    MAX: bitwise.maximum,
}


def rewrite(known: Knowledge, op: Operator, *args: Expr) -> Expr:
    """`op` on simplified operands, simplified."""
    if op in BRANCHES:
        test = compare(args[0], BRANCHES[op], args[1])
        return branch(bitwise.settled(known, test), args[2], args[3])
    if op not in _REWRITERS or (isinstance(args[0], int) and isinstance(args[1], int)):
        return apply(op, *args)
    return _REWRITERS[op](known, recombine(known, args[0]), recombine(known, args[1]))


def _constant_atoms(known: Knowledge, exprs: Sequence[Expr]) -> dict[Atom, Expr]:
    ends = ((atom, known.atom_interval(atom)) for atom in atoms_of(exprs))
    return {atom: lo for atom, (lo, hi) in ends if lo == hi}


def simplify_all(known: Knowledge, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """One pass of the rules from the leaves up, which keeps digits as digits."""
    rebuilt = substitute(exprs, _constant_atoms(known, exprs), functools.partial(rewrite, known))
    return tuple([recombine(known, expr) for expr in rebuilt])


def simplify_one(known: Knowledge, expr: Expr) -> Expr:
    return simplify_all(known, [expr])[0]


def simplify_sizes(known: Knowledge, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """Simplify the parts that hold no index, so that equal sizes are written alike."""
    sized = [expr for expr in exprs if uses(expr) & USES_SIZES]
    if not [atom for atom in atoms_of(sized) if atom.uses == USES_SIZES and atom.args]:
        return tuple(exprs)

    def build(op: Operator, *args: Expr) -> Expr:
        return apply(op, *args) if any(map(has_indices, args)) else rewrite(known, op, *args)

    return substitute(exprs, {}, build)


def _least_quotient(known: Knowledge, x: Expr, d: Expr) -> Expr:
    if isinstance(x, int) or not isinstance(d, int) or d < 0:
        return floordiv(known, x, d)
    if d == 2 and x.const % 2:
        return x - 1 - _least_quotient(known, x - 1, 2)  # y == y//2 + (y + 1)//2
    whole = from_terms({atom: k // d for atom, k in x.terms.items() if k // d})
    return whole + floordiv(known, x - whole * d, d)


def flatten(known: Knowledge, exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """`exprs` with `x % d` as `x - d*(x // d)`, and the least coefficients in each quotient.

    Digits that belong together then cancel as like terms, however they were written.
    """

    def build(op: Operator, *args: Expr) -> Expr:
        if op not in (DIV, MOD):
            return rewrite(known, op, *args)
        quotient = _least_quotient(known, *args)
        return quotient if op == DIV else args[0] - args[1] * quotient

    return substitute(exprs, {}, build)


def length(expr: Expr) -> tuple[int, int]:
    """Orders expressions by their divisions, and then by their terms."""
    return divisions(expr), len(terms_of(expr))


def fold_remainders(known: Knowledge, expr: Expr) -> Expr:
    """`x - d*(x // d) = x % d`, where that is shorter. That `x` may be a quotient itself."""
    quotients: dict[Expr, dict[Atom, None]] = {}  # by their dividend
    for atom in [f for term in terms_of(expr) for f in factors_of(term) if f.op == DIV]:
        quotients.setdefault(atom.args[0], {})[atom] = None
    for atoms in quotients.values():
        for atom in atoms:
            for x, d in _ways_to_read(known, atom, atoms):
                stride = by_atom(expr, atom)[0]
                if count := exact_quotient(stride, d):
                    folded = expr + count * (x - floormod(known, x, d)) - stride * atom.form
                    expr = min(expr, folded, key=length)
    return expr


def _ways_to_read(known: Knowledge, atom: Atom, others: Iterable[Atom]) -> Iterator[Sequence[Expr]]:
    """A dividend and a divisor for a quotient: `x // (a*c)` is also `(x // a) // c`, if `c > 0`."""
    yield atom.args
    for other in others:
        spend(4)
        rest = exact_quotient(atom.args[1], other.args[1])
        if other is not atom and rest is not None and known.is_positive(rest):
            yield other.form, rest


def equal_forms(known: Knowledge, expr: Expr) -> list[Expr]:
    """What the rules make of `expr`: with its digits kept, and with them flattened."""
    best = simplify_one(known, expr)
    forms = [best]
    for _ in range(4):
        if _has_only_plain_digits(best):
            break
        flat = fold_remainders(known, flatten(known, [best])[0])
        again = simplify_one(known, best)
        tried = fold_remainders(known, again), again if flat == best else simplify_one(known, flat)
        forms += tried
        better = min(tried, key=divisions)
        if better == best or divisions(better) > divisions(best):
            break
        best = better
    return forms


def _has_only_plain_digits(expr: Expr) -> bool:
    """Whether no index is in two terms, and each term is a digit of one, so nothing can cancel."""
    seen = 0
    for term in terms_of(expr):
        atom: Atom | None = term
        for op in (MOD, DIV):
            atom = lone_atom(atom.args[0]) if atom is not None and atom.op == op else atom
        if atom is None or atom.op != INDEX or term.uses & (seen | USES_SIZES):
            return False
        seen |= term.uses
    return True


def shortest(known: Knowledge, expr: Expr) -> Expr:
    """The equal expression with the fewest divisions that the rules find."""
    forms = equal_forms(known, expr)
    return min(*reversed(forms[1::2]), forms[0], *forms[2::2], expr, key=divisions)


def best_to_read(forms: Iterable[Expr]) -> Expr:
    """Of equal expressions, the one with the fewest divisions, and then with its strides showing.

    A division counts once, however often it is written, and gives both quotient and remainder.
    `64*(l % 16) + 8*(l // 16)` shows its strides, and `64*l - 1016*(l // 16)` hides them.
    """
    atoms = {form: atoms_of([form]) for form in dict.fromkeys(forms)}
    counts = {form: len({a.args for a in atoms[form] if a.op in (DIV, MOD)}) for form in atoms}
    fewest = [form for form in counts if counts[form] == min(counts.values())]

    def awkwardness(form: Expr) -> tuple[int, ...]:
        sums = {form, *(operand for atom in atoms[form] for operand in atom.args)}
        hidden = sum([_hidden_strides(each) for each in sums])
        in_loops = sum([has_indices(a.form) for a in atoms[form] if a.op in (DIV, MOD)])
        return hidden, divisions(form), in_loops, sum([len(terms_of(each)) for each in sums])

    return min(fewest, key=awkwardness) if len(fewest) > 1 else fewest[0]


def with_strides_showing(expr: Expr) -> Expr:
    """`k*x - j*(x // d) = k*(x % d) + (k*d - j)*(x // d)`, if no stride is then hidden.

    An `x` with several quotients is left alone, as its digits would take more divisions.
    """
    digits = expr
    quotients = [atom for atom in linear(expr)[0] or terms_of(expr) if atom.op == DIV]
    dividends = [atom.args[0] for atom in quotients]
    for atom in quotients:
        x, d = atom.args
        if isinstance(x, int) or isinstance(digits, int) or dividends.count(x) > 1:
            continue
        if k := multiple_within(digits, x):
            split = digits + k * (d * atom.form + node(MOD, x, d) - x)
            digits = min(digits, split, key=_hidden_strides)
    return expr if _hidden_strides(digits) else digits


def _hidden_strides(expr: Expr) -> int:
    """The quotients that are subtracted from their dividend or its quotient, or that negate it."""
    count = 0
    for term, k in terms_of(expr).items():
        opposed = {f for other, j in terms_of(expr).items() if j * k < 0 for f in factors_of(other)}
        divided = [f.args[0] for f in opposed if f.op == DIV and k < 0]
        for x in [each.args[0] for each in factors_of(term) if each.op == DIV]:
            is_subtracted = x in divided or not opposed.isdisjoint(terms_of(x))
            count += is_subtracted or max(terms_of(x).values(), default=0) < 0
    return count


def _with_offset_inside(expr: Form) -> Expr:
    for atom, k in expr.terms.items():
        if atom.op == DIV and 0 < k <= -expr.const:
            x, d = atom.args
            if isinstance(x, Form) and x.const > 0 and isinstance(d, int):
                carry = -expr.const // k
                moved = k * (node(DIV, x - carry * d, d) + carry - atom.form)
                for low, stride in expr.terms.items():  # `x % d` is rewritten to match
                    if low.op == MOD and low.args == atom.args:
                        moved += stride * (node(MOD, x - carry * d, d) - low.form)
                return expr + moved
    return expr


def _with_least_residues(remainder: Atom, beside: Sequence[Expr]) -> Expr:
    """A remainder that stands beside its quotient stays as it is, to be seen as its other half."""
    x, d = remainder.args
    if is_index(x):
        return remainder.form
    quotients = [atom.args for atom in map(lone_atom, beside) if atom and atom.op == DIV]
    return remainder.form if (x, d) in quotients else apply(MOD, least_residues(x, d), d)


def readable(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
    """`exprs` with `(y + 6) // 8 - 1` as `(y - 2) // 8`, and `15*y % 8` as `-y % 8`.

    The rules themselves keep the first of each, in which digits are easier to match.
    """
    results = []
    for expr in exprs:
        if isinstance(expr, Form) and expr.const < 0:
            expr = _with_offset_inside(expr)
        elif isinstance(expr, Form) and expr.atom is not None and expr.atom.op == MOD:
            expr = _with_least_residues(expr.atom, exprs)
        results.append(expr)
    return tuple(results)


def with_low_bits_apart(known: Knowledge, expr: Expr) -> Expr:
    """`(g*u + r) ^ (g*v) = g*(u ^ v) + r`, when `g` is a power of two and `0 <= r < g`."""

    def build(op: Operator, *args: Expr) -> Expr:
        if op in (XOR, OR):
            for x, y in (args, args[::-1]):
                bits = bitwise.possible_bits(known, y)
                if (place := bits & -bits) > 1:
                    high = rewrite(known, op, floordiv(known, x, place), floordiv(known, y, place))
                    return place * high + floormod(known, x, place)
        return rewrite(known, op, *args)

    return substitute([expr], {}, build)[0]


def narrowing_bits(known: Knowledge, op: Operator, *args: Expr) -> Expr:
    """`x ^ y` and `x | y` change only the digit of `x` that spans the bits of `y`."""
    if op in (XOR, OR):
        for x, y in (args, args[::-1]):
            bits = possible_bits(known, y)
            low, high = bits & -bits, 1 << bits.bit_length()
            if bits > 0 and possible_bits(known, x) & ~(high - low):
                digit = floormod(known, floordiv(known, x, low), high // low)
                return x + low * (rewrite(known, op, digit, floordiv(known, y, low)) - digit)
    return rewrite(known, op, *args)
