"""Quantized models in transformers and PEFT. All are tiny, with random weights."""

import json
import warnings

import pytest

from tests.support import assert_same, run_python

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
hf = pytest.importorskip("transformers", "5", reason="transformers 5 is not installed")
from clquant.torch import QuantizedLinear, quantize_model  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

TOKENS = torch.tensor([[1, 7, 3, 20]])
SIZES = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}


def gpt2():
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES, n_positions=8)).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros, which would check nothing
            parameter.data.normal_(std=0.02)
    return model


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)).eval()


def bert():
    """Its head has a tied bias too."""
    model = hf.BertForMaskedLM(hf.BertConfig(**SIZES)).eval()
    model.cls.predictions.bias.data.normal_()
    return model


def mixtral():
    """Its modules have other names in its files."""
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, num_key_value_heads=2)).eval()


def logits(model):
    with torch.no_grad():
        return model(TOKENS)[0].float()


def quantized_names(model):
    named = model.named_modules(remove_duplicate=False)
    return [name for name, each in named if isinstance(each, QuantizedLinear)]


def assert_loads_the_same(model, folder):
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert quantized_names(loaded) == quantized_names(model) != []
    assert_same(logits(loaded), logits(model))
    return loaded


@pytest.mark.filterwarnings("ignore:quantize_model left")
@pytest.mark.parametrize("size", ["1GB", "1KB"])
@pytest.mark.parametrize("make", [gpt2, llama, bert, mixtral])
def test_saving_over_the_source_and_loading(make, size, tmp_path):
    original = make()
    original.save_pretrained(tmp_path)
    source = type(original).from_pretrained(tmp_path)
    model = quantize_model(source)
    for _ in range(2):
        model.save_pretrained(tmp_path, max_shard_size=size)
        model = assert_loads_the_same(model, tmp_path)
    assert (tmp_path / "model.safetensors").exists() == (size == "1GB")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_recipes_and_types_survive(dtype, tmp_path):
    per_layer = {
        "*.mlp": {"weights": "uint4", "group_size": 5, "symmetric": False},
        "*.c_attn": {"smoothing_alpha": 0.5, "input_scale": "minmax"},
        "lm_head": {"weights": "nvfp4", "inputs": "nvfp4", "input_scale": "minmax"},
    }
    model = quantize_model(gpt2(), calibration=[TOKENS], per_layer=per_layer, skip="*.attn.c_proj")
    model.to(dtype).save_pretrained(tmp_path)
    loaded = assert_loads_the_same(model, tmp_path)
    state = loaded.state_dict()
    for name, tensor in model.state_dict().items():
        assert_same(state[name], tensor)
    assert loaded.lm_head.weight.dtype == loaded.transformer.h[0].mlp.c_fc.bias.dtype == dtype
    assert_same(logits(loaded.float()), logits(model.float()))


@pytest.mark.parametrize("skip", [[], ["lm_head"]])
def test_a_tied_head(skip, tmp_path):
    model = quantize_model(gpt2(), skip=skip, inplace=True)
    before = logits(model)
    model.tie_weights()
    model.save_pretrained(tmp_path)
    loaded = assert_loads_the_same(model, tmp_path)
    loaded.tie_weights()
    assert_same(logits(loaded), before)
    assert (loaded.lm_head.weight is loaded.transformer.wte.weight) == bool(skip)


def test_a_part_that_was_quantized_alone_or_is_shared(tmp_path):
    model = llama()
    attention = model.model.layers[0].self_attn
    attention.v_proj = attention.k_proj
    quantize_model(attention, inplace=True)
    model.save_pretrained(tmp_path)
    assert_loads_the_same(model, tmp_path)
    assert not hasattr(model.config, "quantization_config")


def test_a_class_with_or_without_the_head(tmp_path):
    model = quantize_model(gpt2())
    model.save_pretrained(tmp_path / "whole")
    model.transformer.save_pretrained(tmp_path / "bare")
    for loaded in (
        hf.AutoModel.from_pretrained(tmp_path / "whole"),
        hf.AutoModelForCausalLM.from_pretrained(tmp_path / "bare").transformer,
    ):
        assert_same(logits(loaded), logits(model.transformer))


@pytest.mark.parametrize("name", ["codes", "bias", "recipe"])
def test_a_file_that_lacks_a_tensor_is_an_error(name, tmp_path):
    quantize_model(gpt2()).save_pretrained(tmp_path)
    tensors = load_file(path := tmp_path / "model.safetensors")
    del tensors[f"transformer.h.0.mlp.c_fc.{name}"]
    save_file({key: each.clone() for key, each in tensors.items()}, path, {"format": "pt"})
    with pytest.raises(ValueError, match=f"c_fc lacks {name}"):
        hf.GPT2LMHeadModel.from_pretrained(tmp_path)


def test_a_newer_config_is_an_error(tmp_path):
    quantize_model(gpt2()).save_pretrained(tmp_path)
    config = json.loads((path := tmp_path / "config.json").read_text())
    config["quantization_config"]["version"] += 1
    path.write_text(json.dumps(config))
    with pytest.raises(ValueError, match="upgrade clquant"):
        hf.GPT2LMHeadModel.from_pretrained(tmp_path)


IN_EITHER_ORDER = """
import json, os, sys, torch._dynamo, torch.distributed.tensor  # both orders share these
folder, tokens = sys.argv[1], json.loads(sys.argv[2])
if os.fork() == 0:
    import clquant.torch
    assert "transformers" not in sys.modules
    from transformers import GPT2LMHeadModel
else:
    assert os.wait()[1] == 0
    from transformers import GPT2LMHeadModel
    try:
        GPT2LMHeadModel.from_pretrained(folder)
    except RuntimeError:
        import clquant.torch
    else:
        sys.exit("it loaded without clquant")
print(GPT2LMHeadModel.from_pretrained(folder)(torch.tensor(tokens)).logits.tolist())
"""


def test_a_new_process_needs_the_import_in_either_order(tmp_path):
    model = quantize_model(gpt2())
    model.save_pretrained(tmp_path)
    lines = run_python(IN_EITHER_ORDER, tmp_path, TOKENS.tolist()).splitlines()
    assert list(map(json.loads, lines)) == [logits(model).tolist()] * 2


def test_the_memory_footprint_counts_the_quantized_layers():
    model = llama()
    linear = [each for each in model.modules() if isinstance(each, torch.nn.Linear)]
    floats = model.get_memory_footprint() - sum(each.weight.nbytes for each in linear)
    codes_and_scales = sum(each.weight.numel() + 4 * each.out_features for each in linear)
    recipes = quantize_model(model).get_memory_footprint() - floats - codes_and_scales
    assert 0 < recipes < 300 * len(linear)


def test_stacked_experts_are_named():
    with pytest.warns(UserWarning, match=r"layers\.0\.mlp\.experts \(MixtralExperts.* 15% of"):
        quantize_model(mixtral())


def with_adapter(model, target="q_proj", **options):
    peft = pytest.importorskip("peft", reason="peft is not installed")
    config = peft.LoraConfig(r=2, target_modules=[target], init_lora_weights=False, **options)
    return peft, peft.get_peft_model(model, config).eval()


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("options", [{"modules_to_save": ["o_proj"]}, {"target": "lm_head"}])
def test_an_adapter_stays_in_float_and_is_saved_whole(options, tmp_path):
    llama().save_pretrained(base := tmp_path / "base")
    peft, model = with_adapter(hf.AutoModelForCausalLM.from_pretrained(base), **options)
    model.save_pretrained(folder := tmp_path / "adapter")
    expected = load_file(folder / "adapter_model.safetensors")
    with warnings.catch_warnings(record=True) as caught:
        quantized = quantize_model(model)
    quantized.save_pretrained(folder)
    saved = load_file(folder / "adapter_model.safetensors")
    assert saved.keys() == expected.keys()
    assert "lora_A.default (it is part of an adapter)" in str(caught[0].message)
    loaded = peft.PeftModel.from_pretrained(hf.AutoModelForCausalLM.from_pretrained(base), folder)
    with pytest.warns(UserWarning, match="adapter"):
        assert_same(logits(quantize_model(loaded)), logits(quantized))


@pytest.mark.filterwarnings("ignore:quantize_model left", "ignore:the values of")
@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_an_adapter_raises(safe_merge):
    quantized = quantize_model(with_adapter(llama())[1])
    before = logits(quantized)
    with pytest.raises(RuntimeError, match="merge its adapter"):
        quantized.merge_and_unload(safe_merge=safe_merge)
    assert_same(logits(quantized), before)
