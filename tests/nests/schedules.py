"""Random schedules, and what plain Python says of any layout that is given as text."""

import itertools
import math
import random
from bisect import bisect
from typing import NamedTuple

import indexalg as ia

DOMAINS = [
    *[None] * 3,
    *("j <= i", "i + j < n", "-2 <= i - j <= 1", "i - w < j <= i", "(i + 2*j) % 3 == 1"),
    *("i < 2 or j < 3", "i != j", "i % 4 < 3", "j < min(i, 5)"),
]
FUNCTIONS = {"isqrt": math.isqrt, "bisect": bisect}


class Case(NamedTuple):
    text: str
    shape: tuple
    options: dict = {}  # noqa: RUF012 (never changed)
    bindings: tuple = ({},)  # of sizes, and of tables as arrays

    def layout(self):
        return ia.Layout(self.text, self.shape, **self.options)

    def at(self, values):
        """The logical shape, the transformed shape, and the index that each stored cell holds."""
        known = {**FUNCTIONS, **values}
        head, outputs = self.text.split("->")
        forward = eval(f"lambda {head}: ({outputs},)", known)
        is_stored = eval(f"lambda {head}: {self.options.get('where') or True}", known)
        shape, cells = (
            tuple(int(eval(str(extent), known)) for extent in extents)
            for extents in (self.shape, self.layout().transformed_shape)
        )
        points = itertools.product(*map(range, shape))
        return shape, cells, {tuple(map(int, forward(*x))): x for x in points if is_stored(*x)}

    def visits(self, values, padding):
        """Each call, in order: the index or `None`, and the cell."""
        _, cells, held = self.at(values)
        order = itertools.product(*map(range, cells)) if padding else sorted(held)
        return [(held.get(cell), cell) for cell in order]


def random_schedule(seed):
    """Tiles, skews, strides, shifts and flips of a box, a triangle, a band or a lattice."""
    rng = random.Random(seed)
    axes = ["i", "j"]
    for _ in range(rng.randint(1, 3)):
        rng.shuffle(axes)
        x, y, tile = axes.pop(), axes[0], rng.choice([2, 3, 4, "t"])
        flipped = {"i": "n - 1 - i", "j": "m - 1 - j"}.get(x, x)
        steps = [[f"{x} // {tile}", f"{x} % {tile}"]] * 3 + [[f"{x} + {y}"], [f"2*{x} + {y}"]]
        steps += [[f"3*{x}"], [f"{x} + 2"], [flipped]]
        axes += [f"({each})" for each in rng.choice(steps)]
    rng.shuffle(axes)
    where = rng.choice(DOMAINS)
    text = f"i, j -> {', '.join(axes)}"
    options = {"where": where, "assume": ["w >= 1"] * ("w" in (where or ""))}
    options["transformed_shape"] = ia.Layout(text, ("n", "m")).transformed_shape
    bindings = [
        {"n": rng.randint(*span), "m": rng.randint(*span), "t": t, "w": rng.randint(1, 4)}
        for span, t in (((1, 1), 1), ((2, 5), 2), ((6, 11), 3))
    ]
    return Case(text, ("n", "m"), options, tuple(bindings))
