"""One layer's keys or values in a quantized cache: blocks of codes, and then the latest in float.

A block is `group_size` tokens. Keys are kept as `[batch, heads, blocks, width, tokens]`, so that a
scale serves one channel, since a few channels are far larger than the rest. Values are kept as
`[batch, heads, blocks, tokens, width]`, where a scale serves one token. A block is encoded once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch

import clquant as clq
from clquant._formats._parts import Parts
from clquant._runtime._launching import Launchable, placeholder
from clquant.torch import _gpus
from clquant.torch._floats import name_of, to_numpy, to_torch
from clquant.torch._gpu_layer import aligned

Tensor = torch.Tensor
_BLOCKS, _PACKED = 2, 3  # axes


def _packed(codes: Tensor, to_a_byte: int) -> Tensor:
    """Whole slices share their bytes, so that each comes out again with two shifts."""
    bits = 8 // to_a_byte
    slices = codes.view(torch.uint8).chunk(to_a_byte, _PACKED)
    fields = [(each & (1 << bits) - 1) << bits * i for i, each in enumerate(slices)]
    return functools.reduce(torch.bitwise_or, fields).view(codes.dtype)


def _unpacked(packed: Tensor, to_a_byte: int) -> Tensor:
    """Shifting down from the top extends the sign of a signed type."""
    if to_a_byte == 1:
        return packed
    bits = 8 // to_a_byte
    tops = [packed << up if up else packed for up in range(8 - bits, -1, -bits)]
    return torch.cat(tops, _PACKED).bitwise_right_shift_(8 - bits)


@functools.lru_cache(maxsize=256)
def _decoder(
    context: clq.Context,
    format: clq.Format,
    forms: tuple[tuple[str, torch.Size, torch.dtype], ...],
    dtype: torch.dtype,
) -> Launchable:
    parts = {name: placeholder(context, shape, name_of(kind)) for name, shape, kind in forms}
    out = placeholder(context, parts["codes"].shape, name_of(dtype))
    call = clq.Encoded._of(format, Parts(**parts))._describe(out.dtype, out)
    return Launchable(call, [out, *parts.values()])


def _decoded(format: clq.Format, parts: dict[str, Tensor], dtype: torch.dtype) -> Tensor:
    dtype, codes = dtype if dtype.itemsize == 2 else torch.float32, parts["codes"]
    if context := _gpus.context_of(codes.device):
        forms = tuple((name, each.shape, each.dtype) for name, each in parts.items())
        result = codes.new_empty(codes.shape, dtype=dtype)
        _gpus.launch(_decoder(context, format, forms, dtype), result, *map(aligned, parts.values()))
        return result
    arrays = {
        k: to_numpy(e) if e.is_floating_point() else e.cpu().numpy() for k, e in parts.items()
    }
    return to_torch(clq.Encoded._of(format, Parts(**arrays)).decode(name_of(dtype)))


class Stream:
    def __init__(self, format: clq.Format, *, by_channel: bool) -> None:
        assert format.group_size
        self.format, self.block_length, self._by_channel = format, format.group_size, by_channel
        self.hold(None)

    def hold(self, floats: Tensor | None) -> None:
        """These alone, `[batch, heads, tokens, width]`."""
        self.latest = floats
        self._parts: dict[str, Tensor] = {}
        self._to_a_byte = 1

    @property
    def coded_length(self) -> int:
        return self._parts["codes"].shape[_BLOCKS] * self.block_length if self._parts else 0

    def __len__(self) -> int:
        return self.coded_length + (0 if self.latest is None else self.latest.shape[2])

    @property
    def nbytes(self) -> int:
        tensors = [*self._parts.values(), self.latest]
        return sum(each.nbytes for each in tensors if each is not None)

    def change(self, function: Callable[[Tensor], Tensor]) -> None:
        """For moves to another device, and for choices along the batch."""
        self._parts = {name: function(each) for name, each in self._parts.items()}
        self.latest = None if self.latest is None else function(self.latest)

    def read(self) -> Tensor | None:
        latest, coded = self.latest, self.coded_length
        if latest is None or not coded:
            return latest
        parts = self._parts | {"codes": _unpacked(self._parts["codes"], self._to_a_byte)}
        blocks = _decoded(self.format, parts, latest.dtype)
        result = latest.new_empty((*latest.shape[:2], len(self), latest.shape[3]))
        older = torch.unflatten(result[:, :, :coded], _BLOCKS, (-1, self.block_length))
        older.copy_(blocks.mT if self._by_channel else blocks)
        result[:, :, coded:] = latest
        return result

    def append(self, floats: Tensor) -> None:
        self.latest = floats if self.latest is None else torch.cat([self.latest, floats], 2)

    def encode_all_but(self, recent: int) -> None:
        """As far as that makes whole blocks."""
        assert self.latest is not None
        count = (self.latest.shape[2] - recent) // self.block_length * self.block_length
        if count <= 0 or not self.latest.numel():
            return
        blocks = torch.unflatten(self.latest[:, :, :count], _BLOCKS, (-1, self.block_length))
        blocks = (blocks.mT if self._by_channel else blocks).contiguous()
        encoded = clq.encode(_gpus.operand_of(blocks), self.format)._parts._asdict()
        new = {k: _gpus.tensor_of(e).to(blocks.device) for k, e in encoded.items() if e is not None}
        self._to_a_byte = math.gcd(8 // self.format.element.bits, blocks.shape[_PACKED])
        new["codes"] = _packed(new["codes"], self._to_a_byte)
        self._parts = {
            name: torch.cat([self._parts[name], each], _BLOCKS) if self._parts else each.clone()
            for name, each in new.items()
        }
        self.latest = self.latest[:, :, count:].clone()

    def _keep_blocks(self, blocks: slice) -> None:
        self.change(lambda each: each if each is self.latest else each[:, :, blocks].clone())

    def drop_first(self, tokens: int) -> None:
        """They are whole blocks."""
        self._keep_blocks(slice(tokens // self.block_length, None))

    def cut_to(self, length: int) -> None:
        """What is left of a block becomes floats again."""
        if self.latest is None:
            return
        if length >= self.coded_length:
            self.latest = self.latest[:, :, : length - self.coded_length]
            return
        floats, blocks = self.read(), length // self.block_length
        assert floats is not None
        self._keep_blocks(slice(blocks))
        self.latest = floats[:, :, blocks * self.block_length : length].clone()
