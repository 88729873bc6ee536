"""A buffer that is transformed by a `Layout`."""

import pickle

import numpy as np
import pytest

import indexalg as ia

GPTQ = ia.Layout(
    "k, n -> k // 8, 8*n + k % 8", ("K", "N"), assume="K % 8 == 0", bits=4, word="int32"
)
WEIGHTS = ia.Buffer(("K", "N"), "uint8").transform_layout(GPTQ)


def test_the_buffer_holds_words():
    assert (str(WEIGHTS.shape), WEIGHTS.dtype, WEIGHTS.layout) == ("(K//8, N)", "int32", GPTQ)
    assert eval(repr(WEIGHTS), vars(ia)) == pickle.loads(pickle.dumps(WEIGHTS)) == WEIGHTS


def test_a_refusal_that_advises_an_assumption_says_where_it_goes():
    rows, text = ia.Buffer(("m", "n")), "i, j -> i*lda + j"
    with pytest.raises(ia.IndexAlgError, match=r"Layout\(map, buffer.shape, assume=...\)"):
        rows.transform_layout(text)
    pitched = rows.transform_layout(ia.Layout(text, rows.shape, assume="lda >= n"))
    assert str(pitched.shape) == "(lda*m,)"


def test_a_signature_checks_packed_weights():
    signature = ia.Signature({"x": ia.Buffer(("K",)), "w": WEIGHTS})
    words = WEIGHTS.layout.pack(np.ones((16, 5), "u1"))
    assert signature.validate(np.zeros(16, "f4"), words) == {"K": 16, "N": 5}
    with pytest.raises(ia.ArgumentError, match="K % 8 == 0"):
        signature.validate(np.zeros(17, "f4"), words)
    with pytest.raises(ia.ArgumentError, match="int32"):
        signature.validate(np.zeros(16, "f4"), words.view("u4"))


def test_a_chain_keeps_allocation_assumptions_and_words():
    halo = ia.Layout("i -> i + 1", ["n"], transformed_shape=["n + 4"], assume="n <= 9")
    padded = ia.Buffer(["n"], "uint8").transform_layout(halo)
    assert padded != ia.Buffer(["n"], "uint8").transform_layout("i -> i + 1")
    assert "n < 10" in padded.transform_layout("i -> i, 0").layout.assumptions
    packed = padded.transform_layout(ia.Layout("i -> i", ["n + 4"], bits=4))
    assert packed.layout.pack(np.array([1, 2])).tolist() == [0x10, 0x02, 0]
    with pytest.raises(ia.ArgumentError, match="n < 10"):
        ia.Signature({"x": padded}).validate(np.zeros(14, "u1"))


@pytest.mark.parametrize(
    ("buffer", "step", "message"),
    [
        (ia.Buffer((16, 5)), GPTQ, r"takes the shape \(K, N\), but the buffer has \(16, 5\)"),
        (WEIGHTS, "a, b -> b, a", "holds words"),
        (ia.Buffer(("K", "N"), "uint8x4"), GPTQ, "lanes"),
        (ia.Buffer(("K", "N"), "uint8", elem_offset=4), GPTQ, "count words"),
    ],
)
def test_refusals(buffer, step, message):
    with pytest.raises(ia.IndexAlgError, match=message):
        buffer.transform_layout(step)


def test_the_stored_indices_need_no_formula_for_their_count():
    where = "t < (3, 0, 5, 2)[b]"
    ragged = ia.Layout("b, t -> (0, 3, 3, 8)[b] + t", ("n", 5), where=where, assume="n <= 4")
    signature = ia.Signature({"x": ia.Buffer(("n", 5)).transform_layout(ragged), "n": ia.Scalar()})
    for n in range(1, 5):
        assert signature.validate(np.zeros(sum((3, 0, 5, 2)[:n]), "float32"), n) == {"n": n}
