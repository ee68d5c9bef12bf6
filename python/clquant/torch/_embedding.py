"""The module that stands in for an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from clquant.torch._opened import Opened, Part, linear_of, tensor_of
from clquant.torch._rows import rows_of
from clquant.torch._stand_ins import Weight, read_only


class _Table(Weight):
    """Tables of positions often index their weight, which is a look-up like any other."""

    _layer: nn.Module

    def __getitem__(self, index: Any) -> torch.Tensor:
        if isinstance(index, tuple):
            return super().__getitem__(index)
        rows = rows_of(self._layer, torch.arange(len(self), device=self.device)[index])
        is_view = not isinstance(index, torch.Tensor | list)
        return read_only(rows, self._layer_name) if is_view else rows


class QuantizedEmbedding(Opened):
    """What `quantize_model` makes of an `nn.Embedding`, with `kinds=["embedding"]`.

    It is of a subclass of the float module's class. A call decodes only the rows that it needs.

    Attributes
    ----------
    table : QuantizedLinear
        The weight, `[num_embeddings, embedding_dim]`. If a head was tied to the embedding and has
        the same codes, this is that very module.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model
    >>> embedding = quantize_model(torch.nn.Embedding(100, 32), kinds="all", weights="int4")
    >>> embedding.forward(torch.tensor([[3, 99]])).shape, embedding.table.codes.shape
    (torch.Size([1, 2, 32]), torch.Size([100, 16]))
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _kind, _stock, _tensors = "embedding", (nn.Embedding,), ("weight",)
    table: Any
    padding_idx: int | None
    scale_grad_by_freq: bool

    @classmethod
    def _obstacle(cls, module: Any) -> str | None:
        return None if module.max_norm is None else "max_norm changes its weight in each call"

    def _open(self, module: Any, wanted: Sequence[str]) -> None:
        self.table = linear_of(tensor_of(module, "weight"))

    def _joined(self, part: Part) -> dict[str, torch.Tensor | None]:
        return {"weight": part(self.table, "weight").clone()}  # which a head may share

    def _layers(self) -> list[nn.Module]:
        return [self.table]

    def _only_reads(self) -> bool:
        return True

    @property
    def weight(self) -> torch.Tensor:
        """The quantized table as floats. Indexing its first axis decodes only those rows."""
        shape = self.table.out_features, self.table.in_features
        weight = self._joined_weight([self.table], lambda parts: parts[0], shape, _Table)
        if isinstance(weight, _Table):
            weight._layer = self.table
        return weight

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Look rows up.

        Parameters
        ----------
        input : torch.Tensor
            int32 or int64 indexes of any shape.

        Returns
        -------
        torch.Tensor
            `[..., embedding_dim]`, in the model's float type.

        Raises
        ------
        TypeError
            If `input` has another type.
        IndexError
            If an index on the host is out of range. On a GPU that is a device-side assertion.
        """
        if input.dtype not in (torch.int32, torch.int64):
            what = f"{self._name}: the indexes" if self._name else "the indexes"
            raise TypeError(f"{what} must be int32 or int64, not {input.dtype}")
        options = {"padding_idx": self.padding_idx, "scale_grad_by_freq": self.scale_grad_by_freq}
        return rows_of(self.table, input, **options)
