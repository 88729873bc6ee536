"""Which tests a run may leave out, and the list of them with which it ends.

`--quick` hides the peers and the compilers, and leaves out each test that then misses one. So a
test needs no mark for its peers, and the quick run is the same wherever they are installed.
"""

import doctest
import re
import subprocess
import sys
import textwrap
import traceback
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from indexalg.extras import MissingExtraError

collect_ignore = ["tests/browser"]  # they need Chromium, and run when they are named

# What the tests import from the `test` extra, and the `quick` extra lacks.
PEERS = """
    compressed_tensors dask distributed einops gguf IPython jax llvmlite matplotlib ml_dtypes
    nbclient nbformat nvidia safetensors tensor_layouts torch torchao tqdm triton tvm
    tvm_ffi xdsl zarr
""".split()  # noqa: SIM905 (a list would take a line for each)
COMPILERS = ["cc", "gcc", "g++"]
# Shrinking would take seconds over each property test that only misses a peer.
QUICK_SETTINGS = {"max_examples": 5, "phases": [Phase.explicit, Phase.generate]}

# The only peers that the full run may lack, since they cannot be installed.
UNAVAILABLE = {}
if sys.platform != "linux":
    UNAVAILABLE["triton"] = "needs triton, which is built only for Linux"
    UNAVAILABLE["nvidia"] = "needs NVRTC, which the tests install only on Linux"
if sys.version_info < (3, 11):
    UNAVAILABLE["zarr"] = "needs zarr 3, and so Python 3.11"


class WithoutPeers:
    """An import hook that finds no peer."""

    def find_spec(self, name, path=None, target=None):
        if name in PEERS:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that need no peer")


def pytest_configure(config):
    if config.option.quick:
        sys.meta_path.insert(0, WithoutPeers())


class PopenWithoutPeers(subprocess.Popen):
    """A compiler is a peer too, and a new interpreter would be slow, and would find the peers."""

    def __init__(self, args, *rest, **options):
        program = str(args[0])
        if program == sys.executable:
            pytest.skip("starts Python anew")
        if Path(program).name in COMPILERS:
            pytest.skip(f"needs {Path(program).name}")
        super().__init__(args, *rest, **options)


def pytest_collection_modifyitems(config, items):
    if not config.option.quick:
        return
    patch = pytest.MonkeyPatch()
    patch.setattr(subprocess, "Popen", PopenWithoutPeers)
    config.add_cleanup(patch.undo)
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip("is slow"))
        # A profile would not reach the tests that have settings of their own.
        test = getattr(item, "function", None)
        if own := getattr(test, "_hypothesis_internal_use_settings", None):
            test._hypothesis_internal_use_settings = settings(own, **QUICK_SETTINGS)


def _missing_module(error):
    """The module for want of which `error` was raised, if any."""
    match error:
        case None:
            return None
        case doctest.UnexpectedException():
            return _missing_module(error.exc_info[1])
        case MissingExtraError():
            return error.name.partition(".")[0]
        case ModuleNotFoundError():
            # The package names the extras that it needs, so a bare error from a call is a fault.
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            callers = [
                f.f_globals.get("__name__", "") for f in frames if f.f_code.co_name != "<module>"
            ]
            return None if any(name.startswith("indexalg.") for name in callers) else error.name
        case pytest.skip.Exception() if module := re.search(r"module named '(\w+)", str(error)):
            return module[1]  # `importorskip` gives the name in no other way
    return _missing_module(error.__cause__ or error.__context__)


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def _judged(report, node, call):
    """Leave out what misses a peer that this run does without. The full run fails other skips."""
    is_quick = node.config.option.quick
    module = _missing_module(call.excinfo and call.excinfo.value)
    excuse = f"needs {module}" if is_quick and module in PEERS else UNAVAILABLE.get(module)
    if excuse:
        report.outcome, report.longrepr = "skipped", (str(node.path), 1, excuse)
    elif report.skipped and not is_quick and not hasattr(report, "wasxfail"):
        # A `skipif` mark names a limit of the platform.
        limits = [mark.kwargs.get("reason") for mark in node.iter_markers("skipif")]
        if (reason := _reason(report)) not in limits:
            report.outcome, report.longrepr = "failed", f"the full run may not skip this: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _judged((yield), item, call)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _judged(report, collector, report.call)


def pytest_terminal_summary(terminalreporter, config):
    """For each reason, the files with tests that did not run."""
    reasons = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        path, _, test = report.nodeid.partition("::")
        reasons[_reason(report)][Path(path).name] += bool(test)
    if reasons:
        terminalreporter.section("left out: whole files, or (so many) of their tests")
    for reason, files in sorted(reasons.items()):
        names = [f"{name}({count})" if count else name for name, count in sorted(files.items())]
        line = f"{reason}: {', '.join(names)}"
        terminalreporter.line(textwrap.fill(line, 100, subsequent_indent="    "))
    if config.option.quick:
        terminalreporter.line(
            f"Property tests drew {QUICK_SETTINGS['max_examples']} examples each."
        )


@pytest.fixture(autouse=True, scope="session")
def _layout_in_doctests(doctest_namespace):
    """Examples use `Layout` also in modules that lie under it, and so cannot import it."""
    from indexalg import Layout

    doctest_namespace["Layout"] = Layout
