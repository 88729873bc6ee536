"""What needs no browser. `tests/browser` tests what the page does."""

import re

import pytest

import indexalg as ia
from indexalg.cli import main
from indexalg.plotting import explore

TILES = "i, j -> i // 32, j // 32, i % 32, j % 32"
PAGES = ia.table("pages", shape=[4], below=9)


@pytest.mark.parametrize("text", [TILES, "i, j -> i // 2, j ^ i % 8"])
def test_the_file_is_small_and_names_no_other(tmp_path, text):
    explore(ia.Layout(text, (4096, 4096))).save(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="ascii")
    assert len(page) < 200_000
    assert not re.search(r"https?:|\bsrc=|\bhref=|\bimport\b|\bfetch\b", page)


def test_the_command_saves_a_page_for_symbolic_sizes(tmp_path):
    assert main([TILES, "--shape", "m,n", "--plot", str(tmp_path / "a.HTML")]) == 0
    explore(ia.Layout(TILES, ("m", "n"))).save(tmp_path / "b.html")
    assert (tmp_path / "a.HTML").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_the_command_names_a_file_that_it_cannot_write(tmp_path, capsys):
    assert main([TILES, "--shape", "4,4", "--plot", str(tmp_path / "missing" / "a.html")]) == 1
    assert "cannot save the picture" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extent", "assume", "sizes"),
    [("n", (), '["n", "50"]'), ("n", "n % 7 == 0", '["n", "56"]'), ("n // (m - 1)", (), '["m", ')],
)
def test_the_page_starts_at_sizes_that_are_allowed(extent, assume, sizes):
    layout = ia.Layout("i -> i // 4, i % 4", [extent], assume=assume)
    assert f"sizes: [{sizes}" in explore(layout)._repr_html_()


def test_no_text_can_end_the_script():
    view = explore(ia.Layout("i -> 0 if i < 1 else i", [3]), color_by="i # </script><!--")
    assert view._repr_html_().count("</script") == 1 and "<!--" not in view._repr_html_()


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        (ia.Layout(lambda i: [PAGES[i]], [4]), {}, r"layout.bind\(pages=...\)"),
        (ia.IndexMap(TILES), {}, "needs a Layout"),
        (ia.Layout(TILES, (4, 4)), {"color_by": "k"}, "color_by names 'k'"),
        (ia.Layout(TILES, (4, 4)), {"color_by": "i // j"}, r"no value at the index \(\d, 0\)"),
        (ia.Layout(TILES, (4, 4)), {"color_by": "(1, 2)[i]"}, "no value"),
        (ia.Layout(TILES, (4, 4)), {"itemsize": 0}, "itemsize"),
    ],
)
def test_bad_arguments_are_refused(layout, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        explore(layout, **options)
