"""Floors for generated families, and Hypothesis profiles: seeded, or `long` by hand."""

import contextlib
import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, settings

from indexalg import UndecidedError

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}

settings.register_profile("seeded", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile(
    "long",
    max_examples=int(os.environ.get("EXAMPLES", 100_000)),
    derandomize=False,
    phases=[Phase.generate, Phase.shrink],  # explaining a failure would take minutes
    **_COMMON,
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


class _Tally:
    def __init__(self):
        self.floor, self.asked, self.answered = 0, 0, 0

    @contextlib.contextmanager
    def at_least(self, floor, refusal=UndecidedError):
        """One question of a family. It may be refused, while that share of them is answered."""
        self.floor = floor
        self.asked += 1
        with contextlib.suppress(refusal):
            yield
            self.answered += 1


@pytest.fixture
def decided():
    """A test that lets a question be undecided would pass if all were, so it states a floor."""
    tally = _Tally()
    yield tally
    if tally.asked >= 30:  # the few examples of a quick run say nothing
        assert tally.answered >= tally.floor * tally.asked, f"{tally.answered} of {tally.asked}"


@pytest.fixture(params=["with z3", "without z3"])
def has_z3(request, monkeypatch):
    if request.param == "without z3":
        monkeypatch.setitem(sys.modules, "z3", None)
    return request.param == "with z3"
