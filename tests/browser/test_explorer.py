"""The interactive view in Chromium, against Python's own arithmetic.

A plain `pytest` leaves this folder out. With the `browser` extra and Chromium, run
`pytest tests/browser`.
"""

import bisect
import itertools
import math
import random
import re
import shutil
from importlib import resources

import pytest
from hypothesis import given, settings
from playwright.sync_api import sync_playwright

import indexalg as ia
from indexalg.cli import main
from indexalg.expr.arithmetic import apply
from indexalg.expr.form import index
from indexalg.expr.operators import BIT_LENGTH
from indexalg.expr.reader import Reader
from indexalg.plotting import explore
from indexalg.plotting.explorer import Script
from indexalg.testing import layouts

TILES = "i, j -> i // 32, j // 32, i % 32, j % 32"
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
PIXEL = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
TYPE_EACH = """(input, texts) => texts.map(text => {
    input.value = text;
    input.dispatchEvent(new Event("change"));
    return input.getRootNode().querySelector("output").textContent;
})"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def visit(browser, tmp_path_factory):
    """Opens a view, or a file. The page may raise no error, and may ask for nothing else."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True), []
    folder, numbers = tmp_path_factory.mktemp("pages"), itertools.count()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda it: it.url.startswith(folder.as_uri()) or faults.append(it.url))

    def visit(write):
        assert not faults
        path = folder / f"{next(numbers)}.html"
        write(path)
        page.goto(path.as_uri())
        page.evaluate(TWO_FRAMES)
        assert not faults
        return page

    yield visit
    assert not faults


def said(page):
    return page.locator("output").inner_text()


def marks(page, kind):
    return page.locator(f".{kind} canvas[tabindex]")


def shown(page, kind):
    text = page.locator(f".{kind} input").input_value()
    return tuple(map(int, text.split(","))) if text else None


def go_to(page, kind, text):
    page.locator(f".{kind} input").fill(text)
    page.keyboard.press("Enter")


def frame_of(page, kind):
    """The middle of the opaque frame that marks a cell, in pixels of the canvas."""
    page.evaluate(TWO_FRAMES)
    return marks(page, kind).evaluate(
        """canvas => {
        const {data, width} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const sum = [0, 0, 0];
        for (let k = 0; k < data.length / 4; k++) {
            if (data[4*k + 3] === 255) [k % width, Math.floor(k / width), 1].forEach((x, n) => sum[n] += x);
        }
        return {x: sum[0] / sum[2] + 0.5, y: sum[1] / sum[2] + 0.5};
    }"""  # noqa: E501
    )


def colour_under_the_mark(page, kind):
    middle = frame_of(page, kind)
    return page.locator(f".{kind} canvas").first.evaluate(PIXEL, [middle["x"], middle["y"]])


def tuples_in(text):
    return [tuple(map(int, re.findall(r"-?\d+", each))) for each in re.findall(r"\(.*?\)", text)]


def check_cells(page, layout, is_stored=lambda *point: True):
    """What the page says of some indices and some cells is what listing the map gives."""
    forward, owners = eval(str(layout.index_map), {"isqrt": math.isqrt}), {}
    points = list(itertools.product(*map(range, layout.shape)))
    cells = list(itertools.product(*map(range, layout.transformed_shape)))
    for point in filter(lambda point: is_stored(*point), points):
        owners.setdefault(tuple(forward(*point)), []).append(point)
    for kind, every in ("logical", points), ("transformed", cells):
        some = random.Random(0).sample(every, min(len(every), 60))
        texts = page.locator(f".{kind} input").evaluate(TYPE_EACH, list(map(str, some)))
        for point, text in zip(some, texts):
            if kind == "logical" and not is_stored(*point):
                assert text.endswith("is not stored")
                continue
            cell = tuple(forward(*point)) if kind == "logical" else point
            *listed, last = tuples_in(text.partition(";")[0])
            assert last == cell and f"offset {cells.index(cell)}" in text
            assert set(listed) <= set(owners.get(cell, [])), text
            assert len(listed) == min(len(owners.get(cell, [])), 8), text
            assert text.endswith("is padding") == (cell not in owners)


def test_pointing_at_a_cell_marks_its_partner(visit):
    page = visit(lambda path: main([TILES, "--shape", "100,70", "--plot", str(path)]))
    seen = set()
    for x, y in itertools.product([50, 170, 290], [60, 200, 420]):
        marks(page, "logical").hover(position={"x": x, "y": y})
        i, j = point = shown(page, "logical")
        assert tuples_in(said(page)) == [point, (i // 32, j // 32, i % 32, j % 32)]
        middle = frame_of(page, "logical")
        assert abs(middle["x"] - x) < 4 and abs(middle["y"] - y) < 4
        assert colour_under_the_mark(page, "logical") == colour_under_the_mark(page, "transformed")
        partner = frame_of(page, "transformed")
        go_to(page, "logical", "0, 0")
        marks(page, "transformed").hover(position=partner)
        assert shown(page, "logical") == point
        seen.add((i // 32, j // 32))
    assert len(seen) >= 6
    go_to(page, "transformed", "(3, 2, 4, 0)")
    assert said(page).endswith("is padding") and shown(page, "logical") is None


@settings(max_examples=12, deadline=None)
@given(layouts())
def test_generated_layouts(visit, layout):
    if math.prod(layout.transformed_shape) < 20_000:
        check_cells(visit(explore(layout).save), layout)


@pytest.mark.parametrize(
    ("text", "shape", "where"),
    [
        ("i, j -> (i - 7) // 3 + 3, (i - 7) % 3, (j - i) % 5", (9, 5), None),
        ("i -> -(i // -4), -(i % -4)", [11], None),
        ("i, j -> 3*i + j", (4, 5), None),
        ("t, v -> t % 4, v", (64, 2), None),
        ("i, j -> i * (i + 1) // 2 + j", (6, 6), "j <= i"),
        ("b, t -> b, (2, 0, 1)[t]", (2, 5), "t < 2 + b"),
        ("i -> 12 // i if i > 0 else 13", [5], None),
        ("i, j -> j // 2, i, j % 2", (0, 3), None),
        ("-> 2", (), None),
    ],
)
def test_negative_operands_replicas_conditions_and_tables(visit, text, shape, where):
    layout = ia.Layout(text if shape else lambda: [2], shape, where=where)
    is_stored = eval(f"lambda {text.partition('->')[0]}: {where or True}")
    check_cells(visit(explore(layout).save), layout, is_stored)


def test_every_operator_is_exact(visit):
    texts = "x // y; x % y; x ^ y; x | y; x & y; min(x, y); max(x, y) - -x*y; 1 << x % 70"
    texts += "; isqrt(x*x + y % 3 if y > 0 else 0); x if x == y else -(x // 3) % -7"
    texts += "; ((5, -6), (2**62 + 1, 0))[x % 2][y % 2]; bisect((-4, 0, 0, 2**53 + 1), x)"
    exprs = list(map(Reader(indices={"x": index(0), "y": index(1)}).expr, texts.split("; ")))
    script, numbers = Script([]), [1, 2, 7, 2**32 + 5, 2**53, 2**53 + 1, 3**70]
    function = script.function([*exprs, apply(BIT_LENGTH, index(0))], 2)
    points = list(itertools.product([*numbers, *[-n for n in numbers]], repeat=2))
    runtime = resources.files("indexalg.plotting").joinpath("formulas.js").read_text()
    code = f"""points => {{ {runtime} {"".join(script.helpers.values())}
        return points.map(point => ({function})(point.map(BigInt)).map(String)); }}"""
    page = visit(lambda path: path.write_text("<body>"))
    values = page.evaluate(code, [list(map(str, point)) for point in points])
    names = {"isqrt": math.isqrt, "bisect": bisect.bisect}
    truth = eval(f"lambda x, y: [{texts.replace(';', ',')}, x.bit_length()]", names)
    assert values == [list(map(str, truth(*point))) for point in points]


def test_an_enormous_layout_is_reached_by_typing_and_by_keys(visit):
    page = visit(explore(ia.Layout("i, j -> j ^ i, i", (2**70, 2**70))).save)
    go_to(page, "logical", f"{2**69 + 1}, {2**40 + 3}")
    marks(page, "logical").press("ArrowRight")
    marks(page, "logical").press("Shift+ArrowDown")
    i, j = 2**69 + 9, 2**40 + 4
    assert (shown(page, "logical"), shown(page, "transformed")) == ((i, j), (i ^ j, i))
    partner = frame_of(page, "transformed")
    marks(page, "transformed").hover(position={**partner, "x": partner["x"] + 3})
    assert shown(page, "transformed") == (i ^ j, i + 1)
    marks(page, "logical").press("0")
    marks(page, "logical").hover(position={"x": 400, "y": 300})
    assert min(shown(page, "logical")) > 2**68


def test_a_large_map_without_an_inverse_does_not_claim_a_single_owner(visit):
    page = visit(explore(ia.Layout("i, j -> i // 2, 2*j", (4096, 4096))).save)
    go_to(page, "transformed", "7, 10")
    assert shown(page, "logical") in [(14, 5), (15, 5)] and "other indices may" in said(page)
    go_to(page, "transformed", "7, 11")
    assert said(page).endswith("is padding")


def test_it_zooms_about_the_pointer_and_pans(visit):
    page = visit(explore(ia.Layout(TILES, (4096, 4096))).save)
    canvas, place = marks(page, "logical"), {"x": 300, "y": 300}
    canvas.hover(position=place)
    before = shown(page, "logical")
    for _ in range(10):
        page.mouse.wheel(0, -100)
        page.evaluate(TWO_FRAMES)
    canvas.hover(position={"x": 300 + 56, "y": 300})  # a cell has grown from 3 pixels to 28
    assert shown(page, "logical") == (before[0], before[1] + 2)
    canvas.drag_to(canvas, source_position=place, target_position={"x": 300, "y": 300 - 140})
    canvas.hover(position=place)
    assert shown(page, "logical") == (before[0] + 5, before[1])


def test_a_size_is_a_field_that_keeps_to_the_assumptions(visit):
    layout = ia.Layout("i, j -> i // t, i % t * lda + j", ("n", 3), assume="lda >= 3")
    page = visit(explore(layout).save)

    def set_size(name, text):
        page.get_by_label(name, exact=True).fill(text)
        page.keyboard.press("Enter")

    for name, text in ("n", "10"), ("t", " 4 "), ("lda", "5"):
        set_size(name, text)
    for text, message in ("2", "assumes lda >= 3"), ("2.5", "lda must be one integer"):
        set_size("lda", text)
        assert message in said(page)
    check_cells(page, layout.bind(n=10, t=4, lda=5))


def test_a_shift_may_be_a_size(visit):
    layout = ia.Layout("i -> i >> k, i % (1 << k)", ["n"])
    page = visit(explore(layout).save)
    texts = page.get_by_label("k", exact=True).evaluate(TYPE_EACH, ["-1", "5000", "3"])
    assert ["assumes" in text for text in texts] == [True, True, False]
    check_cells(page, layout.bind(n=50, k=3))


def test_an_axis_with_one_value_follows_the_partner(visit):
    page = visit(explore(ia.Layout("n, c, h -> c // 4, n, h, c % 4", (3, 10, 5))).save)
    page.locator(".logical select").first.select_option("one value")
    go_to(page, "transformed", "1 2 3 0")
    assert shown(page, "logical") == (2, 4, 3)
    marks(page, "logical").press("ArrowRight")
    assert shown(page, "logical") == (2, 4, 4)


@pytest.mark.parametrize(
    ("color_by", "value"),
    [
        (None, lambda t, v: t),
        ("warp", lambda t, v: t // 32),
        ("bank", lambda t, v: (64 * v + t) // 2 % 32),
        ("(t - 40) // 8 % 3", lambda t, v: (t - 40) // 8 % 3),
    ],
)
def test_colours_stand_for_their_value(visit, color_by, value):
    page = visit(explore(ia.Layout("t, v -> v, t", (64, 3)), color_by=color_by, itemsize=2).save)
    pairs = set()
    for point in (0, 0), (0, 1), (1, 2), (10, 0), (35, 1):
        go_to(page, "logical", str(point))
        assert said(page).endswith(f"{color_by or 'thread'} = {value(*point)}")
        pairs.add((value(*point), tuple(colour_under_the_mark(page, "transformed"))))
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs})


def test_names_stay_text(visit):
    layout = ia.Layout("größe, model -> model, größe", ("define", 3), names=["table0", "s"])
    color_by = "größe if model<1 else 0 # </script><img src=x><!--"
    page = visit(explore(layout, color_by=color_by).save)
    assert page.locator("option").first.text_content() == color_by
    assert "größe" in page.title() and page.locator("img").count() == 0
    check_cells(page, layout.bind(define=50))


def test_several_views_share_a_page_and_follow_its_theme(visit):
    """As Jupyter does it: the markup goes in first, and then each script is run."""
    views = [explore(ia.Layout(f"i -> i % {n}, i // {n}", [12])) for n in (3, 4, 3)]
    page = visit(lambda path: path.write_text("<body style='color: black'>"))
    page.evaluate(
        """outputs => outputs.forEach(html => {
            const output = document.body.appendChild(document.createElement("div"));
            output.innerHTML = html;
            const script = Object.assign(document.createElement("script"), {text: output.lastChild.text});
            output.lastChild.replaceWith(script);
        })""",  # noqa: E501
        [view._repr_html_() for view in views],
    )
    for number, typed in enumerate("785"):
        page.locator(".logical input").nth(number).evaluate(TYPE_EACH, [typed])
    texts = page.locator("output").all_inner_texts()
    assert [tuples_in(text)[1] for text in texts] == [(1, 2), (0, 2), (2, 1)]
    header_ink = """canvas => {
        const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, 14);
        return data[data.findIndex((alpha, k) => k % 4 === 3 && alpha > 99) - 1];
    }"""
    for colour, blue in ("black", 0), ("white", 255):
        page.evaluate(f"document.body.style.color = '{colour}'")
        page.evaluate(TWO_FRAMES)
        assert page.locator("canvas").first.evaluate(header_ink) == blue


@pytest.mark.parametrize("rows", [1, 4096])
def test_repeats_have_a_corner_however_many_they_are(visit, rows):
    page = visit(explore(ia.Layout("i -> i", (4096,)).broadcast_to((rows, 4096))).save)
    has_red = """canvas => {
        const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some((red, k) => red === 208 && data[k + 1] === 0 && data[k + 2] === 42);
    }"""
    assert page.locator(".logical canvas").first.evaluate(has_red) == (rows > 1)
