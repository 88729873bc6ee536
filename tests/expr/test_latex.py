import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexalg as ia
from indexalg.expr.form import index
from indexalg.expr.latex import LatexPrinter, name_latex, text_latex
from indexalg.expr.reader import Reader
from indexalg.index_map import formula_of

# Read as mathematics is read: a product binds tighter than mod, and a xor loosest of all.
_TO_PYTHON = [
    (r"\left\lfloor \frac", "floor"),
    (r" \right\rfloor", ""),
    ("}^{", ")**("),
    ("}{", ")("),
    ("{", "("),
    ("}", ")"),
    (r"\left", ""),
    (r"\right", ""),
    (r"\bmod", "%"),
    (r"\oplus", "^"),
    (r",\ ", ","),
    (r"\,", "*"),
    (r"\cdot", "*"),
    ("\\m", "m"),
]


def expr_latex(expr, names):
    printer = LatexPrinter(names)
    return printer.where(printer.latex(expr))


def latex_of(text):
    return expr_latex(Reader(indices={"i": index(0), "j": index(1)}).expr(text), "ij")


def value_of(latex, **values):
    body, *definitions = re.sub(
        r"\\(begin|end)\{array\}(\{l\})?|\\displaystyle|\\\\\[0.5em\]", "", latex
    ).split(r"\quad\text{where }")
    scope = {"floor": lambda a: lambda b: a // b, **values}
    for line in [*definitions, f"result = {body}"]:
        line = re.sub(r"\\tau_\{(\d+)\}", r"tau\1", line)
        for old, new in _TO_PYTHON:
            line = line.replace(old, new)
        exec(line.strip(), scope)
    return scope["result"]


def _wider(parts):
    templates = ["({} + {})", "({} - {})", "({} * {})", "({} ^ {})", "min({}, {})", "max({}, {})"]
    divided = st.builds(
        "({} {} {})".format,
        parts,
        st.sampled_from(["//", "%"]),
        st.sampled_from(["3", "-4", "n", "(2 * n)"]),
    )
    return divided | st.builds(str.format, st.sampled_from(templates), parts, parts)


@given(st.recursive(st.sampled_from(["i", "j", "n", "2", "-3"]), _wider, max_leaves=8))
def test_the_latex_has_the_value_of_the_text(text):
    latex = latex_of(text)
    for i, j in itertools.product([-5, 0, 7], [-2, 3]):
        assert value_of(latex, i=i, j=j, n=5) == eval(text, {"i": i, "j": j, "n": 5})


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("j + 32 * i", r"32\,i + j"),
        ("(n + 3) // 4", r"\left\lfloor \frac{n + 3}{4} \right\rfloor"),
        ("2 * (i % 4)", r"2\,\left(i \bmod 4\right)"),
        ("j + i % 4", r"\left(i \bmod 4\right) + j"),
        ("i % (2 * n)", r"i \bmod \left(2\,n\right)"),
        ("n - 1 - i", "n - 1 - i"),
        ("3 << j", r"3 \cdot 2^{j}"),
    ],
)
def test_it_reads_as_mathematics_and_matplotlib_sets_it(text, latex):
    from matplotlib.mathtext import MathTextParser

    assert latex_of(text) == latex
    MathTextParser("path").parse("$" + latex.replace(r"\bmod", r"\%") + "$")


def test_a_long_chain_stays_small_and_right():
    chain = ia.IndexMap.parse("i, j -> i, j")
    i, j = 3, 5
    for _ in range(40):
        chain, (i, j) = chain.then("a, b -> b, (a + b) % 101"), (j, (i + j) % 101)
    assert len(chain._repr_latex_()) < 10_000
    assert value_of(expr_latex(formula_of(chain).outputs[1], "ij"), i=3, j=5) == j


def test_a_map_shows_its_groups_of_axes():
    shown = ia.IndexMap.parse("c_in, h -> h, AXIS_SEPARATOR, c_in")._repr_latex_()
    assert shown == (
        r"$\displaystyle \left(c_{\mathrm{in}},\ h\right) \mapsto "
        r"\left(h \;\middle\|\; c_{\mathrm{in}}\right)$"
    )


@pytest.mark.parametrize("write", [name_latex, text_latex])
@given(st.text("ab_$%&#{}\\^~<> \n", min_size=2))
def test_a_users_text_stays_text(write, text):
    inert = r"\{\\(backslash|wedge|sim|lt|gt)\}|\\[_$%&#{} ]|[ab ]"
    wrapped = rf"\\(mathit|mathrm|text)\{{({inert})*\}}"
    assert re.fullmatch(rf"{wrapped}|[ab]_\{{{wrapped}\}}", write(text))


def test_different_names_print_differently():
    names = ["i0", "i_0", "i__0", "alpha", "a_b_c", "a_bc", "ab_c", "_i", "i_"]
    assert len(set(map(name_latex, names))) == len(names)
