"""Scales from data that comes in batches. docs/guides/calibration.md defines each method."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from clquant._base import _dtypes, _plots
from clquant._ops.quantize_results import Params
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input
from clquant._runtime._array import Array, copied
from clquant._runtime._call import Call, find_operator, operator
from clquant._runtime._context import Context, current_context

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = ("minmax", "percentile", "mse")
BINS = 2**16
_LABEL = "Calibrator.choose_params"
_NOT_PICKLED = ("_seen", "_unconfirmed", "_receipt")


def clippable_share(method: str, percentile: float | None, label: str) -> Fraction:
    """Checks a method and its option."""
    if method not in METHODS:
        raise ValueError(f'{label} must be "minmax", "percentile" or "mse", not {method!r}')
    if percentile is None:
        return Fraction(1, 10000)
    if method != "percentile":
        raise ValueError(f'{label} must be "percentile" if percentile is given, not {method!r}')
    if not 50 <= _arguments.finite_number(percentile, "percentile") <= 100:
        raise ValueError(f"percentile must be from 50 to 100, as in 99.9, not {percentile}")
    return 1 - Fraction(str(percentile)) / 100  # as it was written: 99.9 is no binary fraction


class Seen(NamedTuple):
    """All that a calibrator knows of its data. One assignment replaces it, so Ctrl-C cannot leave
    it half updated."""

    size: int = 0
    """The number of values in each channel."""
    range: Any = None
    counts: Any = None


class CalibratorBase:
    """The arguments and errors that `Calibrator` shares with its reference. It does no work."""

    def __init__(self, *, axis: int | None = None, histogram: bool | None = None) -> None:
        self._axis = None if axis is None else _arguments.whole_number(axis, "Calibrator: axis")
        self._keeps_counts = axis is None if histogram is None else bool(histogram)
        self._seen = Seen()

    def _settled(self) -> Seen:
        return self._seen

    @property
    def _range(self) -> Any:
        return self._settled().range

    @property
    def _counts(self) -> Any:
        return self._settled().counts

    @property
    def count(self) -> int:
        """How many values it has seen, in each channel."""
        return self._settled().size

    @property
    def range(self) -> NDArray[np.float32]:
        """`min(x, 0)` and `max(x, 0)`, with shape `[2]` or `[2, channels]`."""
        self._require_data("Calibrator.range")
        return np.array(self._range)

    def update(self, x: Input) -> None:
        """Take in a batch.

        A batch that is refused leaves the calibrator as it was. One that Ctrl-C interrupts is taken
        whole or not at all, and `count` tells which. The call waits for the device.

        Parameters
        ----------
        x : array_like or Array
            Floats of any type and shape. An empty batch is ignored.

        Raises
        ------
        TypeError
            If `x` does not hold floats.
        ValueError
            If `x` holds a NaN, an infinity or a masked value, lacks the calibrator's axis, or has
            another number of channels than earlier batches.

        Examples
        --------
        >>> calibrator = clq.Calibrator(axis=-1)
        >>> calibrator.update([[1.0, -2.0], [3.0, 0.5]])
        >>> calibrator.count, calibrator.range.tolist()
        (2, [[0.0, -2.0], [3.0, 0.5]])
        """
        batch = _arguments.float_data(x)
        widening = Call(
            "widen_range",
            {"x": batch, "range": self._range, "axis": self._axis},
            "Calibrator.update",
        )
        channels = math.prod(widening.check().shape[1:])
        if size := math.prod(batch.shape):
            self._seen = self._with(widening, channels, self.count + size // channels)

    def choose_params(
        self,
        method: str = "minmax",
        *,
        percentile: float | None = None,
        dtype: DTypeLike = np.int8,
        bits: int | None = None,
        symmetric: bool = False,
    ) -> Params[np.ndarray]:
        """Choose a scale and a zero point for all the batches so far.

        They are meant for `quantize` with the same `dtype`, `bits` and `axis`.

        Parameters
        ----------
        method : str, default "minmax"
            "minmax" covers every value, "percentile" covers a share of them, and "mse" gives the
            least squared error.
        percentile : float, optional
            The share that "percentile" covers, from 50 to 100. It is 99.99 by default.
        dtype : dtype, default np.int8
            The codes' type: int8, uint8, int16 or uint16.
        bits : int, optional
            Use only this many of the type's bits, from 2 up.
        symmetric : bool, default False
            Whether to put zero in the middle of the codes. `Linear(input_scale=)` needs that.

        Returns
        -------
        scale : ndarray
            float32, with no axes or `[channels]`.
        zero_point : ndarray
            Codes of `dtype`, in the scale's shape. The two come as a named tuple.

        Raises
        ------
        TypeError
            If `dtype` is not a type of codes.
        ValueError
            If it has seen no values, the method needs a histogram that is not kept, an option is
            out of range, or the data's range is too wide for float32.

        Examples
        --------
        >>> calibrator = clq.Calibrator()
        >>> calibrator.update([127.0] * 999 + [12700.0])
        >>> for method, share in (("minmax", None), ("percentile", 99.9)):
        ...     params = calibrator.choose_params(method, percentile=share, symmetric=True)
        ...     print(f"{params.scale:.1f}")
        100.0
        1.0
        """
        share = clippable_share(method, percentile, f"{_LABEL}: method")
        name = _dtypes.one_of(dtype, _dtypes.CODES, f"{_LABEL}: dtype")
        _arguments.code_range(name, bits, _LABEL)
        self._require_data(_LABEL)
        codes = {"dtype": name, "bits": bits, "symmetric": bool(symmetric)}
        if method == "minmax":
            return self._covering(self.range, codes)
        self._require_counts(f"{_LABEL}: {method!r}")
        if method == "mse":
            return self._least_error(codes)
        return self._covering(self._narrowed(int(share * self.count), bool(symmetric)), codes)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        percentile: float | None = None,
        dtype: DTypeLike = np.int8,
        bits: int | None = None,
        symmetric: bool = False,
    ) -> Axes:
        """Draw the histogram and what each method covers, or with an axis each channel's range.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default it is a new figure.
        percentile : float, optional
            The share that "percentile" covers, as in `choose_params`.
        dtype : dtype, default np.int8
            The codes' type: int8, uint8, int16 or uint16.
        bits : int, optional
            Use only this many of the type's bits, from 2 up.
        symmetric : bool, default False
            Whether to put zero in the middle of the codes.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Raises
        ------
        ImportError
            If the `plots` extra is not installed.
        ValueError
            If it has seen no values, or has neither an axis nor a histogram.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> calibrator = clq.Calibrator()
        >>> calibrator.update(np.random.default_rng(0).laplace(size=1000))
        >>> ax = calibrator.plot(Figure().subplots(), bits=4)
        >>> ax.figure.savefig("histogram.png")
        """
        label = "Calibrator.plot"
        self._require_data(label)
        if self._axis is not None:
            return _plots.channel_ranges(ax, {"values": self.range})
        self._require_counts(label)
        name = _dtypes.one_of(dtype, _dtypes.CODES, f"{label}: dtype")
        limits = np.array(_arguments.code_range(name, bits, label))
        covered = {}
        for method, option in zip(METHODS, (None, percentile, None), strict=True):
            scale, zero_point = self.choose_params(
                method, percentile=option, dtype=name, bits=bits, symmetric=symmetric
            )
            covered[method] = (limits - zero_point) * scale
        return _plots.histogram(ax, np.asarray(self._counts)[0], self.count, self.range, covered)

    def _require_data(self, label: str) -> None:
        if not self.count:
            raise ValueError(
                f"{label}: the calibration set is empty. Call update with a batch that holds values"
            )

    def _require_counts(self, what: str) -> None:
        if not self._keeps_counts:
            raise ValueError(
                f"{what} needs a histogram, which takes 512 KiB for each channel. "
                "Make the Calibrator with histogram=True"
            )

    def _with(self, widening: Call, channels: int, size: int) -> Seen:
        """What it will have seen after this batch, which brings each channel to `size` values."""
        raise NotImplementedError

    def _covering(self, bounds: NDArray[Any], codes: dict[str, Any]) -> Params[np.ndarray]:
        raise NotImplementedError

    def _narrowed(self, clippable: int, symmetric: bool) -> NDArray[Any]:
        raise NotImplementedError

    def _least_error(self, codes: dict[str, Any]) -> Params[np.ndarray]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        size, *arrays = self._settled()
        bounds, counts = (each.numpy() if isinstance(each, Array) else each for each in arrays)
        others = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return {**others, "_count": size, "_range": bounds, "_counts": counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Its arrays stay on the host until the next batch. A pool's worker that raised here would
        die, and leave its parent waiting."""
        given = vars(self)
        given.update(state)
        self._seen = Seen(*(given.pop(name, None) for name in ("_count", "_range", "_counts")))

    def __repr__(self) -> str:
        if not self.count:
            return "<clquant.Calibrator, empty>"
        low, high = self.range
        channels = "" if self._axis is None else f"{low.size} channels of "
        return (
            f"<clquant.Calibrator, {channels}{self.count} values "
            f"within [{low.min():.4g}, {high.max():.4g}]>"
        )


class Calibrator(CalibratorBase):
    """Takes in batches of floats, in constant memory, and then chooses scales for them all.

    The results do not depend on the order or the size of the batches. A calibrator works in the
    context of its first batch. One that is unpickled or copied waits on the host for its next
    batch, and goes to that one's context. Threads that share one need a lock.

    Parameters
    ----------
    axis : int, optional
        With it there is a scale for each index along that axis, and otherwise one in all.
    histogram : bool, optional
        Whether to keep the histogram that every method but "minmax" needs. It takes 512 KiB for
        each channel, so by default it is kept only without an axis.

    Raises
    ------
    TypeError
        If `axis` is not an integer.

    Examples
    --------
    >>> calibrator = clq.Calibrator()
    >>> for batch in ([1.0, -254.0], [100.0]):
    ...     calibrator.update(batch)
    >>> scale, zero_point = calibrator.choose_params("minmax", symmetric=True)
    >>> float(scale), int(zero_point)
    (2.0, 0)
    """

    # A histogram can be too large to copy, so a launch adds to it in place. Ctrl-C may come before
    # or after that launch, and only its receipt tells which: see csrc/ops/calibrate/calibration.c.
    _unconfirmed: Seen | None = None
    _receipt: Array

    def _settled(self) -> Seen:
        after = self._unconfirmed
        if after is not None and after is not self._seen and self._receipt.numpy() == after.size:
            self._seen = after
        self._unconfirmed = None
        return self._seen

    def _with(self, widening: Call, channels: int, size: int) -> Seen:
        context, x = widening.placement()[0], widening.arguments["x"]
        widening.arguments["x"] = x if isinstance(x, Array) else copied(x, context)
        widened = widening.run()
        if not self._keeps_counts:
            return Seen(size, widened)
        counts = self._placed_counts(channels, context)
        after = self._unconfirmed = Seen(size, widened, counts)
        places = {"out": counts, "second_out": self._receipt}
        arguments = {**widening.arguments, "range": widened, "counts": counts, "total": size}
        Call("histogram", arguments | places, widening.label).run()
        return after

    def _placed_counts(self, channels: int, context: Context) -> Array:
        counts = self._counts
        if isinstance(counts, Array):
            return counts
        self._receipt = copied(np.zeros((), np.int64), context)
        zeros = np.broadcast_to(np.uint64(0), (channels, BINS))
        return copied(zeros if counts is None else counts, context)

    def _covering(self, bounds: NDArray[Any], codes: dict[str, Any]) -> Params[np.ndarray]:
        axis = None if self._axis is None else 1
        choice = find_operator("choose_params").describe(bounds, axis=axis, **codes)
        choice.label = _LABEL
        with self._range.context if isinstance(self._range, Array) else current_context():
            return Params(*choice.run())

    def _from_counts(self, op: str, **arguments: Any) -> Any:
        return Call(op, {"counts": self._counts, "range": self._range, **arguments}, _LABEL).run()

    def _narrowed(self, clippable: int, symmetric: bool) -> NDArray[Any]:
        return np.asarray(
            self._from_counts("percentile_range", clippable=clippable, symmetric=symmetric)
        )

    def _least_error(self, codes: dict[str, Any]) -> Params[np.ndarray]:
        low, high = _arguments.code_range(codes["dtype"], codes["bits"], _LABEL)
        widest = self._covering(self.range, codes).scale
        found = self._from_counts(
            "least_error_params", widest_scale=widest, low=low, high=high, **codes
        )
        return Params(*map(np.asarray, found))


@operator("smoothing_factors")
def smoothing_factors(
    x: Input, weight: Input, *, alpha: float = 0.5, variant: str | None = None
) -> Call:
    """Find SmoothQuant's factors, `max|x| ** alpha / max|weight| ** (1 - alpha)`.

    `Linear(smoothing=)` divides each input channel by its factor, and multiplies that column of the
    weight by it. The call waits for the device.

    Parameters
    ----------
    x : array_like or Array
        The layer's inputs, `[..., in]`, or in their place the `.range` of a `Calibrator(axis=-1)`.
    weight : array_like or Array
        Floats, `[out, in]`.
    alpha : float, default 0.5
        From 0 to 1: how much of a channel's size moves into the weight.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Normal float32 values, `[in]`. A channel whose inputs are all zeros gets 1. A weight column
        of zeros counts as 2**-64, so that its input, which nothing reads, sets no scale.

    Raises
    ------
    TypeError
        If `x` or `weight` does not hold floats.
    ValueError
        If either holds a NaN or an infinity, their shapes do not fit, `x` has no rows, or `alpha`
        is out of range.

    Examples
    --------
    >>> clq.smoothing_factors([[64.0, 1.0], [-3.0, 0.5]], [[0.25, -4.0]]).tolist()
    [16.0, 0.5]
    """
    arguments = {
        "x": _arguments.float_data(x),
        "weight": _arguments.float_data(weight),
        "alpha": _arguments.finite_number(alpha, "smoothing_factors: alpha"),
        "variant": variant,
    }
    return Call("smoothing_factors", arguments)
