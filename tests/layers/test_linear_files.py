"""Layers from codes, pickles and files."""

import copy
import json
import os
import pickle
import sys

import clquant as clq
import numpy as np
import pytest
from clquant._layers.linear import _files

from tests.support import assert_same, floats, run_python, simulated

REFERENCES = pytest.mark.parametrize("ops", [clq, clq.reference], ids=["device", "reference"])
RECIPES = [
    {},
    {"weights": "uint6", "per_tensor": True, "symmetric": False, "input_scale": 0.02},
    {"weights": "int4", "group_size": 32, "smoothing": np.linspace(1, 2, 45)},
    {"weights": "uint3", "group_size": 32, "symmetric": False},
    {"weights": "int2", "inputs": "float"},
]
SHOWN = ["weights", "inputs", "group_size", "symmetric", "per_tensor", "input_scale", "activation"]


def assert_same_layer(layer, other):
    assert [getattr(layer, name) for name in SHOWN] == [getattr(other, name) for name in SHOWN]
    for name in ("codes", "scales", "zero_points", "bias", "smoothing"):
        assert_same(getattr(layer, name), getattr(other, name))


@pytest.fixture
def path(tmp_path):
    pytest.importorskip("safetensors")
    return tmp_path / "layer.safetensors"


@pytest.fixture
def saved(path):
    weight = np.arange(-5.0, 5).reshape(2, 5)
    clq.reference.Linear(weight, [1, 2], weights="int4", group_size=4, symmetric=False).save(path)
    return path


@REFERENCES
@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_a_layer_from_its_own_codes_is_the_same(random, ops, recipe):
    layer, x = (
        ops.Linear(floats(random, (7, 45)), floats(random, 7), **recipe),
        floats(random, (3, 45)),
    )
    parameters = layer.scales, layer.zero_points
    if layer.per_tensor:
        parameters = [each[0, 0] for each in parameters]
    options = {name: recipe[name] for name in recipe.keys() - {"symmetric", "per_tensor"}}
    again = ops.Linear.from_quantized(layer.codes.astype(int), *parameters, layer.bias, **options)
    assert_same_layer(again, layer)
    assert_same(again(x), layer(x))


@REFERENCES
def test_codes_from_elsewhere(ops):
    codes, scales, x = (
        np.int32([[0, 15, 8], [1, 2, 3]]),
        np.float16([0.5, 2]),
        np.float32([1, 2, 4]),
    )
    options = {"weights": "uint4", "inputs": "float"}
    assert ops.Linear.from_quantized(codes, scales, **options)(x).tolist() == [3, -78]
    layer = ops.Linear.from_quantized(clq.to_device(codes), scales, [0.0, 3.0], [1, 1], **options)
    codes[:] = scales[:] = 0
    assert layer(x).tolist() == [32, -7]


@REFERENCES
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": [[0, 1, 2, 8]] * 3}, ValueError, r"-8 to 7 for weights='int4'.* 8 at \[0, 3\]"),
        (
            {"codes": [[0, 1, 2, -1]] * 3, "weights": "uint3"},
            ValueError,
            "codes must be from 0 to 7",
        ),
        ({"codes": np.full((3, 4), 0.5)}, ValueError, "codes must be whole numbers"),
        ({"codes": np.full((3, 4), np.nan)}, ValueError, "codes must be whole numbers"),
        ({"codes": [["a"] * 4] * 3}, TypeError, "codes must be a number"),
        ({"codes": [1, 2]}, ValueError, r"codes must have shape \[out, in\]"),
        ({"scales": np.ones((2, 3))}, ValueError, r"\[out, groups\] = \(3, 2\).*Transpose it"),
        ({"scales": 1}, ValueError, r"scales must have shape \[out, groups\]"),
        ({"group_size": None}, ValueError, r"Is group_size 2\?"),
        ({"scales": np.full((3, 2), np.inf)}, ValueError, "scales must be finite"),
        ({"zero_points": 8}, ValueError, "zero_points must be from -8 to 7"),
        ({"zero_points": [0, 0]}, ValueError, "zero_points must have shape"),
        ({"bias": [0, 0]}, ValueError, "bias must be one per output"),
    ],
)
def test_bad_codes(ops, change, error, message):
    good = {"codes": np.ones((3, 4), np.int8), "scales": np.ones((3, 2)), "weights": "int4"}
    with pytest.raises(error, match=f"Linear.from_quantized: .*{message}"):
        ops.Linear.from_quantized(**{**good, "group_size": 2, **change})


@REFERENCES
@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_pickles_and_files_give_the_same_layer(random, path, ops, recipe):
    layer, x = (
        ops.Linear(floats(random, (7, 45)), floats(random, 7), **recipe),
        floats(random, (3, 45)),
    )
    layer.save(path)
    for again in (pickle.loads(pickle.dumps(layer)), ops.Linear.load(path)):
        assert type(again) is type(layer)
        assert_same_layer(again, layer)
        assert_same(again(x), layer(x))
    other = clq.reference if ops is clq else clq
    assert_same_layer(other.Linear.load(str(path)), layer)
    assert copy.copy(layer) is copy.deepcopy(layer) is layer


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_odd_shapes_and_activations_are_kept(path, shape):
    activation = clq.Activation("lu_bounded_relu", 0.1, -1 / 3)
    layer = clq.reference.Linear(
        np.ones(shape), weights="int4", group_size=2, activation=activation
    )
    layer.save(path)
    assert_same_layer(clq.Linear.load(path), layer)


def test_a_pickle_lands_on_the_current_context(random):
    layer, x = clq.Linear(floats(random, (7, 45)), **RECIPES[2]), floats(random, (3, 45))
    with simulated("gpu") as context:
        moved = pickle.loads(pickle.dumps(layer))
        assert (moved.context, moved.variant) == (context, clq.variants(layer)[0])
    assert_same(moved(x), layer(x))


def test_a_pickle_keeps_the_context_that_it_was_read_in():
    data = pickle.dumps(clq.Linear([[1.0]]))
    with clq.Context() as context:
        moved = pickle.loads(data)
    assert moved.context is context


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_layer_in_a_forked_pool_raises_at_its_first_use():
    script = """
        import multiprocessing, operator
        layer, x = clq.Linear([[127.0, -1.0]]), np.float32([127, 1])

        def call(layer):
            return layer(x)

        def passed_on(layer):
            return layer, layer.codes.tolist(), "not yet on a device" in repr(layer)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            for use in (call, operator.attrgetter("variant"), operator.attrgetter("context")):
                try:
                    pool.apply_async(use, [layer]).get(20)
                except clq.DeviceError as error:
                    print("spawn" in str(error))
            returned, *seen = pool.apply_async(passed_on, [layer]).get(20)
        print(*seen, returned(x).tolist())
    """
    assert run_python(script).splitlines() == ["True"] * 3 + ["[[127, -1]] True [16128.0]"]


def test_an_lstm_says_why_it_cannot_be_sent():
    weights = (np.int8([[100]]), 0.01)
    gate = clq.QLSTM.Gate(input_weights=weights, recurrent_weights=weights)
    gates = dict.fromkeys(["input_gate", "forget_gate", "cell_gate", "output_gate"], gate)
    scales = {"input_scale": 1 / 64, "output_scale": 1 / 128, "cell_scale": 2**-11}
    layer = clq.QLSTM(**gates, **scales, input_zero_point=0, output_zero_point=0)
    with pytest.raises(TypeError, match=r"QLSTM .*cannot be pickled\. Send its arguments"):
        pickle.dumps(layer)
    assert copy.copy(layer) is copy.deepcopy(layer) is layer


def test_a_pickle_works_in_another_process(random, tmp_path):
    layer, x = clq.Linear(floats(random, (7, 45)), **RECIPES[3]), floats(random, 45)
    (tmp_path / "job").write_bytes(pickle.dumps((layer, x)))
    script = """
        import pathlib, pickle, sys
        layer, x = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        print(layer(x).tolist())
    """
    assert run_python(script, tmp_path / "job") == str(layer(x).tolist())


def test_the_format_is_as_documented(path):
    from safetensors import safe_open

    clq.Linear.from_quantized([[-8, 7, -1]], 0.5, 2, weights="int4").save(path)
    with safe_open(path, "numpy") as file:
        names, metadata = file.keys(), file.metadata()
        tensors = {name: file.get_tensor(name).tolist() for name in names}
    assert tensors == {"codes": [[0x78, 0x0F]], "scales": [[0.5]], "zero_points": [[2]]}
    assert (metadata["format"], metadata["format_version"]) == ("clquant.Linear", "1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors, metadata: metadata.clear(), "not a layer that Linear.save wrote"),
        (lambda tensors, metadata: metadata.update(format="pt"), "its format is 'pt'"),
        (
            lambda tensors, metadata: metadata.update(format_version="3"),
            "version 3, which is newer",
        ),
        (lambda tensors, metadata: metadata.pop("format_version"), "damaged: its format version"),
        (lambda tensors, metadata: metadata.update(recipe="[]"), "damaged"),
        (lambda tensors, metadata: tensors.pop("scales"), "damaged: it lacks 'scales'"),
        (lambda tensors, metadata: tensors.pop("bias"), "damaged.*checksum"),
        (lambda tensors, metadata: tensors.update(codes=np.uint8([1])), "damaged: its codes"),
    ],
)
def test_foreign_newer_and_altered_files(saved, change, message):
    from safetensors import safe_open
    from safetensors.numpy import load, save

    with safe_open(saved, "numpy") as file:
        tensors, metadata = load(saved.read_bytes()), file.metadata()
    change(tensors, metadata)
    saved.write_bytes(save(tensors, metadata or None))
    with pytest.raises(ValueError, match=rf"layer\.safetensors .*{message}"):
        clq.Linear.load(saved)


def rewritten(path, change):
    """The file with another header. Its checksum is made right, so that other checks must act."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header, tensors = json.loads(data[8:end]), _files.read(path, "").tensors
    change(header)
    metadata = header["__metadata__"]
    metadata["crc32"] = _files._checksum(tensors, metadata["recipe"])
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    return path


@REFERENCES
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("null", "[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ("null", '{"a":' * 100_000, "nested too deeply"),
        ("null", f'{{"name": "elu", "a": {10**400}}}', "too large"),
        ("null", "0", "Activation"),
        ("null", 'null, "sparsity": 1', "unknown key 'sparsity'"),
        ("null", 'null, "rotation": 1', "rotation must be None"),
        ("[2, 5]", "[2.0, 5]", "shape is .*not two sizes"),
        ("[2, 5]", "[2, -5]", "shape is .*not two sizes"),
        ("[2, 5]", f"[2, {2**70}]", "its codes should be"),
        ('"symmetric": false', '"symmetric": "no"', "not true or false"),
        ('"symmetric": false', '"symmetric": true', "no use for the tensor 'zero_points'"),
    ],
    ids=lambda each: each[:20],
)
def test_a_damaged_recipe(saved, ops, old, new, message):
    def change(header):
        header["__metadata__"]["recipe"] = header["__metadata__"]["recipe"].replace(old, new)

    with pytest.raises(ValueError, match=rf"layer\.safetensors is damaged: .*{message}"):
        ops.Linear.load(rewritten(saved, change))


@REFERENCES
@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("codes", {"dtype": "F8_E4M3"}, "'codes' has the type F8_E4M3"),
        ("zero_points", {"dtype": "F8_E5M2"}, "'zero_points' has the type F8_E5M2"),
        ("scales", {"dtype": "I32"}, "'scales' has the type I32"),
        ("bias", {"dtype": "BF16", "shape": [4]}, "'bias' has the type BF16"),
        ("bias", {"shape": [2] + [1] * 70}, "'bias' has an impossible shape"),
        ("zero_points", {"dtype": "U8"}, r"zero_points should be int8 \[2, 2\], not uint8"),
    ],
    ids=str,
)
def test_a_tensor_of_another_type_or_shape(saved, ops, name, fields, message):
    with pytest.raises(ValueError, match=rf"layer\.safetensors is damaged: .*{message}"):
        ops.Linear.load(rewritten(saved, lambda header: header[name].update(fields)))


def test_a_file_whose_sums_could_overflow_is_damaged(path):
    def change(header):
        header["__metadata__"]["recipe"] = header["__metadata__"]["recipe"].replace("float", "int8")

    clq.reference.Linear(np.ones((1, 70_000)), group_size=70_000, inputs="float").save(path)
    with pytest.raises(ValueError, match=r"is damaged: .*may not fit int32"):
        clq.Linear.load(rewritten(path, change))


def test_no_cut_or_flipped_bit_gives_another_layer(saved):
    whole, layer = saved.read_bytes(), clq.reference.Linear.load(saved)
    for place in range(len(whole)):
        for content in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            saved.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|not a layer|newer"):
                clq.reference.Linear.load(saved)
    saved.write_bytes(whole)
    assert_same_layer(clq.reference.Linear.load(saved), layer)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*layer\.safetensors"):
        clq.reference.Linear([[1.0]]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_paths_that_are_not_there(path):
    with pytest.raises(FileNotFoundError, match=r"layer\.safetensors"):
        clq.Linear.load(path)
    with pytest.raises(FileNotFoundError, match="inner"):
        clq.reference.Linear([[1.0]]).save(path / "inner")


def test_files_name_the_extra_that_they_need(tmp_path, monkeypatch):
    for name in ("safetensors", "safetensors.numpy"):
        monkeypatch.setitem(sys.modules, name, None)
    layer = pickle.loads(pickle.dumps(clq.reference.Linear([[1.0]])))
    for action in (layer.save, clq.Linear.load):
        with pytest.raises(ImportError, match=r"clquant\[safetensors\]"):
            action(tmp_path / "layer")
