"""Finds the simplest recipes that give the output: sound ones, then one fault, then two."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clquant._explain._evidence import Evidence
from clquant._explain._faults import FLOAT32_MULTIPLIER, Fault, usual_faults
from clquant._explain._operands import Operands
from clquant._explain._recipes import Recipe, Sample, sound_recipes
from clquant.reference._operator import Values

_PROBE_SIZE = 256
_COUNTEREXAMPLES = 8


class PartialCause(NamedTuple):
    """A fault that accounts for most of the differences."""

    fault: Fault
    differences_left: int


@dataclass
class Findings:
    whole: Sample
    counts: dict[Recipe, int]  # of differing elements, for each sound recipe
    # Roundings that would match, beside those that do, if their multiplier came from float32.
    look_alikes: list[Recipe] = field(default_factory=list)
    tried: list[Fault] = field(default_factory=list)
    # The sound recipes that each fault turns into the output.
    causes: dict[Fault, list[Recipe]] = field(default_factory=dict)
    partial_cause: PartialCause | None = None  # looked for only if there are no causes

    @property
    def matches(self) -> list[Recipe]:
        return [recipe for recipe, count in self.counts.items() if count == 0]

    def closest(self, recipes: Iterable[Recipe] | None = None) -> Recipe:
        return min(recipes or self.counts, key=self.counts.__getitem__)


class _Judge:
    """Tries a recipe on a few elements first, among them those that refuted earlier ones."""

    def __init__(self, evidence: Evidence, whole: Sample, telling: list[Values]) -> None:
        self._evidence, self._whole = evidence, whole
        spread = np.linspace(0, evidence.acc.size - 1, _PROBE_SIZE).astype(np.int64)
        self.probe = Sample(evidence, np.unique(np.concatenate([spread, *telling])))

    def reproduces(self, recipe: Recipe) -> bool:
        if self.probe.differences(recipe).size:
            return False
        refuting = self._whole.differences(recipe)[:_COUNTEREXAMPLES]
        if refuting.size:
            self.probe = Sample(self._evidence, np.union1d(self.probe.places, refuting))
        return refuting.size == 0

    def causes(self, faults: Iterable[Fault], sound: list[Recipe]) -> dict[Fault, list[Recipe]]:
        found = {}
        for fault in faults:
            verdicts = dict.fromkeys(map(fault.applied, sound), False)
            verdicts = {recipe: self.reproduces(recipe) for recipe in verdicts}
            if any(verdicts.values()):
                found[fault] = [recipe for recipe in sound if verdicts[fault.applied(recipe)]]
        return found


def _pairs(faults: list[Fault]) -> Iterable[Fault]:
    """A tail is left out: with a second fault it would fit too much by chance."""
    return (
        first + second
        for first, second in itertools.combinations(faults, 2)
        if first.changes.keys().isdisjoint(second.changes)
        and "tail" not in first.changes | second.changes
    )


def _partial_cause(findings: Findings, probe: Sample) -> PartialCause | None:
    fault, recipe = min(
        ((fault, fault.applied(sound)) for fault in findings.tried for sound in findings.counts),
        key=lambda guess: probe.differences(guess[1]).size,
    )
    left = findings.whole.differences(recipe).size
    return PartialCause(fault, left) if 4 * left <= min(findings.counts.values()) else None


def search(evidence: Evidence, operands: Operands | None) -> Findings:
    whole, sound = Sample(evidence), sound_recipes(evidence)
    findings, telling = Findings(whole, {}), []
    for recipe in sound:
        places = whole.differences(recipe)
        findings.counts[recipe] = places.size
        telling.append(places[:_COUNTEREXAMPLES].copy())
    judge = _Judge(evidence, whole, telling)

    if findings.matches:
        matching = {recipe.rounding for recipe in findings.matches}
        others = [recipe for recipe in sound if recipe.rounding not in matching]
        found = judge.causes([FLOAT32_MULTIPLIER], others)
        findings.look_alikes = found.get(FLOAT32_MULTIPLIER, [])
        return findings

    findings.tried = usual_faults(evidence, operands, whole, findings.closest())
    findings.causes = judge.causes(findings.tried, sound)
    if not findings.causes:
        findings.causes = judge.causes(_pairs(findings.tried), sound)
    if not findings.causes:
        findings.partial_cause = _partial_cause(findings, judge.probe)
    return findings
