"""Small checkpoints in other tools' layouts, written the slow and plain way."""

import json

import clquant as clq
import numpy as np
import pytest

safetensors = pytest.importorskip("safetensors.numpy", reason="safetensors is not installed")


def decoded(layer):
    """By the reference, which spares a program for each format."""
    return clq.reference.Linear._of(layer._recipe, layer._on_host(), None, None).encoded.decode()


def stream(codes, bits):
    """Each row as the int32 words of one long number, whose lowest bits are the first code."""
    size = -(-codes.shape[1] * bits // 32) * 4
    numbers = [sum(int(code) << i * bits for i, code in enumerate(row)) for row in codes]
    return np.stack([np.frombuffer(each.to_bytes(size, "little"), "<i4") for each in numbers])


def write(folder, tensors, settings, shards=1, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    if shards == 1:
        places = dict.fromkeys(tensors, "model.safetensors")
    else:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for file in set(places.values()):
        own = {k: np.array(v, order="C") for k, v in tensors.items() if places[k] == file}
        safetensors.save_file(own, folder / file)
    return folder


def named(name, tensors):
    return {f"{name}.{key}": each for key, each in tensors.items()}


def gptq(random, shape, bits=4, group_size=32, *, version=1, is_ordered=False):
    """A layer's tensors, and the weight that they stand for."""
    outputs, inputs = shape
    groups = np.arange(inputs, dtype=np.int32) // group_size
    blocks = groups[-1] + 1, outputs
    groups = random.permutation(groups) if is_ordered else groups
    codes, zeros = random.integers(1 << bits, size=shape), random.integers(1 << bits, size=blocks)
    scales = random.uniform(0.01, 0.02, blocks).astype(np.float16)
    words = stream(zeros, bits)
    if version == 1 and bits == 3:
        words = stream((zeros - 1) % 8, bits)
    elif version == 1:
        words = words - stream(np.ones((1, 32 // bits), int), bits)
    tensors = {"qweight": stream(codes, bits).T, "qzeros": words, "scales": scales, "g_idx": groups}
    return tensors, np.float32(codes - zeros[groups].T) * scales[groups].T


def gptq_settings(bits=4, group_size=32, **more):
    return {"quant_method": "gptq", "bits": bits, "group_size": group_size, **more}


def write_gguf(path, architecture, tensors, metadata, **options):
    """A tensor is floats, or a pair of its bytes and the name of their type."""
    gguf = pytest.importorskip("gguf", reason="gguf is not installed")
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, each in tensors.items():
        data, kind = each if isinstance(each, tuple) else (each, None)
        writer.add_tensor(name, data, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
