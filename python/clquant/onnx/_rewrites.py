"""ONNX Runtime's rewrites ahead of fusion, as far as they change bits or what fuses.

A session repeats its rewrites until none applies. Their order in its first round shows in the bits.
"""

from __future__ import annotations

import numpy as np

from clquant.onnx import _coded_constants, _pairs, _simplifications
from clquant.onnx._draft import Draft
from clquant.onnx._folding import fold_constants


@np.errstate(all="ignore")
def rewrite(draft: Draft) -> None:
    _simplifications.name_types(draft)
    _simplifications.remove_idle_nodes(draft)
    _pairs.join_double_pairs(draft)
    _simplifications.merge_twins(draft)
    fold_constants(draft, keeps_codes=True)
    _simplifications.join_reciprocals(draft)
    _simplifications.join_pads(draft)
    _coded_constants.transpose_weights(draft)
    _simplifications.join_biases(draft)
    _pairs.carry_forward(draft)
    _pairs.carry_backward(draft)
    _coded_constants.code_constants(draft)
    _coded_constants.round_chosen_scalars(draft)
    _pairs.remove_idle_pairs(draft)
    while _pairs.join_double_pairs(draft):
        pass
    fold_constants(draft, keeps_codes=True)
    _pairs.remove_idle_clamps(draft)
