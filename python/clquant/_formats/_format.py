"""A format as a value, and what it tells the operators that write and read its codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from clquant._formats._elements import Element


class Block(NamedTuple):
    """The codes of a matrix that share a scale. The last block along an axis may be short."""

    rows: int = 1
    columns: int | None = None  # None for the whole row

    def counts(self, shape: tuple[int, int]) -> tuple[int, int]:
        """How many blocks lie down a matrix of this shape, and how many across it."""
        across = 1 if self.columns is None else -(-shape[1] // self.columns)
        return -(-shape[0] // self.rows), across


class Scale(NamedTuple):
    """`rule` says what a scale is chosen to cover: the greatest magnitude, or all from the least
    value to the greatest. A "static" scale is given, and not chosen."""

    rule: Literal["amax", "range", "static"]
    dtype: str = "float32"


class Sharing(TypedDict, total=False):
    axis: int
    group_size: int


@dataclass(frozen=True)
class Format:
    """A code stands for `(code - zero point) * block scale * tensor scale`.

    An absent scale is 1, and with no `offset` the zero point is the element's middle.
    """

    element: Element
    block: Block
    block_scale: Scale | None = None
    tensor_scale: Scale | None = None
    offset: Literal["zero_point"] | None = None

    @property
    def group_size(self) -> int | None:
        return self.block.columns

    @property
    def per_tensor(self) -> bool:
        return self.block_scale is None

    @property
    def symmetric(self) -> bool:
        return self.offset is None

    @property
    def scale(self) -> Scale:
        """The one that codes are rounded by: the block's if there is one."""
        scale = self.block_scale or self.tensor_scale
        assert scale is not None
        return scale

    def sharing(self) -> Sharing:
        """The keywords of `choose_params` and `quantize` that say what shares a scale."""
        if self.group_size is not None:
            return {"axis": 1, "group_size": self.group_size}
        return {} if self.per_tensor else {"axis": 0}

    def options(self, side: Literal["weight", "input"]) -> dict[str, str | int]:
        """An operator's CLQ_FORMAT_OPTIONS(side)."""
        options: dict[str, str | int] = {f"{side}_element": self.element.held_as}
        if self.group_size is not None:
            options[f"{side}_group_size"] = self.group_size
        return options
