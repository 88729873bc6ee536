"""Count the real layouts that indexalg, TVM and isl each invert, as the layouts are written.

python benchmarks/peers.py

An inverse is right if it takes back the cell of each of 200 seeded indices, at each listed choice
of the sizes. For a map that is not injective, the right answer is to give no inverse.
"""

import ast
import collections
import json
import multiprocessing
import random
from pathlib import Path

import islpy
import tvm
from tvm import tirx

import indexalg as ia

LAYOUTS = Path(__file__).parents[1] / "tests" / "data" / "layouts.jsonl"
SECONDS = 30  # for one tool on one layout, its check included
ROWS = {
    "swizzle": "xor swizzles",
    "modular": "rotations, residues and skews",
    "skew": "rotations, residues and skews",
    "nonlinear": "other",
    "noninjective": "not injective",
}
IN_ISL = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "({} * {})",
    ast.FloorDiv: "floor({} / {})",
    ast.Mod: "({} mod {})",
}


def size_names(case):
    return list(case.get("bindings", [{}])[0])


def by_indexalg(case):
    inverse = str(ia.Layout(case["map"], case["shape"]).inverse)
    return lambda cell, sizes: eval(inverse, dict(sizes))(*cell)


def by_tvm(case):
    variables = {name: tirx.Var(name, "int64") for name in size_names(case)}
    scope = {**variables, "min": tirx.min, "max": tirx.max}
    shape = [eval(str(extent), scope) for extent in case["shape"]]
    inverse, _ = tirx.IndexMap.from_func(eval(case["map"], scope)).non_surjective_inverse(shape)

    def back(cell, sizes):
        analyzer = tvm.sym.Analyzer()
        for name, value in sizes.items():
            analyzer.bind(variables[name], tirx.const(value, "int64"))
        return [analyzer.simplify(each).value for each in inverse.map_indices(cell)]

    return back


def isl_text(node):
    """isl has no bitwise operators, and multiplies and divides only by constants."""
    if isinstance(node, ast.BinOp):
        return IN_ISL[type(node.op)].format(isl_text(node.left), isl_text(node.right))
    if isinstance(node, ast.Call):
        return f"{node.func.id}({', '.join(map(isl_text, node.args))})"
    if isinstance(node, ast.UnaryOp):
        return f"(-{isl_text(node.operand)})"
    return ast.unparse(node)


def by_isl(case):
    # Our own text of the map has its masks and shifts as divisions, which isl can read.
    function = ast.parse(str(ia.IndexMap.parse(case["map"])), mode="eval").body
    indices, names = [each.arg for each in function.args.args], size_names(case)
    extents = [isl_text(ast.parse(str(n), mode="eval").body) for n in case["shape"]]
    conditions = [f"0 <= {index} < {extent}" for index, extent in zip(indices, extents)]
    conditions += [f"{name} >= 1" for name in names]
    outputs = ", ".join(map(isl_text, function.body.elts))
    relation = islpy.Map(
        f"[{', '.join(names)}] -> "
        f"{{ [{', '.join(indices)}] -> [{outputs}] : {' and '.join(conditions)} }}"
    )
    inverse = relation.reverse().as_pw_multi_aff()  # which fails unless the map is injective
    parts = [inverse.get_pw_aff(k) for k in range(len(indices))]

    def back(cell, sizes):
        point = islpy.Point.zero(inverse.get_domain_space())
        for kind, values in (
            (islpy.dim_type.param, [sizes[name] for name in names]),
            (islpy.dim_type.set, cell),
        ):
            for position, value in enumerate(values):
                point = point.set_coordinate_val(kind, position, value)
        return [part.eval(point).to_python() for part in parts]

    return back


def verdict(tool, case):
    is_injective = case["family"] != "noninjective"
    try:
        back = tool(case)
    except Exception:
        return "refused" if is_injective else "right"
    rng = random.Random(0)
    for sizes in case.get("bindings", [{}]):
        function = eval(case["map"], dict(sizes))
        shape = [eval(str(extent), dict(sizes)) for extent in case["shape"]]
        for _ in range(200):
            index = [rng.randrange(extent) for extent in shape]
            if back(function(*index), sizes) != index:
                return "wrong"
    return "right" if is_injective else "wrong"


def verdicts(tool, cases):
    """In a process of its own, which can be stopped."""
    pool = multiprocessing.Pool(1)
    for case in cases:
        try:
            yield pool.apply_async(verdict, (tool, case)).get(SECONDS)
        except multiprocessing.TimeoutError:
            pool.terminate()
            pool = multiprocessing.Pool(1)
            yield "timed out"
    pool.terminate()


def row_of(case):
    return ROWS.get(case["family"], f"tiles, {'symbolic' if 'bindings' in case else 'static'}")


if __name__ == "__main__":
    cases = [json.loads(line) for line in LAYOUTS.read_text(encoding="utf-8").splitlines()]
    for tool in (by_indexalg, by_tvm, by_isl):
        counts = collections.defaultdict(collections.Counter)
        for case, found in zip(cases, verdicts(tool, cases)):
            counts[row_of(case)][found] += 1
        print(tool.__name__.removeprefix("by_"))
        for row, count in counts.items():
            print(f"  {row}, of {count.total()}:", ", ".join(f"{n} {v}" for v, n in count.items()))
