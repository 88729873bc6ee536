"""Torch tensors: plain ones, and those under each tracer, transform, mode and subclass."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexalg as ia
from indexalg.testing import index_maps, layouts
from tests.repack.truth import KINDS, assert_same, layout_of, random_bytes, scattered

torch = pytest.importorskip("torch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)

SPLIT = "i -> i // 4, i % 4"
SWIZZLE = ia.Layout("i, j -> i + 1, j ^ i % 4", (5, 6))
COLUMNS = ia.Layout("i, j -> j, i // 2, i % 2", (5, 6))
X = np.arange(1.0, 31.0).reshape(5, 6)
PACKED = scattered(SWIZZLE, X, -1)


@pytest.mark.parametrize("pad", [1, lambda a, b, c, d: d % 2])
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.float8_e4m3fn, torch.complex128]
)
def test_a_tensor_gives_a_tensor_of_its_dtype(dtype, pad):
    layout = layout_of("ragged tiles")
    x = np.random.default_rng(0).integers(0, 2, layout.shape[::-1]).T
    packed = layout.pack(torch.from_numpy(x).to(dtype), pad)
    values = pad(*np.indices(packed.shape)) if callable(pad) else pad
    assert packed.dtype == dtype and packed.is_contiguous()
    assert packed.tolist() == scattered(layout, x, values).tolist()


def test_out_may_be_of_the_other_library():
    layout = ia.Layout(SPLIT, (6,))
    tensor, array = torch.zeros(2, 4, dtype=torch.bfloat16), np.zeros((2, 4), ml_dtypes.bfloat16)
    assert layout.pack(np.arange(6).astype(array.dtype), -1, out=tensor) is tensor
    assert layout.pack(torch.arange(6).to(tensor.dtype), -1, out=array) is array
    assert tensor.tolist() == array.tolist() == [[0, 1, 2, 3], [4, 5, -1, -1]]


def test_a_conjugated_view_is_read_by_value():
    packed = ia.Layout("i -> 1 - i", (2,)).pack(torch.tensor([1j, 2j]).conj())
    assert packed.tolist() == [-2j, -1j]


@pytest.mark.parametrize("kind", ["ragged tiles", "ragged swizzle"])
def test_a_tensor_stays_on_its_device(kind):
    layout = layout_of(kind)
    x = torch.empty(layout.shape, dtype=torch.bfloat16, device="meta")
    packed = layout.pack(x, lambda *indices: 1)
    assert (packed.device, packed.dtype) == (x.device, x.dtype)
    assert packed.shape == layout.transformed_shape
    assert layout.unpack(packed, out=x) is x


def test_autograd_sees_a_write_to_out():
    layout, weight = ia.Layout("i -> 1 - i", (2,)), torch.ones(2, requires_grad=True)
    with pytest.raises(ia.IndexAlgError, match="no_grad"):
        layout.pack(torch.ones(2), out=weight)
    out = torch.ones(2)
    loss = (weight * out).sum()
    layout.pack(weight.detach(), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_a_gradient_that_out_would_lose_is_refused(engine):
    x, pad = torch.tensor(X, requires_grad=True), torch.tensor(-1.0, requires_grad=True)
    out = torch.zeros(6, 8, dtype=x.dtype)
    for array, value in [(x, -1), (x.detach(), pad), (X, pad), (x.detach(), lambda i, j: pad)]:
        with pytest.raises(ia.IndexAlgError, match="records no gradient"):
            SWIZZLE.pack(array, value, out=out, engine=engine)
        assert not out.any()
    with torch.no_grad():
        assert SWIZZLE.pack(x, pad, out=out, engine=engine).tolist() == PACKED.tolist()


def test_a_compiled_write_to_out_refuses_to_lose_a_gradient():
    x, out = torch.tensor(X, requires_grad=True), torch.zeros(6, 8, dtype=torch.float64)
    torch.compiler.reset()
    write = torch.compile(lambda x, out: SWIZZLE.pack(x, -1, out=out), backend="eager")
    with pytest.raises(ia.IndexAlgError, match="records no gradient"):
        write(x, out)
    with pytest.raises(ia.IndexAlgError, match="out requires a gradient"):
        write(x.detach(), out.clone().requires_grad_())
    with torch.no_grad():
        assert write(x, out).tolist() == PACKED.tolist()


def test_inference_mode():
    with torch.inference_mode():
        assert ia.Layout("i -> 1 - i", (2,)).pack(torch.arange(2)).tolist() == [1, 0]


def test_out_must_be_on_the_device_of_the_array():
    with pytest.raises(ia.IndexAlgError, match="out is on meta"):
        SWIZZLE.pack(X, out=torch.empty(6, 8, dtype=torch.float64, device="meta"))


def test_a_call_leaves_tensors_able_to_resize():
    x = torch.ones(5, 6)
    for tensor in (x, SWIZZLE.pack(x)):
        assert tensor.resize_(1000).shape == (1000,)


@pytest.mark.parametrize("name", ["array", "pad_value", "out"])
def test_freed_storage_is_refused(name):
    tensors = {"array": torch.ones(5, 6), "pad_value": torch.ones(()), "out": torch.ones(6, 8)}
    tensors[name].untyped_storage().resize_(0)
    with pytest.raises(ia.IndexAlgError, match="freed"):
        SWIZZLE.pack(**tensors)


def test_a_shape_that_no_tensor_can_have_is_refused():
    with pytest.raises(ia.IndexAlgError, match="no array can have"):
        ia.Layout(lambda i: [i * 2**40, i * 2**40], (2,)).pack(torch.ones(2))


@pytest.mark.parametrize(
    "name", ["uint4", "int3", "bits8", "bits16", "bits4x2", "float4_e2m1fn_x2"]
)
def test_dtypes_without_arithmetic_are_moved_as_bytes(name):
    dtype = getattr(torch, name)
    raw = torch.int16 if dtype.itemsize == 2 else torch.int8
    x = torch.tensor(X).to(raw).view(dtype)
    for pad, held in [(0, 0), (x[0, 1], 2), (lambda i, j: x[0, 2], 3)]:
        packed = SWIZZLE.pack(x, pad)
        assert packed.dtype == dtype
        assert packed.view(raw).tolist() == scattered(SWIZZLE, X, held).tolist()
    onto_itself = packed.view(-1)[:30].view(5, 6)
    assert SWIZZLE.unpack(packed, out=onto_itself).view(raw).tolist() == X.tolist()
    assert SWIZZLE.pack(x.view(raw).to("meta").view(dtype)).dtype == dtype
    assert make_fx(lambda v: SWIZZLE.pack(v))(x)(x).view(raw).tolist() == PACKED.clip(0).tolist()


def test_tensors_over_two_mappings_of_one_file(tmp_path):
    x = random_bytes((700, 700), "i4")
    x.tofile(tmp_path / "x")
    source, out = (
        torch.from_file(str(tmp_path / "x"), True, x.size, dtype=torch.int32).view(x.shape)
        for _ in range(2)
    )
    assert_same(ia.Layout("i, j -> j, i", x.shape).pack(source, out=out).numpy(), x.T)


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Tagged(torch.Tensor):
    pass


def compiled(function, **options):
    torch.compiler.reset()  # past a few recompilations, torch would run the function eagerly
    return torch.compile(function, **options)


def under(mode, function):
    def call(x):
        with mode:
            return function(x)

    return call


# Each makes a function like `f` from an example input, which has other values and strides.
TRANSFORMS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "make_fx, fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "make_fx, symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "make_fx, pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "export": lambda f, x: torch.export.export(Call(f), (x,), strict=False).module(),
    "jit.trace": lambda f, x: torch.jit.trace(f, x),
    "compile": lambda f, x: compiled(f, backend="aot_eager"),
    "functionalize": lambda f, x: torch.func.functionalize(f),
    "vmap": lambda f, x: lambda v: torch.func.vmap(f, -1)(torch.stack([x, v], -1))[1],
    "vjp": lambda f, x: lambda v: torch.func.vjp(f, v)[0],
    "subclass": lambda f, x: lambda v: f(v.as_subclass(Tagged)),
    "wrapper subclass": lambda f, x: lambda v: f(TwoTensor(v * 0, v * 1)).b,
    "default device": lambda f, x: under(torch.device("meta"), f),
}


def into_new_out(x, pad):
    return SWIZZLE.pack(x.detach(), pad, out=x.detach().new_full((6, 8), 9))


CALLS = {
    "pack": (lambda x: SWIZZLE.pack(x, -1), X, PACKED),
    "unpack": (lambda x: SWIZZLE.unpack(x), PACKED, X),
    "convert": (lambda x: SWIZZLE.convert(x, COLUMNS), PACKED, scattered(COLUMNS, X, 0)),
    "pad function": (
        lambda x: SWIZZLE.pack(x, lambda i, j: -j),
        X,
        scattered(SWIZZLE, X, -np.arange(8)),
    ),
    "pad tensor": (lambda x: SWIZZLE.pack(x, x.max()), X, scattered(SWIZZLE, X, 30)),
    "out": (lambda x: into_new_out(x, -1), X, PACKED),
    "out, unpadded": (lambda x: into_new_out(x, None), X, scattered(SWIZZLE, X, 9)),
    "numpy to out": (lambda x: SWIZZLE.pack(X, None, out=x.detach() * 1), 0 * PACKED - 1, PACKED),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_each_call_under_each_transform(transform, call):
    function, array, expected = CALLS[call]
    transformed = TRANSFORMS[transform](function, torch.zeros(array.shape, dtype=torch.float64))
    strided = torch.tensor(np.pad(array.T, 1))[1:-1, 1:-1].T
    assert transformed(strided).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.float8_e5m2])
@pytest.mark.parametrize("transform", ["make_fx, fake", "jit.trace", "subclass"])
def test_a_traced_call_keeps_its_dtype(transform, dtype):
    x = torch.tensor(X % 2).to(dtype)
    packed = TRANSFORMS[transform](lambda v: SWIZZLE.pack(v, 1), torch.zeros_like(x))(x)
    assert (packed.dtype, packed.tolist()) == (dtype, scattered(SWIZZLE, X % 2, 1).tolist())


@pytest.mark.parametrize(
    ("index_map", "shape"), [(lambda: [], ()), (lambda: [2], ()), (lambda i: [i + 2], (0,))]
)
@pytest.mark.parametrize("pad", [-1, lambda *indices: -1])
def test_a_subclass_of_rank_0_or_without_elements(index_map, shape, pad):
    layout = ia.Layout(index_map, shape)
    packed = layout.pack(torch.ones(shape).as_subclass(Tagged), pad)
    assert type(packed) is Tagged
    assert packed.tolist() == scattered(layout, np.ones(shape), -1).tolist()


@pytest.mark.parametrize("transform", ["jit.trace", "make_fx", "make_fx, fake"])
@pytest.mark.parametrize("index_map", ["i, j -> j // 2, i, j % 2", "i, j -> i, j ^ i"])
def test_a_recorded_graph_fails_at_another_shape(index_map, transform):
    layout, x = ia.Layout(index_map, ("m", "n")), torch.arange(8)
    graph = TRANSFORMS[transform](lambda v: layout.pack(v), x.reshape(2, 4))
    assert graph(x.reshape(2, 4)).tolist() == layout.pack(x.reshape(2, 4)).tolist()
    for shape in [(4, 2), (1, 8), (8,), (2, 4, 1)]:
        with pytest.raises((IndexError, RuntimeError)):
            graph(x.reshape(shape))


def test_a_fake_tensor_gives_a_fake_one_and_refusals_still_hold():
    with FakeTensorMode():
        x = torch.empty(5, 6, dtype=torch.int8)
        packed = SWIZZLE.pack(x, 3)
        assert (type(packed), packed.shape, packed.dtype) == (type(x), (6, 8), x.dtype)
        with pytest.raises(ia.IndexAlgError, match="cannot hold"):
            SWIZZLE.pack(x, 300)
        with pytest.raises(ia.IndexAlgError, match="cast it to int8"):
            SWIZZLE.pack(x, torch.empty(()))
        with pytest.raises(ia.IndexAlgError, match="out must be a tensor"):
            SWIZZLE.pack(x, out=np.zeros((6, 8), "i1"))


@pytest.mark.parametrize("with_out", [False, True])
def test_a_forward_gradient_is_packed_too(with_out):
    out = torch.zeros(6, 8, dtype=torch.float64) if with_out else None
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(X), torch.tensor(2 * X))
        value, tangent = forward_ad.unpack_dual(SWIZZLE.pack(dual, -1, out=out))
    assert value.tolist() == PACKED.tolist()
    assert tangent.tolist() == scattered(SWIZZLE, 2 * X, 0).tolist()


@pytest.mark.parametrize("jacobian", [torch.func.jacfwd, torch.func.jacrev])
def test_the_jacobian_is_the_permutation(jacobian):
    found = jacobian(SWIZZLE.pack)(torch.tensor(X)).reshape(48, 30)
    numbers = scattered(SWIZZLE, np.arange(30).reshape(5, 6), -1).reshape(48, 1)
    assert found.tolist() == (numbers == np.arange(30)).tolist()


def test_a_gradient_through_out_is_refused_under_a_transform():
    with pytest.raises(ia.IndexAlgError, match="records no gradient"):
        torch.func.grad(lambda x: SWIZZLE.pack(x, out=torch.zeros(6, 8)).sum())(torch.ones(5, 6))


@pytest.mark.parametrize("by_function", [False, True])
def test_a_pad_value_gets_its_gradient(by_function):
    pad = torch.tensor(-1.0, requires_grad=True)
    packed = SWIZZLE.pack(torch.tensor(X), (lambda i, j: pad) if by_function else pad)
    packed.sum().backward()
    assert (packed.tolist(), pad.grad) == (PACKED.tolist(), 6 * 8 - 5 * 6)


def test_each_cell_of_a_broadcast_tensor_gets_its_own_gradient():
    x = torch.ones(6, dtype=torch.float64).expand(5, 6).requires_grad_()
    SWIZZLE.pack(x).backward(torch.tensor(PACKED))
    assert x.grad.tolist() == X.tolist()


def test_a_pad_function_may_give_a_conjugated_view():
    packed = SWIZZLE.pack(torch.tensor(X).to(torch.complex64), lambda i, j: torch.tensor(1j).conj())
    assert packed.tolist() == scattered(SWIZZLE, X + 0j, -1j).tolist()


@pytest.mark.filterwarnings("ignore:.*prototype")
def test_what_torch_cannot_do_is_a_refusal():
    x = torch.ones(5, 6)
    for call in (
        lambda: SWIZZLE.pack(torch.masked.masked_tensor(x, x > 0)),
        lambda: SWIZZLE.pack(x, lambda i, j: torch.ones((), device="meta")),
        lambda: torch.func.vmap(lambda v: SWIZZLE.pack(v, out=torch.ones(6, 8)))(x.expand(2, 5, 6)),
    ):
        with pytest.raises(ia.IndexAlgError):
            call()


def batched(function, x):
    return torch.func.vmap(function)(torch.from_numpy(np.stack([0 * x, x])))[1].numpy()


@given(first=layouts(), data=st.data())
def test_generated_layouts_under_vmap_and_natively(first, data):
    second = ia.Layout(data.draw(index_maps(first.shape), label="to"), first.shape)
    x = random_bytes(first.shape, "i8")
    packed, converted = scattered(first, x, 2**62 + 1), scattered(second, x, 3)
    assert_same(batched(lambda v: first.pack(v, 2**62 + 1), x), packed)
    assert_same(batched(first.unpack, packed), x)
    assert_same(batched(lambda v: first.convert(v, second, torch.tensor(3)), packed), converted)
    assert_same(first.convert(torch.tensor(packed), second, 3, engine="native").numpy(), converted)


@settings(max_examples=10)
@given(layout=layouts())
def test_generated_layouts_in_one_graph(layout):
    def there_and_back(v):
        packed = layout.pack(v, -1)
        return packed, layout.unpack(packed)

    x = random_bytes(layout.shape, "i4")
    packed, back = compiled(there_and_back, backend="eager", fullgraph=True)(torch.from_numpy(x))
    assert_same(packed.numpy(), scattered(layout, x, -1))
    assert_same(back.numpy(), x)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_its_tangent(kind):
    layout = layout_of(kind)
    x = np.random.default_rng(0).random(layout.shape)
    dual = (torch.tensor(x),), (torch.tensor(2 * x),)
    value, tangent = torch.func.jvp(lambda v: layout.pack(v, -1), *dual)
    assert_same(value.numpy(), scattered(layout, x, -1))
    assert_same(tangent.numpy(), scattered(layout, 2 * x, 0))
    assert_same(batched(layout.unpack, value.numpy()), x)


@pytest.mark.parametrize("name", ["bool", "uint16", "uint32", "uint64", "float8_e5m2", "complex64"])
@pytest.mark.parametrize("index_map", ["i, j -> j, i // 2, i % 2", "i, j -> 7 - j, i"])
def test_steps_keep_any_dtype(index_map, name):
    layout, x = ia.Layout(index_map, (5, 6)), torch.tensor(X % 2).to(getattr(torch, name))
    packed = make_fx(lambda v: layout.pack(v, 1))(torch.zeros_like(x))(x)
    assert (packed.dtype, packed.tolist()) == (x.dtype, scattered(layout, X % 2, 1).tolist())


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("name", ["uint16", "uint64", "float8_e4m3fn", "complex32", "bits8"])
def test_a_batched_gather_keeps_any_dtype(name):
    dtype = getattr(torch, name)
    raw = random_bytes((5, 6), f"i{dtype.itemsize}")
    packed = torch.func.vmap(SWIZZLE.pack)(torch.from_numpy(raw).view(dtype)[None])
    assert packed.dtype == dtype
    assert packed.view(torch.uint8).numpy().tobytes() == scattered(SWIZZLE, raw, 0).tobytes()


def test_the_graph_is_a_pad_a_reshape_and_a_permutation():
    x, wanted = torch.tensor(X), ["clone", "constant_pad_nd", "reshape", "permute", "contiguous"]
    for strict in (False, True):
        exported = torch.export.export(Call(COLUMNS.pack), (x,), strict=strict)
        calls = [node.target for node in exported.graph.nodes if node.op == "call_function"]
        assert [each.__name__.partition(".")[0] for each in calls] == wanted
        assert exported.module()(x.T.contiguous().T).tolist() == scattered(COLUMNS, X, 0).tolist()


@pytest.mark.parametrize("call", sorted(set(CALLS) - {"pad function", "numpy to out"}))
def test_each_call_in_one_graph(call):
    function, array, expected = CALLS[call]
    whole = compiled(function, backend="aot_eager", fullgraph=True)
    assert whole(torch.tensor(array)).tolist() == expected.tolist()


def test_a_compiled_function_follows_its_layout_its_shape_and_its_pad_value():
    whole = compiled(lambda each, v, pad: each.pack(v, pad), backend="aot_eager", fullgraph=True)
    for layout in (ia.Layout(SPLIT, ("n",)), ia.Layout("i -> i ^ i >> 1", ("n",))):
        for n, pad in [(5, 1.0), (7, 2.5), (7, 3.5), (9, 4)]:
            x = torch.rand(n)
            assert whole(layout, x, pad).tolist() == layout.pack(x, pad).tolist()


def test_several_layouts_in_one_graph_with_a_gradient():
    def there_and_back(v):
        return COLUMNS.unpack(SWIZZLE.convert(COLUMNS.convert(COLUMNS.pack(v), SWIZZLE), COLUMNS))

    x = torch.tensor(X, requires_grad=True)
    back = compiled(there_and_back, backend="aot_eager", fullgraph=True)(x)
    back.backward(torch.tensor(2 * X))
    assert (back.tolist(), x.grad.tolist()) == (X.tolist(), (2 * X).tolist())


def test_a_compiled_call_is_refused_as_an_eager_one():
    with pytest.raises(ia.IndexAlgError, match="must have"):
        compiled(lambda v: COLUMNS.pack(v), backend="eager")(torch.ones(3))
