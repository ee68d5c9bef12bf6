"""The architectures whose GGUF names and metadata clquant can put in transformers' terms.

llama.cpp's converter reorders or shifts some tensors, in a way of its own for each architecture.
So one that is not listed keeps the file's names, and is not built.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant.checkpoints._settings import Settings

ROPE_FACTORS = "rope_freqs.weight"
_MODEL_TYPES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "qwen3moe": "qwen3_moe"}
_ENDS = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_PROJECTIONS = ("gate", "up", "down")
_IN_A_BLOCK = {
    "attn_norm": "input_layernorm",
    **{f"attn_{each}": f"self_attn.{each}_proj" for each in "qkv"},
    **{f"attn_{each}_norm": f"self_attn.{each}_norm" for each in "qk"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{each}": f"mlp.{each}_proj" for each in _PROJECTIONS},
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{each}_exps": f"mlp.experts.{{}}.{each}_proj" for each in _PROJECTIONS},
}
_IN_MIXTRAL = {
    "ffn_gate_inp": "block_sparse_moe.gate",
    **{
        f"ffn_{each}_exps": f"block_sparse_moe.experts.{{}}.{name}"
        for each, name in zip(_PROJECTIONS, ("w1", "w3", "w2"), strict=True)
    },
}
_SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "max_position_embeddings": "context_length",
}


def _llama3_rope(factors: NDArray[Any], base: float) -> dict[str, Any]:
    """The file has only what each frequency is divided by. Llama 3's rule must give the same."""
    factor, low, high, length = float(factors.max()), 1.0, 4.0, 8192
    turns = length / (2 * np.pi) * base ** -np.linspace(0, 1, len(factors), endpoint=False)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    if not np.allclose(factors, 1 / (kept + (1 - kept) / factor), rtol=1e-4):
        raise ValueError(f"{ROPE_FACTORS} does not follow Llama 3's rule. Pass a model")
    rope = {"rope_type": "llama3", "factor": factor, "original_max_position_embeddings": length}
    return rope | {"low_freq_factor": low, "high_freq_factor": high}


def _check_sizes(config: Mapping[str, Any], rows: Mapping[str, int]) -> None:
    """A damaged size could take hours or all of memory to build, or leave out blocks."""
    blocks = {match[1] for name in rows if (match := re.match(r"model\.layers\.(\d+)\.", name))}
    experts = {match[1] for name in rows if (match := re.search(r"\.experts\.(\d+)\.", name))}
    queries = config["num_attention_heads"] * config["head_dim"]
    sizes = {
        "blocks": (config["num_hidden_layers"], len(blocks)),
        "experts": (config.get("num_experts", config.get("num_local_experts", 0)), len(experts)),
        "rows of queries": (queries, rows.get("model.layers.0.self_attn.q_proj.weight", 0)),
    }
    for what, (said, found) in sizes.items():
        if said != found:
            raise ValueError(f"its metadata gives {said} {what}, but its tensors have {found}")


class Architecture:
    def __init__(self, metadata: Settings) -> None:
        self._name = str(metadata.values.get("general.architecture"))
        self._metadata = metadata
        prefix = f"{self._name}."
        own = {
            k.removeprefix(prefix): v for k, v in metadata.values.items() if k.startswith(prefix)
        }
        self._own = Settings(own, self._name)

    def name_of(self, tensor: str, expert: int | None = None) -> str:
        """As transformers' own checkpoints of the model have it."""
        module, dot, key = tensor.rpartition(".")
        if self._name in _MODEL_TYPES:
            parts = _IN_A_BLOCK | (_IN_MIXTRAL if self._name == "llama" else {})
            if (match := re.fullmatch(r"blk\.(\d+)\.(\w+)", module)) and match[2] in parts:
                return f"model.layers.{match[1]}.{parts[match[2]].format(expert)}.{key}"
            module = _ENDS.get(module, module)
        return f"{module}{dot}{key}" if expert is None else f"{module}.{expert}.{key}"

    def _key_heads(self) -> int:
        key = "attention.head_count_kv"
        return self._own.size(key if key in self._own.values else "attention.head_count")

    def rotary_heads(self, tensor: str) -> int | None:
        """The number of heads whose rows have their rotary pairs side by side, if they do."""
        if self._name != "llama" or not (
            match := re.fullmatch(r"blk\.\d+\.attn_(q|k)\.\w+", tensor)
        ):
            return None
        return self._own.size("attention.head_count") if match[1] == "q" else self._key_heads()

    def _rope(self, factors: Callable[[], NDArray[Any]] | None) -> dict[str, Any]:
        own = self._own
        rope = {"rope_type": "default", "rope_theta": own.values.get("rope.freq_base", 10000.0)}
        factor = own.values.get("rope.scaling.factor") or own.values.get("rope.scale_linear")
        kind = own.choice("rope.scaling.type", ("none", "linear", "yarn"), "linear")
        if kind != "none" and factor:
            rope |= {"rope_type": kind, "factor": factor}
        if rope["rope_type"] == "yarn":
            length = own.size("rope.scaling.original_context_length")
            rope["original_max_position_embeddings"] = length
        return rope | (_llama3_rope(factors(), rope["rope_theta"]) if factors else {})

    def _experts(self) -> dict[str, Any]:
        own = self._own
        if not own.values.get("expert_count"):
            return {}
        count, used = (
            own.size("expert_count"),
            {"num_experts_per_tok": own.size("expert_used_count")},
        )
        if self._name == "llama":
            return {"model_type": "mixtral", "num_local_experts": count, **used}
        width = own.size("expert_feed_forward_length")
        return {
            "num_experts": count,
            "moe_intermediate_size": width,
            "norm_topk_prob": True,
            **used,
        }

    def config(
        self, rows: Mapping[str, int], rope_factors: Callable[[], NDArray[Any]] | None
    ) -> dict[str, Any]:
        """`rows` has each tensor's first size, under the name that `name_of` gave it."""
        own, table = self._own, f"{_ENDS['token_embd']}.weight"
        kind = _MODEL_TYPES[self._metadata.choice("general.architecture", _MODEL_TYPES)]
        if table not in rows:
            raise ValueError("the tensor token_embd.weight is missing")
        if (epsilon := "attention.layer_norm_rms_epsilon") not in own.values:
            own.refuse(epsilon, "")
        config: dict[str, Any] = {name: own.size(key) for name, key in _SIZES.items()}
        share = config["hidden_size"] // config["num_attention_heads"]
        head_size = own.size(key) if (key := "attention.key_length") in own.values else share
        own.choice("rope.dimension_count", (head_size,), head_size)
        config |= {
            "model_type": kind,
            "vocab_size": rows[table],
            "num_key_value_heads": self._key_heads(),
            "head_dim": head_size,
            "rms_norm_eps": own.values[epsilon],
            "rope_parameters": self._rope(rope_factors),
            "tie_word_embeddings": "lm_head.weight" not in rows,
            "attention_bias": "model.layers.0.self_attn.o_proj.bias" in rows,
            "mlp_bias": "model.layers.0.mlp.up_proj.bias" in rows,
        }
        for token in ("bos", "eos"):
            config[f"{token}_token_id"] = self._metadata.values.get(
                f"tokenizer.ggml.{token}_token_id"
            )
        config |= self._experts()
        _check_sizes(config, rows)
        return config
