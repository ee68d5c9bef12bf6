"""Draws ranges and errors. Each function takes matplotlib's axes, or None for a new figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 200


def _prepared(ax: Axes | None, height: float = 3.4) -> Axes:
    if ax is None:
        pyplot = _extras.require("matplotlib.pyplot", "plots", "plotting")
        _, ax = pyplot.subplots(figsize=(8, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def _legend(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0.2)


def _with_a_row_each(ax: Axes | None, names: Sequence[str]) -> Axes:
    ax = _prepared(ax, 1.3 + 0.2 * len(names))
    ax.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.grid(axis="x", color="0.9")
    return ax


def histogram(
    ax: Axes | None,
    counts: NDArray[Any],
    total: int,
    bounds: NDArray[Any],
    covered: Mapping[str, NDArray[Any]],
) -> Axes:
    """A calibrator's bins, shared out among columns of one width, and intervals over them."""
    low, high = bounds.tolist() if bounds.any() else (-1.0, 1.0)
    above, below = np.split(counts.astype(np.float64), 2)
    finite = 255 * 128
    ascending = np.concatenate([below[1:finite][::-1], [total - counts.sum()], above[1:finite]])
    magnitudes = (np.arange(1, finite + 1, dtype=np.uint32) << 16).view(np.float32).astype(float)
    ends = np.concatenate([-magnitudes[::-1], magnitudes]).clip(low, high)
    edges = np.linspace(low, high, _COLUMNS + 1)
    inner = np.interp(edges[1:-1], ends[1:], np.cumsum(ascending))
    heights = np.diff(inner, prepend=0, append=total)
    ax = _prepared(ax)
    ax.stairs(heights, edges, fill=True, color="0.7")
    for index, (name, ends) in enumerate(covered.items()):
        for end, label in zip(ends, (f"{name}: {ends[0]:.3g} to {ends[1]:.3g}", None), strict=True):
            ax.axvline(end, color=f"C{index}", linestyle=("-", "--", ":")[index], label=label)
    ax.set(xlabel="value", ylabel="count", yscale="log", ylim=(0.2, None))
    _legend(ax)
    return ax


def channel_ranges(ax: Axes | None, ranges: Mapping[str, NDArray[Any]]) -> Axes:
    """Each range is `[2, channels]`."""
    ax = _prepared(ax)
    for index, (name, (low, high)) in enumerate(ranges.items()):
        edges = np.arange(len(low) + 1) - 0.5
        # The outline keeps a single channel visible among thousands.
        ax.stairs(high, edges, baseline=low, fill=True, color=f"C{index}", label=name).set(
            linewidth=0.7, edgecolor=f"C{index}"
        )
    ax.use_sticky_edges = False
    ax.margins(x=0.01)
    ax.set(xlabel="channel", ylabel="least and greatest value")
    if len(ranges) > 1:
        _legend(ax)
    return ax


def layer_amax(
    ax: Axes | None, names: Sequence[str], ranges: Mapping[str, Sequence[NDArray[Any]]]
) -> Axes:
    """For each layer, a line from its median channel's greatest magnitude to its largest one's."""
    ax = _with_a_row_each(ax, names)
    for index, (label, layers) in enumerate(ranges.items()):
        amax = [np.abs(each).max(axis=0) for each in layers]
        rows = np.arange(len(names)) + 0.36 * (index - (len(ranges) - 1) / 2)
        medians, largest = [np.median(each) for each in amax], [each.max() for each in amax]
        ax.hlines(rows, medians, largest, color=f"C{index}", linewidth=1.5)
        ax.plot(medians, rows, "|", color=f"C{index}", markersize=5)
        ax.plot(largest, rows, "o", color=f"C{index}", markersize=3.5, label=label)
    ax.set(xscale="log", xlabel="greatest magnitude, from the median channel to the largest")
    if len(ranges) > 1:
        _legend(ax)
    return ax


def layer_errors(
    ax: Axes | None,
    names: Sequence[str],
    sqnr: Sequence[float],
    worst_sqnr: Sequence[float],
    notes: Sequence[str],
) -> Axes:
    """A bar for each layer, a mark for its worst channel, and a note beside it."""
    ax = _with_a_row_each(ax, names)
    rows, finite = np.arange(len(names)), np.isfinite(sqnr)
    bars = ax.barh(rows, np.where(finite, sqnr, 0), 0.72, color="C0", alpha=0.55, label="layer")
    ax.plot(worst_sqnr, rows, "D", color="C3", markersize=3.5, label="its worst output channel")
    labels = [f"{value:.1f}  {note}" for value, note in zip(sqnr, notes, strict=True)]
    ax.bar_label(bars, labels, padding=4, fontsize=8)
    ax.margins(x=0.35 if any(notes) else 0.08)
    ax.set_xlabel("SQNR of the output, in dB: more is better")
    _legend(ax)
    return ax
