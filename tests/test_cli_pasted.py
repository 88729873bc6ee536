"""Other tools' texts as MAP, against the offsets that those tools define."""

import itertools
import json

import pytest

import indexalg as ia
from indexalg import interop
from tests.test_cli import run

BLOCKED = (
    "#ttg.blocked<{sizePerThread = [1, 2], threadsPerWarp = [8, 4], "
    "warpsPerCTA = [2, 1], order = [1, 0]}>"
)
SHARED = "#ttg.swizzled_shared<{vec = 2, perPhase = 1, maxPhase = 4, order = [1, 0]}>"
LINEAR = (
    "#ttg.linear<{register = [[1]], lane = [[2], [4], [8], [16], [32]], warp = [], block = []}>"
)
SPLIT = "affine_map<(d0) -> (d0 floordiv 4, d0 mod 4)>"
DOMAIN = "(d0)[s0] -> (d0 * 4 + s0),\ndomain:\nd0 in [0, 2],\ns0 in [0, 3]"


def split(i):
    return [i // 4, i % 4]


def tiled(i, j):
    return [i // 2, j // 2, i % 2, j % 2]


def swizzled(i, j):
    return [8 * i + (j ^ 2 * (i % 4))]


def blocked(thread, value):
    return [thread // 4, thread % 4 * 2 + value]


# The text, --shape, the notation, the logical shape, and the map.
CASES = [
    ("((2,4),3):((1,6),2)", None, "CuTe", (8, 3), lambda i, j: [i % 2 + i // 2 * 6 + 2 * j]),
    ("Sw<2,1,2> o _0 o (_4,_8):(_8,_1)", None, "CuTe", (4, 8), swizzled),
    ("S<2,2,2> o smem_ptr[16b](unset) o (4,8):(8,1)", None, "CuTe", (4, 8), swizzled),
    ("S<2,4,2> o smem_ptr[64b](unset) o 0 o (4,8):(8,1)", None, "CuTe", (4, 8), swizzled),
    ("6:2", "6", "CuTe", (6,), lambda i: [2 * i]),
    ("sA: (2,3):(3,1)", None, "CuTe", (2, 3), lambda i, j: [3 * i + j]),
    ("layout = (M,N):(N,1)", "2x3", "CuTe", (2, 3), lambda i, j: [3 * i + j]),
    ('!cute.layout<"(?,3):(3,1)">', "2,3", "CuTe", (2, 3), lambda i, j: [3 * i + j]),
    ("f32[3,5]{1,0:T(2,2)}", None, "XLA", (3, 5), tiled),
    ("bf16[?,5]{1,0:T(2,2)}", "3,5", "XLA", (3, 5), tiled),
    (
        "%c = s8[3,5]{0,1} convolution(a, b), dim_labels=bf->bf",
        None,
        "XLA",
        (3, 5),
        lambda i, j: [j, i],
    ),
    (DOMAIN, None, "XLA", (3, 4), lambda i, j: [4 * i + j]),
    (f'#xla.indexing_map<"{DOMAIN}">', "3,4", "XLA", (3, 4), lambda i, j: [4 * i + j]),
    (SPLIT, "10", "MLIR", (10,), split),
    (f"// tiles\n#map = {SPLIT}", "10", "MLIR", (10,), split),
    ("(d0) -> (d0 floordiv 4, d0 mod 4)", "10", "MLIR", (10,), split),
    (f"memref<10xf32, {SPLIT}, 3>", None, "MLIR", (10,), split),
    (
        f"#map1 = {SPLIT}\n#map = affine_map<() -> ()>\nmemref<?xi8, #map1>",
        "9",
        "MLIR",
        (9,),
        split,
    ),
    (BLOCKED, "16x8", "Triton", (64, 2), blocked),
    (f"#blocked = {BLOCKED}\ntensor<16x8xf16, #blocked>", None, "Triton", (64, 2), blocked),
    (LINEAR, None, "Triton", (32, 2), lambda thread, value: [2 * thread + value]),
    (SHARED, "4,8", "Triton", (4, 8), swizzled),
    (f"#s = {SHARED}\n!ttg.memdesc<2x4x8xf16, #s, #smem>", None, "Triton", (4, 8), swizzled),
    ("(d0) -> (d0 // 4, d0 % 4)", "10", None, (10,), split),
    ("#ttg.blocked\nlambda domain: [domain // 4, domain % 4]", "10", None, (10,), split),
    (f"#map = {SPLIT}\n  %0 = memref.alloc() : memref<9xf32, #map>", None, "MLIR", (9,), split),
    (f"#map = {SPLIT}\n%arg0: memref<9xf32, #map> loc(unknown)", None, "MLIR", (9,), split),
    (
        f"#b = {BLOCKED}\r\n  %1 = tt.load %0 : tensor<16x8x!tt.ptr<f16>, #b> loc(#loc3)",
        None,
        "Triton",
        (64, 2),
        blocked,
    ),
    (
        f"#s = {SHARED}\n%a = ttg.local_alloc : () -> !ttg.memdesc<4x8xf16, #s, #smem, mutable>",
        None,
        "Triton",
        (4, 8),
        swizzled,
    ),
]
PASTINGS = [
    "\ufeff {}\r\n",
    "'{}'",
    "\u201c{}\u201d.",
    "`{}`",
    "```mlir\n{}\n```",
    "{};",
    "# from the log\n{}  # see: f32[3] -> domain:",
]


def results(capsys, text, shape, *more):
    arguments = [] if shape is None else ["--shape", shape]
    status, output, errors = run(capsys, text, "--json", *arguments, *more)
    assert (status, errors) == (0, "")
    return json.loads(output)


@pytest.mark.parametrize(("text", "typed", "notation", "shape", "truth"), CASES)
def test_a_text_is_read_as_its_tool_means_it(capsys, text, typed, notation, shape, truth):
    found = results(capsys, text, typed)
    points = list(itertools.product(*map(range, shape)))
    inverse = eval(found["inverse"])
    assert [tuple(inverse(*truth(*point))) for point in points] == points
    assert found.get("notation") == notation
    if notation:
        forward = eval(found["map"])
        assert tuple(found["shape"]) == shape
        assert [forward(*point) for point in points] == [truth(*point) for point in points]


@pytest.mark.parametrize(("text", "typed"), [CASES[k][:2] for k in (0, 4, 7, 10, 13, 18, 22)])
def test_pasting_changes_nothing(capsys, text, typed):
    clean = results(capsys, text, typed)
    texts = [pasting.format(text) for pasting in PASTINGS]
    texts += [text.replace("\n", "\r\n").replace(" ", "\u00a0"), text.replace("->", "\u2192")]
    assert [each for each in texts if results(capsys, each, typed) != clean] == []


@pytest.mark.parametrize("pasting", PASTINGS)
def test_the_readers_take_what_the_command_takes(pasting):
    for read, text in [
        (interop.from_cute, "sA: (2,3):(3,1)"),
        (interop.from_xla, DOMAIN),
        (interop.from_mlir, f"#map = {SPLIT}"),
        (lambda text: interop.from_triton(text, (4, 8)), f"#shared = {SHARED}"),
        (lambda text: interop.from_einops(text, (2, 3, 4)), "a ... -> (a ...)"),
        (lambda text: interop.from_layout_strings("NC", text), "NC4c"),
    ]:
        assert read(pasting.format(text)) == read(text)


def test_options_add_to_what_the_text_says(capsys):
    text = "(d0) -> (d0 floordiv 2), domain: d0 in [0, 9], d0 mod 2 in [0, 0]"
    found = results(capsys, text, None, "--where", "d0 > 2")
    assert (found["transformed_shape"], found["padding_count"]) == ([5], 2)
    found = results(capsys, "(m,n):(n*s,s)", "2,3", "--assume", "s >= 1")
    assert eval(found["padding_count"], {"s": 2}) == 6
    found = results(capsys, "(?,?):(?{div=8},1)", None, "--assume", "s0 >= n1")
    assert {"s0 % 8 == 0", "s0 >= n1"} <= set(found["assumptions"])


def test_a_tiled_shape_keeps_its_allocation_unless_it_is_tight(capsys):
    shapes = [
        results(capsys, "f32[3,5]{1,0:T(8,128)}", None, *more)["transformed_shape"]
        for more in (["--where", "d0 < 2"], ["--tight"])
    ]
    assert shapes == [[1, 1, 8, 128], [1, 1, 3, 5]]


def test_threads_may_hold_copies(capsys):
    found = results(capsys, BLOCKED, "4,8")
    forward, owner = eval(found["map"]), eval(found["right_inverse"])
    held = [forward(thread, value) for thread in range(64) for value in range(2)]
    for element in map(list, itertools.product(range(4), range(8))):
        assert forward(*owner(*element)) == element and held.count(element) == found["copies"]
    assert "held 4 times" in run(capsys, BLOCKED, "--shape", "4,8")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([SPLIT], 2, "an affine_map has no shape of its own, so it needs --shape"),
        ([BLOCKED], 2, "needs --shape"),
        (["(4,8):(8,1)", "--shape", "4,9"], 1, "shape (4, 8), but --shape is (4, 9)"),
        (["(n,n):(n,1)", "--shape", "4,9"], 1, "shape (n, n), but --shape is (4, 9)"),
        (["f32[3,5]", "--shape", "3,5,1"], 1, "shape (3, 5), but --shape is (3, 5, 1)"),
        ([f"tensor<16x8xf16, {BLOCKED}>", "--shape", "8,8"], 1, "(16, 8), but shape is (8, 8)"),
        (["(4,8):(8,1)", "--where", "j < i"], 1, "the indices, which are i0, i1"),
        (["(4,8):(1,0)"], 1, "not injective"),
        (["(4,8):(8,1"], 1, "cannot read the CuTe layout"),
        (["f32[3,5]{1,1}"], 1, "cannot read the XLA text"),
        (["(d0) -> (d0), domain: d0 in [0 9]"], 1, "cannot read the indexing map"),
        (["affine_map<(d0) -> (d0 // 4)>"], 1, "floordiv, ceildiv or mod"),
        (["memref<4x4xf32, strided<[4, 1]>>"], 1, "with an affine_map as its layout"),
        (["memref<?xf32, affine_map<(d0)[n0] -> (d0 + n0)>>"], 1, "rename the symbol"),
        ([f"#b = {BLOCKED}\n%1 = f %0 : tensor<4x8xf16, #b> -> tensor<8x8xf16, #b>"], 1, "cannot"),
        ([f"%1 = f %0 : memref<4xf32, {SPLIT}> to memref<8xf32, {SPLIT}>"], 1, "2 memref types"),
        (["memref<4xf32, #map>"], 1, "#map is not defined"),
        (["tensor<16x8xf16, #mma>"], 1, "#mma is not defined"),
        (["#ttg.linear<{register = [1], lane = 3}>"], 1, "lists of numbers"),
    ],
)
def test_a_refusal_names_the_cause(capsys, arguments, status, cause):
    found, output, errors = run(capsys, *arguments)
    assert (found, output) == (status, "") and cause in errors


@pytest.mark.parametrize(
    "text",
    [
        "lamda i, j: [j, i]",
        "Lambda i, j: j, 0",
        "lambda i, j [j, i]",
        "i, j: j, i",
        "(i, j): (j, i)",
        "i: i // 4",
        "i, j => j, i",
        "i, j -> i mod 4, j",
        "(i, j) -> (i // 4, i mod 4)",
        "(i, j) -> (i / 4, j)",
        "(i, domain) -> (i / 2, domain)",
        "ptr, j -> ptr(j)",
        "i, j -> order[i, j",
        "i, j -> i, j...",
        "i, j - j, (0, 1)[1:2]",
        "def f(i, j): return j, i",
    ],
)
def test_a_mistyped_formula_gets_the_error_of_a_formula(capsys, text):
    with pytest.raises(ia.IndexAlgError) as refusal:
        ia.IndexMap.parse(text)
    assert run(capsys, text, "--shape", "4,4") == (1, "", f"indexalg: {refusal.value}\n")
