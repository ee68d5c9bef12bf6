"""The operands behind the sums, and the sums that faulty kernels would make of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clquant import reference
from clquant._explain._evidence import Evidence
from clquant._ops.accumulator import Accumulator
from clquant.reference._operator import Values, int64, on_host

_PRODUCTS_AT_ONCE = 2**20
_INT16 = -(2**15), 2**15 - 1


class Offsets(NamedTuple):
    """What a kernel adds to each operand's codes before it multiplies them; see `_Side.codes`."""

    a: int | None
    b: int | None


def wrapped(values: Any, bits: int, low: int | None = None) -> Any:
    low = -(2 ** (bits - 1)) if low is None else low
    return (values - low) % 2**bits + low


class _Side:
    """One operand, as the vectors of K codes that it gives to the elements of the product."""

    def __init__(self, vectors: Values, zero_point: Any, axis: int, shape: tuple[int, ...]) -> None:
        def spread(values: Values) -> Values:
            return np.broadcast_to(np.expand_dims(values, axis), shape).ravel()

        count = int(np.prod(vectors.shape[:-1]))
        self.signed = vectors.dtype.kind == "i"
        self._vectors = vectors.reshape(count, vectors.shape[-1]).astype(np.int32)
        self._vector_of = spread(np.arange(count).reshape(vectors.shape[:-1]))
        self.zero_point = spread(np.atleast_1d(int64(zero_point)))
        self.centred_sum = spread(vectors.sum(-1, np.int64)) - vectors.shape[-1] * self.zero_point

    def codes(self, places: Values, offset: int | None) -> Any:
        """Each plus `offset`, or less its zero point if that is None."""
        added = -self.zero_point[places, None].astype(np.int32) if offset is None else offset
        return self._vectors[self._vector_of[places]] + added


class Operands:
    def __init__(self, evidence: Evidence, a: Any, b: Any, zero_points: dict[str, Any]) -> None:
        a, b = np.atleast_2d(on_host(a)), np.asarray(on_host(b))
        if b.ndim < 2:
            raise ValueError(f"explain: b must be [..., K, N], but has shape {b.shape}")
        try:
            product = reference.matmul(a, b, **zero_points, accumulator=Accumulator(32, "wrap"))
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace("matmul:", "explain:", 1)) from None
        if product.size != evidence.acc.size or product.shape[-1] != evidence.columns:
            raise ValueError(
                f"explain: a @ b has shape {product.shape}, but acc has {evidence.shape}"
            )
        self.product = int64(product).ravel()
        bias = wrapped(evidence.acc - self.product.reshape(evidence.acc.shape), 32)
        if (bias != bias[0]).any():
            raise ValueError(
                "explain: acc is not the exact product of a and b plus a bias for each column, as "
                f"at {evidence.index(int(np.argmax(bias != bias[0])))}. Check a_zero_point and "
                "b_zero_point, and make acc with clq.matmul"
            )
        self._acc = evidence.acc.ravel()
        self._depth = a.shape[-1]
        self.a = _Side(a, zero_points["a_zero_point"], -1, product.shape)
        self.b = _Side(b.swapaxes(-1, -2), zero_points["b_zero_point"], -2, product.shape)

    @classmethod
    def if_given(
        cls, evidence: Evidence, a: Any, b: Any, a_zero_point: Any, b_zero_point: Any
    ) -> Operands | None:
        zero_points = {"a_zero_point": on_host(a_zero_point), "b_zero_point": on_host(b_zero_point)}
        if a is not None and b is not None:
            return cls(evidence, a, b, zero_points)
        if a is not None or b is not None or any(np.any(each) for each in zero_points.values()):
            raise ValueError("explain: faults in the sums need both operands: give a= and b=")
        return None

    def with_zero_points_times(self, a_factor: int, b_factor: int, places: Values) -> Any:
        a_gain = (1 - a_factor) * self.a.zero_point[places]
        b_gain = (1 - b_factor) * self.b.zero_point[places]
        gain = a_gain * self.b.centred_sum[places] + b_gain * self.a.centred_sum[places]
        return wrapped(self._acc[places] + gain + self._depth * a_gain * b_gain, 32)

    def _pair_sums(self, offsets: Offsets, places: Values) -> Any:
        """`[places, K // 2]`. A last product with no partner is left out."""
        products = self.a.codes(places, offsets.a) * self.b.codes(places, offsets.b)
        return products[:, : self._depth - 1 : 2] + products[:, 1::2]

    def with_saturated_pairs(self, offsets: Offsets, places: Values) -> Any:
        """A kernel corrects for zero points and offsets exactly, so only the excess is lost."""
        lost = []
        parts = min(places.size, 1 + places.size * self._depth // _PRODUCTS_AT_ONCE)
        for part in np.array_split(places.ravel(), parts):
            pairs = self._pair_sums(offsets, part)
            lost.append((pairs - np.clip(pairs, *_INT16)).sum(-1, np.int64))
        return wrapped(self._acc[places] - np.concatenate(lost).reshape(places.shape), 32)

    def first_saturated_pair(self, offsets: Offsets, place: int) -> str:
        places = np.array([place])
        pairs = self._pair_sums(offsets, places)[0]
        outside = np.flatnonzero(pairs != np.clip(pairs, *_INT16))
        if outside.size == 0:
            return ""
        k = 2 * outside[0]
        a, b = self.a.codes(places, offsets.a)[0], self.b.codes(places, offsets.b)[0]
        return (
            f"at k = {k}, {a[k]} * {b[k]} + {a[k + 1]} * {b[k + 1]} = {pairs[k // 2]} "
            f"becomes {np.clip(pairs[k // 2], *_INT16)}"
        )
