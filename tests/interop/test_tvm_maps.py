"""TVM's maps, evaluated by TVM."""

import itertools
import subprocess
import sys

import pytest
import sympy
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import tirx

import indexalg as ia
from indexalg.interop import from_tvm, to_tvm
from indexalg.testing import index_maps, layouts


def at(theirs, point):
    return tuple(map(int, theirs.map_indices([tirx.IntImm("int64", x) for x in point])))


@given(layouts(), st.data())
def test_tvm_evaluates_a_layout_alike(layout, data):
    theirs = to_tvm(layout.index_map)
    for _ in range(3):
        point = [data.draw(st.integers(0, extent - 1)) for extent in layout.shape]
        assert at(theirs, point) == layout.index_map.map_indices(point)
    assert from_tvm(theirs) == layout.index_map


@given(index_maps(symbolic=True))
def test_sizes_come_back(ours):
    assert from_tvm(to_tvm(ours)) == ours


@pytest.mark.parametrize(
    "function",
    [
        lambda i, j: [i // 4, j, i % 4],
        lambda i, j: [(i - 9) // -4, (3 - j) % 5, -i, i * j, tirx.ceildiv(i, 3)],
        lambda i, j: [i ^ j, i | j, i & j, i & 6, i << 2, i >> 1, i << j, i >> j],
        lambda i, j: [tirx.min(i, j), tirx.max(i, 3), i.astype("int32") + 1, tirx.const(7)],
        lambda i, j: [tirx.Select(i < 2, i, j), tirx.if_then_else(tirx.EQ(i, j), i + 1, j)],
        lambda i, j: [
            tirx.Select(tirx.all(i >= 5, tirx.Not(j > 2)), i, -j),
            (i <= j).astype("int64"),
        ],
        lambda i, j: [tirx.if_then_else(tirx.any(tirx.NE(i, j + 11), i < 0), i, j)],
    ],
)
def test_every_operator_both_ways(function):
    theirs = tirx.IndexMap.from_func(function)
    ours = from_tvm(theirs)
    assert [str(symbol) for symbol in ours.initial_indices] == ["i", "j"]
    for point in [(0, 0), (13, 2), (-7, 3), (5, 11)]:
        assert ours.map_indices(point) == at(theirs, point) == at(to_tvm(ours), point)


@given(index_maps((6, 8), kinds=["blocked", "piecewise"]), st.integers(0, 5), st.integers(0, 7))
def test_branches_go_both_ways(ours, i, j):
    assert list(at(to_tvm(ours), (i, j))) == eval(str(ours))(i, j)
    assert from_tvm(to_tvm(ours)) == ours


def test_bitwise_not():
    ours = from_tvm(tirx.IndexMap.from_func(lambda i: [~i]))
    assert [ours.map_indices([i]) for i in (-3, 5)] == [(~-3,), (~5,)]


def test_variables_are_told_apart_by_identity():
    first, second, extent = (tirx.Var("n", "int32") for _ in range(3))
    ours = from_tvm(tirx.IndexMap([first, second], [second * extent + first], None))
    assert ours.subs({"n": 10}).map_indices([3, 4]) == (43,)
    with pytest.raises(ia.IndexAlgError, match="two different TVM variables"):
        from_tvm(tirx.IndexMap([first], [first + second * extent], None))


def test_a_supplied_inverse_comes_along_and_is_verified():
    def rolled(inverse):
        return from_tvm(tirx.IndexMap.from_func(lambda i: [(i + 3) % 8], None, inverse))

    assert at(to_tvm(rolled(lambda y: [(y + 5) % 8])).inverse([8]), [1]) == (6,)
    with pytest.raises(ia.IndexAlgError, match=r"supplied inverse.*is wrong"):
        rolled(lambda y: [y - 3]).inverse([8])


def test_a_long_chain_stays_shared():
    chain = step = ia.IndexMap.parse("i -> i // 3 + i % 3 * 5")
    for _ in range(60):
        chain = chain.then(step)
    assert from_tvm(to_tvm(chain)) == chain


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda i: [tirx.truncdiv(i, 2)], "truncdiv"),
        (lambda i: [tirx.truncmod(i, 2)], "truncmod"),
        (lambda i: [tirx.popcount(i)], "popcount"),
        (lambda i: [tirx.Select(i.astype("bool"), i, i + 1)], "Cast as a test"),
        (lambda i: [i.astype("int8")], "int8"),
    ],
)
def test_what_a_map_cannot_say_is_refused_by_name(function, name):
    with pytest.raises(ia.IndexAlgError, match=name):
        from_tvm(tirx.IndexMap.from_func(function))


def test_other_refusals():
    with pytest.raises(ia.IndexAlgError, match="AXIS_SEPARATOR"):
        to_tvm("i, j -> i, AXIS_SEPARATOR, j")
    for output, name in [("(0, 2, 1)[i]", "a table"), ("isqrt(i)", "a square root")]:
        with pytest.raises(ia.IndexAlgError, match=f"cannot express {name}"):
            to_tvm(f"i -> {output}")
    with pytest.raises(ia.IndexAlgError, match="64 bits"):
        to_tvm("i -> i + 2**63")
    with pytest.raises(ia.IndexAlgError, match="needs a tvm"):
        from_tvm("i -> i")


def test_importing_loads_no_other_tool():
    tools = "{'tvm', 'einops', 'xdsl', 'tensor_layouts'}"
    script = f"import sys, indexalg.interop; print({tools} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def variables(names, dtype="int32"):
    return [tirx.Var(name, dtype) for name in names.split()]


def value(expr, point):
    """By TVM, which finds a constant only if `expr` is over the very `Var`s of `point`."""
    theirs = tirx.IndexMap(list(point), [expr.astype("int64")], None)
    return int(theirs.map_indices([tirx.IntImm(str(var.ty), x) for var, x in point.items()])[0])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_pass_simplifies_with_its_own_variables(dtype):
    i, j, n = variables("i j n", dtype)
    plain = to_tvm(ia.simplify((16 * i + j) // 4 % 4, {i: 8, j: 16}), [i, j])
    tvm.ir.assert_structural_equal(plain, j // 4)
    expr = (n * i + j) // 8 + tirx.Select(j < 8, (n * i + j) % n, -j)
    ranges = {i: tvm.ir.Range(1, 3), j: tirx.const(8)}
    result = to_tvm(ia.simplify(expr, ranges, assume=[n % 8 == 0, n > 0]), [*ranges, n])
    assert str(result.ty) == dtype
    assert ia.simplify(result) == ia.simplify("i*(n//8) + j")
    for values in itertools.product((1, 2), (0, 7), (8, 24)):
        point = dict(zip((i, j, n), values))
        assert value(result, point) == value(expr, point)


def test_a_pass_proves_and_shortens_its_guards():
    outer, inner, n = variables("blockIdx.x threadIdx.x n")
    ranges = {outer: tirx.ceildiv(n, 8), inner: 8}
    guard = tirx.likely(8 * outer + inner < n)
    assert ia.prove(guard, ranges, assume=n % 8 == 0)
    witness = ia.find_counterexample(guard, ranges, assume=n != 1)
    assert 8 * witness["blockIdx_x"] + witness["threadIdx_x"] >= witness["n"] > 1
    claim = tirx.any(tirx.all(inner >= 0, inner != 3, outer < 2), inner > 6)
    short = to_tvm(ia.simplify(claim, ranges), ranges)
    for values in itertools.product(range(4), range(8)):
        point = dict(zip((outer, inner), values))
        assert value(short, point) == value(claim, point)
    assert to_tvm(ia.simplify(inner < 8, ranges)).value == 1


def test_they_are_read_wherever_an_expression_is():
    i, j, n = variables("i j n")
    expected = ia.Layout("i, j -> i // 4, j * n + i % 4", ["n", 3], where="j <= i")
    outputs = [i // 4, j * n + i % 4]
    assert (
        ia.Layout(
            ia.IndexMap([i, tirx.IterVar((0, 3), j, 0)], outputs), [n, tirx.const(3)], where=j <= i
        )
        == expected
    )
    assert ia.IndexMap(lambda i, j: [i // 4, j * n + i % 4]) == expected.index_map
    assert ia.IndexMap([i], i * n).subs({n: tirx.const(2)}) == ia.IndexMap("i -> 2 * i")
    assert ia.Range(n, 2 * n) == ia.Range("n", "2 * n")
    assert ia.detect_iter_map([i * 4 + j], {i: n, j: 4})


def test_the_type_of_a_result():
    (i,), (n,) = variables("i"), variables("n", "int64")
    tvm.ir.assert_structural_equal(to_tvm("i + 1", [i]), i + 1)
    tvm.ir.assert_structural_equal(to_tvm(i.astype("int64") // 4), i.astype("int64") // 4)
    assert str(to_tvm("i // 4", [i.astype("int64")]).ty) == "int64"
    tvm.ir.assert_structural_equal(to_tvm("i // n", [i, n]), i // n)
    assert [str(to_tvm(3, given).ty) for given in ([], [i])] == ["int64", "int32"]
    assert value(to_tvm("i * 2**40", [i]), {i: 3}) == 3 << 40
    assert value(to_tvm("i * 2**30", [i.astype("int64")]), {i: 8}) == 1 << 33
    theirs = to_tvm("i -> i * n", [i, n])
    assert theirs.initial_indices[0].same_as(i)
    assert value(theirs.final_indices[0], {i: 3, n: 5}) == 15


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda i, j, n: i.astype("int64") * n + j, (70000, 5, 70000)),
        (lambda i, j, n: (i.astype("int64") * 2**20 + j) // 3, (5000, 5, 1)),
        (lambda i, j, n: (i.astype("int64") * n) % 1000, (70000, 5, 70001)),
        (lambda i, j, n: i.astype("int64") * n < j, (2**16, 5, 2**15)),
        (lambda i, j, n: -i.astype("int64"), (-(2**31), 0, 0)),
        (lambda i, j, n: tirx.const(1, "int64") << j, (0, 40, 0)),
        (lambda i, j, n: i < n - j, (2**30, 2**30, 2**31 - 1)),
        (lambda i, j, n: (i - j) * n < 5, (2**16, 2**16 - 1, 2**15)),
    ],
)
def test_a_result_does_not_wrap_where_its_source_did_not(function, point):
    point = dict(zip(variables("i j n"), point))
    ranges = {var: range(min(x, 0), x + 1) for var, x in point.items()}
    expr = function(*point)
    for listed in [ranges, list(point)] if "int64" in str(expr) else [ranges]:
        for result in (to_tvm(expr, listed), to_tvm(ia.simplify(expr, ranges), listed)):
            assert value(result, point) == value(expr, point)


def test_a_result_stays_as_wide_as_its_source():
    i, j, n = variables("i j n")
    narrow, wide = (ia.simplify((x * n * 4 + j) // 4, {i: n, j: 4}) for x in (i, i.astype("int64")))
    assert str(wide) == "i*n"
    assert wide.subs({"i": 3, "n": 5}) == sympy.lambdify(sympy.symbols("i n"), wide)(3, 5) == 15
    types = [str(to_tvm(each + 1, [i, n]).ty) for each in (narrow, wide, narrow)]
    assert types == ["int32", "int64", "int32"]
    assert ia.prove(narrow <= wide, {i: n})
    layout = ia.Layout("a -> a", [n.astype("int64")])
    assert layout.shape == (sympy.Symbol("n"),)


def test_a_map_is_widened_like_an_expression():
    i, n = variables("i n")
    for listed in ([i, n], [i.astype("int64"), n], {i: n}):
        theirs = to_tvm("i -> i * n", listed)
        assert theirs.initial_indices[0].same_as(i)
        assert value(theirs.final_indices[0], {i: 70000, n: 70001}) == 70000 * 70001
    assert str(to_tvm("i -> i + 1", {i: n}).final_indices[0].ty) == "int32"
    shifted = ia.IndexMap.from_func(
        lambda i: [i + 2**30], inverse_index_map=lambda i: [2 * i // 2 - 2**30]
    )
    (back,) = to_tvm(shifted, {i: 8}).inverse_index_map.final_indices
    assert value(back, {i: 2**30 + 5}) == 5


def test_what_a_pass_may_get_wrong():
    i, other, n = variables("i i n")
    for call, message in [
        (lambda: ia.simplify(i - other), "two different TVM variables"),
        (lambda: ia.prove(i < 4, {other: 4}), "two different TVM variables"),
        (lambda: to_tvm("i", [i, other]), "two different TVM variables"),
        (lambda: to_tvm("i", ["i"]), "must be a TVM Var"),
        (lambda: to_tvm("i * i * n", {i: 2**30, n: 2**30}), "may not fit 64 bits"),
        (lambda: to_tvm("i", i), "must be a list"),
        (lambda: ia.Layout("i -> i", n), "must be a list"),
        (lambda: ia.simplify(i, {i + 1: 4}), "an index is"),
        (lambda: ia.simplify(i, {i: 4}, assume=n), "is no condition"),
        (lambda: ia.simplify(i * 0.5), "float32"),
        (lambda: ia.simplify(i, {i: i < 2}), "bool"),
    ]:
        with pytest.raises(ia.IndexAlgError, match=message):
            call()
