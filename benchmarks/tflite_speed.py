"""Images a second for whole .tflite models, from NumPy array to NumPy array, beside LiteRT's
reference kernels and its default delegate. LiteRT runs on the CPU, an image at a time, as the files
prescribe; it is left out if it is not installed."""

import argparse
import functools
import importlib.util
import os
import statistics
import time
from pathlib import Path

import clquant as clq
import numpy as np
from clquant import tflite
from litert_models import LiteRT, varied_inputs
from timing import Contender, limit_pocl_threads, seconds_per_call

PEERS = {"reference": "LiteRT, reference kernels", "xnnpack": "LiteRT, default delegate"}


def entrants(path: Path, batches: list[int], threads: int) -> list[tuple[Contender, int]]:
    """Each contender, with the images in one of its calls. Their results are checked first."""
    found = []
    for match, peer_name in PEERS.items():
        model = tflite.load(path, match=match)
        if importlib.util.find_spec("ai_edge_litert"):
            peer = LiteRT(path, match, threads)
            inputs = [varied_inputs(tensor, 4) for tensor in model.inputs]
            last = model.outputs[-1].index
            np.testing.assert_array_equal(model.trace(*inputs)[last], *peer.run(inputs, [last]))
            # Only the invocation is timed, which favours LiteRT.
            found.append((Contender(peer_name, peer.interpreter.invoke), 1))
        for batch in batches:
            run = functools.partial(model, *(varied_inputs(each, batch) for each in model.inputs))
            found.append((Contender(f"clquant, {match}, batch {batch}", run), batch))
    return found


def race(path: Path, batches: list[int], threads: int, blocks: int) -> None:
    field = entrants(path, batches, threads)
    calls = [max(1, round(0.2 / seconds_per_call(each, 1))) for each, _ in field]
    rates: list[list[float]] = [[] for _ in field]
    for _ in range(blocks):
        for (contender, images), count, measured in zip(field, calls, rates, strict=True):
            time.sleep(0.1)  # lets the last one's threads stop spinning
            measured.append(images / seconds_per_call(contender, count))
    print(f"\n{path.name}\n{'':36}{'images/s':>12}{'quartiles':>26}")
    for (contender, _), measured in zip(field, rates, strict=True):
        low, median, high = statistics.quantiles(measured, method="inclusive")
        print(f"{contender.name:36}{median:12.1f}{f'{low:.1f} to {high:.1f}':>26}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--blocks", type=int, default=7, help="timed blocks for each contender")
    options = parser.parse_args()
    if min(options.batches) < 1 or options.blocks < 2:
        parser.error("a batch must be 1 or more, and --blocks 2 or more")
    limit_pocl_threads(options.threads)
    print(f"{clq.current_context().device.name}, {options.threads} CPU threads")
    for path in options.models:
        race(path, options.batches, options.threads, options.blocks)


if __name__ == "__main__":
    main()
