"""The model that a checkpoint is for, as transformers builds it on the meta device."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from clquant._base import _extras
from clquant.checkpoints import Checkpoint
from clquant.torch import _save_pretrained
from clquant.torch._filling import listing
from clquant.torch._names import is_pretrained

_CURE = "Build the float model, on the meta device if it is large, and pass it as model"


@contextlib.contextmanager
def _by_transformers() -> Iterator[None]:
    """A wrong setting can fail anywhere in a model's code, in any way."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
        raise ValueError(
            f"transformers cannot build its model from its config. {_CURE}. ({reason})"
        ) from error


def _class_and_config(transformers: Any, folder: Path) -> tuple[Any, Any]:
    """Only transformers' own classes and kernels serve, since a config can name code."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = config._experts_implementation = None
    if not config.architectures:
        return transformers.MODEL_MAPPING[type(config)], config
    kind = getattr(transformers, str(config.architectures[0]), None)
    if not isinstance(kind, type) or not issubclass(kind, transformers.PreTrainedModel):
        raise ValueError(f"transformers has no class {config.architectures[0]!r:.60}")
    return kind, config


def empty_model(checkpoint: Checkpoint, dtype: torch.dtype | None) -> nn.Module:
    transformers = _extras.require("transformers", "examples", "load without a model")
    if not _save_pretrained.is_supported():
        raise RuntimeError(f"load without a model needs transformers 5 or later. {_CURE}")
    path, describe = checkpoint._path, checkpoint._contents.architecture
    folder = path if path.is_dir() else path.parent
    described = describe and describe()
    with _by_transformers():
        if described:
            config = transformers.AutoConfig.for_model(**described)
            kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        else:
            kind, config = _class_and_config(transformers, folder)
        forget_quantization(config)
        with torch.device("meta"):
            model: Any = kind._from_config(config, dtype=dtype or config.dtype or torch.float32)
        fill_buffers(model)
    for part, wide in model._get_dtype_plan(config.dtype).items():
        for name, each in model.state_dict(keep_vars=True).items():
            if re.search(part, name) and each.is_floating_point():
                each.data = each.data.to(wide)
    if not describe and model.can_generate() and (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    model.name_or_path = config.name_or_path = str(path)
    built: nn.Module = model.eval()
    return built


def forget_quantization(config: Any) -> None:
    """The layers hold their own recipes, and a save describes them anew."""
    for part in (config, config.get_text_config()):
        for key in ("quantization_config", "compression_config"):
            vars(part).pop(key, None)


def fill_buffers(model: nn.Module) -> None:
    """Those that are in no state, such as rotary frequencies, if they are on the meta device."""
    buffers = {
        f"{name}.{key}".lstrip("."): (module, key)
        for name, module in model.named_modules()
        for key in module._non_persistent_buffers_set
        if (buffer := module._buffers.get(key)) is not None and buffer.is_meta
    }
    if not buffers:
        return
    # transformers draws new weights while it fills them, which only the meta device ignores.
    if not is_pretrained(model) or not all(each.is_meta for each in model.parameters()):
        raise ValueError(
            f"load: the model has no values for {listing(buffers)}, and no checkpoint holds "
            "them. Give them their values first"
        )
    for module, key in buffers.values():
        setattr(module, key, torch.empty_like(getattr(module, key), device="cpu"))
    model.initialize_weights()  # type: ignore[operator]
