"""Names the arithmetic behind someone else's output. docs/guides/explain.md has the search."""

from __future__ import annotations

from dataclasses import dataclass

from clquant._explain._evidence import Evidence
from clquant._explain._operands import Operands
from clquant._explain._report import report
from clquant._explain._search import search
from clquant._runtime._arguments import Input

__all__ = ["Explanation", "explain"]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Printing it gives the report, whose first line is the verdict.

    `matches` names the roundings that reproduce the output, and `forms` maps each of them to the
    forms of a scale triple with which it does. If there are none, `causes` names the faults that
    reproduce it, each an alternative to the others.
    """

    matches: list[str]
    forms: dict[str, list[str]]
    causes: list[str]
    _report: str

    def __repr__(self) -> str:
        return self._report


def explain(
    acc: Input,
    observed: Input,
    scale: Input | tuple[Input, Input, Input],
    zero_point: int = 0,
    *,
    clamp: tuple[int, int] | None = None,
    a: Input | None = None,
    b: Input | None = None,
    a_zero_point: Input = 0,
    b_zero_point: Input = 0,
) -> Explanation:
    """Which roundings turn the exact sums `acc` into the codes `observed`, or else which fault.

    `scale` is a scalar, one per column, or the tuple `(input, weight, output)` of such. With the
    operands `a` and `b` of `matmul`, faults in the sums are tried too. This is a diagnostic: it
    runs in NumPy, on `clq.reference`, and needs no driver.

    >>> clq.explain([5, -6, 10, -10], np.int8([1, -2, 2, -2]), 0.25).matches
    ['half_even']
    >>> clq.explain([5, -6, 10, -10], np.int8([-8, -12, -7, -13]), 0.25, 10).causes
    ['zero_point_sign']
    """
    evidence = Evidence(acc, observed, scale, zero_point, clamp)
    operands = Operands.if_given(evidence, a, b, a_zero_point, b_zero_point)
    findings = search(evidence, operands)
    forms: dict[str, list[str]] = {recipe.rounding: [] for recipe in findings.matches}
    for recipe in findings.matches:
        if recipe.form:
            forms[recipe.rounding].append(recipe.form)
    causes = list(dict.fromkeys(fault.name for fault in findings.causes))
    return Explanation(list(forms), forms, causes, report(evidence, operands, findings))
