"""A layer of transformers' cache that keeps its keys and values quantized. It imports that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

import clquant as clq
from clquant.torch._cache_stream import Stream

Tensor = torch.Tensor


def _shown(index: int) -> Any:
    """Some models read a layer's tensors, as cross-attention does in each step."""
    return property(
        lambda self: self._streams[index].read(),
        lambda self, floats: self._streams[index].hold(floats),
    )


class QuantizedCacheLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    keys, values = _shown(0), _shown(1)

    def __init__(
        self, keys: clq.Format, values: clq.Format, recent: int, window: int | None
    ) -> None:
        self._streams = Stream(keys, by_channel=True), Stream(values, by_channel=False)
        super().__init__()  # type: ignore[no-untyped-call]
        self._recent, self.sliding_window, self.is_sliding = recent, window, window is not None
        self._dropped = 0  # the tokens that have left the window, and the cache
        self.record_past = False

    def __repr__(self) -> str:
        formats = " and ".join(dict.fromkeys(repr(each.format) for each in self._streams))
        return f"<{len(self._streams[0])} tokens in {formats}, {self.nbytes:,} bytes>"

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._streams)

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        self.dtype, self.device, self.is_initialized = key_states.dtype, key_states.device, True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """The tokens of this call are given back as they came."""
        self.lazy_initialization(key_states, value_states)
        for stream, floats in zip(self._streams, (key_states, value_states), strict=True):
            stream.append(floats)
        both = self.keys, self.values
        for stream in self._streams:
            stream.encode_all_but(self._recent)
        if not self.record_past:
            self._slide()
        return both

    def _slide(self) -> None:
        """The mask hides what has left the window but shares a block with what has not."""
        if self.sliding_window is None:
            return
        keys, values = self._streams
        gone = min(len(keys) - self.sliding_window + 1, keys.coded_length, values.coded_length)
        step = math.lcm(keys.block_length, values.block_length)
        if (tokens := gone // step * step) > 0:
            keys.drop_first(tokens)
            values.drop_first(tokens)
            self._dropped += tokens

    def activate_past_recording(self, **kwargs: Any) -> None:
        """Assisted decoding asks for this, so that it can take tokens back."""
        self.record_past = True

    def get_seq_length(self) -> int:
        return self._dropped + len(self._streams[0])

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return len(self._streams[0]) + query_length, self._dropped

    def get_max_length(self) -> int:
        return self.sliding_window or -1

    def crop(self, tokens_to_remove: int) -> None:
        """As in transformers, the count is negative. Its older releases may give a length."""
        length = self.get_seq_length()
        length = (
            min(tokens_to_remove, length) if tokens_to_remove > 0 else length + tokens_to_remove
        )
        held = max(length - self._dropped, 0)
        if self._dropped and held < (self.sliding_window or 0) - 1:
            raise RuntimeError(
                "the cache cannot go back so far, as it has dropped tokens that left the window. "
                "Call activate_past_recording first"
            )
        for stream in self._streams:
            stream.cut_to(held)
        self._slide()

    def reset(self) -> None:
        self.keys = self.values = None
        self._dropped, self.is_initialized = 0, False

    def _change(self, function: Callable[[Tensor], Tensor]) -> None:
        for stream in self._streams:
            stream.change(function)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._change(lambda each: each.index_select(0, beam_idx.to(each.device)))

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._change(lambda each: each.repeat_interleave(repeats, 0))

    def batch_select_indices(self, indices: Tensor) -> None:
        self._change(lambda each: each[indices])

    def offload(self) -> None:
        self._change(Tensor.cpu)

    def prefetch(self) -> None:
        self._change(lambda each: each.to(self.device))
