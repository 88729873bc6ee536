"""What is proved of a declared table holds for every table that keeps its promises."""

import bisect
import contextlib
import itertools
import math
import pickle
import random

import numpy as np
import pytest
import sympy

import indexalg as ia
from indexalg.maps import analysis

PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True)
LENGTHS = ia.table("lengths", shape=("B",), below="4*P + 1")
STARTS = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
ORDER = ia.table("order", shape=("n",), below="m", distinct=True)
ROUTE = ia.table("route", shape=("n",), below="m")
RISING = ia.table("rising", shape=("n",), below="m", increasing=True)
STRICT = ia.table("strict", shape=("n",), below="m", distinct=True, increasing=True)

CACHE = ia.Layout(
    lambda b, t, d: [PAGES[b, t // 4], t % 4, d],
    ("B", "4*P", "D"),
    where=lambda b, t, d: t < LENGTHS[b],
)
BATCH = ia.Layout(
    "b, t -> starts[b] + t",
    ("B", "L"),
    where="t < starts[b + 1] - starts[b]",
    transformed_shape=("T",),
    assume=[STARTS],
    names="y",
)


def every_table(name, n, m):
    choices = {
        "order": itertools.permutations(range(m), n),
        "route": itertools.product(range(m), repeat=n),
        "rising": itertools.combinations_with_replacement(range(m), n),
        "strict": itertools.combinations(range(m), n),
    }
    return list(choices[name])


def random_claim(rng, name):
    def term():
        position = rng.choice(["i", "j", "0", "n - 1", "min(i, j)", "i // 2"])
        return rng.choice([f"{name}[{position}]"] * 4 + ["i", "j", "m", "n", "0", "1"])

    def comparison():
        relation = rng.choice(["<", "<=", "<=", "==", "!=", "!="])
        return f"{term()}{rng.choice(['', '', ' - 1', ' // 2'])} {relation} {term()}"

    return " or ".join(comparison() for _ in range(rng.choice([1, 2, 2, 3])))


@pytest.mark.slow
@pytest.mark.parametrize("table", [ORDER, ROUTE, RISING, STRICT], ids=repr)
def test_claims_agree_with_enumeration_of_the_tables(table):
    rng, name, verdicts = random.Random(0), table.table.text, []
    for _ in range(100):
        claim = f"{name}[0] < 0 or {random_claim(rng, name)}"
        code = compile(claim, "claim", "eval")
        try:
            values = ia.find_counterexample(claim, {"i": "n", "j": "n"}, assume=table)
        except ia.UndecidedError:
            continue
        verdicts.append(values is None)
        if values is not None:
            assert not eval(code, dict(values)) and max(values["i"], values["j"]) < values["n"]
            ia.Layout(lambda i: [table[i]], ["n"]).bind(m=values["m"], **{name: values[name]})
            continue
        for n, m in itertools.product(range(1, 4), range(1, 5)):
            for entries, i, j in itertools.product(every_table(name, n, m), range(n), range(n)):
                assert eval(code, {name: entries, "n": n, "m": m, "i": i, "j": j}), claim
    assert len(verdicts) >= 95 and 10 < sum(verdicts) < 90


@pytest.mark.parametrize(
    ("claim", "is_true"),
    [
        ("i == j or order[i] != order[j]", True),
        ("i != j or route[i] == route[j]", True),
        ("i > j or rising[i] <= rising[j]", True),
        ("i >= j or strict[i] < strict[j]", True),
        ("rising[max(bisect(rising, j) - 1, 0)] <= max(j, rising[0])", True),
        ("bisect(strict, strict[i]) == i + 1", True),
        ("16*route[i] + j % 16 < 16*m", True),
        ("i == j or route[i] != route[j]", False),
        ("i >= j or rising[i] < rising[j]", False),
        ("route[i] != 1234", False),
        ("order[i] + order[j] != 1001", False),
    ],
)
def test_what_the_promises_give(claim, is_true, has_z3):
    values = ia.find_counterexample(
        claim, {"i": "n", "j": "n"}, assume=[ORDER, ROUTE, RISING, STRICT]
    )
    assert (values is None) == is_true
    assert is_true or not eval(claim, dict(values))


def test_a_table_has_its_say_on_its_sizes():
    assert ia.prove("N >= 1", assume=PAGES)
    assert ia.find_counterexample("N >= 2", assume=PAGES)["pages"] == [[0]]
    with pytest.raises(ia.IndexAlgError, match="no entries of pages keep their promises"):
        _ = (
            ia.Layout("b, p -> pages[b, p]", ("B", "P"), assume=PAGES)
            .bind(B=2, P=2, N=3)
            .padding_count
        )


def test_guards_are_settled_by_the_promises():
    ranges = {"i": "n", "k": 16}
    assert str(ia.simplify("(16*route[i] + k) // 16 % m", ranges, assume=ROUTE)) == "route[i]"
    assert ia.simplify("0 <= route[i] < m", ranges, assume=ROUTE) is sympy.true


@pytest.mark.parametrize(
    ("outputs", "shape", "is_injective"),
    [
        ("order[i], j", ["m", "4"], True),
        ("4*order[i] + j", ["4*m"], True),
        ("order[i] // 8, order[i] % 8, j", ["(m + 7)//8", "8", "4"], True),
        ("route[i], j", ["m", "4"], False),
        ("order[i] + j", ["m + 3"], False),
        ("order[i] // 2, j", ["(m + 1)//2", "4"], False),
        ("i, (j + route[i]) % 4", ["n", "4"], True),
        ("route[i], i, j", ["m", "n", "4"], True),
        ("route[0] + 4*i + j", ["m + 4*n - 1"], True),
        ("order[i] if j else m + i, j", ["m + n", "4"], True),
    ],
)
def test_shapes_and_injectivity_hold_for_every_table(outputs, shape, is_injective):
    layout = ia.Layout(f"i, j -> {outputs}", ("n", 4), assume=[ORDER, ROUTE])
    assert list(map(str, layout.transformed_shape)) == shape
    assert layout.is_injective is is_injective
    if not is_injective:
        with pytest.raises(ia.NotInjectiveError) as caught:
            _ = layout.inverse
        function = eval(f"lambda i, j: [{outputs}]", dict(caught.value.sizes))
        assert function(*caught.value.witness[0]) == function(*caught.value.witness[1])


def test_a_ragged_batch_is_inverted_by_bisect():
    assert str(BATCH.inverse.final_indices[0]) == "bisect(starts, y) - 1"
    padding = sympy.lambdify(["y", "starts", "B", "L", "T"], BATCH.padding)
    for starts, L in itertools.product(every_table("rising", 4, 6), (1, 2, 5)):
        rows = {
            starts[b] + t: (b, t) for b in range(3) for t in range(L)[: starts[b + 1] - starts[b]]
        }
        inverse = eval(str(BATCH.inverse), {"starts": starts, "bisect": bisect.bisect})
        assert all(tuple(inverse(y)) == index for y, index in rows.items())
        assert [bool(padding(y, starts, 3, L, 5)) for y in range(5)] == [
            y not in rows for y in range(5)
        ]


def test_a_row_is_searched_for_where_only_the_condition_holds_its_start():
    where = "starts[b] <= t < starts[b + 1]"
    inverse = str(ia.Layout("b, t -> t", ("B", "T"), where=where, assume=STARTS).inverse)
    for starts in every_table("rising", 4, 6):
        back = eval(inverse, {"starts": starts, "bisect": bisect.bisect})
        for b, t in itertools.product(range(3), range(5)):
            assert not eval(where) or back(t) == [b, t]


def test_a_batch_that_is_padded_on_the_left_is_inverted_too():
    where = "t >= L - (starts[b + 1] - starts[b])"
    options = {"where": where, "transformed_shape": ["T"], "assume": STARTS}
    inverse = str(ia.Layout("b, t -> starts[b + 1] - L + t", ("B", "L"), **options).inverse)
    for starts, L in itertools.product(every_table("rising", 4, 6), (1, 2, 5)):
        back = eval(inverse, {"starts": starts, "bisect": bisect.bisect, "B": 3, "L": L})
        for b, t in itertools.product(range(3), range(L)):
            assert not eval(where) or back(starts[b + 1] - L + t) == [b, t]


def test_a_table_needs_no_bound_where_the_shape_does_not_depend_on_one():
    head = ia.table("head", shape=["B"])
    ring = ia.Layout("b, t -> b, (t + head[b]) % W", ("B", "W"), assume=head)
    assert str(ring.transformed_shape) == "(B, W)"
    x = np.arange(8).reshape(2, 4)
    expected = [np.roll(x[0], 9), np.roll(x[1], 2)]
    assert np.array_equal(ring.bind(head=[9, 2]).pack(x), expected)
    with pytest.raises(ia.UndecidedError, match="head has no bound"):
        _ = ia.Layout("b, t -> b, t + head[b]", ("B", "W"), assume=head).transformed_shape


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
@pytest.mark.parametrize("distinct", [False, True])
def test_injectivity_needs_no_bound_on_the_entries(distinct, dtype):
    slots = ia.table("slots", shape=["n"], distinct=distinct, dtype=dtype)
    for where in (None, "slots[i] != 3"):
        layout = ia.Layout("i, j -> 4*slots[i] + j", ("n", 4), where=where, assume=slots)
        assert layout.is_injective is distinct


def test_a_loose_shape_is_not_called_tight():
    options = {"where": "t < starts[b + 1] - starts[b]", "assume": STARTS}
    with contextlib.suppress(ia.UndecidedError):
        layout = ia.Layout(
            "b, t -> starts[b] + t", ("B", "L"), transformed_shape="tight", **options
        )
        assert layout.bind(starts=[0, 2, 5], T=5, L=3).transformed_shape == (5,)


def test_an_index_is_named_apart_from_a_table():
    for layout in (
        ia.Layout(lambda order: [ORDER[order]], ["n"]),
        ia.Layout("order -> order", ["n"], where=lambda i: ORDER[i] > 0),
    ):
        assert eval(repr(layout), vars(ia).copy()) == layout
    with pytest.raises(ia.IndexAlgError, match="name of a table"):
        ia.Layout("i -> strict[i]", ["n"], assume=STRICT, names="strict")


def test_rows_that_may_overlap_get_no_inverse():
    layout = ia.Layout("b, t -> starts[b] + t", ("B", "L"), assume=STARTS)
    assert not layout.is_injective


@pytest.mark.parametrize("seed", range(6))
def test_a_paged_cache_moves_data_as_numpy_does(seed):
    rng = np.random.default_rng(seed)
    B, P, N = rng.integers(1, 4), rng.integers(1, 4), 12
    lengths = rng.integers(0, 4 * P + 1, B)
    pages = rng.permutation(N)[: B * P].reshape(B, P)
    is_used = 4 * np.arange(P) < lengths[:, None]
    rubbish = np.where(is_used, pages, rng.choice([-1, 0, N, 2**40], (B, P)))
    pool = rng.integers(1, 99, (N, 4, 2))
    is_stored = np.arange(4 * P) < lengths[:, None]
    expected = pool[pages].reshape(B, 4 * P, 2) * is_stored[..., None]
    bound = CACHE.bind(pages=rubbish, lengths=lengths, N=N, D=2)
    assert np.array_equal(bound.gather(pool), expected)
    assert np.array_equal(CACHE.bind(pages=rubbish, lengths=lengths).gather(pool), expected)
    assert bound.transformed_shape == (N, 4, 2) and bound.count == 2 * lengths.sum()
    for b, t in np.argwhere(is_stored).tolist():
        assert bound.inverse(*bound(b, t, 1)) == (b, t, 1)
    assert pickle.loads(pickle.dumps(bound)) == bound


@pytest.mark.parametrize("starts", [[0, 2, 2, 5], [1, 1, 1, 1], [0, 0, 0, 0], [0]])
def test_a_ragged_batch_drops_its_padding(starts):
    x = np.arange(1, 3 * len(starts) - 2).reshape(-1, 3)
    packed = BATCH.bind(starts=starts, L=3, T=starts[-1]).pack(x)
    assert packed[starts[0] :].tolist() == x[np.arange(3) < np.diff(starts)[:, None]].tolist()


def test_binding_derives_nothing_again(monkeypatch):
    assert BATCH.inverse and CACHE.is_injective
    monkeypatch.setattr(analysis, "derive", None)
    batch = BATCH.bind(starts=[0, 2, 2, 5], L=3, T=5)
    assert batch.is_injective and batch.inverse(3) == (2, 1)
    assert CACHE.bind(pages=[[1, 0]], lengths=[7], N=2, D=1).is_injective


def test_a_bound_table_is_a_copy():
    pages = np.array([[1, 0]], np.uint8)
    bound = CACHE.bind(pages=pages, lengths=[8], N=2).bind(D=1)
    pages[:] = 7
    assert bound(0, 5, 0) == (0, 1, 0)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"pages": [[0, 1], [1, 2]]}, r"not distinct: pages\[0, 1\] = 1 and pages\[1, 0\] = 1"),
        ({"pages": [[0, -1], [2, 3]]}, r"pages\[0, 1\] = -1 is negative"),
        ({"pages": [[0, 1], [4, 3]]}, r"pages\[1, 0\] = 4 is not below 4"),
        ({"pages": [[0, 2**31], [2, 3]], "N": 2**32}, r"pages\[0, 1\] = \d+ does not fit int32"),
        ({"lengths": [8, 9]}, r"lengths\[1\] = 9 is not below 9"),
        ({"lengths": [8, 8, 8]}, r"lengths has the shape \(B,\)|pages has the shape"),
        ({"pages": [0, 1]}, r"pages has the shape \(B, P\), not \(2,\)"),
        ({"P": 3}, r"which here is \(2, 3\), and not \(2, 2\)"),
        ({"pages": [[0.0, 1], [2, 3]]}, "entries of pages: .* integers"),
        ({"pages": np.eye(2, dtype=bool)}, "booleans"),
        ({"pages": [[0, 1], [2]]}, "entries of pages"),
        ({"pages": None}, "entries of pages"),
        ({"D": -1}, "assumes D >= 1"),
        ({"page": [[0]]}, "no size 'page'"),
    ],
)
def test_a_broken_promise_names_its_entry(given, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        CACHE.bind(**{"pages": [[0, 1], [2, 3]], "lengths": [8, 8], "N": 4, **given})


def test_a_promise_is_checked_when_its_size_comes():
    with pytest.raises(ia.IndexAlgError, match=r"starts\[2\] = 1 comes after starts\[1\] = 2"):
        BATCH.bind(starts=[0, 2, 1], L=3, T=3)
    bound, pool = CACHE.bind(pages=[[0, 4]], lengths=[8]), np.zeros((4, 4, 1))
    with pytest.raises(ia.IndexAlgError, match=r"pages\[0, 1\] = 4 is not below 4"):
        bound.bind(N=4)
    with pytest.raises(ia.IndexAlgError):
        bound.pack(np.ones((1, 8, 1)), out=pool)
    assert not pool.any()


def test_a_condition_on_entries_is_used_and_checked():
    layout = ia.Layout(lambda i: [i], ["n"], assume=[ROUTE, "route[0] == 0"])
    assert layout.bind(route=[0, 1], m=2).shape == (2,)
    with pytest.raises(ia.IndexAlgError, match=r"assumes route\[0\] == 0"):
        layout.bind(route=[1, 1], m=2)


@pytest.mark.parametrize("layout", [CACHE, BATCH, CACHE.bind(P=2)], ids=["cache", "batch", "part"])
def test_a_declaration_is_stored(layout):
    stored = pickle.dumps(layout)
    assert pickle.loads(stored) == layout == eval(repr(layout), vars(ia).copy())
    assert b"expr.form" not in stored
    text = str(layout.index_map)
    assert str(ia.IndexMap(text)) == text and "still unknown" not in str(BATCH.explain())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ia.table("a b", shape=[2]), "Python name"),
        (lambda: ia.table("t"), "needs a shape"),
        (lambda: ia.table("t", shape=[2, 2], increasing=True), "one axis"),
        (lambda: ia.table("t", shape=[2], below=0), "below 0"),
        (lambda: ia.table("t", shape=[2], dtype="float32"), "integer dtype"),
        (lambda: ia.table("t", shape=[STARTS["B"]]), "entries of starts; use a size"),
        (lambda: ia.table("t", shape=[2], below=STARTS[1]), "entries of starts; use a size"),
        (lambda: ia.Buffer([2], strides=[STARTS[1]]), "entries of starts; use a size"),
        (lambda: ia.table([1, 2], distinct=True), "only a table that is declared"),
        (lambda: ia.Layout("i -> order[i]", ["n"]), "order is not declared"),
        (lambda: ia.Layout("i -> order[i, 0]", ["n"], assume=ORDER), "rank 1"),
        (lambda: ia.Layout(lambda i: [ORDER[i + 1]], ["n"]).transformed_shape, "outside the table"),
        (lambda: ia.Layout(lambda i: [ORDER[i]], ["n"]).bind(n=1, m=3).pack([1]), r"bind\(order="),
        (lambda: ia.Layout("i -> order[i] + order", ["n"], assume=ORDER).count, "is a table"),
        (lambda: ia.prove("bisect(route, 1) > 0", assume=ROUTE), "sorted"),
        (lambda: ia.prove("t[0] > 0", assume=[ia.table("t", shape=[k]) for k in (1, 2)]), "two"),
        (
            lambda: ia.IndexMap("i -> t[i]").map_shape([2], assume=ia.table("t", shape=[2])),
            "below=",
        ),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        call()


def test_the_callers_symbols_come_back():
    N = sympy.Symbol("N", positive=True)
    slots = ia.table("slots", shape=[4], below=N)
    assert math.prod(ia.Layout(lambda i: [slots[i]], [4]).transformed_shape) is N


def test_a_strictly_increasing_table_may_end_in_rubbish():
    bound = ia.Layout(lambda i: [STRICT[i]], ["n - 2"]).bind(strict=[1, 4, -1, 0], m=6)
    assert bound.pack([7, 8]).tolist() == [0, 7, 0, 0, 8, 0]
    assert [bound.inverse(y) for y in (1, 4)] == [(0,), (1,)]
