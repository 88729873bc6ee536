"""A layout's loops as C statements, run under the sanitizers."""

import itertools
import subprocess

import pytest

import indexalg as ia
from tests.codegen.compiled import run_c
from tests.nests.schedules import Case, random_schedule
from tests.nests.test_loops import IRREGULAR

NAMED = [
    Case("a, t0 -> a // 3, t0, a % 3", ("low", "BLOCK_M"), {}, ({"low": 4, "BLOCK_M": 2},)),
    Case("i, j -> j, i // 2, i % 2", (3, 2), {"names": ["i", "x", "y"]}),
]


def printing(names):
    return "".join(f'printf("%d ", (int){name}); ' for name in names) + 'puts("");'


def declaration(name, value):
    if isinstance(value, int):
        return f"const unsigned {name} = {value}; (void){name};"  # no bound may wrap around
    return f"const int32_t {name}[] = {{{', '.join(map(str, value))}}};"


def test_the_statements_visit_each_cell_in_order(tmp_path):
    cases = [*IRREGULAR, *NAMED, *map(random_schedule, range(16))]
    blocks, wanted = [], []
    options = itertools.cycle([(1, 1), (0, 0), (1, 0), (0, 1)])
    for case, (padding, split) in [*zip(cases, options), *[(case, (0, 0)) for case in IRREGULAR]]:
        layout = case.layout()
        indices = [str(each) for each in layout.index_map.initial_indices]
        shown = [k for k, name in enumerate(layout.names) if name not in indices]
        texts = {"body": printing([*indices, *[layout.names[k] for k in shown]])}
        texts |= {"pad": printing(["-1", *layout.names])} if padding else {}
        source = ia.emit(layout.loops(padding=padding, split=split), "c", **texts)
        for values in case.bindings:
            blocks.append(
                f"{{ {' '.join(itertools.starmap(declaration, values.items()))}{source}}}"
            )
            for x, cell in case.visits(values, padding):
                wanted.append((-1, *cell) if x is None else (*x, *[cell[k] for k in shown]))
    lines = run_c("", blocks, tmp_path, "-Wno-unused-variable", "-Wno-shadow").splitlines()
    assert [tuple(map(int, line.split())) for line in lines] == wanted


def test_they_need_only_stdint_and_raise_no_warning(tmp_path):
    loops = IRREGULAR[0].layout().loops()
    body = "int64_t t0 = i, root = j;\n*sum += t0 + root;"
    source = f"void f(int64_t n, int64_t *sum) {{{ia.emit(loops, 'c', body=body) * 2}}}"
    command = ["g++", "-xc++", "-", "-fsyntax-only", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
    subprocess.run(command, input=f"#include <stdint.h>\n{source}", text=True, check=True)


def test_a_string_in_the_body_is_not_cut_into_lines():
    body = 'puts("a\fb\u2028c");'
    assert body in ia.emit(ia.Layout("i -> i", [3]).loops(), "c", body=body)


def test_an_index_hides_a_size_of_its_name_only_in_the_body(tmp_path):
    layout = ia.Layout("n -> 2 - n", ["n"], names=["y"], assume="n <= 3", transformed_shape=[3])
    source = ia.emit(layout.loops(), "c", body=printing(["n", "y"]))
    printed = run_c("", [f"const int n = 3; {source}"], tmp_path, "-Wno-shadow")
    assert printed.split() == list("201102")


@pytest.mark.parametrize(
    ("padding", "arguments", "message"),
    [
        (False, {}, "need body="),
        (True, {"body": ";"}, "need pad="),
        (False, {"body": ";", "pad": ";"}, r"loops\(padding=True\)"),
        (False, {"body": ";", "language": "triton"}, "only in 'c'"),
        (False, {"body": ";", "functions": ["pack"]}, "leave functions= out"),
    ],
)
def test_bad_arguments_are_refused(padding, arguments, message):
    loops = ia.Layout("i -> i", [3]).loops(padding=padding)
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.emit(loops, **{"language": "c", **arguments})
