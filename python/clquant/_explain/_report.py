"""Puts the findings into words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from clquant._explain._evidence import Evidence
from clquant._explain._faults import Fault
from clquant._explain._operands import Operands
from clquant._explain._recipes import Recipe, Sample, scaled, split
from clquant._explain._search import Findings
from clquant.reference._operator import Values

_WIDTH = 96
_TELLING_COLUMNS = 32
_FORMS = {
    "D": "in float64",
    "P": "with the product in float32",
    "F": "in float32",
    "D64": "in float64, from scales that were never rounded to float32",
}


def _listed(words: Iterable[object], conjunction: str = "and") -> str:
    *first, last = dict.fromkeys(map(str, words))
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent * 2)


def _named(recipes: list[Recipe], conjunction: str = "and") -> str:
    """As in "double (D, P) and single (D)"."""
    forms: dict[str, list[str]] = {}
    for recipe in recipes:
        forms.setdefault(recipe.rounding, []).append(recipe.form)
    names = (f"{name} ({', '.join(each)})" if each[0] else name for name, each in forms.items())
    return _listed(names, conjunction)


def _values(count: int) -> str:
    return "1 value" if count == 1 else f"{count:,} values"


def _table(evidence: Evidence, findings: Findings) -> Iterator[str]:
    yield f"{'Differing values':<18}" + "".join(f"{form:>10}" for form in evidence.scales)
    rows: dict[str, str] = {}
    for recipe, count in findings.counts.items():
        rows[recipe.rounding] = rows.get(recipe.rounding, "") + f"{count:>10,}"
    yield from (f"  {rounding:<16}{counts}" for rounding, counts in rows.items())
    if legend := [f"{form}, {_FORMS[form]}" for form in evidence.scales if form]:
        yield _wrapped(f"Forms of input * weight / output: {'; '.join(legend)}.")


def _telling_sum(evidence: Evidence, recipes: list[Recipe]) -> Iterator[str]:
    """Roundings part only near a tie, so it looks there for the sum that splits them most."""
    low, high = (limit - evidence.zero_point for limit in evidence.limits)
    steps = np.unique(np.clip(np.arange(-256, 256), low, max(low, high - 1)))
    scales = evidence.scales[recipes[0].form][:_TELLING_COLUMNS]
    near_ties = np.floor((steps[:, None, None] + 0.5) / scales) + np.arange(-1, 3)[:, None]
    sums = np.clip(near_ties, -(2**31), 2**31 - 1).astype(np.int64).reshape(-1, scales.size)
    results = [
        scaled(sums, evidence.scales[recipe.form][:_TELLING_COLUMNS], recipe.rounding, 0)
        for recipe in recipes
    ]
    codes = np.clip(results, low, high).reshape(len(recipes), -1) + evidence.zero_point
    dissenters = (codes != codes[0]).sum(axis=0)
    balance = np.minimum(dissenters, len(recipes) - dissenters)
    if not balance.any():
        return
    best = np.lexsort((np.abs(sums).ravel(), -balance))[0]
    column = f" in column {best % scales.size}" if np.ptp(scales) else ""
    yield f"A sum of {sums.flat[best]}{column} would give:"
    for code in np.unique(codes[:, best]):
        giving = [each for each, own in zip(recipes, codes[:, best], strict=True) if own == code]
        yield _wrapped(f"{code} with {_named(giving)}", "  ")


def _matched(evidence: Evidence, findings: Findings) -> Iterator[str]:
    matches = findings.matches
    yield f"Reproduced by {_named(matches)}: {_values(evidence.acc.size)}, none differing."
    if len(matches) > 1:
        yield "The data cannot tell these apart."
        yield from _telling_sum(evidence, matches)
    if findings.look_alikes:
        yield _wrapped(
            f"The data cannot tell that from {_named(findings.look_alikes, 'or')} "
            "with a multiplier made in float32."
        )


def _caused(findings: Findings) -> Iterator[str]:
    names = list(dict.fromkeys(fault.name for fault in findings.causes))
    yield f"No rounding reproduces the output. Cause: {_listed(names, 'or')}."
    if len(names) > 1:
        yield "The data cannot tell these apart."
    for fault, recipes in findings.causes.items():
        manner = f", rounding by {_named(recipes, 'or')}"
        if "rounding" in fault.changes:
            forms = _listed((recipe.form for recipe in recipes), "or")
            manner = f", in form {forms}" if forms else ""
        yield _wrapped(
            f"{fault.name}: every value is reproduced if {fault.description}{manner}.", "  "
        )


def _confinement(evidence: Evidence, places: Values) -> Iterator[str]:
    rows, columns = divmod(places, evidence.columns)
    for name, found, total in zip(
        ("row", "column"), (rows, columns), evidence.acc.shape, strict=True
    ):
        distinct = np.unique(found)
        if 2 * distinct.size > min(total, places.size):
            continue
        if distinct.size <= 8:
            yield f"All are in {name}{'s' * (distinct.size > 1)} {_listed(distinct)}."
        elif 2 * np.ptp(distinct) < total:
            yield f"All are in {name}s {distinct[0]} to {distinct[-1]}."


def _unexplained(
    evidence: Evidence, operands: Operands | None, findings: Findings
) -> Iterator[str]:
    yield "No rounding reproduces the output, and no usual cause does."
    closest = findings.closest()
    places = findings.whole.differences(closest)
    errors = (evidence.observed - findings.whole.codes(closest)).take(places)
    sizes = _listed((f"{errors.min():+}", f"{errors.max():+}"), "to")
    yield (
        f"The closest is {_named([closest])}: the output is off by {sizes} in {places.size:,} of "
        f"{_values(evidence.acc.size)}."
    )
    yield from _confinement(evidence, places)
    if findings.partial_cause:
        fault, left = findings.partial_cause
        yield _wrapped(f"All but {left:,} are reproduced if {fault.description} ({fault.name}).")
    yield _wrapped(f"Tried: {_listed(fault.name for fault in findings.tried)}.")
    if operands is None:
        yield "Give a= and b= to try saturated pairs, the operands' zero points and the bias too."


def _rounded_and_clamped(element: Sample, recipe: Recipe) -> str:
    steps, code = element.steps(recipe).item(), element.codes(recipe).item()
    offset = steps + recipe.zero_point
    text = f"{steps} {'-' if recipe.zero_point < 0 else '+'} {abs(recipe.zero_point)} = {offset}"
    verb = "wrapped" if recipe.limits is None else "clamped"
    return text if code == offset else f"{text}, {verb} to {code}"


def _working(element: Sample, recipe: Recipe) -> Iterator[tuple[str, str]]:
    acc, scale = element.sums(recipe).item(), element.scales(recipe).item()
    multiplier, bits = split(scale)
    yield "acc", str(acc)
    yield f"scale {recipe.form}".strip(), f"{scale!r}, or {multiplier} / 2**{bits}"
    yield "acc * scale", f"{acc * scale:.12g}"


def _worked_element(evidence: Evidence, findings: Findings) -> Iterator[str]:
    causes: dict[str, tuple[Fault, Recipe]] = {}
    for fault, recipes in findings.causes.items():
        causes.setdefault(fault.name, (fault, findings.closest(recipes)))
    shown = next(iter(causes.values()))[1] if causes else findings.closest()
    place = int(findings.whole.differences(shown)[0])
    element = Sample(evidence, np.array([place]))

    rows = list(_working(element, shown))
    for recipe in findings.counts:
        if recipe.form == shown.form:
            rows.append((recipe.rounding, _rounded_and_clamped(element, recipe)))
    rows.append(("observed", str(element.observed.item())))
    yield f"First difference from {_named([shown])}, at {evidence.index(place)}:"
    yield from (f"  {label:<14}{text}" for label, text in rows)

    for name, (fault, recipe) in causes.items():
        faulty = fault.applied(recipe)
        changed = [row for row in _working(element, faulty) if row not in rows]
        detail = fault.detail(place) if fault.detail else ""
        yield f"With {name}{': ' if detail else ':'}{detail}"
        changed.append(("code", _rounded_and_clamped(element, faulty)))
        yield from (f"  {label:<14}{text}" for label, text in changed)


def report(evidence: Evidence, operands: Operands | None, findings: Findings) -> str:
    if findings.matches:
        lines = [*_matched(evidence, findings), *_table(evidence, findings)]
    else:
        verdict = (
            _caused(findings) if findings.causes else _unexplained(evidence, operands, findings)
        )
        lines = [*verdict, *_table(evidence, findings), *_worked_element(evidence, findings)]
    return "\n".join(line.rstrip() for line in lines)
