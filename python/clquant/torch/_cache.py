"""A key-value cache for transformers' `generate` that holds codes."""

from __future__ import annotations

import operator
import sys
import warnings
from typing import Any

import clquant as clq
from clquant._formats._format import FormatLike, as_format

_LABEL = "quantized_cache"
_GROUP_SIZE = 64


def _format_of(given: FormatLike, what: str) -> clq.Format:
    format = as_format(given, f"{_LABEL}: {what}")
    if format.per_tensor or format.group_rows > 1 or format._two_level:
        raise ValueError(
            f"{_LABEL}: {what} cannot be {format!r}, whose scales span more than a group, since a "
            'cache grows. Use a format such as "int4", "float8_e4m3fn" or "mxfp4"'
        )
    if format.group_size is not None:
        return format
    if isinstance(given, str) and format.element.kind == "integer":
        return clq.Format(format, group_size=_GROUP_SIZE, symmetric=False)
    return clq.Format(format, group_size=_GROUP_SIZE)


def quantized_cache(
    model: Any, keys: FormatLike = "int4", values: FormatLike | None = None, *, recent: int = 32
) -> Any:
    """Make an empty key-value cache for transformers that keeps all but its latest tokens as codes.

    A key's scale serves one channel over a group of tokens, and a value's serves a group of one
    token's channels. Each token is rounded once. Attention runs in float, on a layer at a time.

    Parameters
    ----------
    model : transformers.PreTrainedModel or PreTrainedConfig
        The model, quantized or not, or its config.
    keys : str or Format, default "int4"
        A format without a `group_size` gets 64, and an integer's name also gets zero points.
    values : str or Format, optional
        The default is that of the keys.
    recent : int, default 32
        The fewest of the latest tokens to keep in float. Older ones are encoded a group at a time.

    Returns
    -------
    transformers.Cache
        For one call of `generate`, as its `past_key_values`. Each of its layers has `nbytes`. For
        an encoder and decoder, it holds the cross-attention's keys and values as codes too.

    Raises
    ------
    TypeError
        If `model` is not one of transformers 5, or `recent` is not an integer.
    ValueError
        If a format is unknown or has a scale for a whole tensor, or `recent` is negative.

    Warns
    -----
    UserWarning
        If some layers keep another kind of state, which stays in float.

    Examples
    --------
    >>> import torch
    >>> from transformers import LlamaConfig, LlamaForCausalLM
    >>> from clquant.torch import quantized_cache
    >>> sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    >>> model = LlamaForCausalLM(LlamaConfig(vocab_size=9, num_attention_heads=1, **sizes))
    >>> cache = quantized_cache(model, "int4", recent=0)
    >>> _ = model(torch.ones(1, 64, dtype=torch.long), past_key_values=cache)
    >>> 8 * cache.layers[0].nbytes / (2 * 64 * 64)  # the bits for each number
    4.625
    """
    config: Any = getattr(model, "config", model)
    base = getattr(sys.modules.get("transformers"), "PreTrainedConfig", None)
    if base not in type(config).__mro__:
        raise TypeError(
            f"{_LABEL}: model must be a model of transformers 5 or its config, not "
            f"{type(model).__name__}"
        )
    formats = _format_of(keys, "keys"), _format_of(keys if values is None else values, "values")
    if operator.index(recent) < 0:
        raise ValueError(f"{_LABEL}: recent must be 0 or more, not {recent}")

    from transformers import cache_utils

    from clquant.torch._cache_layer import QuantizedCacheLayer

    count = 2 if config.is_encoder_decoder else 1
    caches = [cache_utils.DynamicCache(config=config) for _ in range(count)]
    others = set()
    for cache in caches:
        for index, layer in enumerate(cache.layers):
            if type(layer) in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
                window = getattr(layer, "sliding_window", None) if cache is caches[0] else None
                cache.layers[index] = QuantizedCacheLayer(*formats, recent, window)
            elif type(layer).__name__ != "DummyLayer":  # which holds nothing
                others.add(index)
    if others:
        warnings.warn(
            f"{_LABEL} leaves layers {sorted(others)} in float, since they keep other state than "
            "plain keys and values",
            stacklevel=2,
        )
    return cache_utils.EncoderDecoderCache(*caches) if caches[1:] else caches[0]
