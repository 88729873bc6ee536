"""Optional dependencies: loaded on first use, and named with the way to install them."""

from __future__ import annotations

import importlib
from types import ModuleType

from indexalg.errors import IndexAlgError


class MissingExtraError(IndexAlgError, ImportError):
    """A refusal like any other, which `except ImportError` catches too."""


def missing_extra(feature: str, package: str, extra: str) -> MissingExtraError:
    error = MissingExtraError(
        f'{feature} needs {package}; in a checkout of indexalg, run: pip install ".[{extra}]"'
    )
    error.name = package.split()[0]  # as on any `ImportError`, and so without a version
    return error


def require(package: str, extra: str, feature: str) -> ModuleType:
    """Import `package`, which `feature` needs and `extra` installs."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise missing_extra(feature, package, extra) from error
