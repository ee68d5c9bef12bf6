"""Times convolutional .tflite models on an NVIDIA GPU against torch. Needs torch with CUDA.

The peer has the same layers in float16, with the channels last and cuDNN's fastest algorithms, as a
CUDA graph. Its weights are random, which does not change its time. It runs in three forms:

    norms   a batch norm follows each convolution, as in torchvision's models
    biases  those are folded into biases, which torch adds in a kernel of their own
    bare    the biases are left out too, as if fusing them cost nothing

clquant's results are first compared with those of the unfused model on the CPU. A ratio is the
fastest peer's time over clquant's, so above 1 clquant is faster.
"""

import argparse
import functools
from pathlib import Path

import clquant as clq
import numpy as np
import torch
from clquant import tflite
from litert_models import varied_inputs
from timing import Contender, median_seconds
from torch_networks import FORMS, Network

DIFFERENT_IMAGES = 4


@torch.no_grad()
def peers(network: Network, batch: int) -> tuple[Contender, Contender]:
    """On the device, and from NumPy array to NumPy array."""
    host = torch.randn(batch, *network.image_shape).half()
    host = host.contiguous(memory_format=torch.channels_last)
    images = host.cuda()
    expected = network(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = network(images)

    def through_the_host() -> np.ndarray:
        images.copy_(host)
        graph.replay()
        return logits.cpu().numpy()

    np.testing.assert_allclose(through_the_host(), expected.cpu().numpy(), atol=1e-2)
    return (
        Contender("torch", graph.replay, torch.cuda.synchronize),
        Contender("torch", through_the_host),
    )


def entrants(
    model: tflite.Model, images: np.ndarray, expected: np.ndarray
) -> tuple[Contender, Contender]:
    """As `peers`."""
    resident = clq.to_device(images)
    for x in (resident, images):
        np.testing.assert_array_equal(np.asarray(model(x)), expected)
    return (
        Contender("clquant", functools.partial(model, resident), resident.context.finish),
        Contender("clquant", functools.partial(model, images)),
    )


def race(path: Path, options: argparse.Namespace) -> None:
    with clq.Context(options.judge):
        judge = tflite.load(path, match=options.match)
        images = varied_inputs(judge.inputs[0], DIFFERENT_IMAGES)
        expected = judge.trace(images)[judge.outputs[0].index]
    model = tflite.load(path, match=options.match)
    kind = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    networks = [Network(model, form).to(**kind) for form in FORMS]
    forms = "".join(f"{form:>12}" for form in FORMS)
    print(f"\n{path.stem:42}{'clquant, us':>12}{forms}{'ratio':>8}")
    for batch in options.batches:
        chosen = np.arange(batch) % DIFFERENT_IMAGES
        ours = entrants(model, images[chosen], expected[chosen])
        places = ("on the device", "NumPy in and out")
        theirs = [peers(network, batch) for network in networks]
        for place, *field in zip(places, ours, *theirs, strict=True):
            seconds = median_seconds(field, options.blocks, 0.02, pause=0)
            times = "".join(f"{each * 1e6:12.1f}" for each in seconds)
            times += f"{min(seconds[1:]) / seconds[0]:8.2f}"
            print(f"{f'a batch of {batch}, {place}':42}{times}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each with one input and one output")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--match", choices=["reference", "xnnpack"], default="xnnpack")
    parser.add_argument("--launcher", choices=["opencl", "cuda"], default="cuda", help="of Arrays")
    parser.add_argument("--judge", default="cpu", help="the device that runs the unfused model")
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each contender")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    with clq.Context("NVIDIA", launcher=options.launcher) as context:
        print(f"{context.device.name}, cuDNN {torch.backends.cudnn.version()}, {options.match}")
        for path in options.models:
            race(path, options)


if __name__ == "__main__":
    main()
