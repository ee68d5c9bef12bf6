"""Names the scale rule or the library that turned values into someone's codes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from clquant import reference
from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._formats._fields import NAMED, NVFP4_LIBRARIES, ROUNDINGS, SCALE_RULES
from clquant._formats._format import Format, FormatLike, as_format
from clquant._ops.encoded import Encoded
from clquant.reference._operator import Values, on_host

_SHOWN = 8
_RULES: list[dict[str, Any]] = [
    {},
    {"full_range": True},
    *({"scale_rule": rule} for rule in SCALE_RULES),
    *({"match": library} for library in NVFP4_LIBRARIES[1:]),
]
_BY_ROW = (*_dtypes.SMALL_FLOATS[:4], "int8", "int4")


class Trial(NamedTuple):
    format: Format
    made: Values  # what the observed codes or values would be
    wrong_scales: int
    wrong_codes: int


class Findings(NamedTuple):
    formats: tuple[Format, ...]
    causes: list[str]
    report: str


def _variations(format: Format) -> Iterator[Format]:
    """Itself, and each rule that has the same element and blocks."""
    yield format
    kept = format._keywords()
    name = kept.pop("name")
    for field in ("full_range", "scale_rule", "match", "rounding", "seed"):
        kept.pop(field, None)
    for rule in _RULES:
        with contextlib.suppress(ValueError):  # the rule is not one of this format's
            yield Format(name, **kept, **rule)


def _formats_for(dtype: str, given: FormatLike | None) -> list[Format]:
    """Those whose codes or values may have this type."""
    formats = [
        *map(Format, (*NAMED, *_BY_ROW)),
        Format("fp8_block", group_rows=1),
        *(Format(name, per_tensor=True) for name in _BY_ROW),
    ]
    if dtype in _dtypes.SMALL_FLOATS:
        formats.append(Format(dtype))
    if given is not None:
        formats = [as_format(given, "explain")]
    if dtype in (*_dtypes.FLOATS, "float64"):
        return formats
    if found := [each for each in formats if dtype in (each.element.dtype, each.element.stored)]:
        return found
    wanted = "one byte" if given is None else formats[0].element.dtype
    raise TypeError(
        f"explain: with x, observed must be an Encoded, codes of {wanted}, or the floats that "
        f"they stand for, not {dtype}"
    )


def _differs(made: Values, observed: Values) -> Values:
    bits = f"u{made.itemsize}"
    return np.asarray(
        (made.view(bits) != observed.view(bits)) & ((made == made) | (observed == observed))
    )


class _Evidence:
    """`observed` holds codes, or the values that they stand for."""

    def __init__(self, x: Any, observed: Any, format: FormatLike | None) -> None:
        if isinstance(observed, Encoded) and format is not None:
            raise TypeError("explain: an Encoded has a format of its own, so leave out format")
        self.x = host_array(x, "explain: x")
        self.given = observed._with_parts(on_host) if isinstance(observed, Encoded) else None
        shown = host_array(observed, "explain: observed") if self.given is None else self.given
        if shown.shape != self.x.shape or not self.x.size or not self.x.ndim:
            raise ValueError(
                "explain: x and observed must have one shape, with an axis and some values, but "
                f"have {self.x.shape} and {shown.shape}"
            )
        self.x = self.x.astype(np.float32) if not hasattr(x, "dtype") else self.x
        if isinstance(shown, Encoded):
            self.observed, self.starts = shown._parts.codes, [shown.format]
            self.x = shown._shown(self.x)
            if shown.permutation is not None:
                self.x = self.x[..., shown.permutation]
        else:
            self.observed, self.starts = shown, _formats_for(shown.dtype.name, format)
        self.holds_values = self.observed.itemsize > 1

    def tried(self, format: Format) -> Trial:
        """A global scale may have been calibrated, so the observed one is taken as it is."""
        scale = self.given.global_scale if self.given else None
        usable = scale is not None and 0 < scale < np.inf
        encoded = reference.encode(self.x, format, global_scale=scale if usable else None)
        made, wrong_scales = encoded._parts.codes, 0
        if self.holds_values:
            with np.errstate(over="ignore"):
                made = encoded.decode().astype(self.observed.dtype)
        if self.given:
            wrong = _differs(encoded._parts.scales, self.given._parts.scales)
            if not format.symmetric:
                wrong |= _differs(encoded._parts.shifts, self.given._parts.shifts)
            wrong_scales = int(wrong.sum())
        made = made.view(self.observed.dtype)
        return Trial(format, made, wrong_scales, int(_differs(made, self.observed).sum()))

    def values(self, codes: Values, format: Format) -> Values:
        return codes if self.holds_values else format.element.values()[codes.view(np.uint8)]


def _has_swapped_pairs(evidence: _Evidence, trial: Trial) -> bool:
    if trial.made.shape[-1] % 2:
        return False
    pairs = trial.made.reshape(-1, 2)[:, ::-1].reshape(trial.made.shape)
    return not _differs(np.ascontiguousarray(pairs), evidence.observed).any()


def _has_other_zeros(evidence: _Evidence, trial: Trial) -> bool:
    made, observed = (evidence.values(x, trial.format) for x in (trial.made, evidence.observed))
    return bool(np.all(((made == 0) & (observed == 0))[_differs(trial.made, evidence.observed)]))


_FAULTS: dict[str, tuple[Callable[[_Evidence, Trial], bool], str]] = {
    "swapped_pairs": (_has_swapped_pairs, "each two neighbours change places, as nibbles may"),
    "zero_sign": (_has_other_zeros, "the signs of zeros are ignored"),
}


def _trials(evidence: _Evidence) -> list[Trial]:
    """The closest come first. Other roundings are tried with the closest, if none matches."""

    def ranked(trials: Iterable[Trial]) -> list[Trial]:
        return sorted(trials, key=lambda trial: (trial.wrong_scales, trial.wrong_codes))

    formats = dict.fromkeys(each for start in evidence.starts for each in _variations(start))
    trials = ranked(map(evidence.tried, formats))
    best = trials[0]
    if best.wrong_scales or not best.wrong_codes or best.format.element.kind == "table":
        return trials
    others = (Format(best.format, rounding=each) for each in ROUNDINGS[1:-1])
    return ranked([*trials, *map(evidence.tried, others)])


def _first_difference(evidence: _Evidence, trial: Trial) -> Iterator[str]:
    for place in np.argwhere(_differs(trial.made, evidence.observed))[:1]:
        at = tuple(place.tolist())
        made, observed = (
            evidence.values(x, trial.format)[at] for x in (trial.made, evidence.observed)
        )
        yield f"First difference, at {list(at)}: {evidence.x[at]} gives {made}, not {observed}."


def explain_codes(x: Any, observed: Any, format: FormatLike | None) -> Findings:
    evidence = _Evidence(x, observed, format)
    trials = _trials(evidence)
    scaled_alike = [trial for trial in trials if not trial.wrong_scales]
    formats = tuple(trial.format for trial in scaled_alike if not trial.wrong_codes)
    faulty = {
        name: trial
        for trial in ([] if formats else scaled_alike[::-1])
        for name, (fits, _) in _FAULTS.items()
        if fits(evidence, trial)
    }
    if formats:
        names = " and ".join(map(repr, formats))
        lines = [f"Reproduced by {names}: {evidence.x.size:,} values, none differing."]
        lines += ["The data cannot tell these apart."] * (len(formats) > 1)
    elif faulty:
        lines = [f"No format reproduces the codes. Cause: {' or '.join(faulty)}."]
        lines += [f"  {each.format!r} does if {_FAULTS[name][1]}." for name, each in faulty.items()]
    else:
        lines = [f"No format reproduces the codes. The closest is {trials[0].format!r}."]
        lines += _first_difference(evidence, trials[0])
    lines.append(f"Differing {'scales and ' if evidence.given else ''}values, for the closest")
    for trial in trials[:_SHOWN]:
        scales = f"{trial.wrong_scales:8,}" if evidence.given else ""
        lines.append(f"{scales}{trial.wrong_codes:8,}  {trial.format!r}")
    return Findings(formats, list(faulty), "\n".join(lines))
