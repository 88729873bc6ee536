"""The loops of a layout are run, and compared with its indices sorted by their cells."""

import re

import numpy as np
import pytest

import indexalg as ia
from tests.nests.schedules import FUNCTIONS, Case, random_schedule

STARTS = ia.table("starts", shape=["B + 1"], below="T + 1", increasing=True)
SHIFTS, COUNTS = ia.table("shifts", shape=["B"], below=4), ia.table("counts", shape=["B"])
RUBBISH = {"B": 3, "n": 2, "shifts": np.int32([1000, 1, -5]), "counts": np.int32([0, 2, 0])}
IRREGULAR = [
    Case("i, j -> i * (i + 1) // 2 + j", ("n", "n"), {"where": "j <= i"}, ({"n": 1}, {"n": 6})),
    Case("i, j -> i + j*(2*n - j - 1) // 2", ("n", "n"), {"where": "j <= i"}, ({"n": 1}, {"n": 5})),
    Case("i, j -> (i + j)*(i + j + 1) // 2 + j", (4, 4), {"where": "i + j < 4"}),
    Case("b, t -> (4, 0, 1)[b] + t", (3, 3), {"where": "t < (2, 1, 3)[b]"}),
    Case("i -> i // 4, (0, 2, 1, 3)[i % 4]", ("n",), {}, ({"n": 1}, {"n": 10})),
    Case("i, j -> i, j ^ i % 4", (5, 6)),
    Case("i -> i // 2 if i % 2 == 0 else n - 1 - i // 2", ("n",), {}, ({"n": 1}, {"n": 7})),
    Case("n, c -> c // 16, 16*n + c % 16", (2, 30)),
    Case("i, j -> i + 1, j + 1", (2, 3), {"transformed_shape": (4, 5)}),
    Case("i, j -> j, i", ("n", "m"), {"where": "n > m"}, ({"n": 3, "m": 2}, {"n": 2, "m": 2})),
    Case("i, j -> i", ("n", "n"), {"where": "i == j"}, ({"n": 4},)),
    Case("i -> i // 4, i % 4", ("n",), {"assume": "n >= 0"}, ({"n": 0}, {"n": 5})),
    Case("i -> i // 4, i % 4", (6,), {"where": "i > 9"}),
    Case(
        "b, t -> b, shifts[b] + t",
        ("B", "n"),
        {"where": "t < counts[b]", "assume": [SHIFTS, COUNTS]},
        (RUBBISH,),
    ),
    Case(
        "i, j -> j // 4, 4*i + j % 4",
        ("n", "m"),
        {"where": "j <= i"},
        ({"n": 3, "m": 6}, {"n": 9, "m": 7}),
    ),
    Case(
        "b, i -> i",
        ("B", "T"),
        {"where": "starts[b] <= i < starts[b + 1]", "transformed_shape": ["T"], "assume": [STARTS]},
        ({"B": 3, "T": 9, "starts": np.int32([1, 4, 4, 8])},),
    ),
    Case(
        "b, t -> starts[b] - starts[0] + t",
        ("B", "L"),
        {"where": "t < starts[b + 1] - starts[b]", "transformed_shape": ["T"], "assume": [STARTS]},
        ({"B": 3, "L": 4, "T": 9, "starts": np.int32([1, 4, 4, 8])},),
    ),
    Case(
        "s, k -> s*K // S + k",
        ("S", "(K + S - 1) // S"),
        {"where": "k < (s + 1)*K // S - s*K // S", "transformed_shape": ["K"]},
        ({"S": 4, "K": 10}, {"S": 5, "K": 2}),
    ),
    Case(
        "b, t -> b, t",
        ("B", "n"),
        {"where": "t < (counts[b] if counts[b] >= 0 else n)", "assume": [COUNTS]},
        ({"B": 3, "n": 3, "counts": np.int32([1, -1, 0])},),
    ),
    Case(
        "b, t -> b, t",
        ("B", "n"),
        {"where": "counts[b] >= 0 and t % (counts[b] + 1) == 0", "assume": [COUNTS]},
        ({"B": 3, "n": 3, "counts": np.int32([1, -1, 0])},),
    ),
    Case("i, j -> ld*i + j", ("m", "n"), {"assume": "ld >= n"}, ({"m": 3, "n": 2, "ld": 5},)),
    Case(
        "b, t -> starts[b + 1] - 1 - t",
        ("B", "L"),
        {"where": "t < starts[b + 1] - starts[b]", "transformed_shape": ["T"], "assume": [STARTS]},
        ({"B": 3, "L": 3, "T": 9, "starts": np.array([1, 4, 4, 8], "int32")},),
    ),
    Case(
        "b, t -> starts[b] + t",
        ("B", "L"),
        {"where": "t < starts[b + 1] - starts[b]", "transformed_shape": ["T"], "assume": [STARTS]},
        ({"B": 3, "L": 4, "T": 9, "starts": np.array([1, 4, 4, 8], "int32")},),
    ),
]


def calls_of(source, values):
    calls = []
    own = {"body": lambda *x: calls.append((x, None)), "pad": lambda *y: calls.append((None, y))}
    exec(source, {**FUNCTIONS, **values, **own})
    return calls


def check(case, padding, split):
    source = str(case.layout().loops(padding=padding, split=split))
    for values in case.bindings:
        wanted = [(x, cell if x is None else None) for x, cell in case.visits(values, padding)]
        assert calls_of(source, values) == wanted, (case, values, source)
    return source


@pytest.mark.slow
@pytest.mark.parametrize(("padding", "split"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_random_schedules_visit_their_cells_in_order(padding, split):
    cases = [random_schedule(f"{padding} {split} {seed}") for seed in range(40)]
    sources = [check(case, padding, split) for case in cases]
    if not padding:
        affine = [s for c, s in zip(cases, sources) if not re.search("or|!=", str(c.options))]
        assert sum("if " not in source for source in affine) >= 0.8 * len(affine)


@pytest.mark.parametrize("case", IRREGULAR, ids=lambda case: case.text)
@pytest.mark.parametrize("option", [False, True])
def test_irregular_layouts_visit_their_cells_in_order(case, option):
    check(case, option, option)


def text_of(*arguments, padding=False, split=False, **options):
    return str(ia.Layout(*arguments, **options).loops(padding=padding, split=split)).splitlines()


def test_a_tiled_triangle_reads_as_a_person_would_write_it():
    assert text_of("i, j -> i // 8, j, i % 8", ("n", "n"), where="j <= i") == [
        "for i_outer in range((n + 7)//8):",
        "    for j in range(min(8*i_outer + 8, n)):",
        "        for i_inner in range(max(j - 8*i_outer, 0), min(n - 8*i_outer, 8)):",
        "            body(8*i_outer + i_inner, j)",
    ]


def test_rows_that_lie_end_to_end_are_walked_in_turn():
    assert text_of("i, j -> j*(j + 1) // 2 + i", ("n", "n"), where="i <= j") == [
        "for j in range(n):",
        "    for i in range(j + 1):",
        "        body(i, j)",
    ]
    assert str(IRREGULAR[-1].layout().loops()).splitlines() == [
        "for b in range(B):",
        "    for t in range(min(starts[b + 1] - starts[b], L)):",
        "        body(b, t)",
    ]


def test_no_loop_searches_a_table_that_may_hold_rubbish():
    batch = IRREGULAR[-1]
    live = ia.Layout(
        batch.text, batch.shape, **batch.options | {"where": ["b < k", batch.options["where"]]}
    )
    values = {"B": 3, "L": 3, "k": 1, "T": 3, "starts": [0, 2, 0, 0]}
    assert calls_of(str(live.loops()), values) == [((0, 0), None), ((0, 1), None)]
    with pytest.raises(ia.UndecidedError, match="would search starts"):
        live.loops(padding=True)


def test_indices_that_meet_the_cells_in_order_need_no_inverse():
    cubes = ia.Layout("i -> i*i*i", ["n"]).loops()
    assert str(cubes).splitlines() == ["for i in range(n):", "    body(i)"]
    assert "i_mapped = i*i*i;" in ia.emit(cubes, "c", body="f(i_mapped);")


def test_a_union_of_many_intervals():
    where = " or ".join(f"{10 * k} <= i < {10 * k + 4}" for k in range(24))
    check(
        Case("i -> i", ("n",), {"where": where, "transformed_shape": ["n"]}, ({"n": 300},)),
        False,
        False,
    )


def test_a_size_in_an_offset_may_be_negative():
    bindings = {"n": 4, "o": -2}, {"n": 3, "o": 2}
    check(Case("i -> i + abs(o)", ("n",), {"where": "i >= o"}, bindings), False, False)


def test_rows_with_a_pitch_are_walked_in_turn():
    pitched = "i, j -> ld*i + j", ("m", "n")
    wanted = ["for i in range(m):", "    for j in range(n):", "        body(i, j)"]
    assert text_of(*pitched, assume="ld >= n") == wanted
    assert text_of(*pitched, assume="ld >= n", padding=True)[0].endswith("in range(m):")


def test_a_congruence_is_a_step():
    lines = text_of("i, j -> i, j", ("n", "m"), where="(i + j) % 2 == 0")
    assert lines[1] == "    for j in range(i % 2, m, 2):"


def test_a_block_causal_mask_is_a_bound():
    assert text_of("i, j -> j, i", ("n", "n"), where="j // 4 <= i // 4") == [
        "for j in range(n):",
        "    for i in range(4*(j//4), n):",
        "        body(i, j)",
    ]


def test_a_guard_stands_as_far_out_as_it_can():
    lines = text_of("i, j -> i, j", ("n", "m"), where="i != 3")
    assert lines[1:3] == ["    if i != 3:", "        for j in range(m):"]


@pytest.mark.parametrize("tile", [4, "t"])
@pytest.mark.parametrize("padding", [False, True])
def test_whole_tiles_have_loops_of_one_length(tile, padding):
    text = f"i, j -> i // {tile}, j // 8, i % {tile}, j % 8"
    assert text_of(text, ("n", "m"), padding=padding, split=True)[:4] == [
        f"for i_outer in range(n//{tile}):",
        "    for j_outer in range(m//8):",
        f"        for i_inner in range({tile}):",
        "            for j_inner in range(8):",
    ]


def test_a_narrow_band_runs_no_empty_loop():
    layout = ia.Layout("i, j -> j % 8, i, j // 8", (64, 64), where="0 <= i - j <= 1")
    lengths = []

    def counted(*ends):
        lengths.append(len(range(*ends)))
        return range(*ends)

    assert len(calls_of(str(layout.loops()), {"range": counted})) == 127
    assert min(lengths) > 0


@pytest.mark.parametrize("name", ["range", "min", "body", "pad", "i_outer", "t0"])
def test_a_size_or_an_index_may_have_any_name(name):
    calls = []
    own = dict.fromkeys(["body", "body_2"], calls.append) | {"pad": max, "pad_2": max}
    exec(str(ia.Layout("i -> i // 4, i % 4", [name]).loops(padding=True)), own | {name: 6})
    exec(str(ia.Layout(f"{name} -> {name}", [2]).loops()), own)
    assert calls == [0, 1, 2, 3, 4, 5, 0, 1]


def test_loops_display_as_code():
    loops = ia.Layout("i -> i", [3]).loops()
    assert loops._repr_markdown_() == "```python\nfor i in range(3):\n    body(i)\n```"
    assert repr(loops) == str(loops)


def test_bad_input_is_refused():
    with pytest.raises(ia.NotInjectiveError) as refusal:
        ia.Layout("i, j -> i + j", (3, 3)).loops()
    assert len({sum(index) for index in refusal.value.witness}) == 1
    with pytest.raises(ia.IndexAlgError, match="padding is True or False"):
        ia.Layout("i -> i", [3]).loops(padding="no")
