"""Layers that compressed-tensors and bitsandbytes have packed, against their own decoding."""

import clquant as clq
import numpy as np
import pytest
from clquant.checkpoints import read

from tests.support import assert_same
from tests.support.checkpoints import decoded, named, write

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
SHAPE = (40, 256)


def arrays(tensors):
    def array(tensor):
        kind = np.dtype(str(tensor.dtype).removeprefix("torch."))
        return (
            tensor.detach().reshape(-1).view(torch.uint8).numpy().view(kind).reshape(tensor.shape)
        )

    return {name: array(each) for name, each in tensors.items() if each is not None}


def assert_decodes_to(layer, weight):
    """The libraries round their products to the weight's type."""
    assert torch.equal(torch.from_numpy(decoded(layer)).to(weight.dtype), weight)


def any_parameters(module, random):
    for name, each in module.named_parameters():
        values = random.uniform(0.5, 2, each.shape)
        if name == "weight":
            values = random.standard_normal(each.shape) * 3
        elif name == "weight_codebook":
            values = np.sort(random.standard_normal(each.shape) * 3)
        elif name.endswith("zero_point"):
            values = random.integers(-2, 2, each.shape) * (
                not module.quantization_scheme.weights.symmetric
            )
        elif each.dtype == torch.uint8:
            values = random.integers(125, 130, each.shape)
        each.data = torch.tensor(values).to(each.dtype)


ROW, TENSOR = {"strategy": "channel"}, {"strategy": "tensor"}
MX = {"match": "compressed-tensors"}


@pytest.mark.parametrize(
    ("preset", "inputs"),
    [
        *((name, "float") for name in ("W2A16", "W3A16", "W4A16", "W4A16_ASYM", "W7A16", "W8A16")),
        *((name, "float") for name in ("NVFP4A16", "MXFP6A16", "LUTB", "LUTB_BLOCK32")),
        ({"num_bits": 3, "symmetric": False, **ROW}, "float"),
        ({"num_bits": 4, "symmetric": False, **TENSOR}, "float"),
        ("W8A8", "int8"),
        ("W4A8", "int8"),
        ("W4A4", clq.Format("int4", **MX)),
        ("W4AFP8", clq.Format("float8_e4m3fn")),
        ("FP8", clq.Format("float8_e4m3fn", per_tensor=True)),
        ("FP8_DYNAMIC", clq.Format("float8_e4m3fn")),
        ("FP8_BLOCK", clq.Format("float8_e4m3fn", group_size=128)),
        ("NVFP4", clq.Format("nvfp4", **MX)),
        ("MXFP4", clq.Format("mxfp4", **MX)),
        ("MXFP8", clq.Format("mxfp8", **MX)),
    ],
    ids=str,
)
def test_compressed_tensors(preset, inputs, random, tmp_path):
    library = pytest.importorskip("compressed_tensors.quantization")
    compressors = pytest.importorskip("compressed_tensors.compressors")
    if isinstance(preset, str):
        scheme = library.preset_name_to_scheme(preset, ["Linear"])
    else:
        scheme = library.QuantizationScheme(targets=["Linear"], weights=preset)
    module = torch.nn.Linear(*SHAPE[::-1], bias=False, dtype=torch.bfloat16)
    library.initialize_module_for_quantization(module, scheme)
    any_parameters(module, random)
    compressors.compress_module(module)
    config = library.QuantizationConfig(config_groups={"group_0": scheme}).model_dump(mode="json")
    tensors = arrays(module.state_dict())
    layer = read(write(tmp_path, named("up", tensors), config))["up"]
    compressors.decompress_module(module)
    assert_decodes_to(layer, module.weight)
    static = [each.item() for name, each in tensors.items() if name.startswith("input")]
    assert (layer.inputs, layer.input_scale) == (inputs, static[0] if static else None)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("nf4", SHAPE, {}),
        ("nf4", (90, 256), {"compress_statistics": True}),
        ("nf4", (12, 80), {"compress_statistics": True, "quant_storage": torch.bfloat16}),
        ("fp4", SHAPE, {"blocksize": 128}),
    ],
)
def test_bitsandbytes(kind, shape, options, random, tmp_path):
    library = pytest.importorskip("bitsandbytes.functional")
    weight = torch.tensor(random.standard_normal(shape), dtype=torch.float32)
    data, state = library.quantize_4bit(weight, quant_type=kind, **options)
    tensors = arrays({"weight": data, **named("weight", state.as_dict(packed=True))})
    layer = read(write(tmp_path, named("up", tensors), {"quant_method": "bitsandbytes"}))["up"]
    assert_same(decoded(layer) + 0, library.dequantize_4bit(data, state).numpy() + 0)
    assert layer.weights.name == ("nf4" if kind == "nf4" else "table")
