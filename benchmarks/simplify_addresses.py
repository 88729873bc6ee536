"""Count the divisions that `simplify` leaves, and time it, beside Inductor and TVM, in one run.

Needs the `bench` extra. An expression is the address of an element behind a chain of views
(reshape, permute, slice, roll), as a compiler first writes it. Each is seen once by each engine, in
turn. Only the call that simplifies is timed, which for indexalg includes reading the text. Every
result is evaluated against the original.
"""

import argparse
import ast
import math
import random
import statistics
import time
from typing import NamedTuple

import numpy as np
import sympy
import tvm
from torch._inductor.sizevars import SizeVarAllocator
from torch._inductor.virtualized import V
from torch.utils._sympy.printers import PythonPrinter
from tvm import tirx
from tvm.sym import Analyzer, iter_map_simplify

import indexalg as ia
from indexalg.interop import to_torch

WARM_UP = 20
POINTS = 200  # at each choice of the sizes
SIZES = ["m", "n"]
BINDINGS = [{"m": 1, "n": 1}, {"m": 3, "n": 2}, {"m": 8, "n": 13}]


class Case(NamedTuple):
    text: str
    ranges: dict[str, str]


class Outcome(NamedTuple):
    divisions: int
    seconds: float
    is_right: bool


def product(factors):
    number = math.prod(factor for factor in factors if isinstance(factor, int))
    names = sorted(factor for factor in factors if isinstance(factor, str))
    return f"({' * '.join(names if names and number == 1 else [str(number), *names])})"


def regrouped(rng, factors):
    """A shape with these factors, as a list of them for each axis."""
    cuts = sorted(rng.sample(range(1, len(factors)), rng.randint(0, min(3, len(factors) - 1))))
    return [factors[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(factors)])]


def factors_of(shape):
    return [factor for axis in shape for factor in axis]


def strides(shape):
    return [product(factors_of(shape[axis + 1 :])) for axis in range(len(shape))]


def flattened(indices, shape):
    terms = [f"{stride} * {index}" for index, stride in zip(indices, strides(shape))]
    return f"({' + '.join(terms)})"


def unflattened(offset, shape):
    return [f"({offset} // {step} % {product(axis)})" for step, axis in zip(strides(shape), shape)]


def one_view_back(rng, indices, shape):
    """The index and the shape of a tensor of which this one is a view."""
    factors = factors_of(shape)
    if rng.random() < 0.2:  # then the two shapes do not cut the tensor at the same places
        rng.shuffle(factors)
    source = regrouped(rng, factors)
    axes = list(zip(unflattened(flattened(indices, shape), source), source))
    rng.shuffle(axes)
    (index, axis), kind = axes[0], rng.choice(["plain", "plain", "plain", "slice", "roll"])
    if kind == "slice":
        axes[0] = f"({index} + {product(axis)})", [2, *axis]
    elif kind == "roll":
        axes[0] = f"(({index} + 3) % {product(axis)})", axis
    rng.shuffle(axes)
    return [index for index, _ in axes], [axis for _, axis in axes]


def generated(count, symbolic, seed):
    rng, cases = random.Random(seed), {}
    while len(cases) < count:
        factors = rng.choices([2, 3, 4, 7, 8, 16], k=rng.randint(3, 5))
        if symbolic:
            factors[:2] = rng.choice([["m", "n"], ["n", factors[1]]])
            rng.shuffle(factors)
        shape = regrouped(rng, factors)
        ranges = {f"i{number}": product(axis) for number, axis in enumerate(shape)}
        indices = list(ranges)
        for _ in range(rng.randint(1, 2)):
            indices, shape = one_view_back(rng, indices, shape)
        text = flattened(indices, shape)
        cases[text] = Case(text, ranges)
    return list(cases.values())


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def by_indexalg(case):
    result, seconds = timed(ia.simplify, case.text, case.ranges)
    return str(result), seconds


class Inductor:
    """Its nodes already simplify as they are built, which is not timed."""

    sizevars = SizeVarAllocator()

    def __call__(self, case):
        indices = sympy.symbols(list(case.ranges), integer=True, nonnegative=True)
        sizes = sympy.symbols(SIZES, integer=True, positive=True)
        named = {symbol.name: symbol for symbol in [*indices, *sizes]}
        expr = to_torch(ia.IndexMap([*indices, *sizes], [case.text]).final_indices[0])
        ranges = {named[name]: sympy.sympify(stop, named) for name, stop in case.ranges.items()}
        with V.set_graph_handler(self):  # parts of it look for `V.graph.sizevars`
            result, seconds = timed(self.sizevars.simplify_with_ranges, expr, ranges)
        return PythonPrinter().doprint(result), seconds


TVM_TEXT = {
    "Add": "({} + {})",
    "Sub": "({} - {})",
    "Mul": "({} * {})",
    "FloorDiv": "({} // {})",
    "FloorMod": "({} % {})",
    "Min": "min({}, {})",
    "Max": "max({}, {})",
}


def tvm_text(node):
    kind = type(node).__name__
    if kind in TVM_TEXT:
        return TVM_TEXT[kind].format(tvm_text(node.a), tvm_text(node.b))
    return str(node.value if kind == "IntImm" else node.name)


def for_tvm(case):
    """The expression, the ranges, and an analyzer that knows them and that sizes are positive."""
    named = {name: tirx.Var(name, "int64") for name in [*case.ranges, *SIZES]}
    zero, analyzer = tirx.IntImm("int64", 0), Analyzer()
    for name in SIZES:
        analyzer.bind(named[name], tvm.ir.Range(zero + 1, zero + (1 << 20)))
    ranges = {
        named[name]: tvm.ir.Range(zero, zero + eval(stop, {}, named))
        for name, stop in case.ranges.items()
    }
    for variable, span in ranges.items():
        analyzer.bind(variable, span)
    return zero + eval(case.text, {}, named), ranges, analyzer


def by_analyzer(case):
    expr, _, analyzer = for_tvm(case)
    result, seconds = timed(analyzer.simplify, expr)
    return tvm_text(result), seconds


def by_iter_map(case):
    expr, ranges, analyzer = for_tvm(case)

    def simplify():
        (result,) = iter_map_simplify([expr], ranges, analyzer=analyzer)
        return analyzer.simplify(result)

    result, seconds = timed(simplify)
    return tvm_text(result), seconds


ENGINES = {
    "indexalg": by_indexalg,
    "Inductor": Inductor(),
    "TVM Analyzer": by_analyzer,
    "TVM iter_map_simplify": by_iter_map,
}


def divisions(text):
    return sum(isinstance(node, ast.FloorDiv | ast.Mod) for node in ast.walk(ast.parse(text)))


def is_right(text, case):
    rng = np.random.default_rng(0)
    for sizes in BINDINGS:
        values = {"min": np.minimum, "max": np.maximum, **sizes}
        for name, stop in case.ranges.items():
            extent = eval(stop, {}, sizes)
            values[name] = np.r_[0, extent - 1, rng.integers(0, extent, POINTS)]
        if np.any(eval(text, {}, values) != eval(case.text, {}, values)):
            return False
    return True


def outcome(engine, case):
    text, seconds = engine(case)
    return Outcome(divisions(text), seconds, is_right(text, case))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="expressions of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for label, symbolic in (("static", False), ("symbolic", True)):
        cases = generated(WARM_UP + options.count, symbolic, options.seed)
        rows = [[outcome(engine, case) for engine in ENGINES.values()] for case in cases]
        columns = dict(zip(ENGINES, zip(*rows[WARM_UP:])))
        ours = columns["indexalg"]
        print(f"{label}: {options.count} expressions; ratios are to indexalg")
        for name, theirs in columns.items():
            left, our_left = (sum(each.divisions for each in side) for side in (theirs, ours))
            fewer = sum(a.is_right and a.divisions < b.divisions for a, b in zip(theirs, ours))
            median = statistics.median(each.seconds for each in theirs) * 1e6
            ratio = statistics.geometric_mean(a.seconds / b.seconds for a, b in zip(theirs, ours))
            print(
                f"  {name:<22}{left:5} divisions left ({left / max(our_left, 1):.2f} times; "
                f"fewer in {fewer}), {sum(not each.is_right for each in theirs)} wrong; "
                f"median {median:.0f} us ({ratio:.2f} times, geometric mean)"
            )


if __name__ == "__main__":
    main()
