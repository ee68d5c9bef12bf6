"""Checks ResNet-50 and MobileNetV2 against ONNX Runtime, in every form that its tool writes.

The files are made in the folder first, unless they are there: see onnx_networks.py. Each runs on
the default device, which CLQUANT_DEVICE chooses. The exit status is 1 if any value differs that
clquant calls exact.
"""

import argparse
import functools
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import clquant as clq
import numpy as np
import onnxruntime
from clquant import onnx
from onnx_networks import MATCHES, add_arguments, images, make, session_for


def check(path: Path, match: str, count: int, batch: int) -> tuple[bool, str]:
    model = onnx.load(path, match=match)
    peer = session_for(model, path, 1)
    batches = np.array_split(images(count), -(-count // batch))
    ours = np.concatenate([model(each) for each in batches])
    theirs = np.concatenate([peer.run(None, {"images": each})[0] for each in batches])
    differing = np.count_nonzero(ours.view(np.uint32) != theirs.view(np.uint32))
    is_exact = model.outputs[0].exact
    distinct = len(np.unique(theirs, axis=0))
    verdict = f"{differing} of {theirs.size} values differ, in {distinct} distinct results"
    remark = "" if is_exact else " (ONNX Runtime leaves some layers in float)"
    return not (is_exact and differing), f"{path.stem:40}{verdict}{remark}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--count", type=int, default=100, help="of inputs")
    parser.add_argument("--batch", type=int, default=25)
    parser.add_argument("--match", choices=MATCHES, default=MATCHES[0])
    options = parser.parse_args()
    paths = make(options)
    device = clq.current_context().device.name
    print(f"{device}, ONNX Runtime {onnxruntime.__version__}, {options.count} inputs", flush=True)
    each = functools.partial(check, match=options.match, count=options.count, batch=options.batch)
    failures = 0
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for passed, line in pool.map(each, paths):
            print(line, flush=True)
            failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
