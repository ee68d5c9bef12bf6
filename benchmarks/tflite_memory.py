"""How a .tflite model's arena compares with its tensors, and how its time grows with the batch.

The live set is the most bytes that the batch's tensors take at once, in the file's order. Padded,
transposed and reshaped tensors count as their sources, since fusion removes them. A CPU's arena
can be far smaller, because a core takes one input at a time through all the layers.
"""

import argparse
import functools
from pathlib import Path

import clquant as clq
import numpy as np
from clquant import tflite
from litert_models import varied_inputs
from timing import Contender, median_seconds

REMOVED = {"PAD", "PADV2", "RESHAPE", "TRANSPOSE"}
GROWTH = 10


def live_set(model: tflite.Model) -> int:
    """In bytes, for one input."""
    graph = model._runner.programs.graph
    sources = {each.index: each for each in graph.inputs}
    lives = {each: [0, 0] for each in graph.inputs}
    for node in graph.nodes:
        read = [sources[each.index] for each in node.operands if each and each.index in sources]
        for tensor in read:
            lives[tensor][1] = node.index
        for tensor in node.outputs:
            sources[tensor.index] = read[0] if read and node.name in REMOVED else tensor
            lives.setdefault(sources[tensor.index], [node.index] * 2)
    for tensor in graph.outputs:
        lives[sources[tensor.index]][1] = len(graph.nodes)
    sizes = np.zeros(len(graph.nodes) + 1, np.int64)
    for tensor, (first, last) in lives.items():
        sizes[first : last + 1] += np.prod(tensor.shape, dtype=np.int64) * tensor.dtype.itemsize
    return int(sizes.max())


def contender(model: tflite.Model, batch: int) -> Contender:
    """On the device. Its inputs repeat, and so must its results."""
    inputs = [np.concatenate([varied_inputs(each, 1)] * batch) for each in model.inputs]
    resident = [clq.to_device(x) for x in inputs]
    results = model(*resident)
    for result in results if isinstance(results, tuple) else (results,):
        rows = result.numpy().reshape(batch, -1)
        np.testing.assert_array_equal(rows, np.broadcast_to(rows[0], rows.shape))
    return Contender(str(batch), functools.partial(model, *resident), resident[0].context.finish)


def report(path: Path, batch: int, options: argparse.Namespace) -> None:
    model = tflite.load(path, match=options.match)
    small = contender(model, batch)
    [graph] = model._runner.kept.values()
    live = batch * live_set(model)
    pair = [small, contender(model, GROWTH * batch)]
    less, more = median_seconds(pair, options.blocks, 0.05, pause=0)
    sizes = f"{graph.nbytes:12}{live:12}{graph.nbytes / live:8.2f}"
    print(f"{path.stem:40}{batch:6}{sizes}{more / less:20.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--match", choices=["reference", "xnnpack"], default="xnnpack")
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each batch")
    options = parser.parse_args()
    print(clq.current_context())
    growth = f"time of {GROWTH} x batch"
    print(f"{'':40}{'batch':>6}{'arena':>12}{'live set':>12}{'ratio':>8}{growth:>20}")
    for batch in options.batches:
        for path in options.models:
            report(path, batch, options)


if __name__ == "__main__":
    main()
