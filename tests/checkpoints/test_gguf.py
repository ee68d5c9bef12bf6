"""GGUF's block types against the gguf package's own decoding."""

import numpy as np
import pytest
from clquant.checkpoints import read
from clquant.checkpoints._gguf_blocks import BLOCK_TYPES

from tests.support import BFLOAT16, assert_same
from tests.support.checkpoints import decoded, write_gguf

gguf = pytest.importorskip("gguf", reason="gguf is not installed")


@np.errstate(all="ignore")
def dequantized(data, kind):
    if kind == "Q1_0":  # which the package lacks
        signs = np.unpackbits(data[:, 2:], axis=1, bitorder="little")
        return np.float32(data[:, :2].copy().view("f2")) * np.where(signs, *np.float32([1, -1]))
    return gguf.dequantize(data, gguf.GGMLQuantizationType[kind])


def random_blocks(random, kind, rows=6):
    """Any bytes that decode to finite values, with two blocks to a row."""
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1]
    data = random.integers(256, size=(8 * rows, size), dtype=np.uint8)
    data = data[np.isfinite(dequantized(data, kind)).all(1)][: 2 * rows]
    return data.reshape(rows, -1), dequantized(data, kind).reshape(rows, -1)


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_a_block_type(kind, random, tmp_path):
    data, weight = random_blocks(random, kind)
    path = write_gguf(tmp_path / "a.gguf", "other", {"blk.0.attn_q.weight": (data, kind)}, {})
    # Adding 0 makes -0 the 0 that the package has for it.
    assert_same(decoded(read(path)["blk.0.attn_q"]) + 0, weight + 0)


def test_every_type_that_a_file_can_hold_is_read():
    kinds = {each.name for each, (size, _) in gguf.GGML_QUANT_SIZES.items() if size > 1}
    assert kinds - {"Q8_1", "Q8_K"} == set(BLOCK_TYPES)  # llama.cpp has those two for inputs


@pytest.fixture
def split(random, tmp_path):
    data, weight = random_blocks(random, "Q4_0", 8)
    tensors = {"blk.0.attn_k.weight": (data, "Q4_0"), "blk.0.attn_k.bias": np.float32(range(8))}
    tensors["output_norm.weight"] = np.ones(4, BFLOAT16).view(np.uint8), "BF16"
    tensors["blk.0.ffn_down_exps.weight"] = data.reshape(2, 4, -1), "Q4_0"
    metadata = {"attention.head_count": 4, "attention.head_count_kv": 2}
    write_gguf(tmp_path / "a.gguf", "llama", tensors, metadata, split_max_tensors=2)
    return sorted(tmp_path.iterdir()), weight


@pytest.mark.parametrize("shard", [0, 1])
def test_a_split_llama_has_the_names_and_rows_of_transformers(shard, split):
    paths, weight = split
    checkpoint = read(paths[shard])
    keys, order = checkpoint["model.layers.0.self_attn.k_proj"], [0, 2, 1, 3, 4, 6, 5, 7]
    assert_same((decoded(keys), keys.bias), (weight[order], np.float32(order)))
    assert_same(decoded(checkpoint["model.layers.0.block_sparse_moe.experts.1.w2"]), weight[4:])
    assert_same(checkpoint.tensors["model.norm.weight"], np.ones(4, BFLOAT16))


@pytest.mark.parametrize("kept", [0, 3, 30, 150, -40])
def test_a_cut_shard_is_named(kept, split):
    first, second = split[0]
    second.write_bytes(second.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"{second.name} is cut or damaged"):
        read(first)
    second.unlink()
    with pytest.raises(FileNotFoundError, match=f"{second.name} is missing"):
        read(first)


def test_shards_under_each_others_names_are_refused(split):
    first, second = split[0]
    second.write_bytes(first.read_bytes())
    with pytest.raises(ValueError, match=f"{second.name} holds another shard"):
        read(first)


@pytest.fixture
def whole(random, tmp_path):
    data, weight = random_blocks(random, "Q4_0")
    tensors = {"first.weight": (data[::-1].copy(), "Q4_0"), "second.weight": (data, "Q4_0")}
    metadata = {"words": ["a", "bc"], "kinds": [1, 2, 3]}
    path = write_gguf(tmp_path / "a.gguf", "other", tensors, metadata)
    assert_same(decoded(read(path)["second"]), weight)
    return path


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [("words", 8, 1 << 40), ("kinds", 8, 1 << 40), ("second.weight", 24, 32)],
    ids=["strings", "numbers", "offset"],
)
def test_a_damaged_length_or_place_is_refused(name, place, value, whole):
    data = bytearray(whole.read_bytes())
    at = data.index(name.encode()) + len(name) + place
    data[at : at + 8] = value.to_bytes(8, "little")
    whole.write_bytes(data)
    with pytest.raises(ValueError, match="is cut or damaged"):
        read(whole)


def test_a_file_that_is_cut_while_it_is_open(whole):
    checkpoint = read(whole)
    whole.write_bytes(b"")
    with pytest.raises(ValueError, match="has changed since it was opened"):
        checkpoint["second"]


def test_a_big_endian_file_is_named(tmp_path):
    path = write_gguf(tmp_path / "a.gguf", "other", {}, {}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(ValueError, match="is big-endian"):
        read(path)


def test_a_type_that_is_not_read_is_named(tmp_path):
    tensors = {"output.weight": (np.zeros((1, 40), np.uint8), "Q8_1")}
    with pytest.raises(ValueError, match=r"output\.weight has the type Q8_1"):
        read(write_gguf(tmp_path / "a.gguf", "llama", tensors, {}))
