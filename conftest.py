"""Which tests a run may leave out, and the list of them with which it ends.

`--quick` hides the peers and the compilers, and leaves out each test that then misses one. So a
test needs no mark for its peers, and the quick run is the same wherever they are installed.
"""

import contextlib
import doctest
import re
import subprocess
import sys
import textwrap
import traceback
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import Phase, is_hypothesis_test, settings

from indexalg.extras import MissingExtraError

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


def _is_from_a_call_of_the_package(error):
    return any(
        frame.f_globals.get("__name__", "").startswith("indexalg.")
        and frame.f_code.co_name != "<module>"
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _missing_module(error):
    """The module for want of which `error` was raised, if any."""
    match error:
        case None:
            return None
        case doctest.UnexpectedException():
            return _missing_module(error.exc_info[1])
        case MissingExtraError():
            return re.search(r" needs (\w+)", str(error))[1]
        case ModuleNotFoundError():
            # The package names the extras that it needs, so a bare error from it is a fault.
            return None if _is_from_a_call_of_the_package(error) else error.name
        case pytest.skip.Exception() if module := re.search(r"module named '(\w+)", str(error)):
            return module[1]  # from `importorskip`
    return _missing_module(error.__cause__ or error.__context__)


def _excuse(error, config):
    """Why what raised `error` is left out, or `None` if it has failed."""
    module = _missing_module(error)
    return f"needs {module}" if config.option.quick and module in PEERS else UNAVAILABLE.get(module)


class PopenWithoutPeers(subprocess.Popen):
    """A compiler is a peer too, and a new interpreter would be slow, and would find the peers."""

    def __init__(self, args, *rest, **options):
        program = str(args[0])
        if program == sys.executable:
            pytest.skip("starts Python anew")
        if Path(program).name in COMPILERS:
            pytest.skip(f"needs {Path(program).name}")
        super().__init__(args, *rest, **options)


@contextlib.contextmanager
def _leaving_out(config):
    """Skip a test that turns out to need what this run does without."""
    with pytest.MonkeyPatch.context() as patch:
        if config.option.quick:
            patch.setattr(subprocess, "Popen", PopenWithoutPeers)
        try:
            yield
        except (Exception, pytest.skip.Exception) as error:
            if excuse := _excuse(error, config):
                pytest.skip(excuse)
            raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.config.option.quick and item.get_closest_marker("slow"):
        pytest.skip("is slow")
    if item.config.option.quick and is_hypothesis_test(test := getattr(item, "function", None)):
        # A profile would not reach the tests that have settings of their own.
        own = test._hypothesis_internal_use_settings
        test._hypothesis_internal_use_settings = settings(own, **QUICK_SETTINGS)
    with _leaving_out(item.config):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _leaving_out(item.config):
        return (yield)


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def _fail_if_skipped(report, node):
    """The full run skips only for a limit of the platform, which a `skipif` mark names."""
    if not report.skipped or node.config.option.quick or hasattr(report, "wasxfail"):
        return
    limits = [mark.kwargs.get("reason") for mark in node.iter_markers("skipif")]
    if (reason := _reason(report)) not in (*limits, *UNAVAILABLE.values()):
        report.outcome, report.longrepr = "failed", f"the full run may not skip this: {reason}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    _fail_if_skipped(report, item)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if not report.passed and (excuse := _excuse(report.call.excinfo.value, collector.config)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, excuse)
    _fail_if_skipped(report, collector)
    return report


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
