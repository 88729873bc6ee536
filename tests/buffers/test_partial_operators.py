"""Tables, roots, shifts and divisors in a signature, which not every size gives a value."""

import itertools
import math
import pickle
from bisect import bisect

import pytest

import indexalg as ia
from tests.buffers.calling import zeros

LONG = tuple([k * k % 7 for k in range(40)])
EXTENTS = [
    "(2, 1, 3)[n - 1]",
    "((1, 2), (3, 0))[n][m - 1]",
    f"{LONG}[13*n + m]",
    "isqrt(n - m)",
    "bisect((1, 3), n)",
    "(2, 1, 3)[n] if m < 2 else 3",
    "isqrt((4, -1, 1)[n]) if n < 3 else 2",
    "(1 if (0, 1)[n] == 0 else isqrt(m - 2)) if n < 2 else (1, 2)[m]",
    "1 << n - 1 if n > 0 else 3",
    "isqrt(n - 2) + (isqrt(n - 2) if m == 1 else 0)",
]


class Table(tuple):
    def __getitem__(self, position):
        if position < 0:
            raise IndexError
        return super().__getitem__(position)


def value_in_python(text, n, m):
    """`None` where there is none. A negative position does not wrap."""
    for table in ("(2, 1, 3)", "(3, 0)", "(1, 2)", "(4, -1, 1)"):
        text = text.replace(table, f"Table({table})")
    try:
        return eval(text, {"isqrt": math.isqrt, "bisect": bisect, "Table": Table, "n": n, "m": m})
    except (IndexError, ValueError):
        return None


def signature_of(extent):
    return ia.Signature({"x": ia.Buffer(("n", "m")), "y": ia.Buffer([extent])})


def calls_of(extent):
    """The shapes of both arrays, and the sizes if the call is good."""
    for n, m, length in itertools.product(range(5), repeat=3):
        sizes = {"n": n, "m": m} if value_in_python(extent, n, m) == length else None
        yield (n, m), (length,), sizes


@pytest.mark.parametrize("extent", EXTENTS)
def test_a_call_is_good_just_where_python_computes_the_extent(extent):
    signature = signature_of(extent)
    for x, y, sizes in calls_of(extent):
        if sizes is not None:
            assert signature.validate(zeros(*x), zeros(*y)) == sizes
        else:
            with pytest.raises(ia.ArgumentError, match=r"shape\["):
                signature.validate(zeros(*x), zeros(*y))


def test_a_position_in_an_assumption_does_not_wrap():
    signature = ia.Signature({"x": ia.Buffer(["n"])}, assume="(0, 1)[n - 2] == 1")
    assert signature.validate(zeros(3)) == {"n": 3}
    with pytest.raises(ia.ArgumentError, match=r"a table needs n >= 2, but n = 1 from x.shape"):
        signature.validate(zeros(1))


def test_a_long_table_is_pickled_whole():
    signature = ia.Signature({"x": ia.Buffer(["n", f"{LONG}[n]"])}, assume=f"{LONG}[n] != 4")
    assert pickle.loads(pickle.dumps(signature)) == signature
