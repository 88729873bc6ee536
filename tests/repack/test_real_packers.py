"""Layouts of quantised weights, against the packages that define them."""

import numpy as np
import pytest

import indexalg as ia
from tests.repack.truth import ENGINES, assert_same

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def test_q4_0_of_gguf(engine):
    """A block is a scale of 2 bytes, which is padding to the layout, and 32 elements."""
    gguf = pytest.importorskip("gguf")
    q = np.random.default_rng(0).integers(0, 16, (6, 128), np.uint8)
    q[:, ::32] = 0  # so that each block has the scale 1
    weights, kind = q.astype(np.float32) - 8, gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(weights, kind)
    text = "r, c -> r, c // 32 * 36 + 4 + c % 16 * 2 + c % 32 // 16"
    layout = ia.Layout(text, q.shape, bits=4)
    assert_same(layout.unpack(blocks, engine=engine), q)
    layout.pack(15 - q, None, out=blocks, engine=engine)
    assert_same(gguf.dequantize(blocks, kind), -1 - weights)


@pytest.mark.parametrize("bits", range(1, 8))
@pytest.mark.parametrize("shape", [(8, 128), (5, 43)])
def test_pack_to_int32_of_compressed_tensors(shape, bits, engine):
    compressors = pytest.importorskip("compressed_tensors.compressors")
    torch, half = pytest.importorskip("torch"), 1 << bits - 1
    q = torch.from_numpy(np.random.default_rng(0).integers(-half, half, shape, np.int8))
    rows = ia.Layout("o, i -> o, i", shape, bits=bits, word="int32")
    columns = ia.Layout("o, i -> i, o", shape, bits=bits, word="int32")
    words = compressors.pack_to_int32(q, bits)
    offset = ia.Layout("o, i -> o, i", shape, bits=bits, word="int32", codes="offset")
    assert torch.equal(offset.pack(q, engine=engine), words)
    assert torch.equal(offset.unpack(words, engine=engine), q)
    assert torch.equal(rows.pack(q + half, engine=engine), words)
    assert torch.equal(rows.unpack(words, engine=engine).to(torch.int8) - half, q)
    down = compressors.pack_to_int32(q, bits, packed_dim=0)
    assert torch.equal(rows.convert(words, columns, engine=engine).T, down)


@pytest.mark.parametrize("shape", [(256, 8), (130, 7)])
def test_to_blocked_of_torchao(shape, engine):
    utils = pytest.importorskip("torchao.prototype.mx_formats.utils")
    torch = pytest.importorskip("torch")
    scales = torch.from_numpy(np.random.default_rng(0).integers(1, 120, shape, np.uint8))
    layout = ia.Layout("r, c -> r // 128, c // 4, r % 32, r % 128 // 32, c % 4", shape)
    packed = layout.pack(scales.view(torch.float8_e4m3fn), engine=engine)
    assert torch.equal(packed.view(torch.uint8).flatten(), utils.to_blocked(scales))
