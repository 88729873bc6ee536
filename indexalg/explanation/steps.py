"""The `Explanation` that a user gets: numbered steps in sections, and how they are laid out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from indexalg.explanation.notation import Phrase, joined, say, words

_WIDEST_RESULT = 48  # characters; the reason for a longer result goes on the next line
_WIDEST_IN_LATEX = 64
_LONGEST_BLOCK = 4000  # characters of LaTeX, as MathJax refuses a formula of over 5 KB
_CONCLUSIONS = ("shape", "inverse", "count")  # rules whose result is a sentence that ends a section


@dataclass(frozen=True, repr=False)
class Step:
    """One line of an `Explanation`.

    Attributes:
        number: Its place, from 1.
        section: "digits", "shape", "inverse" or "padding".
        rule: The name of the rule that was applied, such as "join".
        used: The numbers of the steps that it follows from.
    """

    number: int
    section: str
    rule: str
    used: tuple[int, ...]
    _result: Phrase
    _reason: Phrase

    @property
    def result(self) -> str:
        """What the step found, as text."""
        return self._result.text

    @property
    def reason(self) -> str:
        """Why that holds, as text."""
        return self._reason.text

    @property
    def _justification(self) -> Phrase:
        cited = ",".join(f" ({number})" for number in self.used)
        return self._with_reason(words(self.rule + cited), ": ")

    def _with_reason(self, start: Phrase, between: str) -> Phrase:
        return joined([start, self._reason], say(between)) if self.reason else start

    def columns(self) -> tuple[Phrase, Phrase | None]:
        """For the library's own use: the result and its justification, if it is no conclusion."""
        if self.rule in _CONCLUSIONS:
            return self._with_reason(self._result, ", "), None
        return self._result, self._justification

    def __str__(self) -> str:
        return f"({self.number}) {self.result}   [{self._justification.text}]"

    def __repr__(self) -> str:
        return f"<Step {self}>"


class Explanation:
    """What `Layout.explain` gives. It prints as text, and shows as LaTeX in a notebook.

    Attributes:
        steps: A tuple of `Step`s, each with its `number`, `section`, `rule`, `used`, `result` and
            `reason`.
    """

    def __init__(self, title: Phrase, steps: Sequence[Step], definitions: Sequence[str]) -> None:
        self.steps = tuple(steps)
        self._title = title
        self._definitions = definitions  # of the names that the LaTeX gives to long parts

    def _sections(self) -> list[tuple[str, list[Step]]]:
        groups = itertools.groupby(self.steps, lambda step: step.section)
        return [(section.capitalize(), list(steps)) for section, steps in groups]

    def __str__(self) -> str:
        lines = [self._title.text]
        margin = len(f"  ({len(self.steps)})")
        for section, steps in self._sections():
            lengths = [len(step.result) for step in steps if step.rule not in _CONCLUSIONS]
            width = max([length for length in lengths if length <= _WIDEST_RESULT], default=0)
            lines.append(section)
            for step in steps:
                lines += _lines(step, margin, width)
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        rows = [rf"& \displaystyle {self._title.latex}"]
        for section, steps in self._sections():
            rows.append(rf"& \textbf{{{section}}}")
            rows += [row for step in steps for row in _rows(step)]
        rows += [rf"& \displaystyle \text{{where }} {each}" for each in self._definitions]
        return "\n".join(
            "$$\\begin{array}{rl}\n" + " \\\\[0.7em]\n".join(block) + "\n\\end{array}$$"
            for block in _blocks(rows)
        )


def _blocks(rows: Sequence[str]) -> list[list[str]]:
    blocks: list[list[str]] = []
    for row in rows:
        if not blocks or sum(map(len, blocks[-1])) + len(row) > _LONGEST_BLOCK:
            blocks.append([])
        blocks[-1].append(row)
    return blocks


def _lines(step: Step, margin: int, width: int) -> list[str]:
    label, (result, why) = f"({step.number})".rjust(margin), step.columns()
    if why is None:
        return [f"{label} {result.text}"]
    if len(result.text) <= width:
        return [f"{label} {result.text:<{width}}   {why.text}"]
    return [f"{label} {result.text}", " " * (margin + width + 4) + why.text]


def _rows(step: Step) -> list[str]:
    result, why = step.columns()
    row = rf"({step.number}) & \displaystyle {result.latex}"
    if why is None:
        return [row]
    note = rf"\qquad {{\color{{gray}} {why.latex}}}"
    return (
        [rf"{row} \textstyle {note}"]
        if len(result.text) <= _WIDEST_IN_LATEX
        else [row, f"& {note}"]
    )
