"""The README, the pages under docs/ and the examples all run, and say what is so."""

import codeop
import doctest
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import indexalg as ia
import indexalg.testing
from indexalg import limits
from indexalg.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))


def _blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


class _Runner(doctest.DocTestRunner):
    def report_unexpected_exception(self, out, test, example, exc_info):
        """Raised, so that a missing peer is told from a wrong example."""
        raise AssertionError(f"{test.name} fails at: {example.source}") from exc_info[1]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in _blocks(page, "console"):
        for command, shown in re.findall(r"^\$ indexalg (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            if "--plot" in command:
                import matplotlib  # noqa: F401 (the command would turn its absence into a message)
            status = main(shlex.split(command.partition(" > ")[0]))
            printed = "".join(capsys.readouterr())
            assert doctest.OutputChecker().check_output(shown or "...", printed, doctest.ELLIPSIS)
            assert bool(status) == shown.startswith("indexalg: ")
    for block in _blocks(page, "c"):
        if name := re.match(r"/\* (\w+\.c) \*/", block):
            Path(name[1]).write_text(block, encoding="utf-8")
    session = "\n".join(_blocks(page, "pycon"))
    test = doctest.DocTestParser().get_doctest(
        session, {"__name__": "__main__"}, page.name, None, 0
    )
    # `torch.compile` keeps names of its own among the globals, and deletes them later.
    assert not _Runner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_can_be_typed_at_the_prompt(page):
    """There a `def` needs an empty line after it, which doctest does not ask for."""
    session = "\n".join(_blocks(page, "pycon"))
    statements = re.findall(r"^>>> .*(?:\n\.\.\..*)*", session, re.M)
    typed = [re.sub(r"^(>>>|\.\.\.) ?", "", each, flags=re.M) for each in statements]
    assert [each for each in typed if codeop.compile_command(each) is None] == []


def _prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def _anchors(page):
    """The anchors that GitHub gives to the headings of a page."""
    headings = re.findall(r"^#+ (.*)", _prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def _leads_somewhere(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in _anchors(target))


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    if page in NOTEBOOKS:
        cells = json.loads(page.read_text(encoding="utf-8"))["cells"]
        prose = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    else:
        prose = _prose(page)
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", re.sub(r"`.*?`", "", prose, flags=re.S))
    assert [link for link in links if not _leads_somewhere(link, page)] == []


def test_the_pages_that_the_source_names_exist():
    files = [file for name in ("indexalg", "examples") for file in (ROOT / name).rglob("*.py")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    links = re.findall(r"(?<![\w/])docs/[a-z-]+\.md(?:#[\w-]+)?", source)
    assert links
    assert [link for link in links if not _leads_somewhere(link, ROOT / "README.md")] == []


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+\.(?:py|js))`", (ROOT / "docs/architecture.md").read_text())
    files = ["/" + path.relative_to(ROOT).as_posix() for path in ROOT.glob("[it]*/**/*.[pj][ys]")]
    assert len(names) > 50
    assert [name for name in names if not any(each.endswith(f"/{name}") for each in files)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [*ia.__all__, *ia.gpu.__all__, *ia.interop.__all__, *ia.plotting.__all__]
    names += indexalg.testing.__all__
    for kind in (ia.IndexMap, ia.Layout, ia.Range, ia.Buffer, ia.Signature):
        names += [name for name in dir(kind) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_stated_limits_are_those_in_force():
    stated = re.findall(
        r"`(MAX_\w+)` \| ([\d,*.]+)", (ROOT / "docs" / "reference.md").read_text("utf-8")
    )
    in_force = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert len(stated) > 10
    assert {name: eval(text.replace(",", "")) for name, text in stated}.items() <= in_force.items()


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda s: s.name)
def test_an_example_runs(script, tmp_path):
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout


def test_importing_loads_no_optional_dependency():
    optional = ["hypothesis", "llvmlite", "matplotlib", "ml_dtypes", "torch", "tvm", "einops", "z3"]
    optional += ["dask", "jax", "triton", "zarr"]
    code = f"import sys, indexalg; print(set({optional}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
