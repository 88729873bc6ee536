import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings

import indexalg as ia
from indexalg.layout import analysis_of
from indexalg.testing import layouts

NOT_EQUATIONS = {"inverse", "stuck", "collision", "undecided"}


def explain(text, shape, **options):
    return ia.Layout(text, shape, **options).explain()


def rules(explanation, section):
    return [step.rule for step in explanation.steps if step.section == section]


def check_every_line(layout, sizes=None):
    """Read each step as Python, and try it on every index and every cell."""
    sizes, steps = sizes or {}, layout.explain().steps
    bound = layout.bind(**sizes)
    names = [str(each) for each in layout.index_map.initial_indices]
    cell_names = [str(each) for each in layout.inverse.initial_indices]
    forward = eval(str(layout.index_map), dict(sizes))
    image = {tuple(forward(*x)): x for x in itertools.product(*map(range, bound.shape))}
    claims = [step.result for step in steps if step.rule == "bounds"]
    claims += [
        "({}) == ({})".format(*step.result.split(" = "))
        for step in steps
        if step.section == "inverse"
        and step.rule not in NOT_EQUATIONS
        and "where" not in step.reason
    ]
    parts = [step.result for step in steps if step.section == "padding" and step.rule != "count"]
    holds = compile(" and ".join(claims), "", "eval")
    is_padding = compile(" or ".join(parts) or "False", "", "eval")
    for cell in itertools.product(*map(range, bound.transformed_shape)):
        values = {**sizes, **dict(zip(cell_names, cell))}
        assert eval(is_padding, values) == (cell not in image)
        assert cell not in image or eval(holds, {**values, **dict(zip(names, image[cell]))})


def check_nothing_is_spare(explanation):
    steps = explanation.steps
    assert [step.number for step in steps] == list(range(1, len(steps) + 1))
    assert all(used < step.number for step in steps for used in step.used)
    cited = {used for step in steps for used in step.used}
    assert {s.rule for s in steps if s.number not in cited} <= {
        "digit",
        "shape",
        "inverse",
        "count",
    }


def check_latex(latex):
    blocks = re.fullmatch(r"(\$\$[^$]+\$\$\n?)+", latex) and latex.split("$$")[1::2]
    for block in blocks:
        assert len(block) < 5 * 1024
        assert block.count("{") == block.count("}")
        assert block.count(r"\left") == block.count(r"\right")
        assert "//" not in block and "%" not in block


@settings(max_examples=80)
@given(layouts(max_size=256))
def test_every_line_is_true_and_needed(layout):
    check_every_line(layout)
    check_nothing_is_spare(layout.explain())
    check_latex(layout.explain()._repr_latex_())


@settings(max_examples=25)
@given(layouts(symbolic=True, max_rank=2, max_size=64, max_steps=3))
def test_every_symbolic_line_is_true(layout):
    check_every_line(
        layout, {name: 2 + len(layout.shape) for name in analysis_of(layout).size_names}
    )
    check_nothing_is_spare(layout.explain())


@pytest.mark.parametrize(
    ("text", "shape", "taken"),
    [
        ("i, j -> j, i", [3, 4], []),
        ("i -> i // 32, i % 32", [50], ["join"]),
        ("i, j -> 33 * i + j", [32, 32], ["decode", "decode"]),
        ("i -> 2 * i", [4], ["scale"]),
        ("i, j -> i, i + j", [4, 4], ["subtract"]),
        ("i, j -> i, (i + j) % 8", [8, 8], ["lift"]),
        ("i, j -> i, i ^ j", [8, 8], ["xor"]),
        ("i -> i ^ (i >> 1)", [16], [*["bit"] * 4, *["add bits"] * 3, "bits"]),
        ("i -> i % 3, i % 5", [14], ["remainders", "lift"]),
        ("i -> i, (i + 1) // 8", [4], []),
        ("i, j -> i", [4, 1], ["constant"]),
    ],
)
def test_the_rules_are_the_ones_that_the_map_needs(text, shape, taken):
    layout = ia.Layout(text, shape)
    assert [r for r in rules(layout.explain(), "inverse") if r != "given"] == [*taken, "inverse"]
    assert all(step.reason for step in layout.explain().steps if step.rule in taken)
    assert str(layout.inverse) in str(layout.explain())
    check_every_line(layout)


def sides_of(step, layout):
    """The values of both sides of an equation, each as an array over all indices."""
    indices = list(np.indices(layout.shape).reshape(len(layout.shape), -1))
    names = [*layout.index_map.initial_indices, *layout.inverse.initial_indices]
    values = dict(zip(map(str, names), [*indices, *layout.index_map.map_indices(indices)]))
    return [eval(side, dict(values)) for side in step.result.split(" = ")]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("i -> i ^ (i >> 1)", [16]),
        ("i -> i ^ (i >> 1) ^ (i >> 2) ^ 5", [27]),
        ("i -> (i ^ (i << 1)) % 32", [32]),
        ("i, j -> i ^ (j >> 1), j ^ i % 2 ^ 1 ^ (j >> 2)", [4, 8]),
    ],
)
def test_the_steps_over_gf2_follow_from_those_that_they_cite(text, shape):
    layout = ia.Layout(text, shape)
    steps = layout.explain().steps
    assert {"bit", "add bits", "bits"} <= {step.rule for step in steps}
    check_every_line(layout)
    check_nothing_is_spare(layout.explain())
    for step in steps:
        if step.rule not in ("bit", "add bits", "bits"):
            continue
        cited = [sides_of(steps[number - 1], layout)[0] for number in step.used]
        value = sides_of(step, layout)[0]
        if step.rule == "bit":
            assert any(np.array_equal(value, cited[0] >> place & 1) for place in range(8))
        elif step.rule == "add bits":
            assert len(set(value ^ np.bitwise_xor.reduce(cited))) == 1  # but for a constant
        else:
            assert len(set(zip(*cited))) == len(set(zip(*cited, value)))


@pytest.mark.parametrize(
    ("text", "shape", "reason"),
    [
        ("i -> i // 32, i % 32", [50], "i is at most 49, giving 49//32 = 1"),
        ("i -> i // t, i % t", ["n"], "i is at most n - 1, giving (n - 1)//t"),
        ("i -> i % 4", [3], "a remainder takes all of its 4 values"),
        (
            "i, j -> 33 * i + j",
            [32, 32],
            "at most 1054; the last of 32 strides of 33 is kept whole",
        ),
        ("i -> i + 2", [8], "it starts at 2, but a shape starts at 0"),
        ("i, j -> i ^ j, i", [3, 5], "so it is at most 7"),
        ("i -> i * i", [4], "intervals do not apply"),
        ("i -> i // 4, i % 4", [0], "at an extent of 0"),
        ("i -> 3, i", [4], "it is constant"),
    ],
)
def test_the_shape_has_its_reason(text, shape, reason):
    assert reason in next(s.reason for s in explain(text, shape).steps if s.section == "shape")


def test_each_part_of_the_padding_cites_its_source():
    steps = explain("i, j -> i // 4, i % 4, 2 * j", [6, 3]).steps
    sources = {s.rule: steps[s.used[0] - 1].result for s in steps if s.rule in ("range", "stride")}
    assert sources == {"range": "i = 4*i_outer + i_inner", "stride": "2*j = j_strided"}
    assert steps[-1].result == "so 30 of the 48 cells are padding"


def test_the_bounds_of_a_branch_are_true_as_python():
    steps = explain("i -> i + 3 if i < 2 else i - 2", [5]).steps
    (bounds,) = [step.result for step in steps if step.rule == "bounds"]
    assert [eval(bounds, {"i": i}) for i in (-4, 0, 4, 7)] == [False, True, True, False]


def test_a_halo_is_explained():
    layout = ia.Layout("i -> i + 1", [4], transformed_shape=[6])
    assert "(6,), as asked for; the map needs only (5,)" in str(layout.explain())
    check_every_line(layout)


def test_cases_say_where_they_hold():
    layout = ia.Layout("i -> min(i, 3) + 2 * max(i - 3, 0)", [8])
    assert [s.reason.count("where") for s in layout.explain().steps if s.rule == "restate"] == [
        1,
        1,
    ]
    assert "cases" in rules(layout.explain(), "inverse")


@pytest.mark.parametrize("shape", [[4, 5], [4, "n"]])
def test_a_map_that_is_not_injective_ends_in_its_collision(shape):
    layout = ia.Layout("i, j -> 4 * i + j", shape)
    with pytest.raises(ia.NotInjectiveError) as caught:
        _ = layout.inverse
    last = str(layout.explain()).splitlines()[-1]
    assert "{} and {} both land in".format(*caught.value.witness) in last
    assert all(f"{name} = {value}" in last for name, value in caught.value.sizes.items())
    check_latex(layout.explain()._repr_latex_())


@pytest.mark.slow
def test_an_undecided_map_ends_in_what_is_unknown():
    last = explain("i, j -> j, i * i * i", ["n", 2], transformed_shape=[2, "n * n * n"]).steps[-1]
    assert (last.rule, last.result) == ("undecided", "still unknown: i")


def test_an_undecided_shape_says_so():
    last = explain("i, j -> (i - n) ^ j, j", ["m", 4]).steps[-1]
    assert last.rule == "undecided" and "negative" in last.reason and "\n" not in last.reason


def test_a_map_that_goes_negative_is_refused():
    with pytest.raises(ia.IndexAlgError, match="goes negative"):
        explain("i -> i - 2", [4])


def test_a_supplied_inverse_is_named_as_such():
    for f, g in [
        (lambda i: [2 * i], lambda y: [y // 2]),
        (lambda i: [i**3 % 11], lambda y: [y**7 % 11]),
    ]:
        layout = ia.Layout(ia.IndexMap.from_func(f, inverse_index_map=g), [10])
        assert f"{layout.inverse}, as supplied" in str(layout.explain())
        check_every_line(layout)


def test_an_index_and_a_size_of_one_name_are_kept_apart():
    assert "0 <= n' < n" in str(explain(lambda n: [n // 4, n % 4], ["n"]))


@pytest.mark.slow
def test_a_long_chain_does_not_blow_up():
    chain = ia.IndexMap.parse("i, j -> i, j")
    for _ in range(40):
        chain = chain.then("a, b -> b, (a + b) % 8")
    layout = ia.Layout(chain, [8, 8])
    assert len(str(layout.explain())) < 200_000
    assert len(layout._repr_latex_()) < 10_000
    assert len(layout.explain()._repr_latex_()) < 100_000


def test_a_layout_displays_its_shapes_and_assumptions():
    shown = ia.Layout("i -> i // 4, i % 4", ["n"], assume="n >= 8")._repr_latex_()
    assert (
        r"\left(n\right) \to \left(\left\lfloor \frac{n + 3}{4} \right\rfloor,\ 4\right)" in shown
    )
    assert r"n \ge 8" in shown


def test_a_layout_without_a_shape_still_displays():
    shown = ia.Layout("i -> i - 2", [4])._repr_latex_()
    assert "i - 2" in shown and r"\to" not in shown
