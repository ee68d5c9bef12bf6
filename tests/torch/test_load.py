"""Other tools' checkpoints as models. All are tiny, with random weights."""

import copy
import json
import re

import numpy as np
import pytest

from tests.support import assert_same
from tests.support.checkpoints import decoded, gptq, gptq_settings, named, write, write_gguf

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
hf = pytest.importorskip("transformers", "5", reason="transformers 5 is not installed")
from clquant.torch import QuantizedLinear, load, save  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:load")
TOKENS = torch.tensor([[1, 7, 3, 20]])
SIZES = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
EXPERTS = {"num_local_experts": 11, "num_experts_per_tok": 2}
UP = "model.layers.0.mlp.up_proj"


def llama(**more):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **more)).eval()


def mixtral():
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, **EXPERTS)).eval()


class Published:
    """A model's files, with GPTQ's tensors for the layers that a pattern finds."""

    def __init__(self, model, pattern, folder, random):
        model.save_pretrained(folder)
        self.folder, self.kind = folder, type(model)
        self.config = json.loads((folder / "config.json").read_text())
        self.floats = {k: v.copy() for k, v in load_file(folder / "model.safetensors").items()}
        self.tensors = dict(self.floats)
        for key in [key for key in self.floats if re.search(rf"({pattern})\.weight", key)]:
            codes, self.floats[key] = gptq(random, self.tensors.pop(key).shape, is_ordered=True)
            self.tensors |= named(key.removesuffix(".weight"), codes)

    def written(self):
        return write(self.folder, self.tensors, gptq_settings(), **self.config)

    def in_float(self):
        """What transformers makes of the weights that the codes stand for."""
        return self.kind.from_pretrained(write(self.folder, self.floats, None, **self.config))


def assert_like(model, floats, device="cpu"):
    """The float model stands in for each layer's product, so the logits have its bits."""
    layers = [each for each in model.modules() if isinstance(each, QuantizedLinear)]
    assert layers
    twin = copy.deepcopy(model).cpu()
    for module in (each for each in twin.modules() if isinstance(each, QuantizedLinear)):
        weight, bias = torch.from_numpy(decoded(module.layer)), module.bias
        module.forward = lambda x, w=weight, b=bias: torch.nn.functional.linear(x, w, b)
    with torch.no_grad():
        torch.testing.assert_close(twin(TOKENS)[0], floats(TOKENS)[0])
    assert {each.device.type for each in model.parameters()} == {torch.device(device).type}


@pytest.fixture
def published(random, tmp_path):
    return Published(
        llama(attention_bias=True, tie_word_embeddings=True), "_proj", tmp_path, random
    )


def test_transformers_builds_the_model(published, device):
    hf.GenerationConfig(max_new_tokens=3).save_pretrained(published.folder)
    model, floats = load(published.written(), device=device), published.in_float()
    assert_like(model, floats, device)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert (type(model), model.training) == (hf.LlamaForCausalLM, False)
    assert not hasattr(model.config, "quantization_config")
    assert (
        model.generate(TOKENS.to(device)).tolist()
        == floats.generate(TOKENS, max_new_tokens=3).tolist()
    )


def test_no_float_weight_is_ever_made(published):
    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        sizes = ()

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.is_floating_point() and not result.is_meta:
                self.sizes += (result.untyped_storage().nbytes(),)
            return result

    with Watch() as watch:
        model = load(published.written())
    assert max(watch.sizes) == model.lm_head.weight.nbytes < 4 * 32 * 64


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_a_model_that_is_given(place, published):
    with torch.device(place):
        model = hf.LlamaForCausalLM(hf.AutoConfig.from_pretrained(published.written())).eval()
    assert load(published.folder, model) is model
    assert_like(model, published.in_float())
    with pytest.raises(ValueError, match="q_proj is quantized already"):
        load(published.written(), model)


def test_hooks_are_not_dropped(published):
    model = llama(attention_bias=True)
    model.get_submodule(UP).register_forward_hook(print)
    with pytest.raises(ValueError, match=f"{UP} has hooks"):
        load(published.written(), model)


@pytest.mark.parametrize(
    ("key", "value"), [("hidden_act", "x"), ("num_key_value_heads", 0), ("vocab_size", "40")]
)
def test_a_config_that_transformers_cannot_follow(key, value, published):
    published.config[key] = value
    with pytest.raises(ValueError, match="transformers cannot build its model from its config"):
        load(published.written())


def test_a_tied_embedding_that_is_left_out_does_not_take_the_heads_codes(random, tmp_path):
    model = torch.nn.ModuleDict({name: torch.nn.Embedding(16, 32) for name in ("shared", "own")})
    model["head"] = torch.nn.Linear(32, 16, bias=False)
    model["own"].weight = model["head"].weight = model["shared"].weight
    floats, (codes, weight) = np.ones((16, 32), np.float32), gptq(random, (16, 32))
    write(tmp_path, {"shared.weight": floats, **named("head", codes)}, gptq_settings())
    load(tmp_path, model)
    assert model["own"].weight is model["shared"].weight
    assert_same((model["own"].weight.detach(), decoded(model["head"].layer)), (floats, weight))


def test_a_type_and_a_class_without_the_head(published):
    published.config["architectures"] = ["LlamaModel"]
    published.tensors["model.extra.weight"] = np.ones(2, np.float32)
    with pytest.warns(UserWarning, match=r"no place for model\.extra\.weight of"):
        model = load(published.written(), dtype=torch.bfloat16, inputs="int8")
    up = model.layers[0].mlp.up_proj
    assert (up.weight.dtype, model.norm.weight.dtype) == (torch.bfloat16,) * 2
    assert (up.layer.inputs, model.rotary_emb.inv_freq.dtype) == ("int8", torch.float32)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_that_was_saved_too(factor, published):
    head = published.tensors["lm_head.weight"] = (
        factor * published.tensors["model.embed_tokens.weight"]
    )
    model = load(published.written())
    assert_same(model.lm_head.weight.detach(), head)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (factor == 1)


def test_a_bias_of_zeros_that_the_model_lacks_is_dropped(published):
    published.tensors[f"{UP}.bias"] = np.zeros(64, np.float16)
    model = load(published.written())
    assert model.get_submodule(UP).bias is None
    assert_like(model, published.in_float())


@pytest.mark.parametrize("pattern", [r"\.w\d", r"\.[1-9]\.w[23]"], ids=["all", "some"])
def test_experts_that_are_saved_apart(pattern, random, tmp_path):
    published = Published(mixtral(), pattern, tmp_path / "gptq", random)
    model = load(published.written())
    assert isinstance(model.model.layers[0].mlp.experts.up[3], QuantizedLinear)
    assert_like(model, published.in_float())
    save(model, tmp_path / "own")
    assert_like(load(tmp_path / "own"), published.in_float())
    assert_like(type(model).from_pretrained(tmp_path / "own"), published.in_float())


def test_experts_under_the_names_that_llm_compressor_gives(random, tmp_path):
    published = Published(mixtral(), r"\.w\d", tmp_path, random)
    for old, new in {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}.items():
        published.tensors = {k.replace(old, new): v for k, v in published.tensors.items()}
    assert_like(load(published.written()), published.in_float())


def test_a_buffer_with_no_values_is_named(published):
    model = llama(attention_bias=True, tie_word_embeddings=True)
    model.model.rotary_emb.to("meta")
    with pytest.raises(ValueError, match=r"no values for model\.rotary_emb\."):
        load(published.written(), model)


def test_a_module_with_no_quantized_form_runs_in_float_with_a_warning(random, tmp_path):
    model = hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, num_local_experts=8))
    published = Published(model, r"q_proj|\.gate", tmp_path, random)
    with pytest.warns(UserWarning, match=r"block_sparse_moe\.gate of .* run in float"):
        assert_like(load(published.written()), published.in_float())


def test_stacked_codes_are_not_taken_for_floats(random, tmp_path):
    published = Published(mixtral(), "q_proj", tmp_path, random)
    published.tensors = without("model.layers.0.block_sparse_moe.experts")(published.tensors, None)
    published.tensors["model.layers.0.mlp.experts.down_proj"] = np.ones(
        (11, 32, 64), "float8_e4m3fn"
    )
    with pytest.raises(ValueError, match=r"experts\.down_proj holds codes of torch\.float8"):
        load(published.written())


def without(prefix):
    return lambda tensors, _: {k: v for k, v in tensors.items() if not k.startswith(prefix)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("model.norm"), r"it lacks model\.norm\.weight"),
        (without(UP), rf"it lacks {UP}\.weight"),
        (without(f"{UP}.scales"), f"{UP}: the tensor scales is missing"),
        (without("model.layers.0.self_attn.v_proj.bias"), r"it lacks .*v_proj\.bias"),
        (lambda t, _: t | {f"{UP}.bias": np.ones(64, "f2")}, "bias, which the model lacks"),
        (lambda t, _: t | {"model.norm.weight": np.ones(31, "f2")}, r"norm.weight has shape \[31"),
        (lambda t, r: t | named(UP, gptq(r, (32, 64))[0]), rf"{UP}.weight has shape \[32, 64\]"),
    ],
)
def test_a_wrong_tensor_is_named_and_the_model_stays(change, message, published, random):
    published.tensors = change(published.tensors, random)
    model = llama(attention_bias=True, tie_word_embeddings=True)
    before = dict(model.named_modules()), dict(model.named_parameters())
    with pytest.raises(ValueError, match=message):
        load(published.written(), model)
    assert dict(model.named_modules()) == before[0]
    assert all(each is before[1][name] for name, each in model.named_parameters())


def test_code_that_a_config_names_does_not_run(published):
    (published.folder / "own.py").write_text("raise SystemExit('it ran')")
    published.config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    published.config["attn_implementation"] = "own"
    assert load(published.written()).config._attn_implementation == "sdpa"
    for key, value in (("architectures", ["Model"]), ("model_type", "own")):
        published.config[key] = value
        with pytest.raises(ValueError, match="pass it as model"):
            load(published.written())


LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 3.0,
    "original_max_position_embeddings": 3333,
}
QWEN_EXPERTS = {"moe_intermediate_size": 32, "norm_topk_prob": True, **EXPERTS}


def gguf_of(model, architecture, path):
    """As llama.cpp's converter writes it, in Q8_0. The model gets the weights that are left."""
    gguf = pytest.importorskip("gguf", reason="gguf is not installed")
    config, kind = model.config, gguf.GGMLQuantizationType.Q8_0
    number = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names, tensors = gguf.get_tensor_name_map(number, 1), {}
    for key, parameter in model.named_parameters():
        values = parameter.data.normal_(std=0.2).numpy()
        parts = {names.get_name(key, try_suffixes=(".weight", ".bias")): values}
        if ".experts." in key:
            stacks = key.rpartition(".")[2].split("_")[:-1]
            halves = zip(stacks, np.split(values, len(stacks), 1), strict=True)
            parts = {f"blk.0.ffn_{stack}_exps.weight": each for stack, each in halves}
        for name, part in parts.items():
            data = part
            if is_quantized := part.ndim > 1 and "gate_inp" not in name:
                data = gguf.quantize(np.array(part), kind)
                part[...] = gguf.dequantize(data, kind)
            if architecture == "llama" and (heads := {"q": 4, "k": 2}.get(name[11:-7])):
                data = data.reshape(heads, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
            tensors[name] = (data, "Q8_0") if is_quantized else data
    base, head_size = config.rope_parameters["rope_theta"], getattr(config, "head_dim", 8) or 8
    if config.rope_parameters["rope_type"] == "llama3":
        plain = base ** -(np.arange(0, head_size, 2) / head_size)
        tensors["rope_freqs.weight"] = np.float32(plain / model.model.rotary_emb.inv_freq.numpy())
    metadata = {"embedding_length": 32, "feed_forward_length": 64, "block_count": 1}
    metadata |= {"attention.head_count": 4, "attention.head_count_kv": 2, "context_length": 9999}
    metadata |= {"attention.layer_norm_rms_epsilon": config.rms_norm_eps, "rope.freq_base": base}
    metadata["attention.key_length"] = head_size
    if config.rope_parameters["rope_type"] == "yarn":
        metadata |= named(
            "rope.scaling", {"type": "yarn", "factor": 3.0, "original_context_length": 3333}
        )
    if any(".experts." in key for key in model.state_dict()):
        metadata |= {"expert_count": 11, "expert_used_count": 2, "expert_feed_forward_length": 32}
    return write_gguf(path, architecture, tensors, metadata)


@pytest.mark.parametrize(
    ("architecture", "model_type", "more"),
    [
        ("llama", "llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3}),
        ("llama", "mixtral", EXPERTS),
        ("qwen2", "qwen2", {"rope_parameters": YARN, "max_position_embeddings": 9999}),
        ("qwen3", "qwen3", {"head_dim": 16}),
        ("qwen3moe", "qwen3_moe", QWEN_EXPERTS),
    ],
)
def test_gguf(architecture, model_type, more, tmp_path):
    config = hf.AutoConfig.for_model(model_type, **SIZES, **more)
    floats = hf.AutoModelForCausalLM.from_config(config).eval()
    model = load(gguf_of(floats, architecture, tmp_path / "model.gguf"))
    assert type(model) is type(floats)
    assert (model.lm_head is model.model.embed_tokens.table) == config.tie_word_embeddings
    assert_like(model, floats)


@pytest.mark.parametrize("key", ["block_count", "attention.key_length", "expert_count"])
def test_a_damaged_size_in_gguf_is_refused_before_it_is_built(key, tmp_path):
    path = gguf_of(mixtral(), "llama", tmp_path / "model.gguf")
    data = bytearray(path.read_bytes())
    data[data.index(key.encode()) + len(key) + 7] = 64  # the top byte of its value
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"its metadata gives \d{10} "):
        load(path)


def test_gguf_with_a_tensor_that_its_architecture_lacks_is_refused(tmp_path):
    """Without its head, the model would pass for one with a tied head."""
    path = gguf_of(llama(), "llama", tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes().replace(b"\0output.weight", b"\0outpux.weight"))
    with pytest.raises(ValueError, match="has outpux, which its architecture has no place for"):
        load(path)


def test_gguf_of_another_architecture_is_refused(tmp_path):
    tensors = {"token_embd.weight": (np.zeros((2, 34), np.uint8), "Q8_0")}
    path = write_gguf(tmp_path / "model.gguf", "mamba", tensors, {})
    with pytest.raises(ValueError, match="architecture is 'mamba', and clquant reads only"):
        load(path)
