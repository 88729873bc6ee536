"""Solving sizes, and what a refused call is told."""

import mmap
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import sympy
from numpy.lib.stride_tricks import as_strided

import indexalg as ia
from indexalg import Buffer, Scalar, Signature
from tests.buffers.calling import Producer, of_x, refusal, zeros


def of_shapes(*shapes, **keywords):
    return Signature({name: Buffer(shape) for name, shape in zip("xyz", shapes)}, **keywords)


class OnAnotherDevice:
    def __dlpack__(self, **options):
        raise BufferError("not on the host")

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer])
@pytest.mark.parametrize(
    ("shapes", "actual", "sizes"),
    [
        ([("n", "2*m + 1")], [(3, 7)], {"n": 3, "m": 3}),
        ([("n + m",), ("n - m",)], [(7,), (3,)], {"n": 5, "m": 2}),
        ([("n * m",), ("n",)], [(12,), (4,)], {"n": 4, "m": 3}),
        ([("(n + 3) // 4 * m", "n")], [(6, 5)], {"n": 5, "m": 3}),
        ([("a + b", "b + c", "a + c")], [(3, 5, 4)], {"a": 1, "b": 2, "c": 3}),
        ([("k*a + b", "a + b", "k")], [(11, 5, 3)], {"a": 3, "b": 2, "k": 3}),
        ([("n", "n*m"), ("k", "k*m")], [(0, 0), (2, 6)], {"n": 0, "m": 3, "k": 2}),
        ([("n", "1 << n", "max(n, 4)")], [(3, 8, 4)], {"n": 3}),
        ([("n", "m")], [(0, 0)], {"n": 0, "m": 0}),
        ([()], [()], {}),
    ],
)
def test_sizes_are_solved(shapes, actual, sizes, wrap):
    assert of_shapes(*shapes).validate(*[wrap(zeros(*shape)) for shape in actual]) == sizes


@pytest.mark.parametrize(
    ("shape", "added"),
    [
        (("(n + 3) // 4", 4), ["n"]),
        (("n * m",), ["m"]),
        (("n + m",), ["m"]),
        (("n * n",), ["n"]),
        (("n // 2", "m // 2", "k"), ["m", "n"]),
        (("a + y + z", "y + p + q", "z - p - q"), ["p", "q"]),
        (("(n + t - 1) // t", "t"), ["n"]),
    ],
)
def test_an_undetermined_size_becomes_a_scalar_before_the_outputs(shape, added):
    signature = Signature({"x": Buffer(shape), "w": Scalar("float32")}, {"out": Buffer(())})
    assert signature.parameters == ("x", "w", *added, "out")


def test_a_declared_scalar_takes_the_place_of_an_added_one():
    padded = Buffer(("n",)).transform_layout("i -> i // 4, i % 4")
    signature = Signature({"n": Scalar("int32"), "x": padded.flatten()})
    assert signature.parameters == ("n", "x")
    assert signature.validate(np.int8(6), zeros(2, 4)) == signature.validate(x=zeros(2, 4), n=6)
    assert signature.validate(0, zeros(0, 4)) == {"n": 0}
    assert refusal(signature, -1, zeros(0, 4)).field == "value"
    assert refusal(signature, 6, zeros(8)).field == "ndim"


def test_sizes_that_only_the_layout_has_are_passed_too():
    rolled = Buffer((8,)).transform_layout("i -> (i + shift) % 8")
    assert Signature({"x": rolled}).validate(zeros(8), -3) == {"shift": -3}


ROWS = Signature({"x": Buffer(("n", "2*m + 1"))}, {"y": Buffer(("n",))})
PITCHED = of_x(("n", "m"), strides=("lda", 1), assume="lda >= m")
SLICED = of_x(("n",), elem_offset="k", offset_factor=4)


@pytest.mark.parametrize(
    ("signature", "args", "blamed", "words"),
    [
        (ROWS, [zeros(3, 7)], ("y", "count", 2, 1), "takes 2 arguments (x, y), but 1 given"),
        (ROWS, [zeros(3), [0.0]], ("y", "type", "array", "list"), "not list"),
        (ROWS, [zeros(3, 8).astype(int), zeros()], ("y", "ndim", 1, 0), "must be (n,)"),
        (ROWS, [zeros(3, 8), np.zeros(3, ">f4")], ("y", "dtype", "float32", ">f4"), "byte order"),
        (
            ROWS,
            [zeros(7, 3).T, zeros(4)],
            ("y", "shape", 3, 4),
            "y.shape[0] is 4, but n = 3 from x.shape[0]",
        ),
        (
            ROWS,
            [zeros(3, 8), zeros(3)],
            ("x", "shape", "2*m + 1", 8),
            "x.shape[1] is 8, and no integer m gives 2*m + 1 = 8",
        ),
        (ROWS, [zeros(7, 3).T, zeros(3)], ("x", "strides", (7, 1), (1, 3)), "C-contiguous"),
        (
            of_shapes(("n + m", "n - m")),
            [zeros(4, 1)],
            ("x", "shape", "n - m", 1),
            "x.shape[0] is 4 and x.shape[1] is 1, and no integer",
        ),
        (of_shapes(("n + 2",)), [zeros(1)], ("x", "shape", "n >= 0", 1), "n = -1 from x.shape[0]"),
        (of_shapes(("n", "n*m")), [zeros(0, 0)], ("x", "shape", "m*n", 0), "m undetermined"),
        (of_shapes(("n", "n*m")), [zeros(0, 5)], ("x", "shape", 0, 5), "n = 0 from x.shape[0]"),
        (of_shapes(("t", "8 // t")), [zeros(0, 1)], ("x", "shape", "t >= 1", 0), "divisor"),
        (of_shapes(("t", "8 // (t - 1)")), [zeros(1, 1)], ("x", "shape", "t != 1", 1), "divisor"),
        (of_shapes(("1 << k",)), [zeros(1), 2**60], ("k", "value", "k < 1025", 2**60), "shift"),
        (
            of_shapes(("(n + 3) // 4",)),
            [zeros(2), 9],
            ("x", "shape", 3, 2),
            "x.shape[0] is 2, but (n + 3)//4 = 3, with n = 9 from the argument n",
        ),
        (
            of_shapes(("n",), assume=["n % 4 == 0"]),
            [zeros(6)],
            ("x", "shape", "n % 4 == 0", 6),
            "assumes n % 4 == 0, but n = 6 from x.shape[0]",
        ),
        (
            of_shapes((sympy.Symbol("n", positive=True),)),
            [zeros(0)],
            ("x", "shape", "n >= 1", 0),
            "sympy",
        ),
        (PITCHED, [zeros(4, 6)[:, ::2]], ("x", "strides", 1, 2), "x.strides[1] is 2"),
        (PITCHED, [np.broadcast_to(zeros(3), (2, 3))], ("x", "strides", "lda >= m", 0), "lda = 0"),
        (SLICED, [zeros(9)[2:]], ("x", "offset", "a multiple of 4", 2), "offset_factor"),
        (of_x((2,), elem_offset=3), [zeros(9)[2:4]], ("x", "offset", 3, 2), "must be 3"),
        (of_x((2,), "float32x4"), [zeros(2, 3)], ("x", "shape", 4, 3), "x.shape[1]"),
        (of_x((2,), "float32x4"), [zeros(2)], ("x", "ndim", 2, 1), "lanes"),
        (of_x((2,), "bool"), [np.zeros(2, "int8")], ("x", "dtype", "bool", "int8"), "bool"),
    ],
)
def test_an_error_says_what_was_expected_and_why(signature, args, blamed, words):
    error = refusal(signature, *args)
    assert (error.argument, error.field, error.expected, error.actual) == blamed
    assert words in str(error)


@pytest.mark.parametrize(
    ("signature", "array", "field"),
    [
        (PITCHED, zeros(4, 6)[::-1], "strides"),
        (PITCHED, as_strided(zeros(6), (2, 3), (16, 4)), "strides"),
        (of_x(("n",), strides=["s"]), np.zeros(4, "f4, u2")["f0"], "strides"),
        (of_x(("n",), "float32x2", strides=["s"]), zeros(3, 4)[:, ::2], "strides"),
        (of_x(("n",), "float32x2", elem_offset="k"), zeros(7)[1:].reshape(3, 2), "offset"),
        (of_x((2,)), np.zeros(9, "u1")[1:].view("float32"), "alignment"),
        (of_x((2,)), np.ndarray, "type"),
        (of_x((2,)), OnAnotherDevice(), "device"),
        (of_x((2,)), np.ma.zeros(2, "float32"), "type"),
    ],
)
def test_memory_that_a_kernel_would_misread_is_refused(signature, array, field):
    assert refusal(signature, array).field == field


def test_keywords():
    x, y = zeros(3, 7), zeros(3)
    assert ROWS.validate(y=y, x=x) == ROWS.validate(x, y=y) == {"n": 3, "m": 3}
    assert "given twice" in str(refusal(ROWS, x, x=x))
    assert "no parameter 'n'" in str(refusal(ROWS, x, y, n=3))
    assert refusal(ROWS, y=y).argument == "x"
    assert refusal(ROWS, x, y, y).field == "count"


def test_strides_bind():
    signature = of_x(("n", "m"), strides=("s", "t"))
    for array in (zeros(5, 3).T, zeros(6, 8)[::2, 1:6], np.broadcast_to(zeros(5), (3, 5))):
        s, t = (stride // 4 for stride in array.strides)
        assert signature.validate(array) == {"n": 3, "m": 5, "s": s, "t": t}


@pytest.mark.parametrize("stride", [0, -20, 3, 400])
def test_a_stride_that_places_no_element_is_not_checked(stride):
    row = as_strided(zeros(6), (1, 6), (stride, 4))
    empty = as_strided(zeros(6), (0, 6), (stride, stride))
    picky = of_x(("n", "m"), strides=("lda", 1), assume=["lda > m", "lda % 16 == 0"])
    shared = Signature({name: Buffer((name + "n", 6), strides=("lda", 1)) for name in "xy"})
    for array in (row, empty):
        assert of_x(("n", 6)).validate(array) == {"n": len(array)}
        assert of_x(("n", 6), strides=(9, 1)).validate(array) == {"n": len(array)}
        assert picky.validate(array)["lda"] in range(16, 1000, 16)
        assert shared.validate(array, zeros(2, 8)[:, :6])["lda"] == 8


def test_an_offset_counts_from_the_owner():
    owner = zeros(12)
    for array in (
        owner[4:],
        owner.reshape(3, 4)[1],
        as_strided(owner[4:], (2,), (4,)),
        np.asarray(memoryview(owner[4:])),
        np.frombuffer(bytes(48), "float32", offset=16),
        np.frombuffer(mmap.mmap(-1, 48), "float32")[4:],
    ):
        assert SLICED.validate(array)["k"] == 4
    assert SLICED.validate(Producer(owner[4:]))["k"] == 0
    assert SLICED.validate(owner[3:3]) == {"n": 0, "k": 0}
    assert of_x(("n",)).validate(owner[3:]) == {"n": 9}


@pytest.mark.parametrize(
    ("dtype", "good", "wrong_kind", "out_of_range"),
    [
        ("int32", [-(2**31), np.uint64(7)], [3.0, True, "3", None, np.ones(1)], [2**32 + 3, 2**31]),
        ("uint8", [0, 255], [np.float32(1), np.timedelta64(1)], [-1, 256, 10**5000]),
        (
            "float32",
            [1, 3.4028235e38, np.inf, np.nan],
            [1j, False],
            [3.5e38, -(10**400), Fraction(10**5000)],
        ),
        ("bfloat16", [2, 0.1], ["1"], [1e39]),
        ("complex64", [1j, 2], [None], [1e39j]),
        ("bool", [True, np.False_], [1], []),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_scalars_are_checked_for_kind_and_range(dtype, good, wrong_kind, out_of_range):
    signature = Signature({"a": Scalar(dtype)})
    for value in good:
        assert signature.validate(value) == ({"a": value} if "int" in dtype else {})
    assert all(refusal(signature, value).field == "type" for value in wrong_kind)
    assert all(refusal(signature, value).field == "value" for value in out_of_range)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Signature([Buffer((2,))]), "dict"),
        (lambda: Signature({"x": (2, 3)}), "Buffer or a Scalar"),
        (lambda: Signature({"x y": Buffer((2,))}), "Python name"),
        (lambda: Signature({"x": Buffer((2,))}, {"x": Buffer((2,))}), "both"),
        (lambda: Signature({}, {"y": Scalar()}), "cannot write"),
        (lambda: Signature({"n": Scalar("float32"), "x": Buffer(("n",))}), "must be an integer"),
        (lambda: Signature({"n": Buffer(("n // 2",))}), "rename"),
        (lambda: of_shapes(("n",), assume=["n > 4", "n < 2"]), "no sizes meet"),
        (lambda: of_shapes((2,), assume="1 > 2"), "false"),
        (lambda: of_shapes([sympy.Symbol("n")], [sympy.Symbol("n", even=True)]), "two different"),
        (lambda: Scalar("float32x4"), "one number"),
    ],
)
def test_a_bad_signature_is_refused_when_built(build, words):
    with pytest.raises(ia.IndexAlgError, match=words):
        build()


def test_names_cannot_collide_with_the_generated_code():
    signature = Signature({"self": Buffer(("args", "s0", "min")), "v0": Buffer(("v0", "s0"))})
    sizes = {"args": 1, "s0": 2, "min": 3, "v0": 4}
    assert signature.validate(zeros(1, 2, 3), zeros(4, 2)) == sizes
    assert signature.validate(self=zeros(1, 2, 3), v0=zeros(4, 2)) == sizes


def test_signatures_are_values():
    scaled = Signature({"x": Buffer(("n // 2",)), "a_b": Scalar("float16")}, assume="n % 4 == 0")
    distinct = [ROWS, PITCHED, SLICED, scaled, Signature({}), of_shapes(("n",))]
    for signature in distinct:
        for twin in (eval(repr(signature)), pickle.loads(pickle.dumps(signature))):
            assert [each for each in distinct if each == twin] == [signature]
            assert (hash(twin), twin.parameters) == (hash(signature), signature.parameters)
    latex = scaled._repr_latex_()
    assert r"\lfloor" in latex and r"n \bmod 4 = 0" in latex and "%" not in latex


def test_no_call_runs_sympy():
    n = sympy.Symbol("n", nonnegative=True)
    signature = of_x((n, "2*m + 1"), strides=("lda", 1), assume="lda > m")
    arrays = [zeros(3, 7), Producer(zeros(3, 7)), zeros(7)[None], zeros(0, 7)]
    files = set()
    sys.setprofile(lambda frame, event, arg: files.add(frame.f_code.co_filename))
    try:
        results = [signature.validate(array)["m"] for array in arrays]
        error = refusal(signature, zeros(3, 8))
    finally:
        sys.setprofile(None)
    assert (results, error.field) == ([3] * 4, "shape")
    assert not [file for file in files if file.startswith(sympy.__path__[0])]


def test_neither_torch_nor_ml_dtypes_is_imported():
    program = """
import sys, numpy, indexalg as ia
ia.Signature({"x": ia.Buffer(["n"], "bfloat16")})
assert ia.Signature({"x": ia.Buffer(["n"], "int8", elem_offset="k")}).validate(numpy.int8([1]))
print(sorted({"torch", "ml_dtypes"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("shape", "text", "holds"),
    [
        (("m + 1", 2), "i, j -> i + 2*m*j", False),
        (("m + 1", 2), "i, j -> i, j*m", False),
        (("m + 1", 2), "i, j -> i + (m + 1)*j", True),
        (("2*m + 1", 3), "i, j -> j, i // 4, i % 4", True),
        (("m", 2), "i, j -> i + 2*m*j", True),
    ],
)
@pytest.mark.parametrize("is_chained", [False, True])
def test_a_size_of_0_passes_only_where_the_layout_still_holds(shape, text, holds, is_chained):
    cell_of = eval(str(ia.IndexMap.parse(text)), {"m": 0})
    cells = [tuple(cell_of(*i)) for i in np.ndindex(*[eval(str(n), {"m": 0}) for n in shape])]
    assert holds == (len(set(cells)) == len(cells))
    if not holds:
        with pytest.raises(ia.NotInjectiveError, match="when m = 0"):
            Buffer(shape).transform_layout(text)
    buffer = Buffer(shape).transform_layout(ia.Layout(text, shape, assume=[] if holds else "m > 0"))
    buffer = buffer.transform_layout(lambda *i: i[::-1]) if is_chained else buffer
    signature = Signature({"m": Scalar(), "x": buffer})
    at_0, at_1 = (zeros(*[eval(str(n), {"m": m}) for n in buffer.shape]) for m in (0, 1))
    assert signature.validate(1, at_1) == {"m": 1}
    if holds:
        assert signature.validate(0, at_0) == {"m": 0}
    else:
        assert "m >= 1" in str(refusal(signature, 0, at_0))


def test_a_complex_scalar_is_in_range_where_both_its_parts_are():
    huge = complex(1.7e308, 1.7e308)
    assert Signature({"z": Scalar("complex128")}).validate(huge) == {}
    assert refusal(Signature({"z": Scalar("complex64")}), huge).field == "value"


def test_a_size_that_drops_out_of_a_chain_is_no_parameter():
    buffer = Buffer(("m + 1",)).transform_layout("i -> i, k % 1").transform_layout("i, j -> i")
    assert Signature({"x": buffer}).validate(zeros(1)) == {"m": 0}


def test_a_signature_tells_its_inputs_and_outputs():
    x, y, alpha = Buffer(("n // 2",)), Buffer((3,)), Scalar("float32")
    signature = Signature({"x": x, "alpha": alpha}, {"y": y})
    assert list(signature.inputs.items()) == [("x", x), ("alpha", alpha)]
    assert Signature(signature.inputs, signature.outputs) == signature
    signature.outputs.clear()
    assert signature.outputs == {"y": y}


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_a_padding_of_0_is_ordinary(wrap):
    halo = Buffer(("n + 2*P",)).transform_layout("i -> i // 4, i % 4")
    signature = Signature({"x": Buffer(("n",)), "P": Scalar(), "y": halo})
    assert signature.validate(wrap(zeros(5)), 0, zeros(2, 4)) == {"P": 0, "n": 5}
    assert signature.validate(wrap(zeros(0)), 1, zeros(1, 4)) == {"P": 1, "n": 0}
    assert refusal(signature, zeros(5), -1, zeros(1, 4)).argument == "P"
    assert of_shapes(("t", "8 // (t + 1)")).validate(wrap(zeros(0, 8))) == {"t": 0}
    assert of_shapes(("t", "8 // t if t else 1")).validate(wrap(zeros(0, 1))) == {"t": 0}


def test_an_allocation_of_no_cells_holds_no_element():
    first = ia.Layout("i -> 0", ["min(n, 1)"], transformed_shape=["T"])
    signature = Signature({"n": Scalar(), "x": Buffer(first.shape).transform_layout(first)})
    assert signature.validate(0, zeros(0)) == {"n": 0, "T": 0}
    assert "the layout of x needs T >= 1" in str(refusal(signature, 1, zeros(0)))


def test_the_wrong_extent_is_blamed_before_what_follows_from_it():
    error = refusal(of_shapes(("m", "m"), ("m*n",)), zeros(5, 1), zeros(2))
    assert str(error) == "x.shape[1] is 1, but m = 5 from x.shape[0]"


@pytest.mark.slow
@pytest.mark.parametrize("outer", ["a*b*c", "a{}*c"])
def test_many_arrays_share_strides_that_only_the_last_one_shows(outer):
    strides = [(outer.format(k), "b*c", "c", 1) for k in range(12)]
    buffers = {f"x{k}": Buffer((f"n{k}",) * 3 + (2,), strides=s) for k, s in enumerate(strides)}
    rows = [memoryview(zeros(1, 1, 1, 2))] * 11
    sizes = Signature(buffers).validate(*rows, zeros(3, 3, 3, 2))
    assert (sizes["b"], sizes["c"], eval(outer.format(11), sizes)) == (3, 2, 18)


def test_a_stored_transform_that_needs_a_size_of_at_least_1_still_opens():
    """It is `Buffer(("m + 2",))`, transformed by `i -> m*i` and then tiled by 4."""
    path = Path(__file__).parents[1] / "data" / "format2_positive_sizes.pickle"
    stored = pickle.loads(path.read_bytes())
    for signature in (stored, pickle.loads(pickle.dumps(stored))):
        assert signature.validate(zeros(2, 4), 2) == {"m": 2}
        assert "m >= 1" in str(refusal(signature, zeros(0, 4), 0))


def test_conditions_that_cannot_all_hold_are_refused_at_once():
    with pytest.raises(ia.IndexAlgError, match="no sizes meet"):
        Signature({"x": Buffer(("n",))}, assume=["n % 4 == 0", "n % 2 == 1"])
