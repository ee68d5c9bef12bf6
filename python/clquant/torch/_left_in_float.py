"""The warning that says what `quantize_model` has left in float."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from torch import nn

from clquant.torch import _opening
from clquant.torch._floats import linear_kinds, weight_of
from clquant.torch._trainable import LAYERS

# A stem or a table of positions is usual, and not worth a warning.
_TOLERATED_FLOAT_SHARE = 0.1
_MOST_NAMES = 4


def with_reasons(reasons: Mapping[str, str]) -> str:
    """Many names that differ only in their numbers become a pattern, as `skip` takes."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault((re.sub(r"\d+", "*", name), reason), []).append(name)
    return "; ".join(
        f"{name or 'the model'} ({reason})"
        for (pattern, reason), names in groups.items()
        for name in (names if len(names) <= _MOST_NAMES else [pattern])
    )


def what_stays(
    modules: Mapping[str, nn.Module],
    chosen: Collection[nn.Module],
    skipped: Collection[nn.Module],
    obstacles: Mapping[str, str],
    kinds: frozenset[str],
) -> str | None:
    """Weights are parameters of two or more axes. If every kind is wanted, every layer is named,
    though not a loose parameter of a module that has children, such as a class token."""
    parts = {part for module in chosen for part in module.modules()}
    is_all = len(kinds) == len(_opening.KINDS)
    unasked: tuple[type, ...] = LAYERS if "linear" in kinds else (*LAYERS, *linear_kinds())
    unasked += () if "embedding" in kinds else (nn.Embedding, nn.EmbeddingBag)
    floats: dict[int, int] = {}
    others = {}
    for name, module in modules.items():
        if module in parts or module in skipped or isinstance(module, unasked):
            continue
        for each in module.parameters(recurse=False):
            if not nn.parameter.is_lazy(each) and each.ndim > 1:
                floats[id(each)] = each.numel()
                what = "not a kind that can be quantized" if is_all else "not a linear layer"
                others[name] = f"{type(module).__name__} is {what}"
    earlier = {each for each in modules.values() if isinstance(each, LAYERS)}
    quantized = sum(weight_of(each).numel() for each in chosen)
    quantized += sum(each.in_features * each.out_features for each in earlier)
    share = quantized / max(quantized + sum(floats.values()), 1)
    if share >= 1 - _TOLERATED_FLOAT_SHARE:
        others = {
            name: reason
            for name, reason in others.items()
            if is_all and (not modules[name]._modules or "weight" in modules[name]._parameters)
        }
    if reasons := {**others, **obstacles}:
        apart = "" if "embedding" in kinds else "embeddings and "
        has_more = any(
            _opening.opener_of(modules[name]) for name in others.keys() - obstacles.keys()
        )
        return (
            f"quantize_model left these in float: {with_reasons(reasons)}. "
            f"{min(share, 0.99):.0%} of the weights are quantized, apart from {apart}what skip "
            "names"
        ) + ('. kinds="all" takes in more' if has_more else "")
    if chosen:
        return None
    wanted = " or ".join(each for each in _opening.KINDS if each in kinds)
    cause = "its layers are quantized already" if earlier else f"it has no {wanted} layer"
    exception = ", apart from what skip names" if skipped else ""
    return f"quantize_model changed nothing in the model: {cause}{exception}"
