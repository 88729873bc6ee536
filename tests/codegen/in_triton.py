"""Run emitted Triton in its interpreter, or compile it for a GPU. Neither needs a GPU."""

import importlib.util
import itertools

import pytest

import indexalg as ia
from tests.codegen.compiled import FUNCTIONS, expectations

_NUMBERS = itertools.count()
_KERNEL = """

@triton.jit
def run_{function}(points, results, BLOCK: tl.constexpr{declared}):
    lanes = tl.arange(0, BLOCK) if BLOCK > 1 else tl.program_id(0)
    found = layout_{function}({arguments})
"""


def _kernel(function, rank, count, sizes, are_constexpr):
    """It reads `rank` rows of points, and writes `count` rows of results."""
    names = [f"size{k}" for k in range(sizes)]
    declared = "".join(f", {name}{': tl.constexpr' * are_constexpr}" for name in names)
    indices = [f"tl.load(points + {k}*BLOCK + lanes)" for k in range(rank)]
    text = _KERNEL.format(
        function=function, declared=declared, arguments=", ".join([*indices, *names])
    )
    values = ["found"] if function == "is_padding" else [f"found[{k}]" for k in range(count)]
    stores = [f"    tl.store(results + {k}*BLOCK + lanes, {x})\n" for k, x in enumerate(values)]
    return text + "".join(stores)


def load(source, folder, is_interpreted=True):
    """Triton reads a function's source from its file."""
    triton = pytest.importorskip("triton")
    path = folder / f"kernels{next(_NUMBERS)}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = is_interpreted
        spec.loader.exec_module(module)
    return module


def _kernels(case, folder, are_constexpr, is_interpreted):
    """A kernel for each function that has points, with those and their results."""
    tables = {name: table for name, table in expectations(case).items() if table}
    source = ia.emit(case.layout, "triton", functions=case.functions)
    for name, table in tables.items():
        point, result = next(iter(table.items()))
        source += _kernel(name, len(point), len(result), len(case.sizes), are_constexpr)
    module = load(source, folder, is_interpreted)
    return [(getattr(module, f"run_{name}"), tables[name]) for name in FUNCTIONS if name in tables]


def check_triton(case, folder, are_constexpr=False):
    """All points as one block of 32-bit integers where they fit, and the last as scalars."""
    torch = pytest.importorskip("torch")
    for kernel, table in _kernels(case, folder, are_constexpr, is_interpreted=True):
        rows = list(table.items())
        for chosen in (rows + rows[: (1 << len(rows).bit_length()) - len(rows)], rows[-1:]):
            points, truth = (torch.tensor(each).long().T.contiguous() for each in zip(*chosen))
            points = points.int() if (points.int() == points).all() else points
            results = torch.full_like(truth, -77)
            kernel[(1,)](points, results, len(chosen), *case.arguments)
            assert results.tolist() == truth.tolist(), (case, kernel.__name__)


def compile_triton(case, folder):
    """The PTX of each function for an A100, on blocks of 32-bit indices."""
    compiler = pytest.importorskip("triton.compiler")
    target = pytest.importorskip("triton.backends.compiler").GPUTarget("cuda", 80, 32)
    texts = []
    for kernel, _ in _kernels(case, folder, are_constexpr=False, is_interpreted=False):
        types = dict(zip(kernel.arg_names, ["*i32", "*i64", "constexpr", *["i32"] * 99]))
        source = compiler.ASTSource(kernel, types, {"BLOCK": 128})
        texts.append(compiler.compile(source, target=target).asm["ptx"])
    return texts
