"""`help()` on a public name gives its arguments, its result, its errors and an example.

The examples themselves run as doctests of their modules.
"""

import dataclasses
import doctest
import inspect
import pydoc
import re

import pytest

import indexalg as ia
import indexalg.testing
from indexalg.explanation.steps import Explanation, Step
from indexalg.expr.nodes import IntegerNode
from indexalg.gpu.banks import Conflict
from indexalg.gpu.conversions import Conversion
from indexalg.iterators.subspace import SubspaceDivision

MODULES = [ia, ia.gpu, ia.interop, ia.plotting, indexalg.testing]
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
CLASSES = [each for each in PUBLIC if inspect.isclass(each)]
ERRORS = [kind for kind in CLASSES if issubclass(kind, Exception)]
NODES = [kind for kind in CLASSES if issubclass(kind, IntegerNode)]  # their members are sympy's
RESULTS = [ia.IterMap, ia.IterMark, ia.IterSplit, ia.IterSum]
RESULTS += [Conflict, Conversion, Explanation, Step, SubspaceDivision]
MEMBERS = {
    f"{kind.__name__}.{name}": getattr(kind, name)
    for kind in CLASSES
    if kind not in ERRORS + NODES
    for name in dir(kind)
    if not name.startswith("_")
}
CALLS = [
    *[each for each in PUBLIC if callable(each) and each not in ERRORS + NODES + RESULTS],
    *filter(callable, MEMBERS.values()),
]


def _name(value):
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)


def _section(value, title):
    """The lines under `title:`, without their indent."""
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.cleandoc(value.__doc__ or ""), re.M)
    return [line[4:] for line in found[1].splitlines()] if found else []


def _entries(value, title):
    return re.findall(r"^\**(\w+): \S", "\n".join(_section(value, title)), re.M)


@pytest.mark.parametrize("call", CALLS, ids=_name)
def test_a_call_gives_its_arguments_its_result_and_its_errors(call):
    parameters = [name for name in inspect.signature(call).parameters if name != "self"]
    assert _entries(call, "Args") == parameters
    assert inspect.isclass(call) or _section(call, "Returns")
    errors = _entries(call, "Raises")
    assert errors or not parameters
    assert set(errors) <= {kind.__name__ for kind in [*ERRORS, AssertionError]}


@pytest.mark.parametrize(
    "value",
    list(dict.fromkeys([*MODULES, *CALLS, *CLASSES, type(ia.AXIS_SEPARATOR)])),
    ids=_name,
)
def test_there_is_a_summary_line_and_an_example(value):
    summary, _, rest = inspect.cleandoc(value.__doc__ or "").partition("\n\n")
    assert summary.endswith(".") and "\n" not in summary
    assert doctest.DocTestParser().get_examples(rest)


@pytest.mark.parametrize("kind", ERRORS + RESULTS, ids=_name)
def test_a_result_or_an_error_gives_its_attributes(kind):
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif kind is Explanation:
        names = vars(ia.Layout("i -> i", [2]).explain())
    else:
        names = vars(kind("a message")) if kind in ERRORS else kind._fields
    assert _entries(kind, "Attributes") == [name for name in names if not name.startswith("_")]


def test_every_property_says_what_it_is():
    assert len(MEMBERS) > 50
    assert [name for name, member in MEMBERS.items() if not member.__doc__] == []


def test_the_help_of_the_package_is_not_buried_in_that_of_sympy():
    text = pydoc.render_doc(ia, renderer=pydoc.plaintext)
    assert "Python's `a // b`" in text
    assert "inherited from sympy" not in text
