"""Times .onnx models on a CPU against ONNX Runtime, from NumPy array to NumPy array.

onnx_networks.py makes the files. The peer has as many threads, and the fastest settings under which
it gives the same bits, which are compared first. A ratio is its time over clquant's.
"""

import argparse
import functools
import os
from pathlib import Path

import clquant as clq
import numpy as np
import onnxruntime
from clquant import onnx
from onnx_networks import MATCHES, images, session_for
from timing import (
    Contender,
    let_threads_rest,
    limit_pocl_threads,
    own_threads,
    peers_threads_apart,
    timed_blocks,
)


def race(path: Path, options: argparse.Namespace) -> None:
    x, model = images(options.batch), onnx.load(path, match=options.match)
    ours = model(x)
    own_threads()
    peer = functools.partial(session_for(model, path, options.threads).run, None, {"images": x})
    np.testing.assert_array_equal(ours, peer()[0])

    def apart() -> None:
        with peers_threads_apart():
            peer()

    field = [
        Contender("clquant", lambda: model(x)),
        Contender("peer", peer),
        Contender("peer", apart),
    ]
    own, *theirs = np.median(
        timed_blocks(field, options.blocks, options.seconds, 0.2, let_threads_rest), 1
    )
    print(
        f"{path.stem:40}{own * 1e3:12.1f}{min(theirs) * 1e3:18.1f}{min(theirs) / own:8.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--blocks", type=int, default=9, help="timed blocks for each contender")
    parser.add_argument("--seconds", type=float, default=0.2, help="of a block")
    parser.add_argument("--match", choices=MATCHES, default=MATCHES[0])
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    clq.set_device("cpu")
    device = clq.current_context().device.name
    print(f"{device}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}")
    print(
        f"{f'a batch of {options.batch}':40}{'clquant, ms':>12}{'ONNX Runtime, ms':>18}{'ratio':>8}"
    )
    for path in options.models:
        race(path, options)


if __name__ == "__main__":
    main()
