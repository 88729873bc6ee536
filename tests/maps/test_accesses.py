"""Footprints, overlaps and races against enumeration."""

import itertools
import random

import numpy as np
import pytest
import sympy

import indexalg as ia


def _cells(text, shape, where, sizes):
    """The cell of each stored index, in plain Python."""
    names, outputs = text.split("->")
    cell = eval(f"lambda {names}: ({outputs},)", dict(sizes))
    is_stored = eval(f"lambda {names}: {where or True}", dict(sizes))
    box = itertools.product(*[range(eval(str(extent), dict(sizes))) for extent in shape])
    return {point: cell(*point) for point in box if is_stored(*point)}


def _random_access(rng):
    def term():
        a, b = rng.sample("ijk", 2)
        x = rng.choice([a, f"({a} + {rng.choice([1, 2, 3, 5])}*{b})", f"(9 - {a} + {b})"])
        return rng.choice([x, x, f"{x} // 3", f"{x} % 4", f"({x} ^ {b})", f"min({x}, 4)"])

    def output():
        return " + ".join(
            f"{rng.choice([1, 2, 7, 40])}*({term()})" for _ in range(rng.randint(1, 2))
        )

    text = f"i, j, k -> {output()}, {rng.choice(['0', output()])}"
    where = rng.choice([None, None, "j <= i", "(i + k) % 3 != 0", "k > 4"])
    return text, [rng.randint(1, 7) for _ in range(3)], where


def test_static_accesses_agree_with_enumeration():
    rng, before = random.Random(0), None
    for _ in range(120):
        text, shape, where = _random_access(rng)
        layout, cells = ia.Layout(text, shape, where=where), _cells(text, shape, where, {})
        assert layout.footprint == len(set(cells.values())), layout
        axes = rng.sample(range(3), rng.randint(0, 3))
        owned = {(cell, *[point[k] for k in axes]) for point, cell in cells.items()}
        race = layout.find_race(["ijk"[k] for k in axes])
        assert (race is None) == (len(owned) == len(set(cells.values()))), layout
        if race is not None:
            assert cells[race.first] == cells[race.second] == race.cell
            assert any(race.first[k] != race.second[k] for k in axes)
        if before is not None:
            overlap = layout.find_overlap(before[0])
            assert (overlap is None) == set(cells.values()).isdisjoint(before[1].values())
            assert overlap is None or cells[overlap.first] == before[1][overlap.second]
        before = layout, cells


@pytest.mark.parametrize(
    ("text", "shape", "where", "assume"),
    [
        ("y, x, a, b -> y + a, x + b", ("m", "n", 3, 3), None, ()),
        ("y, x, a, b -> (n + 2)*(y + a) + x + b", ("m", "n", 3, 3), None, ()),
        ("y, x, a, b -> p*(2*y + a) + 2*x + b", ("m", "n", 3, 3), None, ["p >= 2*n + 1"]),
        ("x, k -> s*x + k", ("n", "w"), None, ["s >= 1"]),
        ("x, k -> x + 2*k", ("n", 3), None, ()),
        ("x, k -> 2*x + 3*k", ("n", 3), None, ()),
        ("x, k -> 4*x - 6*k + 6*w", ("n", "w"), None, ()),
        ("i, j -> s*i, t*j", ("m", "n"), None, ["s >= 0", "t >= 0"]),
        ("x, k -> x - k + w", ("n", "w"), None, ()),
        ("x, k -> x + k - 1", ("n", 3), "0 <= x + k - 1 < n", ()),
        ("x, k -> (x + k) // 8, (x + k) % 8", ("n", "w"), None, ()),
        ("h, d -> h // 4, d", ("n", "m"), None, ()),
        ("h, d -> h // g, d", ("n", "m"), None, ()),
        ("i -> i % 8", ("n",), None, ()),
        ("i -> i % t", ("n",), None, ()),
        ("i -> i // B % P", ("n",), None, ()),
        ("i -> i // B", ("n",), "i // B % P == r", ["0 <= r < P"]),
        ("i, j -> i", ("n", "n"), "j < i", ()),
        ("i, j -> j, i", ("n", "n"), "j <= i", ()),
        ("i, j -> ld*i + j", ("m", "n"), None, ["ld >= 0"]),
        ("i, j -> 0", ("m", "n"), None, ["m >= 0"]),
        ("i -> 2*i // 3", ("n",), None, ()),
        ("i -> min(i, 3)", ("n",), None, ()),
        ("y, x, k -> p*y + 2*x + 3*k", ("m", "n", 3), None, ["p >= 2*n + 6"]),
    ],
)
def test_a_footprint_holds_at_every_size(text, shape, where, assume):
    layout = ia.Layout(text, shape, where=where, assume=assume)
    formula = str(layout.footprint)
    for values in itertools.product([0, 1, 2, 3, 5, 11], repeat=len(layout.sizes)):
        sizes = dict(zip(layout.sizes, values))
        if all(eval(each, dict(sizes)) for each in layout.assumptions):
            wanted = len(set(_cells(text, shape, where, sizes).values()))
            assert eval(formula, dict(sizes)) == wanted, (formula, sizes)


def test_a_size_in_a_factor_may_be_negative():
    layout = ia.Layout("i -> i*(K + P) // K", ["S"])
    assert layout.is_injective is False
    assert ia.Layout(layout, ["S"], assume="P >= 0").is_injective is True


def test_an_array_may_be_empty_where_no_divisor_is_then_zero():
    assert ia.Layout("i -> i // max(n, 1), i % max(n, 1)", ["n"]).bind(n=0).footprint == 0
    with pytest.raises(ia.IndexAlgError, match="n >= 1"):
        ia.Layout("i -> i // n, i % n", ["n"]).bind(n=0)


def test_a_vast_footprint_is_not_listed():
    n = 10**6
    assert ia.Layout("y, x, a, b -> y + a, x + b", (n, n, 3, 3)).footprint == (n + 2) ** 2
    pitch = 3 * n
    tile = ia.Layout.from_strides((n, n, 3, 3), (2 * pitch, 2, pitch, 1))
    assert tile.footprint == (2 * n + 1) ** 2
    assert ia.Layout("y, x, k -> y, 2*x + 3*k", (n, n, 3)).footprint == n * (2 * n + 3)


def test_the_parts_of_one_buffer_are_apart_at_every_size():
    for shape in [("T", 3, "H", "D"), (4096, 3, 32, 128)]:
        t, _, h, d = shape
        strides = (f"3*{h}*{d}", f"{h}*{d}", d, 1)
        qkv = ia.Layout.from_strides(shape, strides)
        for a, b in itertools.combinations(range(3), 2):
            assert qkv[:, a].find_overlap(qkv[:, b].transpose(1, 0, 2)) is None
        assert qkv[:, :2].find_overlap(qkv[:, 1:]).first[1] == 1
        assert qkv[:, 1].footprint == sympy.sympify(f"{t}*{h}*{d}")


def test_parts_that_take_turns_within_each_head_are_apart():
    qkv = ia.Layout("b, t, h, p, d -> (((b*T + t)*H + h)*3 + p)*D + d", ("B", "T", "H", 3, "D"))
    assert qkv[..., 0, :].find_overlap(qkv[..., 2, :]) is None


def test_a_symbolic_witness_is_real():
    rows = ia.Layout.from_strides(("m", "n"), ("ld", 1))
    race = rows.find_race("i0")
    assert race.first[0] != race.second[0]
    assert rows.bind(**race.sizes)(*race.first) == rows.bind(**race.sizes)(*race.second)
    assert ia.Layout.from_strides(("m", "n"), ("ld", 1), assume="ld >= n").find_race(0) is None
    left, right = (ia.Layout.from_strides(("m", 8), (16, 1), at) for at in (0, "at"))
    overlap = left.find_overlap(right)
    assert left(*overlap.first) == right.bind(**overlap.sizes)(*overlap.second)


def test_large_swizzles_and_windows():
    tile = ia.Layout("i, j -> 64*i + (j ^ i % 8 * 8)", (2**14, 64))
    assert tile[:, :32].find_overlap(tile[:, 32:]) is None
    assert tile[::2].find_overlap(tile[6::3]) is not None
    scatter = ia.Layout("b, x, k -> b, 2*x + k", ("B", "n", 3))
    assert scatter.find_race("b") is None
    assert scatter.find_race("x") is not None
    assert scatter[..., :2].find_race("x, k") is None


def test_bad_arguments():
    layout = ia.Layout("i, j -> i, j", (4, 4))
    with pytest.raises(ia.IndexAlgError, match="the indices are: i, j"):
        layout.find_race("k")
    with pytest.raises(np.exceptions.AxisError):
        layout.find_race([2])
    for other in (np.zeros(4), ia.Layout("i -> i", [4]), ia.Layout("i -> 0, i", [4], bits=4)):
        with pytest.raises(ia.IndexAlgError):
            layout.find_overlap(other)
    small, large = (ia.Layout("i -> i", ["n"], assume=each) for each in ("n < 4", "n > 4"))
    with pytest.raises(ia.IndexAlgError, match="no sizes"):
        small.find_overlap(large)


def test_pages_that_come_at_run_time():
    for distinct in (True, False):
        pages = ia.table("pages", shape=(2, 3), below=6, distinct=distinct)
        cache = ia.Layout("b, t -> pages[b, t // 4], t % 4", (2, 12), assume=[pages])
        overlap = cache[0].find_overlap(cache[1])
        assert (overlap is None) == (cache.find_race("b") is None) == distinct
    bound = cache.bind(**overlap.sizes)
    assert bound(0, *overlap.first) == bound(1, *overlap.second)


def test_a_constant_just_past_63_bits_is_not_rounded():
    text = "i, j -> (2**62 + 500, 2**62 + 102950)[i] + j"
    rows = ia.Layout(text, [2, 102500], where="j < 2**63 + 5")
    assert rows(0, 102450) == rows(1, 0)
    assert (rows.is_injective, rows.footprint) == (False, 204950)
    assert ia.Layout("i -> 2**63", [1]).find_overlap(ia.Layout("i -> 2**63 - 1", [1])) is None
    assert ia.Layout("i -> i + 2**62", [4]).find_overlap(ia.Layout("i -> 2**63 + 5", [4])) is None
    halves = ia.Layout("i, j -> (i + j) // 700 * 2**62 + 2**62 + 1, j", [600, 600])
    regions = halves.image((slice(0, 600),) * 2)
    assert {first.start for first, _ in regions} == {2**62 + 1, 2**63 + 1}


def test_a_footprint_has_a_value_where_a_divisor_is_zero():
    footprint = ia.Layout("i, j -> i, j", ["m", "n"], where="n*i < 40", assume="n >= 0").footprint
    for n in (0, 1, 15, 50):
        assert footprint.subs({"n": n, "m": 3}) == n * sum(n * i < 40 for i in range(3))


@pytest.mark.slow
def test_a_vast_box_with_a_rare_condition_is_not_listed():
    sparse = ia.Layout("i -> (i*i*i ^ i >> 3) % 1000003", [2**40], where="i*i % 1000000007 == 2")
    with pytest.raises(ia.UndecidedError):
        _ = sparse.is_injective
