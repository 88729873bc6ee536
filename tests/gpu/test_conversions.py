"""`conversion`, against a search through the values, Triton's linear layouts and the mma atoms."""

import random

import pytest

import indexalg as ia
from indexalg.gpu import conversion
from indexalg.interop import from_cute
from tests.gpu import by_counting

KINDS = ["same", "registers", "shuffle", "shared"]


def checked(source, target, warp=32):
    def distance(a, b):
        return [a == b, a[0] == b[0], a[0] // warp == b[0] // warp, True].index(True)

    moves, held, owners = conversion(source, target, warp=warp), by_counting.table(source), {}
    for place, element in held.items():
        owners.setdefault(element, []).append(place)
    chosen, furthest = by_counting.table(ia.Layout(moves.map, target.shape)), 0
    for place, element in by_counting.table(target).items():
        nearest = min(distance(place, owner) for owner in owners[element])
        assert held[chosen[place]] == element and distance(place, chosen[place]) == nearest
        furthest = max(furthest, nearest)
    assert moves.kind == KINDS[max(furthest, source.shape != target.shape)]
    return moves


def has_table(moves):
    return ")[" in str(moves.map)


@pytest.mark.slow
def test_generated_linear_layouts_get_a_formula():
    rng, kinds = random.Random(0), []
    for _ in range(60):
        steps = rng.sample([1, 2, 4, 8, 16, 32, 64, 0, rng.choice([0, 5, 96])], 9)
        changed = rng.choice([0, 3, 7, 8, 9])  # the values, then the lanes, then the warp
        other = rng.sample(steps[:changed], changed) + steps[changed:]
        other[0] ^= rng.choice([0, other[1]])
        source, target = [by_counting.from_bits((8, 16), s[3:], s[:3]) for s in (steps, other)]
        moves = checked(source, target, rng.choice([16, 32, 64]))
        assert not has_table(moves)
        kinds.append(moves.kind)
    assert set(kinds) == set(KINDS)


def test_the_map_is_that_of_triton():
    from triton.tools import LinearLayout

    rng = random.Random(1)
    for _ in range(10):
        both = [rng.sample([2**k for k in range(8)], 8) for _ in "st"]
        ours = conversion(*[by_counting.from_bits((1, 256), s[:6], s[6:]) for s in both]).map
        bases = [[("t", [[x] for x in s[:6]]), ("v", [[x] for x in s[6:]])] for s in both]
        source, target = [LinearLayout.from_bases(each, ["x"]) for each in bases]
        theirs = target.invert_and_compose(source)
        for (t, v), place in by_counting.table(ia.Layout(ours, (64, 4))).items():
            assert theirs.apply({"t": t, "v": v}) == dict(zip("tv", place))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("SM80_16x8x8_F32F16F16F32_TN", "same"),
        ("SM80_16x8x8_F32TF32TF32F32_TN", "shuffle"),
        ("SM80_16x8x4_F32TF32TF32F32_TN", "shuffle"),
    ],
)
def test_an_accumulator_becomes_an_operand(name, kind):
    from tensor_layouts import atoms_nv

    atom = getattr(atoms_nv, name)
    assert checked(from_cute(str(atom.c_layout)), from_cute(str(atom.a_layout))).kind == kind


@pytest.mark.parametrize(
    ("source", "target", "kind", "is_listed"),
    [
        (("t, v -> 3*t + v", (96, 3)), ("t, v -> t + 96*v", (96, 3)), "shared", False),
        (("t, v -> t, v", (24, 6)), ("t, v -> t, 5 - v", (24, 6)), "registers", False),
        (("t, v -> t, v", (24, 6)), ("t, v -> t, v", (24, 3)), "registers", False),
        (("t, v -> t, v", (64, 3)), ("t, v -> t ^ 1, (v + 1) % 3", (64, 3)), "shuffle", False),
        (("t, v -> t // 3, v", (96, 5)), ("t, v -> t // 3, 4 - v", (96, 5)), "registers", False),
        (("t, v -> t % 32, v", (96, 3)), ("t, v -> 31 - t % 32, v", (96, 3)), "shuffle", False),
        (("t, v -> t + v", (40, 3)), ("t, v -> (7*t + v) % 42", (40, 2)), "shared", True),
    ],
)
def test_other_sizes_and_several_owners(source, target, kind, is_listed):
    moves = checked(ia.Layout(*source), ia.Layout(*target))
    assert (moves.kind, has_table(moves)) == (kind, is_listed)


def test_a_table_has_only_the_axis_that_matters():
    moves = checked(ia.Layout("t, v -> t + v", (32, 3)), ia.Layout("t, v -> t + 2 - v", (32, 3)))
    assert str(moves.map) == "lambda thread, value: [thread, (2, 1, 0)[value]]"


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("t, v -> t, v + 1", {}, r"thread 0 holds \(0, 2\) as its value 1, but no thread"),
        ("t, v -> t + v", {}, "rank 2, and the target of rank 1"),
        ("t, v -> t, v", {"warp": 0}, "warp must be"),
    ],
)
def test_bad_input_is_named(target, options, cause):
    with pytest.raises(ia.IndexAlgError, match=cause):
        conversion(ia.Layout("t, v -> t, v", (32, 2)), ia.Layout(target, (32, 2)), **options)
