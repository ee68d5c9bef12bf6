"""The module that stands in for a convolution: a linear layer on each patch of the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from clquant.torch._opened import Opened, Part, linear_of, parts_of, tensor_of
from clquant.torch._rows import all_rows

# With fewer input channels to a group, the groups' calls cost far more than their products. This
# decides which layers a saved model has.
_NARROWEST_GROUP = 16
_MOST_PATCH_VALUES = 1 << 26  # that are unrolled at once


def _swapped(x: torch.Tensor, at: int) -> torch.Tensor:
    """Dense, with the axes from `at` on moved ahead of those between it and the batch.

    On a CPU, torch's copy moves one value at a time. Its shuffle of one pixel's channels is the
    same transposition, but uses vectors and is several times faster.
    """
    moved = x.permute(0, *range(at, x.ndim), *range(1, at))
    is_eager_on_cpu = x.is_cpu and not torch.compiler.is_compiling()
    if not is_eager_on_cpu or moved.is_contiguous() or not x.is_contiguous():
        return moved.contiguous()
    pixels = x.view(len(x), 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixels, math.prod(x.shape[1:at])).reshape(moved.shape)


def _through(layer: nn.Module, patches: torch.Tensor, places: int, axis: int = 0) -> torch.Tensor:
    """Each of the first `places` axes counts patches. Large inputs go a part at a time."""
    if torch.compiler.is_compiling() or patches.numel() <= _MOST_PATCH_VALUES or axis == places:
        result: torch.Tensor = layer(patches.flatten(places))
        return result
    step = max(_MOST_PATCH_VALUES * patches.shape[axis] // patches.numel(), 1)
    parts = patches.split(step, axis)  # type: ignore[no-untyped-call]
    return torch.cat([_through(layer, part, places, axis + 1) for part in parts], axis)


class QuantizedConv(Opened):
    """What `quantize_model` makes of an `nn.Conv1d`, `Conv2d` or `Conv3d`, with `kinds=["conv"]`.

    It is of a subclass of the float module's class, and keeps its stride, padding, dilation and
    groups. Each patch of the input is one row of a linear layer, and so has its own dynamic scale.

    Attributes
    ----------
    filters : QuantizedLinear or torch.nn.ModuleList
        `[out_channels, taps * in_channels]`, with the channel as the fastest index, or one such
        layer for each group. Groups of under 16 input channels, such as depthwise ones, share one
        layer, whose weights are decoded for torch's float convolution.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model
    >>> conv = quantize_model(torch.nn.Conv2d(8, 4, 3, padding="same"), kinds="all")
    >>> conv.forward(torch.ones(1, 8, 5, 5)).shape, conv.filters.codes.shape
    (torch.Size([1, 4, 5, 5]), torch.Size([4, 72]))
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _kind, _stock, _tensors = "conv", (nn.Conv1d, nn.Conv2d, nn.Conv3d), ("weight", "bias")
    filters: Any
    in_channels: int
    out_channels: int
    groups: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...] | str
    padding_mode: str
    _reversed_padding_repeated_twice: list[int]

    @classmethod
    def _obstacle(cls, module: Any) -> str | None:
        stock = [each._conv_forward.__get__(module) for each in cls._stock]
        return None if module._conv_forward in stock else "it has a _conv_forward of its own"

    def _open(self, module: Any, wanted: Sequence[str]) -> None:
        weight, bias = tensor_of(module, "weight"), tensor_of(module, "bias")
        # torch goes by the weight, which users replace without updating these.
        self.out_channels, self.in_channels = len(weight), weight.shape[1] * self.groups
        self.kernel_size, matrix = tuple(weight.shape[2:]), weight.movedim(1, -1).flatten(1)
        if self.groups == 1 or self._only_reads():
            self.filters = linear_of(matrix, bias)
        else:
            biases = [None] * self.groups if bias is None else bias.chunk(self.groups)
            self.filters = nn.ModuleList(map(linear_of, matrix.chunk(self.groups), biases))

    def _joined(self, part: Part) -> dict[str, torch.Tensor | None]:
        weights, biases = parts_of(self._layers(), part)
        return {"weight": self._as_filters(weights), "bias": torch.cat(biases) if biases else None}

    def _layers(self) -> list[nn.Module]:
        return list(self.filters) if isinstance(self.filters, nn.ModuleList) else [self.filters]

    def _only_reads(self) -> bool:
        return self.groups > 1 and self.in_channels // self.groups < _NARROWEST_GROUP

    def _as_filters(self, matrices: list[torch.Tensor]) -> torch.Tensor:
        shape = self.out_channels, *self.kernel_size, self.in_channels // self.groups
        filters = torch.cat(matrices).reshape(shape).movedim(-1, 1)
        return filters.clone(memory_format=torch.contiguous_format)  # or results would follow it

    @property
    def weight(self) -> torch.Tensor:
        """The quantized filters as floats, in the float module's layout. Reading them warns."""
        shape = self.out_channels, self.in_channels // self.groups, *self.kernel_size
        return self._joined_weight(self._layers(), self._as_filters, shape)

    @property
    def bias(self) -> torch.Tensor | None:
        """The bias of `filters`, or a read-only copy of those of all the groups."""
        return self._joined_bias(self._layers())

    def _refuse(self, x: torch.Tensor, need: str) -> ValueError:
        what = f"{self._name}: the input" if self._name else "the input"
        return ValueError(f"{what} must have {need}, but has shape {list(x.shape)}")

    def _by_axis(self, sizes: Any) -> list[int]:
        """Users also set these after the module is made, and torch takes one for all axes."""
        listed = [sizes] if isinstance(sizes, int) else list(sizes)
        return listed * (len(self.kernel_size) if len(listed) == 1 else 1)

    def _borders(self, spans: list[int]) -> list[int]:
        """As `pad` takes them. torch reads `padding` in each call only if it pads with zeros."""
        if self.padding_mode != "zeros":
            return self._reversed_padding_repeated_twice
        if self.padding == "same":
            return [side for span in reversed(spans) for side in ((span - 1) // 2, span // 2)]
        sizes = self._by_axis(0 if self.padding == "valid" else self.padding)
        return [side for size in reversed(sizes) for side in (size, size)]

    def _patches(self, x: torch.Tensor) -> torch.Tensor:
        """A view, `[batch, *places, *taps, channels]`, whose channels are neighbours in memory."""
        taps, strides, gaps = self.kernel_size, *map(self._by_axis, (self.stride, self.dilation))
        spans = [(size - 1) * gap + 1 for size, gap in zip(taps, gaps, strict=True)]
        padding = self._borders(spans)
        if any(padding) and self.padding_mode != "zeros":
            x, padding = nn.functional.pad(x, padding, self.padding_mode), []
        image = _swapped(x, 2)
        if any(padding):
            image = nn.functional.pad(image, [0, 0, *padding])
        for axis, (span, stride, gap) in enumerate(zip(spans, strides, gaps, strict=True), 1):
            if image.shape[axis] < span:
                raise self._refuse(x, f"room, once it is padded, for filters that span {span}")
            image = image.unfold(axis, span, stride)[..., ::gap]
        return image.movedim(len(taps) + 1, -1)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Convolve.

        Parameters
        ----------
        input : torch.Tensor
            Floats, `[batch, in_channels, ...]`, or the same without a batch.

        Returns
        -------
        torch.Tensor
            As the float module's. It is in `torch.channels_last` if `input` is, which is faster.

        Raises
        ------
        ValueError
            If `input` has other axes or channels, or is smaller than a filter.
        """
        rank = len(self.kernel_size)
        if input.ndim - rank not in (1, 2) or input.shape[-rank - 1] != self.in_channels:
            raise self._refuse(input, f"{self.in_channels} channels, and {rank} axes after them")
        if self._only_reads():
            weight, bias = self._as_filters([all_rows(self.filters)]), self.filters.bias
            convolve: Any = self._conv_forward
            bias = None if bias is None else bias.to(input)
            return convolve(input, weight.to(input), bias)  # type: ignore[no-any-return]
        x = input if input.ndim == rank + 2 else input[None]
        groups = zip(self._layers(), self._patches(x).chunk(self.groups, -1), strict=True)
        parts = [_through(layer, patches, rank + 1) for layer, patches in groups]
        result = torch.cat(parts, -1) if self.groups > 1 else parts[0]
        is_channels_last = rank > 1 and not x.is_contiguous() and x.stride(1) == 1
        result = result.movedim(-1, 1) if is_channels_last else _swapped(result, rank + 1)
        return result if x is input else result[0]
