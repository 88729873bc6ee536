"""Layout strings, against TVM and against numpy's reshape and transpose."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.cli import main
from indexalg.interop import from_layout_strings


@st.composite
def spellings(draw, axes, most_blocks):
    """The dimensions of a layout in order, each as an axis and a block size or `None`."""
    sizes = st.lists(st.sampled_from([1, 2, 3, 4]), max_size=most_blocks)
    blocks = [(axis, block) for axis in axes for block in draw(sizes)]
    return draw(st.permutations([(axis, None) for axis in axes] + blocks))


def in_tvm(dimensions):
    return "".join(f"{block}{axis}" if block else axis.upper() for axis, block in dimensions)


def in_onednn(dimensions):
    blocked = {axis for axis, block in dimensions if block}
    return "".join(
        f"{block}{axis}" if block else axis.upper() if axis in blocked else axis
        for axis, block in dimensions
    )


def arranged(array, axes, dimensions):
    """`array`, whose extents are whole blocks, laid out by numpy."""
    order, shape = [], []
    for axis, extent in zip(axes, array.shape):
        own = sorted(
            (k for k, each in enumerate(dimensions) if each[0] == axis),
            key=lambda k: dimensions[k][1] is not None,
        )
        blocks = [dimensions[k][1] for k in own[1:]]
        order += own
        shape += [extent // math.prod(blocks), *blocks]
    return array.reshape(shape).transpose(np.argsort(order))


@given(spellings("nchw", 1), spellings("nchw", 1), st.data())
def test_agrees_with_tvm(source, target, data):
    from tvm import s_tir

    ours = from_layout_strings(in_tvm(source), in_tvm(target))
    theirs = s_tir.sbijective_layout(in_tvm(source), in_tvm(target))
    shape = [block or data.draw(st.integers(1, 9)) for _, block in source]
    point = [data.draw(st.integers(0, extent - 1)) for extent in shape]
    assert ours.map_shape(shape) == tuple(map(int, theirs.forward_shape(shape)))
    assert ours.map_indices(point) == tuple(map(int, theirs.forward_index(point)))


@given(spellings("oi", 2), spellings("oi", 2))
def test_agrees_with_numpy_in_both_spellings(source, target):
    shape = [2 * math.prod(b or 1 for a, b in source + target if a == axis) for axis in "oi"]
    array = np.arange(math.prod(shape)).reshape(shape)
    before, after = arranged(array, "oi", source), arranged(array, "oi", target)
    ours = from_layout_strings(in_tvm(source), in_tvm(target))
    assert ours.map_shape(before.shape) == after.shape
    assert np.array_equal(after[ours.map_indices(list(np.indices(before.shape)))], before)
    assert from_layout_strings(in_onednn(source), in_onednn(target)) == ours


def test_an_axis_blocked_twice():
    weights = np.arange(20 * 30 * 3 * 2).reshape(20, 30, 3, 2)
    padded = np.pad(weights, [(0, 12), (0, 2), (0, 0), (0, 0)])
    expected = padded.reshape(2, 16, 2, 4, 4, 3, 2).transpose(0, 2, 5, 6, 3, 1, 4)
    layout = ia.Layout(from_layout_strings("OIHW", "OIHW4i16o4i"), weights.shape)
    assert np.array_equal(layout.pack(weights, engine="numpy"), expected)


@pytest.mark.parametrize(
    ("plain", "tag", "meant"),
    [
        ("ab", "aBx16b", "aB16b"),
        ("abc", "axb", "acb"),
        ("abcd", "aBx16b", "aBcd16b"),
        ("acdeb", "xba", "cdeba"),
        ("abcde", "xcab", "decab"),
        ("ABCD", "ABx16a16b", "ABcd16a16b"),
        ("NDHWC", "nCx8c", "nCdhw8c"),
        ("oihw", "xio", "hwio"),
        ("oihw", "OhwI32o", "Ohwi32o"),
        ("abcd", "AcdB32a", "Acdb32a"),
    ],
)
def test_onednn_tags_that_leave_something_out(plain, tag, meant):
    assert from_layout_strings(plain, tag) == from_layout_strings(plain, meant)
    assert from_layout_strings(tag, plain) == from_layout_strings(meant, plain)


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("abx", "aBx16b", "any number of axes.*abcd"),
        ("ncx", "nxc", "any number of axes.*nchw"),
        ("ncthw", "nxc", "t is not in nxc"),
    ],
)
def test_an_x_whose_axes_are_not_known_is_refused(source, target, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_layout_strings(source, target)


@pytest.mark.parametrize("source", ["xyz", "ABX", "NCX", "cyx"])
def test_elsewhere_x_is_one_axis(source):
    assert from_layout_strings(source, source[::-1]) == ia.IndexMap.parse("i, j, k -> k, j, i")


def test_fused_blocks():
    from tvm import s_tir

    pair = "OIHW", "OIHW[4i2o]"
    there, back = from_layout_strings(*pair), from_layout_strings(*pair[::-1])
    # TVM 0.27 is the truth in one direction only: in the other it divides by the wrong block.
    theirs = s_tir.sbijective_layout(*pair)
    for point in np.ndindex(3, 9, 1, 2):
        assert there.map_indices(point) == tuple(map(int, theirs.forward_index(list(point))))
        assert back.map_indices(there.map_indices(point)) == point


@pytest.mark.parametrize(
    "target", [" NCHW16c\n", "N C H W 16c", "'NCHW16c'", "dnnl_nChw16c", "format_tag::nChw16c"]
)
def test_pasted_text(target):
    assert from_layout_strings("nchw", target) == from_layout_strings("NCHW", "NCHW16c")


@pytest.mark.parametrize(
    ("target", "cause", "column"),
    [
        ("NCHW16", "small letter", 6),
        ("NCHW16C", "small letter", 6),
        ("NCHW0c", "at least 1", 4),
        ("NCHWc", "needs its size", 4),
        ("NCHW4d", "no axis D", 4),
        ("NC-HW", "expected the letter", 2),
        ("NCDHW", "D is not in NCHW", 2),
        ("NHW", "C is not in NHW", 1),
        ("nChw", "has no block", 1),
        ("NCHW[4c", "expected a block", 7),
        ("", "expected", 0),
    ],
)
def test_errors_point_at_the_place(target, cause, column):
    with pytest.raises(ia.IndexAlgError, match=cause) as caught:
        from_layout_strings("NCHW", target)
    assert str(caught.value).splitlines()[-1] == " " * (2 + column) + "^"


@pytest.mark.parametrize("target", ["C" + "2c" * 300, "C" + "9" * 5000 + "c", "C" * 200_000])
def test_limits(target):
    with pytest.raises(ia.IndexAlgError, match="limit"):
        from_layout_strings("C", target)


def test_command_line(capsys):
    assert main(["--from", "NCHW", "--to", "NCHW16c", "--shape", "2x30x7x7", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["transformed_shape"], results["padding_count"]) == ([2, 2, 7, 7, 16], 196)
    assert main(["--from", "NCHW", "--to", "NCHW16", "--shape", "2,30,7,7"]) == 1
    assert "NCHW16\n        ^" in capsys.readouterr().err


@pytest.mark.parametrize("words", [[], ["--from", "C"], ["i -> i", "--from", "C", "--to", "C"]])
def test_command_line_needs_exactly_one_map(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*words, "--shape", "4"])
    assert "either a MAP, or both --from and --to" in capsys.readouterr().err


def test_blocks_that_stay_pass_through():
    moved = from_layout_strings("NC16c", "CN16c")
    assert moved == ia.IndexMap.parse("n, outer, inner -> outer, n, inner")
