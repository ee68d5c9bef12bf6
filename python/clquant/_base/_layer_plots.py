"""Draws a figure for each layer of a model.

A few layers get a named row each. Many get a *profile* of fixed size, which has the layers from
left to right and names only the worst.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clquant._base._plots import legend, prepared

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 40
_MOST_NAMED = 5
_MOST_TICKS = 10
_MOST_ROLES = 10  # matplotlib's colours
_MARKERS = "osD^vP<>Xp"


def _with_a_row_each(ax: Axes | None, names: Sequence[str]) -> Axes:
    ax = prepared(ax, 1.3 + 0.2 * len(names))
    ax.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="x", color="0.9")
    return ax


def _ticks(names: Sequence[str]) -> dict[int, str]:
    """Where some of the blocks start, as "layers.3"."""
    starts: dict[str, int] = {}
    for place, name in enumerate(names):
        if block := re.search(r"(\w+\.)?\d+(?=\.|$)", name):
            starts.setdefault(name[: block.end()], place)
    blocks = {place: ".".join(name.split(".")[-2:]) for name, place in starts.items()}
    ticks: dict[int, str] = {}
    for place, label in (blocks or dict(enumerate(names))).items():
        if not ticks or place - max(ticks) >= len(names) / _MOST_TICKS:
            ticks[place] = label
    return ticks


def _profile(ax: Axes | None, names: Sequence[str]) -> Axes:
    ax, ticks = prepared(ax, 4.8, 9), _ticks(names)
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=8, parse_math=False)
    ax.set_xlim(-0.02 * len(names), 1.02 * len(names))
    ax.grid(color="0.92")
    return ax


def _roles(names: Sequence[str]) -> dict[str, list[int]]:
    """The places of the layers that differ only in their numbers. Rare ones go together."""
    patterns: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        words = re.split(r"(?:^|\.)\d+(?=\.\D)\.?", name)[-1].split(".")
        role = ".".join([each for each in words if not each.isdigit()][-3:])
        patterns.setdefault(role or "layer", []).append(place)
    if len(patterns) <= _MOST_ROLES:
        return patterns
    common = sorted(patterns, key=lambda role: -len(patterns[role]))[: _MOST_ROLES - 1]
    others = [place for role, each in patterns.items() if role not in common for place in each]
    return {role: each for role, each in patterns.items() if role in common} | {"others": others}


def _points(ax: Axes, names: Sequence[str], values: ArrayLike) -> None:
    for index, (role, places) in enumerate(_roles(names).items()):
        style = f"C{index}{_MARKERS[index]}"
        ax.plot(places, np.asarray(values)[places], style, markersize=3.5, label=role)


def _name_the_worst(
    ax: Axes, names: Sequence[str], values: ArrayLike, badness: ArrayLike, texts: Sequence[str]
) -> None:
    """A number marks each, since names would cover one another. The list goes under the axis."""
    heights, lines = np.asarray(values), []
    order = np.argsort(-np.nan_to_num(np.asarray(badness), nan=np.inf), kind="stable")
    taken: list[int] = []
    for rank, place in enumerate(order[:_MOST_NAMED].tolist(), 1):
        crowd = sum(abs(place - each) < len(names) / 40 for each in taken)
        taken.append(place)
        beside = (7, -7)[crowd % 2], 0
        style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "fontsize": 9}
        ax.annotate(str(rank), (place, heights[place]), beside, textcoords="offset points", **style)
        lines.append(f"{rank}  {names[place]}: {texts[place]}")
    ax.set_xlabel("\n".join(lines), loc="left", fontsize=9, labelpad=8, parse_math=False)
    ax.xaxis.label.set_multialignment("left")
    shown = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    for text in shown.get_texts():
        text.set_parse_math(False)


def amax(
    ax: Axes | None, names: Sequence[str], ranges: Mapping[str, Sequence[NDArray[Any]]]
) -> Axes:
    """For each layer, a line from its median channel's greatest magnitude to its largest one's."""
    are_many = len(names) > _MOST_ROWS
    ax = _profile(ax, names) if are_many else _with_a_row_each(ax, names)
    for index, (label, layers) in enumerate(ranges.items()):
        peaks, color = [np.abs(each).max(axis=0) for each in layers], f"C{index}"
        places = np.arange(len(names)) + 0.36 * (index - (len(ranges) - 1) / 2)
        medians, largest = [np.median(each) for each in peaks], [each.max() for each in peaks]
        if are_many:
            ax.vlines(places, medians, largest, color=color, linewidth=0.8, alpha=0.5)
            ax.plot(places, largest, "o", color=color, markersize=2.5, label=label)
        else:
            ax.hlines(places, medians, largest, color=color, linewidth=1.5)
            ax.plot(medians, places, "|", color=color, markersize=5)
            ax.plot(largest, places, "o", color=color, markersize=3.5, label=label)
    if are_many:
        ax.set(yscale="log", ylabel="greatest magnitude, from the\nmedian channel to the largest")
        texts = [
            f"{a:.4g}, with a median of {b:.3g}" for a, b in zip(largest, medians, strict=True)
        ]
        _name_the_worst(ax, names, largest, largest, texts)
        return ax
    ax.set(xscale="log", xlabel="greatest magnitude, from the median channel to the largest")
    if len(ranges) > 1:
        legend(ax)
    return ax


def _bars(ax: Axes, values: Sequence[float], labels: Sequence[str]) -> None:
    lengths = np.where(np.isfinite(values), values, 0)
    bars = ax.barh(range(len(values)), lengths, 0.72, color="C0", alpha=0.55, label="layer")
    ax.bar_label(bars, labels, padding=4, fontsize=8)


def errors(
    ax: Axes | None,
    names: Sequence[str],
    sqnr: Sequence[float],
    worst_sqnr: Sequence[float],
    notes: Sequence[str],
) -> Axes:
    """Each layer's SQNR, with that of its worst channel and a note."""
    title, channel = "SQNR of the output, in dB: more is better", "its worst output channel"
    labels = [f"{value:.1f} dB  {note}" for value, note in zip(sqnr, notes, strict=True)]
    if len(names) > _MOST_ROWS:
        ax = _profile(ax, names)
        _points(ax, names, sqnr)
        style: dict[str, Any] = {"color": "0.8", "linewidth": 0.7, "zorder": 1}
        ax.vlines(range(len(names)), worst_sqnr, sqnr, label=f"down to {channel}", **style)
        ax.set_ylabel(title)
        _name_the_worst(ax, names, sqnr, -np.asarray(sqnr), labels)
        return ax
    ax = _with_a_row_each(ax, names)
    _bars(ax, sqnr, labels)
    ax.plot(worst_sqnr, range(len(names)), "D", color="C3", markersize=3.5, label=channel)
    ax.margins(x=0.35 if any(notes) else 0.1)
    ax.set_xlabel(title)
    legend(ax)
    return ax


def shares(ax: Axes | None, names: Sequence[str], percents: Sequence[float], title: str) -> Axes:
    labels = [f"{each:.1f}%" for each in percents]
    if len(names) > _MOST_ROWS:
        ax = _profile(ax, names)
        ax.vlines(range(len(names)), 0, percents, color="0.8", linewidth=0.7, zorder=1)
        _points(ax, names, percents)
        ax.set_ylabel(title)
        _name_the_worst(ax, names, percents, np.nan_to_num(percents), labels)
        return ax
    ax = _with_a_row_each(ax, names)
    _bars(ax, percents, labels)
    ax.margins(x=0.1)
    ax.set_xlabel(title)
    return ax
