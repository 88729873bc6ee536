"""Emitted packers in every language, against elements that plain Python puts in their cells."""

import subprocess

import numpy as np
import pytest
import sympy

import indexalg as ia
from tests.codegen.compiled import WARNINGS, run_c
from tests.codegen.in_triton import load
from tests.nests.schedules import Case, random_schedule
from tests.nests.test_loops import IRREGULAR

RNG = np.random.default_rng(0)
SIZES = ({"n": 1, "m": 1}, {"n": 70, "m": 19}, {"n": 8, "m": 16})
PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
LENGTHS = ia.table("lengths", shape=("B",), dtype="uint8")
SLOTS = ia.table("slots", shape=("n",), below="B", distinct=True)
PAD = -1


def paged(batch, count):
    """Past the end of each sequence, the table holds rubbish."""
    lengths = RNG.integers(0, 4 * count + 1, batch).astype("uint8")
    pages = RNG.permutation(20)[: batch * count].reshape(batch, count).astype("int32")
    pages[4 * np.arange(count) >= lengths[:, None]] = 10**9
    return {"B": batch, "P": count, "N": 20, "pages": pages, "lengths": lengths}


def on_matrix(outputs, **options):
    return Case(f"i, j -> {outputs}", ("n", "m"), options, SIZES)


TILES = on_matrix("i // 4, j // 8, i % 4, j % 8")
TRIANGLE = on_matrix("j, i", where="j <= i")
NIBBLES = on_matrix("i // 8, 8*j + i % 8", bits=4, word="int32", codes="signed")
TRIPLES = on_matrix("j, i", bits=3, word="uint8", codes="offset")
CASES = [
    *IRREGULAR,
    *(TILES, TRIANGLE, NIBBLES, TRIPLES, on_matrix("j, i"), on_matrix("m - 1 - j, 3*i + 1")),
    on_matrix(
        "i, j",
        bits=7,
        word="int64",
        codes="signed",
        where="(i + j) % 2 == 0",
        transformed_shape=("n", "m"),
    ),
    on_matrix("j + 1, i"),
    on_matrix("(m*i + j) // 8, (m*i + j) % 8"),
    Case("i -> i // t, i % t", ("n",), {}, ({"n": 1, "t": 1}, {"n": 7, "t": 3})),
    Case("i -> i % 4, i // 4", (3,), {"transformed_shape": "tight"}),
    Case("i -> i*i*i", (5,)),
    Case("i, j -> 2", (1, 1), {"where": "i <= j"}),
    Case(
        "i, t -> slots[i], t",
        ("n", 3),
        {"where": "slots[i] >= 0 and t < lengths[slots[i]]", "assume": [SLOTS, LENGTHS]},
        (
            {
                "n": 4,
                "B": 3,
                "slots": np.int32([2, -1, 0, -(2**31)]),
                "lengths": np.uint8([1, 3, 2]),
            },
        ),
    ),
    Case(" -> 1", (), {"where": "n > 1"}, ({"n": 1}, {"n": 2})),
    Case(
        "b, t, d -> pages[b, t // 4], t % 4, d",
        ("B", "4*P", 2),
        {"where": "t < lengths[b]", "assume": [PAGES, LENGTHS]},
        (paged(1, 1), paged(3, 4), paged(5, 3)),
    ),
    *map(random_schedule, range(4)),
]
PLAIN = on_matrix("j // 2, i, j % 2")
PAIRS = [(TILES, PLAIN), (TRIANGLE, TILES), (TILES, TRIANGLE), (NIBBLES, TRIPLES)]


def packed_by_python(case, values, logical):
    """With `bits`, each row is one long integer, which is then cut into words."""
    _, shape, held = case.at(values)
    cells = np.full(shape, PAD, logical.dtype)
    for cell, index in held.items():
        cells[cell] = logical[index]
    if not (bits := case.options.get("bits")):
        return cells
    word, offset = np.dtype(case.options["word"]), case.options["codes"] == "offset"
    length = -(-shape[-1] * bits // (8 * word.itemsize)) * word.itemsize
    rows = (cells.reshape(-1, shape[-1]).astype(object) + (offset << bits - 1)) % (1 << bits)
    streams = [sum(code << bits * k for k, code in enumerate(row)) for row in rows]
    data = b"".join(stream.to_bytes(length, "little") for stream in streams)
    return np.frombuffer(data, word).reshape(*shape[:-1], -1).copy()


def calls_of(case, to=None):
    """Each function with its array, its sizes and tables, and what it must give."""
    layouts = [each.layout() for each in (case, to) if each]
    names = sorted({name for layout in layouts for name in layout.sizes})
    for values in case.bindings:
        shape, _, held = case.at(values)
        tables = sorted(name for name, value in values.items() if not isinstance(value, int))
        free = {name: values[name] for name in [*names, *tables]}
        if "bits" in case.options:
            logical = RNG.integers(-4, 4, shape).astype("int8")
        else:
            logical = RNG.integers(1, 999, shape).astype("int32")
        packed, stored = packed_by_python(case, values, logical), np.zeros_like(logical)
        for index in held.values():
            stored[index] = logical[index]
        if to:
            yield "convert", packed, free, packed_by_python(to, values, stored)
        else:
            yield "pack", logical, free, packed
            yield "unpack", packed, free, stored


def source_of(case, to, language, name="it"):
    arguments = {"to": to.layout()} if to else {"functions": ["pack", "unpack"]}
    return ia.emit(case.layout(), language, name, dtype="int32", **arguments)


EVERY = [*[(case, None) for case in CASES], *PAIRS]


def on_heap(name, array):
    """So that the sanitizer sees one byte too many."""
    text = "".join(f"\\x{byte:02x}" for byte in array.tobytes())
    return f'void *{name} = memcpy(malloc({array.nbytes}), "{text}", {array.nbytes});'


def test_c_moves_each_element_and_touches_nothing_else(tmp_path):
    headers, blocks, wanted = [], [], []
    for number, (case, to) in enumerate(EVERY):
        headers.append(source_of(case, to, "c", f"case{number}"))
        for function, array, free, result in calls_of(case, to):
            tables = {name: each for name, each in free.items() if not isinstance(each, int)}
            arrays = {"source": array, "target": np.full_like(result, 77), **tables}
            passed = [name if name in tables else str(each) for name, each in free.items()]
            passed = ["source", "target", *[str(PAD)] * (function != "unpack"), *passed]
            call = f"case{number}_{function}({', '.join(passed)}); show(target, {result.nbytes});"
            blocks.append(f"{{ {' '.join(map(on_heap, arrays, arrays.values()))} {call} }}")
            wanted.append((case, function, result.tobytes().hex()))
    show = 'void show(unsigned char *p, int n) { while (n--) printf("%02x", *p++); puts(""); }'
    lines = run_c("".join([*headers, show]), blocks, tmp_path, "-Wno-overlength-strings")
    for (case, function, data), line in zip(wanted, lines.splitlines(), strict=True):
        assert line == data, (case, function)


def test_c_is_also_cxx():
    source = source_of(NIBBLES, TRIPLES, "c") + source_of(CASES[-5], None, "c", "paged")
    subprocess.run(
        ["g++", "-xc++", "-", "-fsyntax-only", *WARNINGS], input=source.encode(), check=True
    )


def test_c_says_whether_a_value_did_not_fit(tmp_path):
    header = ia.emit(ia.Layout("i -> i", [2], bits=4), "c", functions=["pack"])
    calls = [f'x[1] = {x}; printf("%d", layout_pack(x, &y, 0));' for x in (15, 16)]
    assert run_c(header, ["uint8_t x[2] = {0, 0}, y;", *calls], tmp_path) == "01"


def functions_of(source, language, folder):
    if language == "triton":
        return vars(load(source, folder))
    exec(source, namespace := {})
    return namespace


def adapter(language):
    if language == "numpy":
        return np.array
    import torch

    return torch.tensor


@pytest.mark.parametrize("language", ["numpy", "torch", "triton"])
@pytest.mark.parametrize(("case", "to"), EVERY, ids=lambda case: case and case.text)
def test_arrays_are_moved_into_new_arrays(case, to, language, tmp_path):
    adapted = adapter(language)
    functions = functions_of(source_of(case, to, language), language, tmp_path)
    for function, array, free, wanted in calls_of(case, to):
        given, pad = adapted(array), [PAD] * (function != "unpack")
        result = np.asarray(functions[f"it_{function}"](given, *pad, **free))
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), function
        assert result.tolist() == wanted.tolist(), function
        assert result.flags.c_contiguous and not np.shares_memory(result, np.asarray(given))


def test_the_kernels_compile_for_a_gpu(tmp_path):
    compiler = pytest.importorskip("triton.compiler")
    target = pytest.importorskip("triton.backends.compiler").GPUTarget("cuda", 80, 32)
    kernel = vars(load(source_of(CASES[-5], None, "triton"), tmp_path, False))[
        "_it_packer_jit_pack"
    ]
    pointers = {"source": "*fp32", "target": "*fp32", "lengths": "*u8", "pages": "*i32"}
    types = {name: pointers.get(name, "i32") for name in kernel.arg_names}
    assert "st.global" in compiler.compile(compiler.ASTSource(kernel, types), target).asm["ptx"]


def numpy_packers(*arguments, **options):
    functions = functions_of(ia.emit(ia.Layout(*arguments, **options), "numpy"), "numpy", None)
    return functions["layout_pack"], functions["layout_unpack"]


@pytest.mark.parametrize("language", ["numpy", "torch"])
def test_plain_digits_need_no_index_arithmetic(language):
    source = source_of(TILES, None, language)
    assert "reshape" in source and "arange" not in source


def test_a_size_that_a_shape_gives_may_be_left_out():
    pack, unpack = numpy_packers("i -> i // 4, i % 4", ["n"], assume="n % 4 == 0")
    assert unpack(pack(np.arange(8))).tolist() == list(range(8))
    pack, _ = numpy_packers("i -> i % M, i // M", ["M*N"])
    assert pack(np.arange(6), M=2).shape == pack(np.arange(6), N=3).shape == (2, 3)
    with pytest.raises(ValueError, match="do not give"):
        pack(np.arange(6))


def test_sizes_are_solved_together_and_from_the_assumptions():
    pack, _ = numpy_packers("i, j -> i + a, j + k", ["a + b", "a - b"], assume="k == 2*b, b >= 0")
    assert pack(np.ones((4, 2))).shape == (4 + 3, 2 + 2)


@pytest.mark.parametrize("language", ["numpy", "torch", "triton"])
def test_the_padding_of_words_need_not_fit_the_dtype_of_the_array(language, tmp_path):
    layout, adapted = ia.Layout("i -> i + 1", [3], bits=4, codes="signed"), adapter(language)
    source = ia.emit(layout, language, "it", functions=["pack"])
    pack = functions_of(source, language, tmp_path)["it_pack"]
    for dtype, pad in [("uint8", -1), ("bool", 7), ("uint64", -8)]:
        x = np.array([1, 0, 7]).astype(dtype)
        assert pack(adapted(x), pad).tolist() == layout.pack(x, pad).tolist()
    for x, pad in [([1, 255, 3], -1), ([1, 2, 3], -9), ([1, 2, 3], 0.5)]:
        with pytest.raises(ValueError, match="-8 to 7"):
            pack(adapted(np.array(x, "uint8")), pad)


def test_a_layout_whose_offsets_would_overflow_is_refused():
    with pytest.raises(ia.IndexAlgError, match="no array can hold"):
        ia.emit(ia.Layout("i, j -> i * 2**61, j", (2, 8)), "c", functions=["pack"])


@pytest.mark.parametrize("language", ["numpy", "torch", "triton"])
def test_sizes_at_which_the_arithmetic_would_overflow_are_refused(language, tmp_path):
    layout = ia.Layout("i -> i, k*k*i % 3", ["n"])
    source = ia.emit(layout, language, "it", functions=["pack"])
    pack, x = functions_of(source, language, tmp_path)["it_pack"], adapter(language)([7, 8, 9])
    assert pack(x, k=2**29).tolist() == [[7, 0, 0], [0, 8, 0], [0, 0, 9]]
    with pytest.raises(ValueError, match="could pass 64 bits"):
        pack(x, k=-(2**32))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64", "float8_e5m2", "float8_e8m0fnu"])
@pytest.mark.parametrize(
    ("outputs", "wanted"), [("i ^ 1", [2, 1, 8, 4]), ("3 - i", [8, 4, 2, 1])], ids=["put", "flip"]
)
def test_torch_moves_the_dtypes_that_it_cannot_index(dtype, outputs, wanted):
    import torch

    functions = functions_of(ia.emit(ia.Layout(f"i -> {outputs}", [3]), "torch"), "torch", None)
    x = torch.tensor([1, 2, 4]).to(getattr(torch, dtype))
    packed = functions["layout_pack"](x, 8)
    assert packed.dtype == x.dtype and packed.float().tolist() == wanted
    assert functions["layout_unpack"](packed).float().tolist() == [1, 2, 4]


@pytest.mark.parametrize("language", ["numpy", "torch"])
def test_wide_unsigned_values_become_codes(language):
    layout, adapted = ia.Layout("i -> i ^ 1", [2], bits=4, codes="signed"), adapter(language)
    pack = functions_of(ia.emit(layout, language), language, None)["layout_pack"]
    assert pack(adapted(np.uint16([1, 2]))).tolist() == [0x12]
    with pytest.raises(ValueError, match="-8 to 7"):
        pack(adapted(np.uint64([1, 2**64 - 1])))


def test_an_empty_array_is_packed():
    pack, unpack = numpy_packers(TILES.text, TILES.shape)
    assert unpack(pack(np.zeros((0, 3))), n=0, m=3).shape == (0, 3)


@pytest.mark.parametrize("language", ["numpy", "torch"])
@pytest.mark.parametrize("outputs", ["i // 4, i % 4", "i ^ 1"])
def test_a_pad_value_is_kept_or_refused(language, outputs, tmp_path):
    source = ia.emit(ia.Layout(f"i -> {outputs}", [3]), language, "it")
    pack, adapted = functions_of(source, language, tmp_path)["it_pack"], adapter(language)
    for dtype, value in [("uint8", 255), ("int64", 2**62 + 1), ("int8", -2.0), ("float32", 0.5)]:
        assert value in pack(adapted(np.ones(3, dtype)), value).reshape(-1).tolist()
    for dtype, value in [("uint8", -1), ("int8", 200), ("int32", 0.5), ("bool", 3)]:
        with pytest.raises(ValueError, match="cannot hold the pad_value"):
            pack(adapted(np.ones(3, dtype)), value)


@pytest.mark.parametrize("language", ["numpy", "torch", "triton"])
def test_a_size_may_be_an_element_of_an_array(language, tmp_path):
    layout = ia.Layout("i -> i", ["n"], where="i < k - 3", transformed_shape=["n"])
    source, adapted = ia.emit(layout, language, "it", functions=["pack"]), adapter(language)
    pack = functions_of(source, language, tmp_path)["it_pack"]
    for k, wanted in [(np.uint32(2), [0, 0]), (adapted([4])[0], [7, 0])]:
        assert pack(adapted([7, 8]), k=k).tolist() == wanted


def test_no_value_is_changed_on_the_way():
    padded = numpy_packers("i -> i % 4, i // 4", ["n"])[0]
    assert padded(np.ones(3, "f2"), None).tolist() == [[1], [1], [1], [0]]
    assert padded(np.ones(3, "f2"), -np.inf)[3] == -np.inf
    with pytest.raises(ValueError, match="cannot hold the pad_value"):
        padded(np.ones(3, "f2"), 1e6)


def test_a_batch_may_have_only_empty_rows():
    batch = IRREGULAR[-1]
    pack, unpack = numpy_packers(batch.text, batch.shape, **batch.options)
    assert pack(np.ones((2, 3)), starts=[0, 0, 0], T=0).shape == (0,)
    assert unpack(np.ones(0), starts=[0, 0, 0], L=1).tolist() == [[0], [0]]


def test_unsigned_codes_are_converted_with_any_byte_as_padding():
    nibbles, code = ia.Layout("i -> i", [2], bits=4), {}
    exec(ia.emit(nibbles, "numpy", "it", to=ia.Layout("i -> i + 1", [2])), code)
    assert code["it_convert"](np.array([0x21], "uint8"), 200).tolist() == [200, 1, 2]


def test_a_packer_refuses_what_does_not_fit_its_layout():
    pack, unpack = numpy_packers("i -> i // t, i % t", ["n"], assume="t % 2 == 0", bits=4)
    for call, message in [
        (lambda: pack([[1]], t=2), "rank 1"),
        (lambda: pack([1, 2], t=3), "assumes that"),
        (lambda: pack([1, 2], t=2, n=3), r"must have \(3,\)"),
        (lambda: pack([1, 16], t=2), "0 to 15"),
        (lambda: pack([1, 1.5], t=2), "must hold integers"),
        (lambda: pack([1], -1, t=2), "0 to 15"),
        (lambda: unpack([[1]], t=2, n=2), "words of uint8"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert unpack(pack([1, 15, 3], t=2), t=2, n=3).dtype == np.uint8


NAMES = (
    "array pad_value result np torch tl triton lane source logical packed int ValueError i_outer "
    "size isinstance _it_packer_jit_pack _it_packer_to_words"
)


@pytest.mark.parametrize("language", ["numpy", "torch", "triton", "c"])
def test_sizes_and_indices_may_have_the_names_that_the_code_uses(language, tmp_path):
    adapted, headers, calls = adapter("numpy" if language == "c" else language), [], []
    for number, name in enumerate(NAMES.split()):
        own = f"it{number}" if language == "c" else "it"
        function = eval(f"lambda {name}: [{name} % 2, {name} // 2]")
        layout = ia.Layout(function, [sympy.Symbol(name)])
        headers.append(ia.emit(layout, language, own, functions=["pack"], dtype="int32"))
        calls.append(f'{own}_pack(x, y, 9, 3); printf("%d%d%d%d ", y[0], y[1], y[2], y[3]);')
        if language != "c":
            pack = functions_of(headers[-1], language, tmp_path)["it_pack"]
            assert pack(adapted([1, 2, 3]), 9, **{name: 3}).tolist() == [[1, 3], [2, 9]]
    if language == "c":
        printed = run_c("".join(headers), ["int32_t x[] = {1, 2, 3}, y[4];", *calls], tmp_path)
        assert printed.split() == ["1329"] * len(calls)


@pytest.mark.parametrize(
    ("language", "arguments", "message"),
    [
        ("python", {"functions": ["pack"]}, "'numpy' or 'torch'"),
        ("numpy", {"functions": ["forward"]}, "ask for 'python'"),
        ("c", {"functions": ["convert"]}, "needs to="),
        ("c", {"functions": ["pack"], "to": TILES.layout()}, "needs to="),
        ("c", {"to": "NHWC"}, "needs a Layout"),
        ("c", {"to": ia.Layout("i, j -> j, i", (2, 3))}, "different logical shapes"),
        ("c", {"to": ia.Layout("j, i -> j, i", ("n", "m"))}, "another order"),
        ("c", {"to": ia.Layout("i, j -> i + j", ("n", "m"))}, "not injective"),
        ("c", {"functions": ["pack"], "dtype": "complex128"}, "1, 2, 4 or 8 bytes"),
        ("c", {"functions": ["pack"], "dtype": ">i4"}, "byte order"),
        ("c", {"body": ";"}, "for loops"),
        ("torch", {"name": "my packer"}, "no identifier"),
    ],
)
def test_bad_arguments_are_refused(language, arguments, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        ia.emit(TILES.layout(), language, **arguments)


def test_a_packer_in_numpy_loses_no_mask_and_no_pad_value():
    import ml_dtypes

    exec(ia.emit(ia.Layout("i -> i + 1", [2]), "numpy", "f", functions=["pack"]), code := {})
    bytes_ = np.array([1, 2], ml_dtypes.float8_e4m3fn)
    assert code["f_pack"](bytes_, 8).tolist() == [8, 1, 2]
    for arguments in ([np.ma.array([1, 2], mask=[1, 0])], [bytes_, 1000], [["a", "b"], "xyz"]):
        with pytest.raises(ValueError, match=r"mask|cannot hold"):
            code["f_pack"](*arguments)
