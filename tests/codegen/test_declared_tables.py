"""Emitted index functions take a declared table as a parameter, and read it as numpy does."""

import numpy as np
import pytest

import indexalg as ia
from tests.codegen.compiled import run_c
from tests.codegen.in_triton import load

PAGES = ia.table("pages", shape=("B", "P"), below="N", distinct=True, dtype="int16")
STARTS = ia.table("starts", shape=("B + 1",), below="T + 1", increasing=True)
CACHE = ia.Layout(lambda b, t: [4096 * PAGES[b, t // 4] + t % 4], ("B", "4*P"))
BATCH = ia.Layout(
    "b, t -> starts[b] + t",
    ("B", "L"),
    where="t < starts[b + 1] - starts[b]",
    transformed_shape=["T"],
    assume=[STARTS],
)


def source_of(language):
    cache = ia.emit(CACHE, language, "cache", functions=["forward"])
    return cache + ia.emit(BATCH, language, "batch")


def draws():
    """A function, its points, its sizes and its table, and a row for each of its results."""
    rng = np.random.default_rng(0)
    for count, width in [(1, 1), (3, 2), (6, 5)]:
        pages = rng.permutation(30_000)[: count * width].reshape(count, width).astype("int16")
        b, t = np.indices((count, 4 * width)).reshape(2, -1)
        cells = 4096 * pages[b, t // 4].astype(int) + t % 4
        yield "cache_forward", [b, t], [count, 30_000, width], pages, [cells]
        lengths = np.array([1, *rng.integers(0, 4, count - 1)])
        starts = np.cumsum([1, *lengths]).astype("int32")
        b, t = np.nonzero(np.arange(3) < lengths[:, None])
        sizes, stored, cells = (
            [count, 3, int(starts[-1]) + 2],
            starts[b] + t,
            np.arange(starts[-1] + 2),
        )
        yield "batch_forward", [b, t], sizes, starts, [stored]
        yield "batch_inverse", [stored], sizes, starts, [b, t]
        yield "batch_is_padding", [cells], sizes, starts, [~np.isin(cells, stored)]


def test_python_takes_arrays_and_numbers():
    exec(source_of("python"), code := {})
    for name, points, sizes, table, wanted in draws():
        assert np.array_equal(np.atleast_2d(code[name](*points, *sizes, table)), wanted), name
        last = code[name](*[int(axis[-1]) for axis in points], *sizes, table)
        assert np.array_equal(np.atleast_1d(last), [row[-1] for row in wanted]), name


def test_c_takes_pointers(tmp_path):
    blocks, wanted = [], []
    for name, points, sizes, table, results in draws():
        blocks.append(f"{{ const {table.dtype}_t table[] = {{{', '.join(map(str, table.flat))}}};")
        for point, result in zip(zip(*points), zip(*results)):
            passed = ", ".join([*map(str, [*point, *sizes]), "table"])
            is_test = name.endswith("padding")
            blocks.append(f"out[0] = {name}({passed});" if is_test else f"{name}({passed}, out);")
            blocks += [f'printf("%d ", (int)out[{k}]);' for k in range(len(result))]
            wanted += result
        blocks.append("}")
    printed = run_c(source_of("c"), ["int64_t out[2];", *blocks], tmp_path)
    assert list(map(int, printed.split())) == wanted


KERNEL = """

@triton.jit
def run_{name}(points, results, x, y, z, table):
    lanes = tl.arange(0, 128)
    values = {name}({points}, x, y, z, table){comma}
    for k in tl.static_range({count}):
        tl.store(results + 128*k + lanes, values[k])
"""


def test_no_triton_lane_reads_outside_a_table(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    builder = pytest.importorskip("triton.runtime.interpreter").InterpreterBuilder
    addresses, load_lanes = [], builder.create_masked_load

    def recording(self, pointers, *rest):
        addresses.append(pointers.data)
        return load_lanes(self, pointers, *rest)

    monkeypatch.setattr(builder, "create_masked_load", recording)
    for name, points, sizes, table, wanted in draws():
        loads = ", ".join(f"tl.load(points + {128 * k} + lanes)" for k in range(len(points)))
        comma = "," * name.endswith("padding")
        kernel = KERNEL.format(name=name, points=loads, comma=comma, count=len(wanted))
        run = getattr(load(source_of("triton") + kernel, tmp_path), f"run_{name}")
        lanes = torch.tensor([-(10**6), 10**6]).repeat(len(points), 64)  # the spare ones are wild
        lanes[:, : len(points[0])] = torch.tensor(np.array(points))
        results, table = torch.zeros((len(wanted), 128), dtype=torch.int64), torch.tensor(table)
        addresses.clear()
        run[(1,)](lanes, results, *sizes, table)
        assert np.array_equal(results[:, : len(points[0])], wanted), name
        read = np.concatenate(addresses[len(points) :], axis=None).astype(int) - table.data_ptr()
        assert 0 <= read.min() <= read.max() < table.nbytes


def test_python_does_not_wrap_on_a_table_of_32_bits():
    import jax.numpy as jnp

    slots, code = ia.table("slots", shape=["n"], below="N"), {}
    layout = ia.Layout(lambda i: [slots[i] * 100_000], ["n"])
    exec(ia.emit(layout, "python", functions=["forward"]), code)
    (cells,) = code["layout_forward"](np.arange(2), 10**6, 2, jnp.array([70_000, 99_999]))
    assert cells.tolist() == [7_000_000_000, 9_999_900_000]
