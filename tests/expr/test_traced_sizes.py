"""A traced function loses no branch, wherever it gets a size from and whatever it catches."""

import concurrent.futures
import contextlib
import functools
import itertools
import operator
import threading
import types

import numpy as np
import pytest
import sympy

import indexalg as ia

N = sympy.Symbol("n")


def in_an_attribute(n):
    config = types.SimpleNamespace(n=n)
    return lambda i: [i + 1 if config.n == 3 else i]


def as_a_truth_value(n):
    config = types.SimpleNamespace(n=n, rest=n % 2, large=n > 3)
    return lambda i: [i + 1 if config.n else i, 2 if config.rest else 0, 1 if config.large else 0]


def in_a_formula_made_before(n):
    config = {"pitch": 2 * n + 1}
    return lambda i: [i + 1 if config["pitch"] != 7 else i]


def beside_a_constant_of_sympy(n):
    three, is_middle = sympy.Integer(3), (n > 1) & (n < 4)
    return lambda i: [i + 1 if three == n else i, 1 if three != i else 0, 1 if is_middle else 0]


def within_min_and_max(n):
    pitch = n + 1
    return lambda i: [max([n, 2]), min(1 if size == 3 else 2 for size in [n]), i + (pitch & 1)]


def in_a_method(n):
    class Config:
        def offset(self):
            return 1 if n in (1, 3) else 0

    config = Config()
    return lambda i: [i + config.offset()]


def in_a_property_and_an_operator(n):
    class Config:
        @property
        def offset(self):
            return 1 if n == 3 else 0

        def __rsub__(self, i):
            return i - 2 if n % 2 else i

    config = Config()
    return lambda i: [i + config.offset, 4 - config]


def in_a_callable_object(n):
    class Shift:
        def __call__(self, i):
            return [i + (n >> 1) if n & 1 else i]

    return Shift()


def in_another_module(n):
    module = types.ModuleType("offsets")
    module.n = n
    exec("def offset(): return 1 if n == 3 else max(n, 2)", vars(module))
    return lambda i: [i + module.offset()]


def in_a_generator(n):
    return lambda i: (i + (size == 2) for size in [n, n + 1])


def beside_a_call_of_sympy(n):
    return lambda i: [i + int_or_formula(sympy.floor((n + 1) / 2)) if n == 3 else i]


def int_or_formula(value):
    return int(value) if value.is_Integer else value


def in_a_container_of_sympy(n):
    shape, small = sympy.Tuple(n, 2), sympy.Tuple(1, 2)
    return lambda i: [i + 1 if shape == (3, 2) else i, 1 if n in small else 0, int(shape != small)]


def in_a_range(n):
    return lambda i: [i + 1 if ia.Range(0, n) == ia.Range(0, 3) else i]


def in_a_cached_helper(n):
    offset = functools.cache(lambda size: 1 if size == 3 else 0)
    return lambda i: [i + offset(n)]


def in_a_set(n):
    return lambda i: [i + 1 if n in {1, 2} else i]


def in_a_dict_lookup(n):
    pitch = n + 1
    return lambda i: [i + {2: 5}.get(pitch, 0)]


def assert_follows(make):
    text = str(ia.IndexMap.from_func(make(N)))
    for n, i in itertools.product(range(6), range(4)):
        assert eval(text, {"n": n})(i) == list(make(n)(i))


@pytest.mark.parametrize(
    "make",
    [
        in_an_attribute,
        as_a_truth_value,
        in_a_formula_made_before,
        beside_a_constant_of_sympy,
        within_min_and_max,
        in_a_method,
        in_a_property_and_an_operator,
        in_a_callable_object,
        in_another_module,
        in_a_generator,
        beside_a_call_of_sympy,
        in_a_container_of_sympy,
        in_a_range,
    ],
)
def test_a_test_of_a_size_is_followed(make):
    assert_follows(make)


@pytest.mark.parametrize("make", [in_a_cached_helper, in_a_set, in_a_dict_lookup])
def test_a_hash_of_a_size_is_refused(make):
    with pytest.raises(ia.IndexAlgError, match="no single value"):
        ia.IndexMap.from_func(make(N))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda i: (1, 0)[i],
        lambda i: (1, 0)[N % 2],
        lambda i, rest=N % 2: (1, 0)[rest],
        lambda i: {0: 1}[i],
        lambda i: int(N),
        lambda i: int(i),
        lambda i: float(i),
        lambda i: sympy.Mod(i, 2),
        lambda i: i / 2,
        lambda i: i * 0.5,
        lambda i: i.bit_length(),
        lambda i: N.bit_length(),
        lambda i: 1 if N.is_even else 0,
        lambda i: 1 if sympy.Float(3) == N else 0,
        lambda i: sympy.Tuple(1, 2).count(N),
        lambda i: sympy.Dict({1: 5}).get(N, 0),
        lambda i, rest=N % 2: 1 if rest.is_zero else 0,
        lambda i: np.abs(i - 2),
        lambda i: int(f"{i:03b}"[::-1], 2),
        lambda i: sum(i == k for k in range(300) if i != k),
    ],
)
def test_a_function_cannot_swallow_a_refusal(attempt):
    def forgiving(i):
        with contextlib.suppress(Exception):
            return [attempt(i)]
        return [i]

    with pytest.raises(ia.IndexAlgError):
        ia.IndexMap.from_func(forgiving)


@pytest.mark.parametrize("rest", [lambda i: i, lambda i: i if i < 2 else 2 * i])
def test_a_function_that_remembers_one_path_is_refused(rest):
    offset = functools.cache(lambda: 1 if N == 3 else 0)
    with pytest.raises(ia.IndexAlgError, match="as a cache does"):
        ia.IndexMap(lambda i: [offset() + rest(i)])


def test_a_size_may_stand_left_of_an_index_in_plain_arithmetic():
    assert_follows(lambda n: lambda i: [n * i + i, n + i, (n + 1) * i, n // (i + 1)])


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "xor", "lt", "ge", "eq"])
@pytest.mark.parametrize("left", ["n", "n + 1", "2*n", "n // 2", "3"])
def test_a_formula_may_stand_left_of_an_index(left, name):
    formula, combine = sympy.sympify(ia.simplify(left)), getattr(operator, name)
    text = str(ia.IndexMap.from_func(lambda i: [combine(formula, i + 1)]))
    for n, i in itertools.product(range(4), range(4)):
        assert eval(text, {"n": n})(i) == [combine(eval(left), i + 1)]


def test_a_test_of_a_declared_entry_is_followed():
    def make(t):
        first = t[0]
        return lambda i: [t[1] + i, i if t[0] == 2 else 0, 1 if first else i, 2 if t[1] < 2 else 3]

    text = str(ia.IndexMap.from_func(make(ia.table("t", shape=[2]))))
    for *entries, i in itertools.product(range(3), repeat=3):
        assert eval(text, {"t": entries})(i) == make(entries)(i)


def test_keyword_only_parameters_are_sizes():
    expected = ia.IndexMap.parse("i -> i // t, i % t")
    assert ia.IndexMap.from_func(lambda i, *, t: [i // t, i % t]) == expected
    assert ia.IndexMap.parse("lambda i, *, t: [i // t, i % t]") == expected
    assert ia.IndexMap.from_func(lambda i, *, t=4: [i // t, i % t]) == expected.subs({"t": 4})
    band = ia.Layout("i, j -> i, j", ["n", "n"], where=lambda i, j, *, w: abs(i - j) < w)
    assert band.bind(n=4, w=2).count == 10


def test_sympy_is_itself_outside_the_function():
    before, seen = {kind: dict(vars(kind)) for kind in (sympy.Expr, sympy.Symbol, sympy.Rel)}, []

    def function(i):
        other = threading.Thread(target=lambda: seen.append((N == 3, N + 1, N in {N})))
        other.start()
        other.join()
        raise KeyError(i)

    with pytest.raises(ia.IndexAlgError):
        ia.IndexMap.from_func(function)
    assert seen == [(False, N + 1, True)]
    assert all(dict(vars(kind)) == own for kind, own in before.items())


def test_a_query_that_the_declaration_answers_is_kept():
    even = sympy.Symbol("e", even=True)
    assert ia.IndexMap(lambda i: [2 * i if even.is_even else i]) == ia.IndexMap("i -> 2*i")


@pytest.mark.parametrize("is_running", [False, True])
def test_a_test_in_a_thread_that_the_function_waits_for_is_refused(is_running):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if is_running:
            pool.submit(int).result()
        with pytest.raises(ia.IndexAlgError, match="another thread"):
            ia.IndexMap(lambda i: [i + 1 if pool.submit(lambda: N == 3).result() else i])


def test_an_unrelated_thread_does_not_disturb_a_trace():
    seen, is_done = set(), threading.Event()

    def use_sympy():
        while not is_done.is_set():
            seen.add((N == 3, N.is_even, N in {N}))

    other = threading.Thread(target=use_sympy)
    other.start()
    try:
        for _ in range(10):
            assert_follows(in_an_attribute)
    finally:
        is_done.set()
        other.join()
    assert seen == {(False, None, True)}


def test_where_takes_no_structural_comparison_beside_a_size():
    with pytest.raises(ia.IndexAlgError, match=r"sympy\.Eq"):
        ia.where(N == 3, 0, N)
    assert ia.where(2 < 3, 5, 6) == 5
    is_wide = True
    assert ia.IndexMap(lambda i: [i + ia.where(is_wide, N, 0)]) == ia.IndexMap("i -> i + n")


def test_a_function_can_trace_another():
    assert_follows(lambda n: lambda i: [ia.IndexMap.from_func(lambda j: [2 * j])(i)[0] + (n == 2)])


def test_an_undefined_sympy_function_is_refused():
    with pytest.raises(ia.IndexAlgError, match="no integer expression"):
        ia.simplify(sympy.Function("f")(N) + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda i: [i // 4 if isinstance(i, int) else i],
        lambda i: [i if np.isscalar(i) else 7 - i],
        lambda i, *, t: [i + len(str(t))],
        lambda i: [i + {True: 1}.get(N > 1, 0)],
    ],
)
def test_a_function_that_would_differ_on_integers_is_refused(function):
    with pytest.raises(ia.IndexAlgError, match=r"type or the text|hashed"):
        ia.IndexMap.from_func(function)


def test_abs_reads_alike_in_text_and_in_a_function():
    assert ia.IndexMap("i, j -> abs(i - j)") == ia.IndexMap(lambda i, j: [abs(i - j)])
