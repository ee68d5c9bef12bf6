"""Where in a model each tensor of a checkpoint belongs.

transformers renames the tensors of many models as it loads them, and joins or splits some.
"""

from __future__ import annotations

import copy
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

Read = Callable[[], torch.Tensor]


def is_pretrained(model: object) -> bool:
    """A model can only be transformers' if that has been imported."""
    utilities = sys.modules.get("transformers.modeling_utils")
    return utilities is not None and isinstance(model, utilities.PreTrainedModel)


def _loading() -> Any:
    return importlib.import_module("transformers.core_model_loading")


class Target(NamedTuple):
    name: str
    pattern: str | None = None  # of the converter that takes it, if it is more than renamed


class Names:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._keys = set(model.state_dict(keep_vars=True))
        self._roots = {key.partition(".")[0] for key in self._keys}
        self._modules = dict(model.named_modules(remove_duplicate=False))
        steps = []
        if is_pretrained(model):
            mapping = importlib.import_module("transformers.conversion_mapping")
            steps = mapping.get_model_conversion_mapping(model)
        self._converters = [each for each in steps if hasattr(each, "operations")]
        self._renamings = [each for each in steps if not hasattr(each, "operations")]

    def _rooted(self, name: str) -> str:
        """The model may lack the head that was saved, or put one round a bare model."""
        prefix = getattr(self._model, "base_model_prefix", "")
        names = [name, name.removeprefix(f"{prefix}."), f"{prefix}.{name}"]
        placed = (each for each in names if each in self._keys)
        rooted = (each for each in names if each.partition(".")[0] in self._roots)
        return next(placed, None) or next(rooted, name)

    def _depth(self, name: str) -> int:
        """How many of its last parts name nothing in the model."""
        parts = name.split(".")
        return next(i for i in range(1, len(parts) + 1) if ".".join(parts[:-i]) in self._modules)

    def target(self, key: str) -> Target:
        plain = Target(self._rooted(key))
        if not self._renamings and not self._converters:
            return plain
        name, pattern = _loading().rename_source_key(key, self._renamings, self._converters)
        if (name := self._rooted(name)) in self._keys:
            return Target(name, pattern)
        is_nearer = pattern is None and self._depth(name) < self._depth(plain.name)
        return Target(name) if is_nearer and plain.name not in self._keys else plain

    def _converter(self, pattern: str) -> Any:
        return next(each for each in self._converters if pattern in each.source_patterns)

    def expert(self, key: str) -> str | None:
        """If it is one expert's weight, the name that it has once the experts are opened."""
        name, pattern = self.target(key)
        if pattern is None:  # llm-compressor gives all models' experts these names
            match = re.fullmatch(r"(.*)\.(\d+)\.(gate|up|down)_proj\.weight", name)
            is_stacked = match and f"{match[1]}.down_proj" in self._keys
            return f"{match[1]}.{match[3]}.{match[2]}.weight" if match and is_stacked else None
        stack, index = re.fullmatch(r"(.*)\.(\w+)_proj", name), re.findall(r"\.(\d+)\.", key)
        if stack is None or "*" not in pattern:
            return None
        sources = self._converter(pattern).source_patterns
        part = stack[2].split("_")[sources.index(pattern)] if sources[1:] else stack[2]
        return f"{stack[1]}.{part}.{index[-1]}.weight"

    def converted(self, tensors: Mapping[str, Read]) -> Iterator[tuple[str, torch.Tensor]]:
        """For those whose targets have patterns. Experts must come in their order."""
        converters: dict[str, Any] = {}
        for key, read in tensors.items():
            name, pattern = self.target(key)
            assert pattern is not None
            if name not in converters:
                converters[name] = copy.deepcopy(self._converter(pattern))
            converters[name].add_tensor(name, key, pattern, read)
        for name, converter in converters.items():
            try:
                results = converter.convert(name, model=self._model, config=self._model.config)
            except (RuntimeError, KeyError) as error:
                raise ValueError(f"the tensors of {name} do not fit together: {error}") from None
            for key, tensor in results.items():
                yield key, tensor[0] if isinstance(tensor, list) else tensor


def names_in_files(model: nn.Module, weights: Mapping[str, torch.Size]) -> dict[str, str]:
    """The modules' names as `save_pretrained` gives them. One that it joins or splits has none."""
    if not is_pretrained(model):
        return {name: name for name in weights}
    marks = {f"{name}.weight": torch.empty(size, device="meta") for name, size in weights.items()}
    keys = {
        id(mark): key for key, mark in _loading().revert_weight_conversion(model, marks).items()
    }
    return {
        name: keys[id(mark)].removesuffix(".weight")
        for name, mark in zip(weights, marks.values(), strict=True)
        if id(mark) in keys
    }


def expert_parts_in_files(model: nn.Module, stack: str) -> list[str]:
    """The modules that `save_pretrained` makes of one expert of a stack, in the order of their
    rows. There are none if it keeps the stack."""
    if not is_pretrained(model):
        return []
    keys = _loading().revert_weight_conversion(model, {stack: torch.empty(1, 2, 2, device="meta")})
    return [match[1] for key in keys if (match := re.search(r"\.0\.(\w+)\.weight$", key))]
