"""Which nodes treat each index along their first axis alone, so that a batch can run in parts.

The caller has seen that every computed tensor's first size is the batch's, and that its others are
the same for one input. That rules out most ways to mix inputs. Here are the rest.
"""

from __future__ import annotations

from clquant._models._graph import Node
from clquant._models._steps import batch_axis
from clquant.onnx._reductions import ordered_sum
from clquant.onnx._steps import listed

_ALONG_AN_AXIS = (
    *("LayerNormalization", "LpNormalization", "RMSNormalization"),
    *("LogSoftmax", "QLinearSoftmax", "Softmax", "TopK"),
)
_TAKING_SIZES = ("Expand", "Reshape", "Resize")


def _works_along_first(node: Node, usual: int) -> bool:
    return batch_axis(node.options.get("axis", usual), len(node.input().shape)) == 1


def keeps_apart(node: Node) -> bool:
    values = node.operands[:1] if node.name in _TAKING_SIZES else node.operands
    if any(each and each._folded is not None for each in values):
        return False  # it may follow from the batch's size
    if total := ordered_sum(node):
        return total.treats_inputs_alike()
    if node.name in _ALONG_AN_AXIS:
        return not _works_along_first(node, -1)
    if node.name in ("GatherND", "ScatterND"):
        return bool(node.options.get("batch_dims"))
    if node.name == "CumSum":
        return batch_axis(node.integers(1)[0], len(node.input().shape)) > 1
    if node.name == "Trilu":
        return len(node.input().shape) > 2
    if node.name == "GatherElements":
        return not _works_along_first(node, 0) and all(x._known is None for x in node.inputs)
    if node.name == "Gather":
        return node.input().data is not None or not _works_along_first(node, 0)
    if node.name == "Slice":
        return min(listed(node, 4, "steps") or [1]) > 0
    if node.name == "Pad":
        return min(listed(node, 1, "pads") or [0]) >= 0
    return True
