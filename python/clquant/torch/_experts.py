"""The module that stands in for a mixture's experts, whose weights transformers keeps stacked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from clquant.torch import _gpus
from clquant.torch._opened import Opened, Part, linear_of, parts_of, tensor_of

Tensor = torch.Tensor
_STACKS = ("gate_up", "gate", "up", "down")


class QuantizedExperts(Opened):
    """What `quantize_model` makes of a mixture's stacked experts, with `kinds=["experts"]`.

    It is of a subclass of the float module's class, which is any that follows transformers'
    interface for experts, and it keeps that class's gating. An expert sees only its own tokens.

    Attributes
    ----------
    gate_up, down : torch.nn.ModuleList
        A `QuantizedLinear` for each expert. Experts with no gate have `up` in the place of
        `gate_up`, and those from a checkpoint that keeps the two apart have `gate` and `up`.

    Examples
    --------
    >>> import torch
    >>> from transformers import MixtralConfig
    >>> from transformers.models.mixtral.modeling_mixtral import MixtralExperts
    >>> from clquant.torch import quantize_model
    >>> experts = MixtralExperts(MixtralConfig(hidden_size=32, intermediate_size=64))
    >>> _ = [each.data.normal_() for each in experts.parameters()]
    >>> experts = quantize_model(experts, kinds="all")
    >>> routing = torch.tensor([[7, 2]]), torch.tensor([[0.75, 0.25]])
    >>> experts.forward(torch.ones(1, 32), *routing).shape, experts.gate_up[7].codes.shape
    (torch.Size([1, 32]), torch.Size([128, 32]))
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _kind = "experts"
    _tensors = tuple(f"{stack}_proj{part}" for stack in _STACKS for part in ("", "_bias"))
    gate_up: nn.ModuleList
    gate: nn.ModuleList
    up: nn.ModuleList
    down: nn.ModuleList
    has_gate: bool
    is_concatenated: bool
    is_transposed: bool

    @classmethod
    def _takes(cls, module: nn.Module) -> bool:
        """These are the marks of transformers' `use_experts_implementation`."""
        return {"has_gate", "has_bias", "is_transposed"} <= vars(module).keys()

    @classmethod
    def _obstacle(cls, module: Any) -> str | None:
        if getattr(module, "_is_expert_parallel", False):
            return "its experts are shared out among processes"
        if (
            sum("forward" in vars(each) for each in type(module).__mro__ if each is not nn.Module)
            > 1
        ):
            return "it has a forward of its own"
        needed = ("gate_up_proj" if module.has_gate else "up_proj", "down_proj")
        if any(getattr(tensor_of(module, name), "ndim", None) != 3 for name in needed):
            return f"it has no stacked {' and '.join(needed)}"
        return None

    def _open(self, module: Any, wanted: Sequence[str]) -> None:
        for stack in ("gate_up" if self.has_gate else "up", "down"):
            weights = tensor_of(module, f"{stack}_proj")
            weights = weights.mT if module.is_transposed else weights
            biases = tensor_of(module, f"{stack}_proj_bias") if module.has_bias else None
            parts = {stack: slice(None)}
            if stack == "gate_up" and any(name.startswith(("gate.", "up.")) for name in wanted):
                half = weights.shape[1] // 2
                parts = {"gate": slice(half), "up": slice(half, None)}
                if not self.is_concatenated:
                    parts = {"gate": slice(0, None, 2), "up": slice(1, None, 2)}
            for name, rows in parts.items():
                own = [None] * len(weights) if biases is None else biases[:, rows]
                self.add_module(name, nn.ModuleList(map(linear_of, weights[:, rows], own)))

    def _joined(self, part: Part) -> dict[str, Tensor | None]:
        tensors: dict[str, Tensor | None] = {}
        for stack in ("gate_up" if self.has_gate else "up", "down"):
            names = [stack] if stack in self._modules else ["gate", "up"]
            weights, biases = zip(*(parts_of(getattr(self, e), part) for e in names), strict=True)
            joined = self._interleaved([torch.stack(each) for each in weights])
            tensors[f"{stack}_proj"] = joined.mT.contiguous() if self.is_transposed else joined
            if biases[0]:
                tensors[f"{stack}_proj_bias"] = self._interleaved([torch.stack(e) for e in biases])
        return tensors

    def _interleaved(self, parts: list[Tensor]) -> Tensor:
        """A gate's and an up's, joined along their second axis as the class has them."""
        return torch.stack(parts, 1 if self.is_concatenated else 2).flatten(1, 2)

    def _layers(self) -> list[nn.Module]:
        return [each for stack in _STACKS for each in getattr(self, stack, ())]

    def _expert(self, index: int, x: Tensor) -> Tensor:
        own: Any = self
        if not self.has_gate:
            hidden = own.act_fn(self.up[index](x))
        elif "gate_up" in self._modules:
            hidden = own._apply_gate(self.gate_up[index](x))
        else:
            hidden = own._apply_gate(self._interleaved([self.gate[index](x), self.up[index](x)]))
        result: Tensor = self.down[index](hidden)
        return result

    def _routed(self, x: Tensor, choices: Tensor) -> Tensor:
        """Each choice's result. Reading how many tokens each expert has waits for a GPU."""
        flat, is_traced = choices.flatten(), torch.compiler.is_compiling()
        order = flat.argsort(stable=True)
        counts = flat.new_zeros(len(self.down)).index_add(0, flat, torch.ones_like(flat))
        shares = x[order // choices.shape[1]].split(counts.tolist())  # type: ignore[no-untyped-call]
        results = [self._expert(i, each) for i, each in enumerate(shares) if is_traced or len(each)]
        return torch.cat(results or [x])[order.argsort()]

    def _masked(self, x: Tensor, choices: Tensor) -> Tensor:
        """The same with no wait, for a CUDA graph: every expert runs on every token."""
        results = x.new_zeros((*choices.shape, x.shape[1]))
        for index in range(len(self.down)):
            is_own = (choices == index)[..., None]
            results = torch.where(is_own, self._expert(index, x)[:, None], results)
        return results.flatten(0, 1)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Run each token through its experts, and add their weighted results.

        Parameters
        ----------
        hidden_states : torch.Tensor
            `[tokens, width]`.
        top_k_index, top_k_weights : torch.Tensor
            `[tokens, k]`: each token's experts, and their weights.

        Returns
        -------
        torch.Tensor
            With the shape and type of `hidden_states`.

        Raises
        ------
        IndexError
            If there is no such expert.
        """
        x = hidden_states
        is_captured = not torch.compiler.is_compiling() and _gpus.is_capturing(x.device)
        results = (self._masked if is_captured else self._routed)(x, top_k_index)
        if getattr(self, "has_post_expert_norm", False):
            results = self._apply_post_expert_norm(results, top_k_index.flatten())  # type: ignore[operator]
        weighted = torch.unflatten(results, 0, top_k_index.shape) * top_k_weights[..., None]
        return weighted.sum(1).to(x.dtype)
