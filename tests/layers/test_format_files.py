"""Layers that release 0.1.0 lacks, in pickles, files and graphs."""

import json
import pickle

import clquant as clq
import numpy as np
import pytest
from clquant._layers.linear import _files

from tests.compatibility.samples import X, newer_layers
from tests.support import ROOT, assert_same

STORED = ROOT / "tests" / "stored" / "0.2.0"
NAMES = list(newer_layers(clq.reference))


@pytest.fixture(scope="module")
def layers():
    return newer_layers(clq)


def state_of(layer):
    return _files.Stored(**layer.__getstate__())


def assert_same_state(layer, other):
    (tensors, metadata), expected = state_of(layer), state_of(other)
    assert (metadata, tensors.keys()) == (expected.metadata, expected.tensors.keys())
    assert_same(tuple(tensors.values()), tuple(expected.tensors.values()))
    assert (layer.weights, layer.inputs) == (other.weights, other.inputs)


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_a_file_and_a_graph_keep_every_bit(layers, name, tmp_path):
    pytest.importorskip("safetensors")
    layer = layers[name]
    assert state_of(layer).metadata["format_version"] == "2"
    assert_same_state(layer, newer_layers(clq.reference)[name])
    layer.save(path := tmp_path / "layer.safetensors")
    stored = clq.Linear.load(STORED / "layers" / f"{name}.safetensors")
    for again in (pickle.loads(pickle.dumps(layer)), clq.Linear.load(path), stored):
        assert_same_state(again, layer)
        assert_same(again(X), layer(X))
        assert_same_state(again, layer)  # now from the device
    graph = pickle.loads(pickle.dumps(clq.capture(layer, X)))
    assert_same(graph(X), layer(X))


def test_what_a_file_holds():
    given = {"weights": "nvfp4", "inputs": "mxfp8", "global_scale": 3, "permutation": [2, 0, 1]}
    tensors, metadata = state_of(clq.Linear.from_quantized([[1, 15, 7]], [[-2]], **given))
    assert {name: each.tolist() for name, each in tensors.items()} == {
        "codes": [[0xF1, 0x07]],
        "scales": [[0xC0]],
        "global_scale": 3,
        "permutation": [2, 0, 1],
    }
    recipe = json.loads(metadata["recipe"])
    assert (recipe["weights"], recipe["inputs"]) == ({"name": "nvfp4"}, {"name": "mxfp8"})


def restored(layer, version="2", old="", new="", **changed):
    """Its checksum is made right, so that other checks must act."""
    tensors, metadata = state_of(layer)
    tensors |= changed
    text = metadata["recipe"].replace(old, new)
    metadata |= {
        "format_version": version,
        "recipe": text,
        "crc32": _files._checksum(tensors, text),
    }
    return _files.restored(_files.Stored(tensors, metadata), "it")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mxfp4", {"version": "1"}, "needs format version 2"),
        ("signed", {"version": "1"}, "scales must be positive"),
        ("mxfp4", {"old": '"mxfp4"', "new": '"mxfp3"'}, "is no format"),
        ("mxfp4", {"old": '"name"', "new": '"title"'}, "lacks 'name'"),
        ("mxfp4", {"old": '"mxfp4"', "new": '"mxfp4", "depth": 1'}, "'depth' is no field"),
        ("mxfp4", {"old": '"group_size": 32', "new": '"group_size": 16'}, "contradicts"),
        ("mxfp4", {"scales": np.full((4, 1), 255, np.uint8)}, "scales must be finite"),
        ("fp8_block", {"codes": np.full((4, 6), 255, np.uint8)}, "codes must be finite"),
        ("table", {"codes": np.full((4, 3), 255, np.uint8)}, "codes must be from 0 to 2"),
        ("offsets", {"permutation": np.zeros(6, np.int32)}, "each of 0 to 5 once"),
        ("nvfp4", {"global_scale": np.array(np.nan, np.float32)}, "global_scale must be finite"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage(name, change, message):
    with pytest.raises(ValueError, match=f"it is damaged: .*{message}"):
        restored(newer_layers(clq.reference)[name], **change)
