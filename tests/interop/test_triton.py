"""Triton's encodings, against the text that Triton prints and the bases that it gives them."""

import random

import numpy as np
import pytest
import triton
from triton._C import libtriton
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import AMDMFMALayout

import indexalg as ia
from indexalg.interop import from_triton, to_triton

BLOCKED = "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [8, 4], warpsPerCTA = [2, 1], order = [1, 0]}>"  # noqa: E501
MMA = "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], instrShape = [16, 8]}>"  # noqa: E501
NEEDS_3_9 = pytest.mark.skipif(
    [*map(int, triton.__version__.split(".")[:2])] < [3, 9],
    reason="needs Triton 3.9, and PyPI's torch requires an older one",
)


@pytest.fixture
def context():
    context = libtriton.ir.context()
    libtriton.ir.load_dialects(context)
    return context


def dealt(rng, bits, rank):
    """Powers of two, one for each axis, whose product has so many bits."""
    axes = rng.choices(range(rank), k=bits)
    return [2 ** axes.count(axis) for axis in range(rank)]


def blocked(rng, rank):
    counts = [dealt(rng, bits, rank) for bits in (rng.randint(0, 3), rng.choice([5, 6]), 2)]
    return gl.BlockedLayout(*counts, rng.sample(range(rank), rank))


def mma(rng, rank):
    warps = dealt(rng, rng.randint(0, 3), rank)
    if rank == 2 and rng.randrange(2):
        return gl.NVMMADistributedLayout([3, 0], warps, [16, rng.choice([8, 16, 64]), 16])
    return gl.NVMMADistributedLayout([2, 0], warps, [1, rng.choice([8, 16]), 8][-rank:])


def mfma(rng, rank):
    tile = rng.choice([[32, 32], [16, 16], [64, 4], [4, 64]])
    is_transposed = tile == [64, 4] or bool(rng.randrange(2))
    warps, tiles = dealt(rng, rng.randint(0, 3), rank), [1, *dealt(rng, rng.randint(0, 2), 2)]
    bits = rng.choice([32, 32, 64])
    return AMDMFMALayout(rng.randint(1, 4), [*tile, 16], is_transposed, warps, bits, tiles[-rank:])


def operand(rng, rank):
    if not rng.randrange(3):
        return gl.DotOperandLayout(rng.randrange(2), mfma(rng, rank), rng.choice([1, 4, 8, 16]))
    if not rng.randrange(3):
        return gl.DotOperandLayout(rng.randrange(2), blocked(rng, rank), 0)
    parent = mma(rng, rank)
    which = rng.randrange(2) if parent.version[0] == 2 else 0
    return gl.DotOperandLayout(which, parent, rng.choice([1, 2, 4, 8]))


def linear(rng, rank):
    shape = dealt(rng, rng.randint(3, 8), rank)
    bases = [
        [2**bit * (axis == k) for k in range(rank)]
        for axis in range(rank)
        for bit in range(shape[axis].bit_length() - 1)
    ]
    bases += [[0] * rank] * 3
    rng.shuffle(bases)
    return gl.DistributedLinearLayout(bases[6:], bases[:5], bases[5:6], [], shape)


def distributed(rng, rank):
    kinds = [blocked, linear, *[mma, mfma, operand] * (rank in (2, 3)), *[sliced] * (rank < 3)]
    return rng.choice(kinds)(rng, rank)


def sliced(rng, rank):
    return gl.SliceLayout(rng.randint(0, rank), distributed(rng, rank + 1))


def shared(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    shape = dealt(rng, rng.randint(4, 12), rank)
    if rng.randrange(2):
        numbers = [2 ** rng.randrange(4) for _ in range(3)]
        return gl.SwizzledSharedLayout(*numbers, rng.sample(range(rank), rank)), shape
    width, bits = rng.choice([0, 32, 64, 128]) * (rank > 1), rng.choice([8, 16, 32, 64])
    is_transposed = rank == 2 and bool(rng.randrange(2))
    is_padded = (width, bits) == (128, 8) and bool(rng.randrange(2))
    shape[rng.randrange(rank)] = rng.choice([8, 512])
    if rank > 1:
        column, row = (0, 1) if is_transposed else (-1, -2)
        shape[column], shape[row] = max(shape[column], 8 * width // bits), max(shape[row], 8)
    return gl.NVMMASharedLayout(width, bits, rank, is_transposed, is_padded), shape


def at(bases, numbers, rank):
    """Triton's meaning of bases, with an axis last for the index."""
    total = np.zeros((len(numbers), rank), int)
    for bit, basis in enumerate(bases):
        total ^= np.outer(numbers >> bit & 1, basis)
    return total


def check_distributed(rng, builder):
    rank = rng.choice([1, 2, 2, 3])
    attribute, shape = distributed(rng, rank)._to_ir(builder), dealt(rng, rng.randint(2, 12), rank)
    text = str(builder.get_distributed_ty(builder.get_half_ty(), shape, attribute))
    ours, theirs = from_triton(text, shape), builder.to_linear_layout(attribute, shape)
    threads = theirs.lane_bases + theirs.warp_bases
    assert ours.shape == (2 ** len(threads), 2 ** len(theirs.reg_bases)), text
    assert ours.transformed_shape == tuple(shape)
    thread, value = np.indices(ours.shape).reshape(2, -1)
    expected = at(threads, thread, rank) ^ at(theirs.reg_bases, value, rank)
    assert np.array_equal(np.transpose(ours.index_map(thread, value)), expected), text
    printed = str(builder.get_distributed_ty(builder.get_half_ty(), shape, theirs._to_ir(builder)))
    assert printed.endswith(f" {to_triton(ours, warp=2 ** len(theirs.lane_bases))}>")


def check_shared(rng, builder):
    layout, shape = shared(rng)
    attribute = layout._to_ir(builder)
    text = str(builder.get_shared_mem_desc_ty(builder.get_half_ty(), shape, attribute, shape))
    ours, bases = from_triton(text, shape), builder.to_linear_layout(attribute, shape).offset_bases
    assert (ours.shape, ours.transformed_shape) == (tuple(shape), (2 ** len(bases),)), text
    points = np.array([[rng.randrange(extent) for extent in shape] for _ in range(200)])
    (offsets,) = ours.index_map(*points.T)
    assert np.array_equal(at(bases, offsets, len(shape)), points), text
    assert not any((offsets >> bit & 1).any() for bit, basis in enumerate(bases) if not any(basis))


def check_padded(rng, builder):
    """Triton prints the text. The cells are then laid down one by one, as its manual says."""
    rank = rng.randint(1, 3)
    shape = dealt(rng, rng.randint(3, 8), rank)
    pairs = [[2**k, 2 ** rng.randrange(4)] for k in rng.sample(range(9), rng.randint(1, 2))]
    layout = gl.PaddedSharedLayout.with_identity_for(pairs, shape, rng.sample(range(rank), rank))
    bases = rng.sample(layout.offset_bases, len(layout.offset_bases))
    layout = rng.choice([layout, gl.PaddedSharedLayout(pairs, bases, [], shape)])
    attribute = layout._to_ir(builder)
    text = str(builder.get_shared_mem_desc_ty(builder.get_half_ty(), shape, attribute, shape))
    ours, cells, offsets = from_triton(text, shape), 0, []
    for count in range(1, np.prod(shape) + 1):
        offsets.append(cells)
        cells += 1 + sum(padding for interval, padding in pairs if count % interval == 0)
    points = at(layout.offset_bases, np.arange(len(offsets)), rank)
    assert ours.index_map(*points.T)[0].tolist() == offsets, text
    assert ours.transformed_shape == (offsets[-1] + 1,)


@NEEDS_3_9
@pytest.mark.parametrize("check", [check_distributed, check_shared, check_padded])
def test_generated_encodings_agree_with_triton(check, context):
    rng, builder = random.Random(0), libtriton.gluon_ir.GluonOpBuilder(context, "sm_90")
    for _ in range(150):
        check(rng, builder)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("t, v -> t // 4, t % 4 * 2 + v", "linear"),
        ("t, v -> t % 32 // 2, v", "linear"),
        pytest.param("t, v -> t % 32 ^ t // 32, v ^ t // 32", "generic_linear", marks=NEEDS_3_9),
        pytest.param("t, v -> t ^ v * 3, 0", "generic_linear", marks=NEEDS_3_9),
    ],
)
def test_triton_parses_what_is_written(text, kind, context, tmp_path):
    threads = ia.Layout(text, (64, 2))
    written, shape = to_triton(threads), threads.transformed_shape
    assert written.startswith(f"#ttg.{kind}<")
    attributes = '{"ttg.num-warps" = 2 : i32, "ttg.threads-per-warp" = 32 : i32}'
    function = f"tt.func @f(%a: tensor<{shape[0]}x{shape[1]}xf32, {written}>) {{ tt.return }}"
    (tmp_path / "f.mlir").write_text(f"module attributes {attributes} {{ {function} }}")
    assert written in str(libtriton.ir.parse_mlir_module(str(tmp_path / "f.mlir"), context))
    assert from_triton(written, shape).index_map.is_equivalent_to(text, (64, 2))


HEADER = f"""
// -----// IR Dump //----- //
#blocked = {BLOCKED}
#loc = loc("<stdin>":1:0)
#mfma = #ttg.amd_mfma<{{version = 3, isTransposed = true}}>
#mma = {MMA}
#smem = #ttg.shared_memory
"""


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "#ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>",
        HEADER + "tensor<32x16xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>>",
        HEADER + "#a = #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>\r\n#a",
        f"#mma = {MMA} #a = #ttg.dot_op<{{kWidth=2,\n\topIdx=0,\N{NO-BREAK SPACE}parent=#mma}}>",
        f"`#triton_gpu.dot_op<{{opIdx = 0, parent = {MMA[:-2]}, CTAsPerCGA = [1, 1]}}>, kWidth = 2}}>`",  # noqa: E501
    ],
    ids=range(5),
)
def test_aliases_and_pasted_text(text):
    plain = f"#ttg.dot_op<{{opIdx = 0, parent = {MMA}, kWidth = 2}}>"
    assert from_triton(text, (32, 16)) == from_triton(plain, (32, 16))


NVMMA = "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>"


def test_an_operand_of_the_float64_instruction_has_one_value():
    parent = MMA.replace("[16, 8]", "[8, 8]").replace("[2, 2]", "[1, 1]")
    operand = from_triton(f"#ttg.dot_op<{{opIdx = 0, parent = {parent}, kWidth = 1}}>", (8, 4))
    assert operand.shape == (32, 1)
    assert operand.index_map.is_equivalent_to("t, v -> t // 4, t % 4", (32, 1))


@NEEDS_3_9
@pytest.mark.parametrize(("element", "bits"), [("f32", 32), ("i32", 32), ("f64", 64)])
def test_the_type_of_an_mfma_stands_for_its_width(context, element, bits):
    builder = libtriton.gluon_ir.GluonOpBuilder(context)
    attribute = AMDMFMALayout(3, [16, 16, 16], True, [2, 1], bits)._to_ir(builder)
    theirs = builder.to_linear_layout(attribute, [32, 32])._to_ir(builder)
    linear = str(builder.get_distributed_ty(builder.get_half_ty(), [32, 32], theirs))
    fields = "version = 3, warpsPerCTA = [2, 1], instrShape = [16, 16], isTransposed = true"
    older = f"#ttg.amd_mfma<{{{fields}, elementType = {element}}}>"
    assert from_triton(older, (32, 32)) == from_triton(linear, (32, 32))


def test_one_stage_of_a_pipelined_buffer():
    staged = f"!ttg.memdesc<3x8x64xf16, {NVMMA}, #smem, mutable>"
    assert from_triton(staged, (8, 64)) == from_triton(NVMMA, (8, 64))


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        (HEADER + "#mfma", (8, 8), "amd_mfma encoding lacks warpsPerCTA"),
        ("#ttg.amd_wmma<{version = 1}>", (8, 8), "amd_wmma is not known"),
        ("#ttg.padded_shared<[24:+4] {order = [0]}>", [64], "powers of two"),
        ("#ttg.padded_shared<{order = [0]}>", [64], "the intervals"),
        ("#ttg.padded_shared<[8:+4] {order = [0], shape = [32]}>", [64], r"shape \(32,\)"),
        (HEADER, (8, 8), "#blocked, #mfma, #mma; end it"),
        ("#ttg.slice<{dim = 0, parent = #mma}>", [8], "#mma is not defined"),
        ("#a = #ttg.slice<{dim = 0, parent = #a}>\n#a", [8], "by itself"),
        (f"#a = {MMA}\n#a = {BLOCKED}", (8, 8), "defined twice"),
        (BLOCKED, (8, 24), "powers of two"),
        (BLOCKED, (8, "n"), "powers of two"),
        (BLOCKED, [8], "order of the 1 axes"),
        (BLOCKED.replace("[1, 4]", "[1, 3]"), (8, 8), "powers of two.*sizePerThread"),
        (BLOCKED.replace("[1, 4]", f"[{2**300}, 4]"), (2**300, 8), "limit"),
        (BLOCKED.replace("order", "odrer"), (8, 8), "odrer is no field"),
        (BLOCKED.replace("}", ", CGALayout = [[0, 1]]}"), (8, 8), "cluster"),
        (BLOCKED.replace("}", ", elementType = f32}"), (8, 8), "elementType is no field"),
        (BLOCKED[:-1], (8, 8), "expected `>`"),
        (f"tensor<8x16xf32, {BLOCKED}>", (8, 8), r"about the shape \(8, 16\)"),
        (f"!ttg.memdesc<8x64xf16, {NVMMA}, #smem, 8x128>", (8, 64), "larger buffer"),
        (MMA.replace("= 2,", "= 1,"), (16, 16), "2 or 3 as versionMajor"),
        (f"#ttg.dot_op<{{opIdx = 0, parent = {MMA}}}>", (16, 16), "lacks kWidth"),
        (f"#ttg.slice<{{dim = 0, parent = {NVMMA}}}>", [64], "a distributed encoding"),
        (NVMMA, (8, 32), "8 rows of 64"),
        (NVMMA, (2, 8, 64), "3 as rank"),
        ("#ttg.shared_linear<{offset = [[1], [1]]}, alignment = 16>", [4], "every element"),
        ("#ttg.linear<{register = [], lane = [[2], [4]], warp = []}>", [8], "every element"),
        ("#ttg.slice<{dim = 0, parent = " * 2000, [8], "nested too deeply"),
    ],
    ids=range(28),
)
def test_bad_encodings_are_named(text, shape, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        from_triton(text, shape)


@pytest.mark.parametrize(
    ("threads", "cause"),
    [
        (ia.Layout("t, v -> t, v", (32, 3)), "powers of two"),
        (ia.Layout("t, v -> t, v", (8, 2)), "8 threads are no whole warps of 32"),
        (ia.Layout("t, v -> t + v", (32, 2)), r"linear in its bits, but thread 1 holds \(2,\)"),
        (ia.Layout("t, v -> 31 - t, v", (32, 2)), "linear in its bits"),
        (ia.Layout("t, v -> 2*t, v", (32, 2)), "every element"),
        (ia.Layout("t, v -> t, v ^ t % 2", (32, 2)), r"one axis, not by \[1, 1\]"),
    ],
)
def test_what_triton_cannot_say_is_refused(threads, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        to_triton(threads)
