"""Hypothesis profiles: seeded by default, and `--hypothesis-profile=long` by hand."""

import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, settings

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
