"""Draws ranges and histograms. Each function takes matplotlib's axes, or None for a new figure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 200


def prepared(ax: Axes | None, height: float = 3.4, width: float = 8) -> Axes:
    if ax is None:
        pyplot = _extras.require("matplotlib.pyplot", "plots", "plotting")
        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def legend(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0.2)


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
    ax = prepared(ax)
    ax.stairs(heights, edges, fill=True, color="0.7")
    for index, (name, ends) in enumerate(covered.items()):
        for end, label in zip(ends, (f"{name}: {ends[0]:.3g} to {ends[1]:.3g}", None), strict=True):
            ax.axvline(end, color=f"C{index}", linestyle=("-", "--", ":")[index], label=label)
    ax.set(xlabel="value", ylabel="count", yscale="log", ylim=(0.2, None))
    legend(ax)
    return ax


def channel_ranges(ax: Axes | None, ranges: Mapping[str, NDArray[Any]]) -> Axes:
    """Each range is `[2, channels]`."""
    ax = prepared(ax)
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
        legend(ax)
    return ax
