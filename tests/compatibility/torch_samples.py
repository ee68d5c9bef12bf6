"""A small quantized torch model whose weights depend on no random generator."""

import torch
from clquant.torch import quantize_model
from torch import nn

X = torch.arange(24.0).reshape(3, 8) * 7 % 11 - 5


def float_model(offset=0):
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 4, bias=False), nn.PReLU(4))
    with torch.no_grad():
        for each in model.parameters():
            ramp = torch.arange(each.numel()).reshape(each.shape) + offset
            each.copy_((ramp * 13 % 17 - 8) / 16)
    return model.eval()


def quantized_model(offset=0):
    options = {"2": {"weights": "int4", "group_size": 2}}
    return quantize_model(float_model(offset), per_layer=options)
