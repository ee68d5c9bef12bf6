"""The module that stands in for `nn.MultiheadAttention`, which never calls its projections."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from clquant.torch._opened import Opened, Part, linear_of, parts_of, tensor_of

Tensor = torch.Tensor
_APART = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


def _added(mask: Tensor, name: str, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    """The mask as what is added to the scores."""
    if tuple(mask.shape) not in shapes:
        wanted = " or ".join(str(list(each)) for each in shapes)
        raise ValueError(f"{name} must have shape {wanted}, not {list(mask.shape)}")
    if mask.dtype == torch.bool:
        return like.new_zeros(mask.shape).masked_fill(mask, -torch.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must hold bools or floats, not {mask.dtype}")
    return mask.to(like.dtype)


def _weight_of(index: int) -> Any:
    def weight(self: QuantizedAttention) -> Tensor:
        layer: Any = self._layers()[index]
        shape = layer.out_features, layer.in_features
        return self._joined_weight([layer], lambda parts: parts[0], shape)

    return property(weight, doc="One projection's quantized weight as floats. Reading it warns.")


class QuantizedAttention(Opened):
    """What `quantize_model` makes of an `nn.MultiheadAttention`, with `kinds=["attention"]`.

    It is of a subclass of the float module's class. The attention itself runs in torch, in float.

    Attributes
    ----------
    q_proj, k_proj, v_proj, out_proj : QuantizedLinear
        The projections, each with its part of the bias.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model
    >>> attention = quantize_model(torch.nn.MultiheadAttention(16, 2), kinds="all")
    >>> x = torch.ones(5, 1, 16)
    >>> attention.forward(x, x, x)[0].shape, attention.k_proj.codes.shape
    (torch.Size([5, 1, 16]), torch.Size([16, 16]))
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _kind, _stock = "attention", (nn.MultiheadAttention,)
    _tensors = ("in_proj_weight", "in_proj_bias", *_APART)
    q_proj: nn.Module
    k_proj: nn.Module
    v_proj: nn.Module
    out_proj: nn.Module
    bias_k: Tensor | None
    bias_v: Tensor | None
    embed_dim: int
    kdim: int
    vdim: int
    num_heads: int
    dropout: float
    batch_first: bool
    add_zero_attn: bool
    q_proj_weight, k_proj_weight, v_proj_weight = map(_weight_of, range(3))

    def _open(self, module: Any, wanted: Sequence[str]) -> None:
        joined, bias = tensor_of(module, "in_proj_weight"), tensor_of(module, "in_proj_bias")
        weights = [tensor_of(module, e) for e in _APART] if joined is None else joined.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        self.q_proj, self.k_proj, self.v_proj = map(linear_of, weights, biases)
        self._modules["out_proj"] = self._modules.pop("out_proj")  # listed in the order of calls
        self._qkv_same_embed_dim = False  # which keeps torch's Transformer off its fused path

    def _joined(self, part: Part) -> dict[str, Tensor | None]:
        weights, biases = parts_of(self._layers()[:3], part)
        tensors: dict[str, Tensor | None] = dict.fromkeys(self._tensors)
        if self.embed_dim == self.kdim == self.vdim:
            tensors["in_proj_weight"] = torch.cat(weights)
        else:
            tensors |= zip(_APART, weights, strict=True)
        return tensors | {"in_proj_bias": torch.cat(biases) if biases else None}

    def _closed(self, tensors: Mapping[str, Tensor | None]) -> nn.Module:
        module: Any = super()._closed(tensors)
        module._qkv_same_embed_dim = tensors["in_proj_weight"] is not None
        module.out_proj = self.out_proj  # the one layer that it had before
        return module  # type: ignore[no-any-return]

    def _layers(self) -> list[nn.Module]:
        return [self.q_proj, self.k_proj, self.v_proj, self.out_proj]

    @property
    def in_proj_weight(self) -> Tensor | None:
        """The three quantized weights as floats, if they have one width. Reading them warns."""
        if not self.embed_dim == self.kdim == self.vdim:
            return None
        return self._joined_weight(self._layers()[:3], torch.cat, (3 * self.embed_dim, self.kdim))

    @property
    def in_proj_bias(self) -> Tensor | None:
        """A read-only copy of the three biases."""
        return self._joined_bias(self._layers()[:3])

    def _heads(self, x: Tensor, last: Tensor | None = None, zeros: bool = False) -> Tensor:
        """From `[batch, length, width]` to `[batch, heads, length, width of a head]`."""
        if last is not None:
            x = torch.cat([x, last.to(x.dtype).expand(len(x), 1, -1)], 1)
        if zeros:
            x = nn.functional.pad(x, [0, 0, 0, 1])
        return torch.unflatten(x, -1, (self.num_heads, -1)).transpose(1, 2)

    def _mask(
        self, q: Tensor, keys: int, padding: Tensor | None, mask: Tensor | None
    ) -> Tensor | None:
        batch, heads, queries, _ = q.shape
        terms = []
        if mask is not None:
            mask = _added(mask, "attn_mask", [(queries, keys), (batch * heads, queries, keys)], q)
            terms.append(mask if mask.ndim == 2 else torch.unflatten(mask, 0, (batch, heads)))
        if padding is not None:
            terms.append(_added(padding, "key_padding_mask", [(batch, keys)], q)[:, None, None])
        if not terms:
            return None
        more_keys = (self.bias_k is not None) + self.add_zero_attn
        return nn.functional.pad(functools.reduce(torch.add, terms), [0, more_keys])

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend, with the arguments of `nn.MultiheadAttention`.

        Parameters
        ----------
        query, key, value : torch.Tensor
            Sequences, with a batch where `batch_first` says or with none.
        key_padding_mask : torch.Tensor, optional
            `[batch, keys]`. True hides a key, and a float is added to its scores.
        need_weights : bool, default True
            Whether to return the attention weights, which is slower.
        attn_mask : torch.Tensor, optional
            `[queries, keys]` or `[batch * heads, queries, keys]`, with the same meaning.
        average_attn_weights : bool, default True
            Whether the weights are the mean over the heads.
        is_causal : bool, default False
            A promise that `attn_mask` is the causal mask.

        Returns
        -------
        tuple
            The output, and the attention weights or None.

        Raises
        ------
        ValueError
            If a shape does not suit the others, or `is_causal` comes without `attn_mask`.
        """
        if query.is_nested:  # as torch's TransformerEncoder passes sequences that had padding
            if need_weights or attn_mask is not None or key_padding_mask is not None:
                raise ValueError("nested sequences take no mask, and need need_weights=False")
            triples = zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
            each = [QuantizedAttention.forward(self, *qkv, None, False)[0] for qkv in triples]
            return torch.nested.as_nested_tensor(each), None
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            shapes = [list(each.shape) for each in (query, key, value)]
            raise ValueError(f"query, key and value must all have 2 axes or 3, not shapes {shapes}")
        if is_causal and attn_mask is None:
            raise ValueError("is_causal only says that attn_mask is causal. Pass that mask too")
        is_alone = query.ndim == 2
        q, k, v = (
            x[None] if is_alone else x if self.batch_first else x.transpose(0, 1)
            for x in (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        )
        if is_alone and key_padding_mask is not None:
            key_padding_mask = key_padding_mask[None]
        q, keys = self._heads(q), k.shape[1]
        k, v = (self._heads(*x, self.add_zero_attn) for x in ((k, self.bias_k), (v, self.bias_v)))
        is_causal = is_causal and key_padding_mask is None and not need_weights
        mask = None if is_causal else self._mask(q, keys, key_padding_mask, attn_mask)
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * q.shape[-1] ** -0.5) @ k.mT
            weights = (scores if mask is None else scores + mask).softmax(-1)
            weights = nn.functional.dropout(weights, dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
        mixed = mixed.transpose(1, 2).flatten(2)
        if is_alone:
            return self.out_proj(mixed[0]), None if weights is None else weights[0]
        return self.out_proj(mixed if self.batch_first else mixed.transpose(0, 1)), weights
