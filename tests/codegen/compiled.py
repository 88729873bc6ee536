"""Run emitted code on chosen points, and say what plain Python gives for them."""

import itertools
import math
import random
import subprocess
from bisect import bisect
from typing import NamedTuple

import indexalg as ia
from indexalg.expr.printing import claim_text
from indexalg.layout import analysis_of

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
SANITIZER = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
FUNCTIONS = ("forward", "inverse", "is_padding")
_LISTED = 1024


class Case(NamedTuple):
    layout: ia.Layout
    sizes: dict = {}  # noqa: RUF012 (never changed)
    where: str = ""  # as the layout was given it
    functions: tuple = FUNCTIONS

    @property
    def arguments(self):
        return [self.sizes[name] for name in sorted(self.sizes)]


def points_of(shape):
    """Every point of a small box; of a large one, points near its ends and a few within."""
    if math.prod(shape) <= _LISTED:
        return list(itertools.product(*map(range, shape))) if all(shape) else []
    rng = random.Random(0)
    picks = [[0, 1 % n, n // 2, (n - 2) % n, n - 1, *map(rng.randrange, [n] * 3)] for n in shape]
    corners = itertools.islice(itertools.product(*[(n - 1, 0) for n in shape]), 64)
    return [*corners, *[tuple(map(rng.choice, picks)) for _ in range(100)]]


def expectations(case):
    """For each function, its points and the results, from the layout's text read by Python."""
    layout, sizes, where, functions = case
    bound = layout.bind(**sizes) if sizes else layout
    known = {"isqrt": math.isqrt, "bisect": bisect, **sizes}
    forward = eval(str(layout.index_map), known)
    indices = ", ".join(map(str, layout.index_map.initial_indices))
    is_stored = eval(f"lambda {indices}: {where}", known) if where else lambda *_: True
    image = {x: tuple(forward(*x)) for x in points_of(bound.shape) if is_stored(*x)}
    if functions == ("forward",):
        return {"forward": image}
    inverse = eval(str(layout.inverse), known)
    cells = points_of(bound.transformed_shape)
    taken = set(image.values())
    if math.prod(bound.shape) <= _LISTED:
        padding = {cell: (cell not in taken,) for cell in [*cells, *taken]}
    else:
        names = analysis_of(layout).inverse.formula.names
        text = (
            f"lambda {', '.join(names)}: {claim_text(analysis_of(layout).inverse.padding, names)}"
        )
        predicate = eval(text, known)
        padding = {cell: (cell not in taken and predicate(*cell),) for cell in [*cells, *taken]}
    back = {cell: tuple(inverse(*cell)) for cell in cells}
    back.update({cell: point for point, cell in image.items()})
    return dict(zip(FUNCTIONS, (image, back, padding)))


def _reading_loop(name, function, table, sizes):
    (point, result), *_ = table.items()
    arguments = [f"in[{k}]" for k in range(len(point))] + [f"INT64_C({n})" for n in sizes]
    if function == "is_padding":
        call = f"out[0] = {name}_{function}({', '.join(arguments)})"
    else:
        call = f"{name}_{function}({', '.join([*arguments, 'out'])})"
    step = f"get({len(point)}); {call}; put({len(result)});"
    return f"for (int k = 0; k < {len(table)}; ++k) {{ {step} }}"


_DRIVER = """
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
%s
static int64_t in[64], results[64];
#define out results
static void get(int n) { for (int k = 0; k < n; ++k) if (scanf("%%" SCNd64, in + k) != 1) abort(); }
static void put(int n) { for (int k = 0; k < n; ++k) printf("%%" PRId64 " ", out[k]); puts(""); }
int main(void) {
%s
}
"""


def check_c(cases, folder, compiler=("gcc", "-std=c99")):
    """Compile all of `cases` in one run, and compare each result."""
    headers, loops, rows = [], [], []
    for number, case in enumerate(cases):
        headers.append(ia.emit(case.layout, "c", f"case{number}", functions=case.functions))
        for function, table in expectations(case).items():
            if table:
                loops.append(_reading_loop(f"case{number}", function, table, case.arguments))
                rows += [(case, function, *pair) for pair in table.items()]
    source, program = folder / "cases.c", folder / "cases"
    source.write_text(_DRIVER % ("".join(headers), "\n".join(loops)))
    subprocess.run([*compiler, *WARNINGS, *SANITIZER, source, "-o", program], check=True)
    points = " ".join(str(x) for _, _, point, _ in rows for x in point)
    lines = subprocess.check_output([program], input=points, text=True).splitlines()
    for (case, function, point, expected), line in zip(rows, lines, strict=True):
        assert tuple(map(int, line.split())) == expected, (case, function, point)


def python_functions(layout, name="layout", functions=FUNCTIONS):
    namespace = {}
    exec(ia.emit(layout, "python", name, functions=functions), namespace)
    return [namespace[f"{name}_{function}"] for function in functions]


def check_python(case):
    tables = expectations(case).values()
    for function, table in zip(python_functions(case.layout, functions=case.functions), tables):
        for point, expected in table.items():
            result = function(*point, *case.arguments)
            assert (result if isinstance(result, tuple) else (result,)) == expected, (case, point)


def run_c(header, statements, folder, *flags):
    """What a program prints. It runs under the address and undefined-behaviour sanitizers."""
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdint", "stdio", "stdlib", "string"))
    source, program = folder / "program.c", folder / "program"
    source.write_text(f"{includes}{header}\nint main(void) {{\n" + "\n".join(statements) + "\n}")
    options = [*WARNINGS, *SANITIZER, "-fsanitize=address", *flags]
    subprocess.run(["gcc", "-std=c99", *options, source, "-o", program], check=True)
    return subprocess.check_output([program], text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
