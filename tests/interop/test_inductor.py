"""The hook in Inductor: single indices against enumeration, and graphs against eager."""

import itertools
import math
import threading

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.decorators import mark_unbacked
from torch._dynamo.source import ConstantSource
from torch._dynamo.utils import counters
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.utils import fresh_cache, run_and_get_code, sympy_index_symbol
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.functions import FloorDiv, Mod, ModularIndexing, TruncToInt, Where

import indexalg as ia
from indexalg.interop import inductor

i, j = map(sympy_index_symbol, ["x0", "x1"])


def sizes(*hints):
    """A new `ShapeEnv`, and a dynamic size of it for each value that a first call gives."""
    env = ShapeEnv()
    sources = [ConstantSource(f"size{k}") for k in range(len(hints))]
    return env, *[env.create_symbol(h, s, DimDynamic.DYNAMIC) for h, s in zip(hints, sources)]


def guard(env, *claims):
    assert all(env.evaluate_expr(claim) for claim in claims)


def both(env, expr, ranges):
    """Inductor's own result, and that with the hook."""
    stock = SizeVarAllocator(env).simplify_with_ranges(expr, ranges)
    with inductor():
        return stock, SizeVarAllocator(env).simplify_with_ranges(expr, ranges)


def value(expr, at):
    """As a kernel computes it, whose `ModularIndexing` is wrong below 0."""
    if expr.is_Atom:
        return at[expr] if expr.is_Symbol else int(expr)
    args = [value(arg, at) for arg in expr.args]
    match type(expr).__name__, *args:
        case "ModularIndexing", x, divisor, modulus:
            assert x >= 0
            return x // divisor % modulus
        case "FloorDiv", x, divisor:
            return x // divisor
        case "Mod" | "PythonMod", x, modulus:
            return x % modulus
    return {"Add": sum, "Mul": math.prod, "Pow": lambda a: pow(*a)}[type(expr).__name__](args)


def assert_equal(result, expr, ranges, bound):
    extents = [range(value(sympy.S(extent), bound)) for extent in ranges.values()]
    for point in itertools.product(*extents):
        at = bound | dict(zip(ranges, point))
        assert value(result, at) == value(expr, at)


def count(expr):
    return len(expr.atoms(FloorDiv, ModularIndexing))


def windows(h):
    """Rows into windows of 7, and back."""
    return 7 * ModularIndexing(i, 7, FloorDiv(h, 7)) + ModularIndexing(i, 1, 7)


def test_a_hint_is_not_assumed():
    env, h = sizes(28)
    _, ours = both(env, windows(h), {i: h})
    for rows in (7, 10, 28, 30):
        assert_equal(ours, windows(h), {i: h}, {h: rows})
    assert not env.guards


@pytest.mark.parametrize("in_halves", [False, True])
def test_a_guard_is_assumed(in_halves):
    env, h = sizes(28)
    count_of = FloorDiv(h, 7)
    halves = sympy.Eq(Mod(h, count_of), 0), sympy.Eq(FloorDiv(h, count_of), 7)
    guard(env, *(halves if in_halves else [sympy.Eq(Mod(h, 7), 0)]))
    stock, ours = both(env, windows(h), {i: h})
    assert ours == i != stock


def test_half_a_guard_is_not_enough():
    env, h = sizes(28)
    guard(env, sympy.Eq(Mod(h, FloorDiv(h, 7)), 0))
    assert_equal(both(env, windows(h), {i: h})[1], windows(h), {i: h}, {h: 16})


def test_a_size_that_depends_on_data_may_be_0():
    env, n = sizes(5)
    u = env.create_unbacked_symint().node.expr
    env.constrain_symbol_range(u, 0, 100)
    expr, ranges = ModularIndexing(ModularIndexing(i, 1, n + u) + 1, 1, n + u), {i: n + 1}
    stock, ours = both(env, expr, ranges)
    assert count(ours) < count(stock)
    for rest in range(3):
        assert_equal(ours, expr, ranges, {n: 4, u: rest})


def test_a_divisor_of_the_index_is_not_0():
    env, n, m = sizes(12, 3)
    expr = ModularIndexing(ModularIndexing(i, 1, FloorDiv(n, m)) + 1, 1, FloorDiv(n, m))
    stock, ours = both(env, expr, {i: n})
    assert count(ours) < count(stock)
    for bound in [(2, 2), (7, 3), (12, 2)]:
        assert_equal(ours, expr, {i: n}, dict(zip((n, m), bound)))


def test_an_upsampled_index_gains_no_quotient_by_a_size():
    env, w, h, c = sizes(12, 5, 7)
    image = ModularIndexing(i, 1, 4 * w * h)
    row = ModularIndexing(ModularIndexing(image, 2 * w, 2 * h), 2, h)
    column = ModularIndexing(ModularIndexing(image, 1, 2 * w), 2, w)
    expr = w * h * (c * FloorDiv(i, 4 * w * h) + j) + w * row + column
    ranges = {i: 12 * w * h, j: c}
    stock, ours = both(env, expr, ranges)
    assert count(ours) < count(stock)
    assert sum(not each.args[1].is_Integer for each in ours.atoms(FloorDiv)) == 2
    assert_equal(ours, expr, ranges, {w: 3, h: 2, c: 2})


@settings(max_examples=12)
@given(st.data())
def test_a_chain_of_views_keeps_its_values(data):
    env, a, b = sizes(12, 5)
    guard(env, sympy.Eq(Mod(a, 2), 0))
    factors, ranges = [FloorDiv(a, 2), sympy.S(2), b], {i: a, j: b}
    expr = b * i + j
    for _ in range(data.draw(st.integers(1, 2))):
        shape, place, digits = data.draw(st.permutations(factors)), 1, []
        for extent in shape:
            digit = ModularIndexing(expr, place, extent)
            moved = [digit, extent - 1 - digit, ModularIndexing(digit + 1, 1, extent)]
            digits.append((data.draw(st.sampled_from(moved)), extent))
            place *= extent
        expr = 0
        for digit, extent in data.draw(st.permutations(digits)):
            expr = expr * extent + digit
    ours = both(env, expr, ranges)[1]
    assert not ours.has(Where)
    for bound in [(2, 2), (4, 3), (6, 2)]:
        assert_equal(ours, expr, ranges, dict(zip((a, b), bound)))


def test_strides_show():
    env, n = sizes(5)
    _, ours = both(env, 2 * ModularIndexing(i, 1, n) + ModularIndexing(i, n, 2), {i: 2 * n})
    assert ours == 2 * ModularIndexing(i, 1, n) + FloorDiv(i, n)


def test_what_cannot_be_improved_stays_inductors():
    env, n = sizes(5)
    twice = ModularIndexing(ModularIndexing(i, 1, n), 1, n)
    scale = sympy.Symbol("scale", real=True)
    assert count(both(env, twice, {i: 3 * n})[1]) == 1
    for expr in [
        ModularIndexing(i, 2, n),
        twice * scale,
        twice + TruncToInt(scale),
        Where(i < n, twice, 0),
        n >= 4,
    ]:
        stock, ours = both(env, expr, {i: 3 * n})
        assert ours == stock


def test_no_static_index_passes_32_bits():
    for rows, is_changed in [(10, True), (10**6, False)]:
        expr = ModularIndexing(ModularIndexing(i, 1, 7) + 1, 1, 7) + j * rows
        stock, ours = both(ShapeEnv(), expr, {i: 50, j: rows})
        assert (ours != stock) == is_changed


def test_the_effort_is_bounded(monkeypatch):
    env, h = sizes(28)
    guard(env, sympy.Eq(Mod(h, 7), 0))
    monkeypatch.setattr("indexalg.interop.torch_nodes.MAX_INDUCTOR_WORK", 50)
    stock, ours = both(env, windows(h), {i: h})
    assert ours == stock != i


def state():
    return vars(SizeVarAllocator)["_simplify_with_ranges"], torch.compiler.config.cache_key_tag


def test_it_nests_and_leaves_torch_as_it_was():
    with torch.compiler.config.patch(cache_key_tag="mine"):
        before = state()
        with pytest.raises(KeyError), inductor():
            inside = state()
            with inductor():
                assert state() == inside
            assert state() == inside
            assert inside[0] is not before[0] and inside[1].startswith("mine+indexalg")
            raise KeyError
        assert state() == before


def test_blocks_of_two_threads_may_overlap():
    env, h = sizes(28)
    guard(env, sympy.Eq(Mod(h, 7), 0))
    before, has_entered, may_go_on, results = state(), threading.Event(), threading.Event(), []

    def other():
        with inductor():
            has_entered.set()
            may_go_on.wait(60)
            results.append(SizeVarAllocator(env).simplify_with_ranges(windows(h), {i: h}))

    thread = threading.Thread(target=other)
    with inductor():
        thread.start()
        has_entered.wait(60)
    results.append(SizeVarAllocator(env).simplify_with_ranges(windows(h), {i: h}))
    may_go_on.set()
    thread.join()
    assert [each == i for each in results] == [False, True]
    assert state() == before


@pytest.mark.parametrize("other", [None, lambda self, expr: expr])
def test_an_unknown_torch_is_refused(monkeypatch, other):
    monkeypatch.delattr(SizeVarAllocator, "_simplify_with_ranges")
    if other:
        monkeypatch.setattr(SizeVarAllocator, "_simplify_with_ranges", other, raising=False)
    with pytest.raises(ia.IndexAlgError, match="does not know the inside of PyTorch"), inductor():
        pass


def interleaved(x):
    rows, n = x.shape
    y = x.view(rows, n // 2, 2).transpose(1, 2).reshape(rows, n).relu()
    return y.view(rows, 2, n // 2).transpose(1, 2).reshape(rows, n) + x


def repeated(x):
    return x.repeat_interleave(2, 1).mT.flatten(1) * 2


def assert_as_in_eager(compiled, block, shapes):
    for shape in shapes:
        x = torch.randn(shape)
        assert torch.equal(compiled(x), block(x))


def test_one_graph_serves_every_size_down_to_1():
    torch.compiler.reset()
    compiled, x = torch.compile(repeated, dynamic=True, fullgraph=True), torch.randn(2, 3, 8)
    mark_unbacked(x, 0)  # or torch would compile again for a batch of 1
    with inductor():
        assert torch.equal(compiled(x), repeated(x))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_as_in_eager(compiled, repeated, [(3, 5, 12), (1, 2, 7), (0, 4, 6)])


def test_a_kernel_loses_its_divisions_and_has_its_own_entry_in_the_caches():
    def remainders():
        torch.compiler.reset()
        return "".join(run_and_get_code(compiled, torch.randn(3, 8))[1]).count(") % ")

    compiled = torch.compile(interleaved, dynamic=True)
    with fresh_cache():
        stock = remainders()
        with inductor():
            assert stock > remainders() == 0
            assert_as_in_eager(compiled, interleaved, [(3, 8), (5, 12), (2, 38), (1, 6)])
        hits = counters["inductor"]["fxgraph_cache_hit"]
        assert remainders() == stock
        assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1
