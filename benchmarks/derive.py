"""Time a `Layout`'s shape, inverse and padding predicate beside TVM, in one run.

Needs the `bench` and `testing` extras. Each map is seen once by each engine, in turn; only the
maps that TVM inverts are counted. Our results are built as sympy, as a caller gets them.
"""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from hypothesis import HealthCheck, Phase, given, seed, settings
from tvm import tirx

import indexalg as ia
from indexalg.layout import analysis_of
from indexalg.testing import layouts

WARM_UP = 20


def generated(count, symbolic, chosen_seed):
    """The text, the shape and the sizes of distinct layouts that split, fuse and permute."""
    cases = {}

    @seed(chosen_seed)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(layouts(kinds="blocked", symbolic=symbolic, max_size=60_000))
    def collect(layout):
        shape = tuple(n if isinstance(n, int) else str(n) for n in layout.shape)
        cases[str(layout.index_map), shape] = analysis_of(layout).size_names

    collect()
    return [(*case, sizes) for case, sizes in cases.items()]


def our_seconds(source, shape):
    start = time.perf_counter()
    layout = ia.Layout(source, shape)
    _ = layout.transformed_shape, layout.inverse.final_indices, layout.padding
    return time.perf_counter() - start


def tvm_seconds(function, shape):
    start = time.perf_counter()
    index_map = tirx.IndexMap.from_func(function)
    inverse, _padding = index_map.non_surjective_inverse(shape)
    index_map.map_shape(shape), list(inverse.final_indices)
    return time.perf_counter() - start


def time_pairs(cases):
    for text, shape, sizes in cases:
        variables = {name: tirx.Var(name, "int64") for name in sizes}
        extents = [eval(str(extent), dict(variables)) for extent in shape]
        try:
            theirs = tvm_seconds(eval(text, variables), extents)
        except Exception:
            continue
        yield theirs, our_seconds(text if sizes else eval(text), shape)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=600, help="layouts to generate")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for label, symbolic in (("static", False), ("symbolic", True)):
        # In another process, so that generating the maps warms none of our caches.
        with ProcessPoolExecutor(1) as pool:
            cases = pool.submit(generated, options.count, symbolic, options.seed).result()
        pairs = list(time_pairs(cases))[WARM_UP:]
        theirs, ours = (statistics.median(column) * 1e6 for column in zip(*pairs))
        ratio = statistics.geometric_mean(a / b for a, b in pairs)
        print(
            f"{label}: {len(pairs)} maps, median TVM {theirs:.0f} us, indexalg {ours:.0f} us; "
            f"{ratio:.2f} times as fast (geometric mean)"
        )


if __name__ == "__main__":
    main()
