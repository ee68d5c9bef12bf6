"""Times whole .tflite models on a CPU, from NumPy array to NumPy array, against LiteRT.

The peer is LiteRT's default delegate on as many threads, and only its `invoke` is timed. A batch
goes the fastest of three ways: in a loop, resized, or shared among interpreters of one thread each.
The results are compared first. A ratio is LiteRT's time over clquant's.
"""

import argparse
import functools
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import clquant as clq
import numpy as np
from clquant import tflite
from litert_models import LiteRT, varied_inputs
from timing import Contender, limit_pocl_threads, median_seconds


def side_by_side(interpreters: list[LiteRT], count: int) -> Contender:
    """Each runs a long stream of inputs, so that waking its thread counts for little."""
    pool = ThreadPoolExecutor(len(interpreters))

    def stream(each: LiteRT) -> None:
        for _ in range(count):
            each.interpreter.invoke()

    return Contender(
        "side by side", lambda: list(pool.map(stream, interpreters)), calls=len(interpreters)
    )


def peers(
    path: Path, model: tflite.Model, inputs: list[np.ndarray], options: argparse.Namespace
) -> list[Contender]:
    """LiteRT's ways to run these inputs, each of which has given clquant's results."""
    indexes = [tensor.index for tensor in model.outputs]
    ours = model(*inputs)
    ours = ours if isinstance(ours, tuple) else (ours,)

    single = LiteRT(path, options.match, options.threads)
    np.testing.assert_equal(ours, tuple(single.run(inputs, indexes)))
    count = inputs[0].size // np.prod(model.inputs[0].shape)
    found = [Contender("in a loop", single.interpreter.invoke, calls=1 / count)]
    if count == 1:
        return found
    team = [LiteRT(path, options.match) for _ in range(options.threads)]
    for member in team:
        np.testing.assert_equal(ours, tuple(member.run(inputs, indexes)))
    found.append(side_by_side(team, count))
    try:
        resized = LiteRT(path, options.match, options.threads, shapes=[x.shape for x in inputs])
        results = resized.run(inputs, indexes)
    except RuntimeError:  # the file fixes the batch's size, in a RESHAPE for instance
        return found
    if all(map(np.array_equal, ours, results)):
        found.append(Contender("resized", resized.interpreter.invoke))
    return found


def race(path: Path, batch: int, options: argparse.Namespace) -> float:
    model = tflite.load(path, match=options.match)
    inputs = [varied_inputs(tensor, batch) for tensor in model.inputs]
    ours = Contender("clquant", functools.partial(model, *inputs))
    field = peers(path, model, inputs, options)
    own, *theirs = median_seconds([ours, *field], options.blocks, options.seconds, options.seconds)
    best, way = min(zip(theirs, (each.name for each in field), strict=True))
    times = f"{own * 1e6:12.1f}{best * 1e6:12.1f}"
    print(f"{path.stem:40}{times}{best / own:8.2f}  {way if batch > 1 else ''}", flush=True)
    return best / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--blocks", type=int, default=7, help="timed blocks for each contender")
    parser.add_argument("--seconds", type=float, default=0.1, help="of a block, and of its pause")
    parser.add_argument(
        "--match",
        choices=["reference", "xnnpack"],
        default="xnnpack",
        help='with "reference", the peer is LiteRT\'s reference kernels',
    )
    options = parser.parse_args()
    if min(*options.batches, options.blocks, options.threads) < 1:
        parser.error("--batches, --blocks and --threads must be 1 or more")
    limit_pocl_threads(options.threads)
    clq.set_device("cpu")
    print(f"{clq.current_context().device.name}, {options.threads} threads, {options.match}")
    for batch in options.batches:
        print(f"\n{f'a batch of {batch}':40}{'clquant, us':>12}{'LiteRT, us':>12}{'ratio':>8}")
        ratios = [race(path, batch, options) for path in options.models]
        print(f"{'geometric mean':64}{statistics.geometric_mean(ratios):8.2f}")


if __name__ == "__main__":
    main()
