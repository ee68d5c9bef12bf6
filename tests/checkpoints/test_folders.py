"""GPTQ, AWQ and FP8 from their layouts' definitions, and every way in which a folder is wrong."""

import json

import clquant as clq
import ml_dtypes
import numpy as np
import pytest
from clquant.checkpoints import read

from tests.support import BFLOAT16, assert_same, run_python
from tests.support.checkpoints import decoded, gptq, gptq_settings, named, stream, write

E4M3 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_gptq(bits, version, is_ordered, random, tmp_path):
    tensors, weight = gptq(random, (96, 160), bits, 64, version=version, is_ordered=is_ordered)
    more = {"checkpoint_format": "gptq_v2"} if version == 2 else {}
    settings = gptq_settings(bits, 64, desc_act=is_ordered, **more)
    layer = read(write(tmp_path, named("up", tensors), settings))["up"]
    assert_same(decoded(layer), weight)
    assert (layer.permutation is not None, layer.inputs) == (is_ordered, "float")


def test_gptq_with_settings_for_some_layers(random, tmp_path):
    (first, a), (second, b) = gptq(random, (16, 64)), gptq(random, (16, 64), 8, 64)
    dynamic = {"-:head": {}, r"+:.*\.down": {"bits": 8, "group_size": -1}}
    tensors = named("mlp.up", first) | named("mlp.down", second)
    checkpoint = read(write(tmp_path, tensors, gptq_settings(dynamic=dynamic)))
    assert_same((decoded(checkpoint["mlp.up"]), decoded(checkpoint["mlp.down"])), (a, b))


def test_gptq_as_its_first_tools_saved_it(random, tmp_path):
    tensors, weight = gptq(random, (16, 64))
    del tensors["g_idx"]
    write(tmp_path, named("up", tensors), None)
    (tmp_path / "quantize_config.json").write_text('\ufeff{"bits": 4, "group_size": 32}', "utf-8")
    file = (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    for path in (tmp_path, str(file)):
        assert_same(decoded(read(path)["up"]), weight)


def awq(random):
    codes, zeros = random.integers(16, size=(64, 24)), random.integers(16, size=(2, 24))
    scales = random.uniform(0.01, 0.02, (2, 24)).astype(np.float16)
    order = (np.arange(0, 24, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    tensors = {"qweight": stream(codes[:, order], 4), "qzeros": stream(zeros[:, order], 4)}
    weight = np.float32(codes - zeros.repeat(32, 0)) * scales.repeat(32, 0)
    settings = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
    return named("up", tensors | {"scales": scales}), settings, weight.T


def test_awq(random, tmp_path):
    tensors, settings, weight = awq(random)
    bias = random.standard_normal(24).astype(np.float16)
    layer = read(write(tmp_path, tensors | {"up.bias": bias}, settings))["up"]
    assert_same((decoded(layer), layer.bias), (weight, np.float32(bias)))


def test_awq_that_scales_an_activation_is_refused(random, tmp_path):
    tensors, settings, _ = awq(random)
    with pytest.raises(ValueError, match=r"act\.scales has no qweight"):
        read(write(tmp_path, tensors | {"act.scales": np.ones(24, np.float16)}, settings))


@pytest.mark.parametrize("scale_type", [np.float32, ml_dtypes.float8_e8m0fnu])
def test_block_fp8(scale_type, random, tmp_path):
    codes = random.standard_normal((130, 300)).astype(E4M3)
    scales = random.uniform(0.1, 9, (2, 3)).astype(scale_type)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    rule = None if scale_type is np.float32 else "rceil"
    settings["scale_fmt"] = rule and "ue8m0"
    layer = read(write(tmp_path, {"up.weight": codes, "up.weight_scale_inv": scales}, settings))[
        "up"
    ]
    factors = np.float32(scales).repeat(128, 0).repeat(128, 1)[:130, :300]
    assert_same((layer.codes, decoded(layer)), (codes, np.float32(codes) * factors))
    assert layer.weights == clq.Format("fp8_block")
    assert layer.inputs == clq.Format("fp8_block", group_rows=1, scale_rule=rule)


def test_fp8_by_tensor_with_a_static_scale(random, tmp_path):
    codes = random.standard_normal((3, 40)).astype(E4M3)
    tensors = {"weight": codes, "weight_scale": np.float32(0.3), "input_scale": np.float32([2])}
    write(tmp_path, named("up", tensors), {"quant_method": "fp8", "activation_scheme": "static"})
    layer = read(tmp_path)["up"]
    assert_same(decoded(layer), np.float32(codes) * np.float32(0.3))
    assert (layer.per_tensor, layer.input_scale) == (True, 2)
    layer = read(tmp_path, inputs="float")["up"]
    assert (layer.inputs, layer.input_scale) == ("float", None)


def compressed(weights=None, inputs=None, **more):
    group = {"targets": ["Linear"], "input_activations": inputs}
    group["weights"] = {"num_bits": 4, "strategy": "group", "group_size": 8, **(weights or {})}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    return settings | {"config_groups": {"group_0": group}, **more}


def packed_layer(random):
    codes, scales = random.integers(-8, 8, (5, 24)), random.random((5, 3)).astype(BFLOAT16)
    tensors = {"weight_packed": stream(codes + 8, 4), "weight_shape": np.int64([5, 24])}
    return tensors | {"weight_scale": scales}, np.float32(codes), np.float32(scales)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_compressed_tensors_as_older_releases_saved_it(is_ordered, random, tmp_path):
    tensors, codes, scales = packed_layer(random)
    groups = np.arange(24, dtype=np.int32) // 8
    groups = random.permutation(groups) if is_ordered else groups
    tensors["weight_g_idx"] = groups if is_ordered else np.full(24, -1, np.int32)
    tensors["weight_zero_point"] = np.zeros((5, 3), np.int8)
    settings = compressed({"actorder": "group" if is_ordered else None})
    layer = read(write(tmp_path, named("up", tensors), settings))["up"]
    assert_same(decoded(layer), codes * scales[:, groups])


def test_a_static_zero_point_of_the_inputs_is_refused_with_a_cure(random, tmp_path):
    tensors = packed_layer(random)[0] | {
        "input_scale": np.float32([1]),
        "input_zero_point": np.int8([3]),
    }
    write(tmp_path, named("up", tensors), compressed(inputs={"symmetric": False}))
    with pytest.raises(ValueError, match=r'up: its inputs have a static zero.*inputs="float"'):
        read(tmp_path)["up"]
    assert read(tmp_path, inputs="int8")["up"].input_scale is None


def test_a_quantized_cache_gives_a_warning(random, tmp_path):
    write(
        tmp_path, named("up", packed_layer(random)[0]), compressed(kv_cache_scheme={"type": "int"})
    )
    with pytest.warns(UserWarning, match="key-value cache, which stays in float"):
        read(tmp_path)


@pytest.fixture
def sharded(random, tmp_path):
    tensors = {"norm.weight": np.ones(3, BFLOAT16)}
    for name in ("blocks.10.up", "blocks.2.up"):
        tensors |= named(name, gptq(random, (16, 64), is_ordered=True)[0])
    return write(tmp_path, tensors, gptq_settings(desc_act=True), shards=3), tensors


def test_it_is_a_lazy_mapping(sharded):
    folder, tensors = sharded
    checkpoint = read(folder, inputs="int8", accumulator=clq.Accumulator(16))
    assert (list(checkpoint), checkpoint.format) == (["blocks.2.up", "blocks.10.up"], "gptq")
    assert "gptq, 2 layers, 1 other tensor>" in repr(checkpoint)
    assert_same(*(each["norm.weight"] for each in (checkpoint.tensors, tensors)))
    layer = checkpoint["blocks.2.up"]
    assert (layer.inputs, layer.accumulator.bits, checkpoint.get("norm")) == ("int8", 16, None)
    for shard in folder.glob("*.safetensors"):
        shard.write_bytes(shard.read_bytes() + b" ")
    assert "blocks.2.up" in checkpoint
    with pytest.raises(ValueError, match="has changed since it was opened"):
        checkpoint["blocks.2.up"]


def test_a_layer_loses_no_tensor_to_another_shard_or_to_a_short_index(random, tmp_path):
    tensors = named("up", {"bias": np.float32(range(16)), **gptq(random, (16, 64))[0]})
    write(tmp_path, tensors, gptq_settings(), shards=2)
    places = json.loads((tmp_path / INDEX).read_text())["weight_map"]
    del places["up.bias"]
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": places}))
    for path in (tmp_path, *tmp_path.glob("model*")):
        assert read(path)["up"].bias.tolist() == [*range(16)]
    (tmp_path / INDEX).unlink()
    with pytest.raises(ValueError, match="Shards need their index"):
        read(tmp_path / places["up.qweight"])


def test_it_needs_no_torch(sharded):
    script = """
        import sys
        from clquant.checkpoints import read
        print(read(sys.argv[1])["blocks.2.up"].in_features, "torch" in sys.modules)
    """
    assert run_python(script, sharded[0]) == "64 False"


@pytest.mark.parametrize("key", ["qweight", "qzeros", "scales", "g_idx"])
@pytest.mark.parametrize("fault", ["missing", "short", "flat", "retyped"])
def test_a_wrong_tensor_is_named(key, fault, sharded):
    folder, tensors = sharded
    tensor = tensors.pop(name := f"blocks.2.up.{key}")
    faults = {"short": tensor[::2], "flat": tensor[None], "retyped": tensor.astype(np.uint16)}
    tensors |= {name: faults[fault]} if fault in faults else {}
    checkpoint = read(write(folder, tensors, gptq_settings(desc_act=True), shards=3))
    assert checkpoint["blocks.10.up"].in_features == 64
    with pytest.raises(ValueError, match=rf"blocks\.2\.up: .*{key}"):
        checkpoint["blocks.2.up"]


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("g_idx", np.zeros(64, np.int32), "g_idx does not put the inputs in groups of 32"),
        ("scales", np.full((2, 16), np.nan, np.float16), "scales must be finite"),
        ("rotation", np.ones(4, np.float16), "what its tensor rotation is for"),
    ],
)
def test_wrong_values_are_named(key, values, message, random, tmp_path):
    write(tmp_path, named("up", gptq(random, (16, 64))[0] | {key: values}), gptq_settings())
    with pytest.raises(ValueError, match=f"up: .*{message}"):
        read(tmp_path)["up"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (None, "no quantization_config"),
        ("gptq", "quantization_config must be a JSON object"),
        ({"quant_method": "hqq"}, "quant_method is 'hqq', and clquant reads only 'compressed-t"),
        ({"quant_method": "gptq"}, "lacks bits"),
        (gptq_settings(5), "bits is 5"),
        (gptq_settings(group_size="32"), "group_size is '32'"),
        (gptq_settings(checkpoint_format="marlin"), "'marlin'"),
        (gptq_settings(dynamic={"+:(": {}}), "bad pattern"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "'gemv'"),
        ({"quant_method": "fp8"}, "none of its tensors holds codes"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "load_in_8bit"),
        ({"quant_method": "clquant", "version": 2}, "upgrade clquant"),
        (compressed(format="marlin-24"), "'marlin-24'"),
        (compressed(sparsity_config={"format": "sparse-bitmask"}), "'sparse-bitmask'"),
        (
            compressed(
                transform_config={"config_groups": {"v": {"apply": [{"location": "input"}]}}}
            ),
            r"transform_config.*location is 'input'",
        ),
    ],
)
def test_an_unknown_scheme_is_named(settings, message, random, tmp_path):
    write(tmp_path, named("up", gptq(random, (16, 64))[0]), settings)
    with pytest.raises(ValueError, match=message):
        dict(read(tmp_path))


SHARD, INDEX = "model-00002-of-00003.safetensors", "model.safetensors.index.json"


def index_of(**places):
    return lambda _: json.dumps({"weight_map": places}).encode()


@pytest.mark.parametrize(
    ("file", "change", "error", "message"),
    [
        (SHARD, lambda data: data[:-1], ValueError, f"{SHARD} is cut or damaged"),
        (SHARD, lambda data: data[:20], ValueError, f"{SHARD} is cut or damaged"),
        (SHARD, lambda _: b"", ValueError, f"{SHARD} is cut or damaged"),
        (SHARD, lambda _: b"version https://git-lfs", ValueError, f"{SHARD} is a pointer"),
        (SHARD, None, FileNotFoundError, f"{SHARD} is missing"),
        (INDEX, None, ValueError, "Shards need their index"),
        (INDEX, index_of(head=SHARD), ValueError, f"{SHARD} lacks head"),
        (INDEX, index_of(head=f"../{SHARD}"), ValueError, "a file beside the index"),
        ("config.json", lambda data: data[:-1], ValueError, "config.json is damaged"),
        ("config.json", None, FileNotFoundError, "config.json is missing"),
    ],
)
def test_a_damaged_file_is_named(file, change, error, message, sharded):
    path = sharded[0] / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(error, match=message):
        read(sharded[0])


def test_a_pickle_is_not_opened(tmp_path):
    with pytest.raises(FileNotFoundError, match="snapshot_download"):
        read(tmp_path / "publisher/model")
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        read(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(ValueError, match=r"pytorch_model\.bin is a pickle"):
        read(tmp_path)
