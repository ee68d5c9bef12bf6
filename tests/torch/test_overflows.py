"""Accumulators on a model, and the table of their overflows."""

import clquant as clq
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import layer_overflows, quantize_model  # noqa: E402
from torch import nn  # noqa: E402

NARROW = clq.Accumulator(16, "saturate")


@pytest.fixture
def model(device):
    return nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 5)).to(device)


@pytest.mark.parametrize("trainable", [False, True])
def test_each_layer_has_the_counts_of_its_own_input(model, device, trainable):
    batches = [torch.eye(40, device=device)[:3], torch.randn(3, 40, device=device)]
    quantized = quantize_model(model, accumulator=NARROW, trainable=trainable)
    table, x = layer_overflows(quantized, iter(batches)), torch.cat(batches).cpu().numpy()
    for row, module in zip(table.values(), model, strict=True):
        floats = [each.detach().cpu() for each in (module.weight, module.bias)]
        layer, needed, less = (
            clq.reference.Linear(*floats, accumulator=clq.Accumulator(bits, "saturate"))
            for bits in (16, row.needed_bits, row.needed_bits - 1)
        )
        counts = layer.count_overflows(x)
        assert (row.bits, row.safe_bits) == (16, layer.accumulator_bits().max())
        assert (row.overflows, row.overflowed) == (counts.sum(), np.mean(counts > 0))
        assert needed.count_overflows(x).sum() == 0 < less.count_overflows(x).sum()
        x = layer(x)
    assert table["0"].overflows > 0
    assert np.array_equal(quantized(torch.cat(batches)).detach().cpu(), x)


def test_needed_widths_give_the_exact_models_bits(model, device):
    x, options = torch.randn(3, 40, device=device), {"weights": "uint4", "group_size": 16}
    exact = quantize_model(model, **options)
    table = layer_overflows(exact, [x])
    assert [(each.bits, each.overflows) for each in table.values()] == [(None, 0)] * 2
    for spare in (0, -1):
        own = {k: {"accumulator": clq.Accumulator(v.needed_bits + spare)} for k, v in table.items()}
        narrow = quantize_model(model, per_layer=own, **options)
        assert (layer_overflows(narrow, [x])["0"].overflows > 0) == bool(spare)
        assert spare or torch.equal(narrow(x), exact(x))


def test_blocks_that_saturate_are_counted_in_a_wide_register(model, device):
    blocks = clq.Accumulator(31, "saturate", block=2, block_bits=12)
    quantized, x = quantize_model(model, accumulator=blocks), torch.randn(3, 40, device=device)
    expected = quantized[0].layer.count_overflows(x.cpu()).sum()
    assert layer_overflows(quantized, [x])["0"].overflows == expected > 0


@pytest.mark.parametrize("inputs", ["float", "int16"])
def test_the_table_says_what_it_lacks(model, inputs):
    pytest.importorskip("tabulate")
    table = layer_overflows(quantize_model(model, per_layer={"1": {"inputs": inputs}}))
    *_, row, _, caption = str(table.sorted("overflows")).splitlines()
    assert row.split() == ["0", str(table["0"].safe_bits)]
    assert caption == "Layers left out, as they sum floats or take int16: 1"
    with pytest.raises(ValueError, match="no layer of the model sums integers"):
        layer_overflows(model)
