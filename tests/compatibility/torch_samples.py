"""A small quantized torch model whose weights depend on no random generator."""

import torch
from clquant.torch import quantize_model
from torch import nn

X = torch.arange(24.0).reshape(3, 8) * 7 % 11 - 5


def float_model(offset=0):
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4, bias=False), nn.PReLU(4))
    return _filled(model, offset)


def _filled(model, offset):
    with torch.no_grad():
        for each in model.parameters():
            ramp = torch.arange(each.numel()).reshape(each.shape) + offset
            each.copy_((ramp * 13 % 17 - 8) / 16)
    return model.eval()


def quantized_model(offset=0):
    options = {"2": {"weights": "int4", "group_size": 2}}
    return quantize_model(float_model(offset), per_layer=options)


def model_of_kinds(offset=0):
    convs = nn.Conv1d(32, 2, 2, groups=2), nn.Conv1d(2, 2, 1, groups=2)
    model = nn.ModuleList([nn.Embedding(3, 32), *convs, nn.MultiheadAttention(8, 2)])
    return quantize_model(_filled(model, offset), kinds="all", per_layer={"2": {"inputs": "float"}})


def exact_outputs(kinds):
    """Those that no float sum of torch's takes part in."""
    embedding, grouped, depthwise, attention = kinds
    rows = embedding(torch.tensor([2, 0]))
    return [
        each.tolist() for each in (grouped(rows.T), depthwise.filters.codes, attention.v_proj(X))
    ]
