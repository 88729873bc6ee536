"""The generated check on what no numpy array can show, and on signatures that are hard to write."""

import ctypes
import subprocess

import numpy as np
import pytest

import indexalg as ia
from indexalg import Buffer, Scalar, Signature
from tests.buffers.test_partial_operators import EXTENTS, calls_of, signature_of
from tests.codegen.checked_calls import UNTOUCHED, Call, Tensor, dlpack_include, run_checks
from tests.codegen.compiled import WARNINGS

MOST = 2**63 - 1
INT32 = (0, 32, 1)


def of_x(*args, assume=(), **keywords):
    return Signature({"x": Buffer(*args, **keywords)}, assume=assume)


PAIR = Signature({"x": Buffer(("n", "2*m + 1"))}, {"y": Buffer(("n",), alignment=16)})
X, Y = Tensor((3, 7)), Tensor((3,))
STRIDED = of_x(("n", "m"), strides=("s", "t"), elem_offset="k", offset_factor=2)
PITCHED = of_x(("n", "m"), strides=("ld", 1), assume=["ld >= m", "ld % 8 == 0"])
NESTED = of_x(("b", "n", "m"), strides=("a", "ld", 1), assume=["a >= n*ld", "ld > m"])
SMALL = of_x(("n", "m"), strides=(0, 0), assume=["n*m < 2**63", "n < 2**70"])
LANES = of_x(("n",), "float32x4", strides=["s"])
TABLE = Signature({"k": Scalar(), "x": Buffer(["(2, 5, 9)[k % 3]", "isqrt(k)", "1 << k"], "bool")})
NIBBLES = ia.Layout("i, j -> j, i", ("n", 8), bits=4, word="int32", assume="n % 8 == 0")
PACKED = Signature({"w": Buffer(("n", 8), "uint8").transform_layout(NIBBLES), "n": Scalar()})
ROWS = Signature({"x": Buffer(("m + 1", "n")).transform_layout("i, j -> j, i")})
SPREAD = Signature(
    {
        "x": Buffer(("m + 2",)).transform_layout(ia.Layout("i -> m*i", ["m + 2"], assume="m >= 1")),
        "m": Scalar(),
    }
)
DTYPES = ["uint64", "int64", "float16", "float32", "float64", "complex64", "bool"]
SCALARS = Signature({name: Scalar(dtype) for name, dtype in zip("abcdefg", DTYPES)})
UNSIGNED = Signature({"n": Scalar("uint64"), "x": Buffer(["n"])})
CLASHING = ["int", "sizes", "message", "length", "report", "held", "NULL", "ia_add", "IA_NONE"]
CLASHING += ["DLTensor", "attempt", "bool", "x_copy", "size_t", "va_list", "\u03bb", "_", "new"]
NAMED = Signature(
    {name: Buffer([f"2*{name}"], strides=["s_from"]) for name in CLASHING}, assume="s_from > 0"
)
HALO = Signature({"P": Scalar(), "x": Buffer(["n + 2*P"]).transform_layout("i -> i + 1")})

# Each has a signature, its arguments, and then the sizes, or a field and words of the message.
CASES = [
    (PAIR, [X, Y], {"m": 3, "n": 3}),
    (PAIR, [Tensor((3,)), None], ("type", "y is null")),
    (PAIR, [Tensor(None, ndim=2), Y], ("shape", "x.shape is null")),
    (PAIR, [Tensor((-3, 7)), Tensor((-3,))], ("shape", "x.shape is (-3, 7)")),
    (PAIR, [Tensor((3,), ndim=1000), Y], ("ndim", "x.ndim is 1000")),
    (PAIR, [Tensor((3,), ndim=-1), Y], ("ndim", "x.ndim is -1")),
    (PAIR, [X, Y._replace(data=0)], ("type", "y.data is null")),
    (PAIR, [Tensor((0, 7), data=0), Tensor((0,), data=1)], {"m": 3, "n": 0}),
    (PAIR, [X._replace(dtype=(2, 32, 4)), Y], ("dtype", "x.dtype is float32x4")),
    (PAIR, [X._replace(dtype=(255, 255, 65535)), Y], ("dtype", "(code 255, 255 bits)x65535")),
    (PAIR, [X, Y._replace(data=4100)], ("alignment", "y has an alignment of 4")),
    (PAIR, [X, Y._replace(data=4100, byte_offset=12)], {"m": 3, "n": 3}),
    (
        PAIR,
        [X, Y._replace(device=(2, 1))],
        ("device", "y is on the device cuda:1, but x is on cpu"),
    ),
    (PAIR, [X._replace(device=(2, 0)), Y._replace(device=(2, 1))], ("device", "cuda:0")),
    (PAIR, [X._replace(device=(3, 0)), Y], {"m": 3, "n": 3}),
    (PAIR, [X._replace(device=(4, 0)), Y._replace(device=(4, 0), data=1)], {"m": 3, "n": 3}),
    (PAIR, [Tensor((MOST, MOST)), Tensor((MOST,))], ("strides", "overflow")),
    (PAIR, [X._replace(byte_offset=2**64 - 4), Y], ("strides", "overflow")),
    (STRIDED, [Tensor((2, 3), (-3, 1), byte_offset=16)], {"k": 4, "m": 3, "n": 2, "s": -3, "t": 1}),
    (STRIDED, [Tensor((2, 3), (-3, 1), byte_offset=8)], ("strides", "from byte -4")),
    (STRIDED, [Tensor((2, 3), (-MOST - 1, 1))], ("strides", "overflow")),
    (STRIDED, [Tensor((2, 3), (MOST, MOST))], ("strides", "overflow")),
    (STRIDED, [Tensor((1, 3), (-MOST - 1, 1))], {"k": 0, "m": 3, "n": 1, "s": 1, "t": 1}),
    (STRIDED, [Tensor((2, 3), data=4098, byte_offset=8)], ("alignment", "the allocation of x")),
    (PITCHED, [Tensor((1, 10))], {"ld": 16, "m": 10, "n": 1}),
    (PITCHED, [Tensor((1, 10), (24, 1))], {"ld": 24, "m": 10, "n": 1}),
    (PITCHED, [Tensor((0, MOST))], ("strides", "ld % 8 == 0")),
    (NESTED, [Tensor((1, 1, 5))], {"a": 6, "b": 1, "ld": 6, "m": 5, "n": 1}),
    (SMALL, [Tensor((2**31, 2**31), (0, 0))], {"m": 2**31, "n": 2**31}),
    (SMALL, [Tensor((2**32, 2**32), (0, 0))], ("shape", "m*n has no 64-bit value")),
    (LANES, [Tensor((3, 4), (8, 1))], {"n": 3, "s": 2}),
    (LANES, [Tensor((3,), (2,), (2, 32, 4))], {"n": 3, "s": 2}),
    (LANES, [Tensor((3,), (MOST,), (2, 32, 4))], ("strides", "overflow")),
    (LANES, [Tensor((3,), (2,), (2, 32, 2))], ("ndim", "lanes")),
    (TABLE, [4, Tensor((5, 2, 16), dtype=(6, 8, 1))], {"k": 4}),
    (TABLE, [64, Tensor((5, 8, 0), dtype=(6, 8, 1))], ("shape", "(1 << k) = (overflow)")),
    (TABLE, [-MOST - 1, Tensor((5, 2, 16), dtype=(6, 8, 1))], ("value", "k is a size")),
    (PACKED, [Tensor((8, 2), dtype=INT32), 16], {"n": 16}),
    (PACKED, [Tensor((8, 2), dtype=INT32), 15], ("value", "n % 8 == 0")),
    (PACKED, [Tensor((8, 16), dtype=INT32), 16], ("shape", "w.shape[1] is 16")),
    (of_x([2], "torch.int4"), [Tensor((2,), dtype=(0, 8, 1))], {}),
    (ROWS, [Tensor((4, 1))], {"m": 0, "n": 4}),
    (SPREAD, [Tensor((8,)), 2], {"m": 2}),
    (SPREAD, [Tensor((0,)), 0], ("value", "m >= 1")),
    (SCALARS, [2**64 - 1, -MOST - 1, np.inf, np.nan, 1e308, 1j, True], {"a": -1, "b": -MOST - 1}),
    (SCALARS, [0, 0, -1e5, 0.0, 0.0, 1j, True], ("value", "c is -100000")),
    (SCALARS, [0, 0, 0.0, 0.0, 0.0, 1e39j, True], ("value", "range of complex64")),
    (UNSIGNED, [3, Y], {"n": 3}),
    (UNSIGNED, [2**63 + 3, Y], ("value", "n is a size")),
    (Signature({}), [], {}),
    (HALO, [0, Tensor((4,))], {"P": 0, "n": 3}),
    (of_x(()), [Tensor(None, ndim=0)], {}),
    (NAMED, [Tensor((2,))] * len(CLASHING), dict.fromkeys([*CLASHING, "s_from"], 1)),
    (NAMED, [Tensor((2 + (n == "\u03bb"),)) for n in CLASHING], ("shape", "\u03bb.shape[0] is 3")),
]
REFUSED = Call(PAIR, [X, Tensor((4,))])
WORDS = "y.shape[0] is 4, but n = 3 from x.shape[0]"


def test_each_call_has_its_outcome(tmp_path):
    lengths = [-100, *range(len(WORDS) + 2)]
    calls = [Call(signature, arguments) for signature, arguments, _ in CASES]
    calls += [Call(PAIR, [X, Y], -100, wants_sizes=False)]
    calls += [REFUSED._replace(length=length) for length in lengths]
    outcomes = run_checks(calls, tmp_path)
    for (*call, expected), outcome in zip(CASES, outcomes):
        if isinstance(expected, dict):
            assert outcome == (None, expected, ""), call
        else:
            assert outcome.field == expected[0] and expected[1] in outcome.message, (call, outcome)
            assert set(outcome.sizes.values()) == {UNTOUCHED}
    without_pointers, *cut = outcomes[len(CASES) :]
    assert without_pointers.field is None
    assert [each[::2] for each in cut] == [("shape", WORDS[: max(n - 1, 0)]) for n in lengths]


def test_an_extent_without_a_value_is_refused_as_python_refuses_it(tmp_path):
    calls, truths = [], []
    for extent in EXTENTS:
        signature = signature_of(extent)
        for x, y, sizes in calls_of(extent):
            calls.append(Call(signature, [Tensor(x), Tensor(y)]))
            truths.append(sizes)
    for call, sizes, outcome in zip(calls, truths, run_checks(calls, tmp_path)):
        if sizes is not None:
            assert outcome == (None, sizes, ""), call
        else:
            assert outcome.field == "shape" and "overflow" not in outcome.message, (call, outcome)


def test_the_header_is_cpp_and_may_stand_twice_and_beside_a_layout(tmp_path):
    signatures = dict.fromkeys(case[0] for case in CASES)
    headers = [ia.emit(each, "c", f"case{k}") for k, each in enumerate(signatures)]
    headers += [headers[0], ia.emit(ia.Layout("i -> (i - 9) % t, i", ["n"]), "c", "case0")]
    source = tmp_path / "all.cpp"
    source.write_text("".join(headers))
    flags = ["-std=c++11", *WARNINGS, "-Wconversion", "-fsyntax-only", "-I", dlpack_include()]
    assert subprocess.run(["g++", *flags, source]).returncode == 0


def test_a_dtype_is_known_as_numpy_exports_it(tmp_path):
    dtypes = [np.dtype(code).name for code in "?bhiqBHIQefdFD"]
    source, library = tmp_path / "dtypes.c", tmp_path / "dtypes.so"
    source.write_text("".join(ia.emit(of_x(["n"], each), "c", each) for each in dtypes))
    flags = ["-shared", "-fPIC", "-DINDEXALG_CHECK_LINKAGE=", "-I", dlpack_include()]
    subprocess.run(["gcc", *flags, source, "-o", library], check=True)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    checks = ctypes.CDLL(str(library))
    for dtype in dtypes:
        capsule = np.zeros(3, dtype).__dlpack__()
        arguments = ctypes.c_void_p(pointer_in(capsule, b"dltensor")), None, None, ctypes.c_size_t()
        assert [each for each in dtypes if not checks[f"{each}_check"](*arguments)] == [dtype]


def test_the_name_and_the_prototype():
    signature = Signature({"x": Buffer(["n"]), "a": Scalar("float32")})
    ending = "(const DLTensor *x, float a, int64_t *sizes, char *message, size_t length)"
    assert f"int signature_check{ending}" in ia.emit(signature, "c")
    assert f"int layout_check{ending}" in ia.emit(signature, "c", "layout")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((PAIR, "python"), "only in 'c'"),
        ((PAIR, "c", "a b"), "no identifier"),
        ((of_x([2], "ml_dtypes.int4"), "c"), "x has the dtype ml_dtypes.int4"),
        ((of_x([2], ">f4"), "c"), "cannot show"),
        ((of_x([2], "f4, u2"), "c"), "cannot show"),
        ((of_x(["n", "2**64 * n"]), "c"), "past 64 bits"),
    ],
)
def test_what_c_cannot_check_is_refused(arguments, words):
    with pytest.raises(ia.IndexAlgError, match=words):
        ia.emit(*arguments)
