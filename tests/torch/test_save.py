"""Saving as a folder, in clquant's format and as compressed-tensors."""

import itertools
import json
import pathlib
import warnings

import clquant as clq
import numpy as np
import pytest
from clquant.checkpoints import read

from tests import test_docs
from tests.support import ROOT, assert_same
from tests.support.checkpoints import decoded

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
hf = pytest.importorskip("transformers", "5", reason="transformers 5 is not installed")
from clquant.torch import QuantizedLinear, load, quantize_model, save  # noqa: E402
from torch import nn  # noqa: E402

from tests.compatibility import torch_samples  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:quantize_model left", "error:load", "error:the values"
)
EXPORT = {"format": "compressed-tensors"}
TOKENS = torch.tensor([[1, 7, 3, 20]])
SIZES = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
E4M3, UP = "float8_e4m3fn", "model.layers.0.mlp.up_proj"


def llama(**more):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES | more)).eval()


def layers_of(model):
    named = model.named_modules(remove_duplicate=False)
    return {name: each for name, each in named if isinstance(each, QuantizedLinear)}


def follow(module, weight=None, **recipe):
    """The reference quantizes, which spares a program for each format."""
    if weight is None:
        weight = torch.randn(module.out_features, module.in_features).numpy()
    bias = None if module.bias is None else weight[:, 0]
    made = clq.reference.Linear(weight, bias, **recipe)
    module.layer = clq.Linear._of(made._recipe, made._on_host(), None, None)


def assert_same_state(loaded, model):
    state, expected = loaded.state_dict(), model.state_dict()
    assert (state.keys(), layers_of(loaded).keys()) == (expected.keys(), layers_of(model).keys())
    for name, each in expected.items():
        assert state[name].dtype == each.dtype
        assert torch.equal(state[name].cpu(), each.cpu())


def of_every_kind():
    parts = {"table": nn.Embedding(40, 32), "conv": nn.Conv1d(32, 32, 3, groups=2)}
    parts |= {"attention": nn.MultiheadAttention(32, 2), "norm": nn.BatchNorm1d(32)}
    parts |= {"head": nn.Linear(32, 40, bias=False), "last": nn.Linear(32, 8)}
    parts["head"].weight, parts["again"] = parts["table"].weight, parts["norm"]
    return nn.ModuleDict(parts).eval()


def test_every_kind_and_recipe_is_kept(device, tmp_path):
    model = quantize_model(of_every_kind(), kinds="all")
    recipe = {"rotation": "hadamard", "smoothing": np.arange(1.0, 33), "activation": "relu"}
    follow(model["last"], weights="mxfp4", inputs="mxfp4", accumulator="exact", **recipe)
    save(model.to(device), tmp_path / "new/folder")
    with torch.device("meta"):
        empty = of_every_kind()
    loaded = load(tmp_path / "new/folder", empty, device=device)
    assert_same_state(loaded, model)
    assert loaded["head"] is loaded["table"].table
    assert list(read(tmp_path / "new/folder")).count("head") == 1
    with pytest.raises(ValueError, match="leave out inputs"):
        read(tmp_path / "new/folder", inputs="float")["last"]


@pytest.mark.parametrize("format", ["clquant", "compressed-tensors"])
def test_a_model_that_is_one_layer(format, tmp_path):
    save(module := quantize_model(nn.Linear(32, 8)), tmp_path, format=format)
    assert_same_state(load(tmp_path, nn.Linear(32, 8)), module)


def tied_llama():
    return llama(tie_word_embeddings=True).to(torch.bfloat16)


def mixtral():
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES)).eval()


def bert():
    model = hf.BertForMaskedLM(hf.BertConfig(**SIZES, pad_token_id=0)).eval()
    model.cls.predictions.bias.data.normal_()
    return model


def gemma():
    """Its embedding has a buffer that is not saved."""
    return hf.Gemma3ForCausalLM(hf.Gemma3TextConfig(**SIZES, head_dim=16)).eval()


def gpt2():
    return hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES, n_positions=8)).eval()


def t5():
    """Its files hold one of three embeddings, which are all tied to its head."""
    sizes = {"vocab_size": 40, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1}
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, num_heads=2)).eval()


@pytest.mark.parametrize("kinds", [["linear"], "all"], ids=str)
@pytest.mark.parametrize("make", [tied_llama, mixtral, bert, gemma, gpt2, t5])
def test_both_ways_to_save_go_with_both_ways_to_load(make, kinds, tmp_path):
    model = quantize_model(make(), kinds=kinds)
    save(model, tmp_path / "a")
    model.save_pretrained(tmp_path / "b", max_shard_size="9KB")
    for loaded in (
        load(tmp_path / "a"),
        load(tmp_path / "b"),
        type(model).from_pretrained(tmp_path / "a"),
    ):
        assert_same_state(loaded, model)
        for name, each in model.named_buffers():
            assert "embed_scale" not in name or torch.equal(loaded.get_buffer(name), each)
        assert len(set(layers_of(loaded).values())) == len(set(layers_of(model).values()))


RECIPES = [
    {},
    {"per_tensor": True, "input_scale": 0.3},
    {"weights": "uint8", "symmetric": False, "inputs": clq.Format("int8", symmetric=False)},
    {"inputs": "float"},
    {"weights": "int4", "group_size": 16, "inputs": "float"},
    {"weights": "uint4", "group_size": 16, "symmetric": False},
    {"weights": "int4", "per_tensor": True, "symmetric": False, "inputs": "float"},
    {"weights": "int3", "symmetric": False, "inputs": "float"},
    {"weights": "uint2", "group_size": 32, "inputs": "float"},
    {"weights": clq.Format("int4", group_size=16, scale_dtype="bfloat16"), "inputs": E4M3},
    {"weights": clq.Format("int6", group_size=16, group_rows=8), "inputs": "float"},
    {"weights": E4M3, "inputs": E4M3},
    {"weights": E4M3, "inputs": "float"},
    {"weights": E4M3, "per_tensor": True, "inputs": E4M3, "input_scale": 0.01},
    {"weights": clq.Format("fp8_block", group_size=16, group_rows=24), "inputs": E4M3},
]
IN_BFLOAT16 = [  # which is all that compressed-tensors decodes these to
    {"weights": clq.Format("int4", group_size=16, scale_dtype="bfloat16"), "inputs": "float"},
    {"weights": "mxfp8", "inputs": "float"},
    {"weights": "mxfp6_e2m3", "inputs": "float"},
    {"weights": "mxfp4", "inputs": clq.Format("mxfp4", match="compressed-tensors")},
    {"weights": clq.Format("nvfp4", match="compressed-tensors"), "inputs": "float"},
    {"weights": "nvfp4", "inputs": "nvfp4", "input_scale": 0.25},
]


def weights_in_transformers(folder, **options):
    pytest.importorskip("compressed_tensors", "0.21", reason="compressed-tensors is not installed")
    model, report = hf.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    assert model(TOKENS).logits.isfinite().all()  # the first call decodes the weights
    return model.state_dict()


@pytest.mark.parametrize(
    ("recipes", "dtype"),
    [(RECIPES, torch.float32), (IN_BFLOAT16, torch.bfloat16)],
    ids=["32", "16"],
)
def test_transformers_reads_what_is_exported(recipes, dtype, tmp_path):
    model = llama(num_hidden_layers=len(recipes) // 7 + 1, mlp_bias=True).to(dtype)
    layers = layers_of(model := quantize_model(model, skip="*0.mlp.up_proj"))
    assert len(layers) >= len(recipes)
    for module, recipe in zip(layers.values(), itertools.cycle(recipes)):
        follow(module, **recipe)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "save")
        save(model, tmp_path, **EXPORT)
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert list(config["config_groups"].values())[-1]["targets"] == ["Linear"]
    theirs, ours = weights_in_transformers(tmp_path), layers_of(load(tmp_path))
    for name, each in model.state_dict().items():
        if name.endswith((".weight", ".bias")):
            assert torch.equal(theirs[name], each.to(dtype))
    for name, module in layers.items():
        layer, weight, again = module.layer, theirs[f"{name}.weight"], ours[name].layer
        assert torch.equal(torch.from_numpy(decoded(layer)).to(weight.dtype), weight), name
        if layer.weights == clq.Format("nvfp4"):  # whose global scales become their reciprocals
            assert_same((again.codes, again.scales), (layer.codes, layer.scales))
            assert (again.global_scale, again.input_scale) == (
                np.float32(1) / layer.global_scale,
                4,
            )
        else:
            assert_same(decoded(again), decoded(layer))
            assert (again.inputs, again.input_scale) == (layer.inputs, layer.input_scale)


def assert_same_weights(theirs, model):
    for name, module in layers_of(model).items():
        weight = theirs[f"{name}.weight"]
        assert torch.equal(torch.from_numpy(decoded(module.layer)).to(weight.dtype), weight), name


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
def test_scales_that_transformers_would_round_give_a_warning_whose_cure_works(tmp_path):
    model = quantize_model(llama().to(torch.bfloat16))
    with pytest.warns(UserWarning, match="round the float32 scales.*dequantize=True"):
        save(model, tmp_path, **EXPORT)
    assert_same_state(load(tmp_path), model)
    pytest.importorskip("compressed_tensors", "0.21", reason="compressed-tensors is not installed")
    cure = hf.CompressedTensorsConfig(dequantize=True)
    assert_same_weights(weights_in_transformers(tmp_path, quantization_config=cure), model)


@pytest.mark.filterwarnings("error:save")
def test_the_methods_choose_scales_that_transformers_keeps(tmp_path):
    options = {"method": "gptq", "per_layer": {"*.mlp": {"method": "awq", "fold_scales": True}}}
    model = quantize_model(llama().to(torch.bfloat16), calibration=[TOKENS], **options)
    save(model, tmp_path, **EXPORT)
    assert_same_weights(weights_in_transformers(tmp_path), model)


def with_nvfp4_up_to(amax):
    """Its blocks have nearly every scale, and each has every code."""
    model = quantize_model(llama().to(torch.bfloat16), skip=["*.self_attn", "lm_head"])
    codes = np.resize(clq.Format("nvfp4").element.values(), 16) / 6
    weight = np.float32(amax * np.geomspace(1e-4, 1, 128)[:, None] * codes)
    for module in layers_of(model).values():
        rows = weight.reshape(module.out_features, -1)
        follow(module, rows, weights="nvfp4", inputs="float")
    return model


@pytest.mark.filterwarnings("error:save")
def test_nvfp4_gets_a_divisor_that_keeps_its_weights_or_a_warning(tmp_path):
    save(model := with_nvfp4_up_to(217 / 128), tmp_path, **EXPORT)
    ours, again = model.model.layers[0].mlp.up_proj.layer, read(tmp_path)[UP]
    assert again.global_scale != np.float32(1) / ours.global_scale
    assert_same_weights(weights_in_transformers(tmp_path), model)
    with pytest.warns(UserWarning, match="reciprocal of NVFP4's global scale"):
        save(with_nvfp4_up_to(147 / 128), tmp_path, **EXPORT)


def test_a_tied_head_is_exported_untied(tmp_path):
    save(model := quantize_model(llama(tie_word_embeddings=True)), tmp_path, **EXPORT)
    assert model.config.tie_word_embeddings
    theirs = weights_in_transformers(tmp_path)
    assert_same(theirs["lm_head.weight"], decoded(model.lm_head.layer))
    assert_same(theirs["model.embed_tokens.weight"], model.model.embed_tokens.weight.detach())


def experts_with(make=mixtral, **options):
    return quantize_model(make(), kinds=["linear", "experts"], inputs="float", **options)


def qwen():
    sizes = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    return hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**SIZES, **sizes)).eval()


@pytest.mark.parametrize(("make", "weights"), [(mixtral, "int4"), (qwen, E4M3)])
def test_experts_are_exported_one_by_one(make, weights, tmp_path):
    model = experts_with(make)
    experts = model.model.layers[0].mlp.experts
    for module in experts._layers():
        follow(module, weights=weights, inputs="float")
    for folder in (tmp_path / "joined", tmp_path / "apart"):
        save(model, folder, **EXPORT)
        theirs = weights_in_transformers(folder)
        for stack in ("gate_up", "down"):
            expected = np.stack([decoded(each.layer) for each in getattr(experts, stack)])
            assert_same(theirs[f"model.layers.0.mlp.experts.{stack}_proj"], expected)
        model = load(folder)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    assert "model.layers.0.mlp.gate" in config["ignore"]


def test_experts_in_float_are_exported(tmp_path):
    save(model := quantize_model(mixtral()), tmp_path, **EXPORT)
    name = "model.layers.0.mlp.experts.gate_up_proj"
    assert torch.equal(weights_in_transformers(tmp_path)[name], model.get_parameter(name))


def test_an_export_names_a_module_as_the_files_do_too(tmp_path):
    model = hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**SIZES))
    head = next(k for k, v in model.named_modules() if v is model.get_output_embeddings())
    save(quantize_model(model, skip=head), tmp_path, **EXPORT)
    ignored = json.loads((tmp_path / "config.json").read_text())["quantization_config"]["ignore"]
    assert "embed_out.weight" in read(tmp_path).tensors
    assert set(ignored) == {head, "embed_out"}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"weights": "nf4"}, "weights of nf4"),
        ({"weights": "float8_e5m2"}, "weights of float8_e5m2"),
        ({"weights": "float4_e2m1fn"}, "must be MX or NVFP4"),
        ({"weights": clq.Format("uint4", offset="float")}, "float offsets"),
        ({"group_size": 5}, "short last group"),
        ({"inputs": "nvfp4"}, 'input_scale="minmax"'),
        ({"inputs": clq.Format("int8", rounding="floor")}, "rounding='floor'"),
        ({"smoothing": np.ones(32)}, "smoothing .*fold_scales=True"),
        ({"rotation": "hadamard"}, "rotation"),
        ({"activation": "relu"}, "activation"),
        ({"accumulator": clq.Accumulator(16)}, "accumulator"),
    ],
)
def test_a_recipe_that_cannot_be_exported_is_refused(recipe, message, tmp_path):
    model = quantize_model(nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 8)))
    follow(model[1], **recipe)
    with pytest.raises(ValueError, match=f'save: 1 needs .*{message}.*format="clquant"'):
        save(model, tmp_path / "new", **EXPORT)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: quantize_model(gpt2()), EXPORT, "Conv1D"),
        (lambda: quantize_model(mixtral(), kinds=["experts"]), EXPORT, "not in W8A8"),
        (lambda: experts_with(per_layer={"*.down.3": {"weights": "int4"}}), EXPORT, "different"),
        (lambda: quantize_model(llama(), kinds="all"), EXPORT, "of the kind 'embedding'"),
        (llama, {}, "no quantized layer"),
        (lambda: quantize_model(llama(), trainable=True), {}, "freeze first"),
        (lambda: quantize_model(llama()).to("meta"), {}, "no values for"),
        (lambda: quantize_model(llama()), {"format": "gguf"}, "format must be"),
    ],
)
def test_a_model_that_cannot_be_saved_is_refused(make, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        save(make(), tmp_path / "new", **options)
    assert not any(tmp_path.iterdir())


def contents(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.fixture
def occupied(tmp_path):
    llama().save_pretrained(tmp_path, max_shard_size="20KB")
    (tmp_path / "tokenizer.json").write_text("{}")
    return tmp_path


def test_a_save_replaces_the_model_that_was_there_and_nothing_else(occupied):
    save(model := quantize_model(llama()), occupied)
    names = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    assert sorted(each.name for each in occupied.iterdir()) == names
    save(torch.compile(load(occupied), backend="eager"), occupied, **EXPORT)
    assert_same_state(load(occupied), model)


def test_a_model_with_compiled_parts(tmp_path):
    model = quantize_model(llama())
    compiled = model.model.layers[0] = torch.compile(model.model.layers[0], backend="eager")
    save(model, tmp_path)
    assert model.model.layers[0] is compiled
    model.model.layers[0] = compiled._orig_mod
    assert_same_state(load(tmp_path), model)


def test_a_process_that_writes_nothing_removes_nothing(occupied):
    before, model = contents(occupied), quantize_model(llama())
    model.save_pretrained = lambda *args, **kwargs: None  # as on every rank but the first
    save(model, occupied)
    assert contents(occupied) == before


@pytest.mark.parametrize("folder", [".", "new/folder"])
def test_a_full_disk_leaves_the_folder_as_it_was(folder, occupied):
    resource = pytest.importorskip("resource", reason="it needs POSIX's limits")
    before, model = contents(occupied), quantize_model(llama())
    _ = model.state_dict()  # which builds the programs that a save needs
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save(model, occupied / folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(occupied) == before


def test_an_interrupt_at_any_rename_leaves_the_folder_as_it_was(occupied, monkeypatch):
    before, model, rename = contents(occupied), quantize_model(llama()), pathlib.Path.rename
    old = len(before) - 1
    for step in range(old + 3):
        calls = iter(range(-step, 99))

        def interrupted(source, target, calls=calls):
            rename(source, target)
            if next(calls) == 0:
                raise KeyboardInterrupt

        monkeypatch.setattr(pathlib.Path, "rename", interrupted)
        with pytest.raises(KeyboardInterrupt):
            save(model, occupied)
        assert contents(occupied) == before


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/stored/*/folder")))
def test_a_folder_that_a_release_saved(folder):
    model = load(folder, torch_samples.float_model(offset=1))
    expected = json.loads((folder.parent / "model_output.json").read_text())
    assert model(torch_samples.X).tolist() == expected


def test_the_page_runs():
    test_docs.test_pages("docs/guides/checkpoints.md")
