"""Times MobileNetV2 on an NVIDIA GPU against torchvision's. Needs torch with CUDA, and torchvision.

The peer runs in float16 with the channels last and cuDNN's fastest algorithms, as a CUDA graph. Its
weights are random, which does not change its time. It runs with its batch norms as they are, and
folded into the convolutions' biases, which torch then adds in a kernel of their own.

clquant's results are first compared with those of the unfused model on the CPU. A ratio is the
faster peer's time over clquant's, so above 1 clquant is faster.
"""

import argparse
import copy
import functools
import itertools
from pathlib import Path

import clquant as clq
import numpy as np
import torch
import torchvision
from clquant import tflite
from litert_models import varied_inputs
from timing import Contender, median_seconds

DIFFERENT_IMAGES = 4


def folded(network: torch.nn.Module) -> torch.nn.Module:
    network = copy.deepcopy(network)
    for block in [each for each in network.modules() if isinstance(each, torch.nn.Sequential)]:
        for at, (conv, norm) in enumerate(itertools.pairwise(list(block))):
            if isinstance(norm, torch.nn.BatchNorm2d):
                block[at] = torch.nn.utils.fuse_conv_bn_eval(conv, norm)
                block[at + 1] = torch.nn.Identity()
    return network


@torch.no_grad()
def peers(network: torch.nn.Module, batch: int) -> tuple[Contender, Contender]:
    """On the device, and from NumPy array to NumPy array."""
    host = torch.randn(batch, 3, 224, 224).half().contiguous(memory_format=torch.channels_last)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="MobileNetV2 for 224 x 224 images, in int8")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 128])
    parser.add_argument("--match", choices=["reference", "xnnpack"], default="xnnpack")
    parser.add_argument("--launcher", choices=["opencl", "cuda"], default="cuda", help="of Arrays")
    parser.add_argument("--judge", default="cpu", help="the device that runs the unfused model")
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each contender")
    options = parser.parse_args()
    with clq.Context(options.judge):
        judge = tflite.load(options.model, match=options.match)
        images = varied_inputs(judge.inputs[0], DIFFERENT_IMAGES)
        expected = judge.trace(images)[judge.outputs[0].index]

    torch.backends.cudnn.benchmark = True
    plain = torchvision.models.mobilenet_v2().eval()
    form = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    networks = [each.to(**form) for each in (plain, folded(plain))]
    with clq.Context("NVIDIA", launcher=options.launcher) as context:
        model = tflite.load(options.model, match=options.match)
        print(f"{context.device.name}, cuDNN {torch.backends.cudnn.version()}, {options.match}")
        print(f"{'':36}{'clquant, us':>12}{'torch':>12}{'folded':>12}{'ratio':>8}")
        for batch in options.batches:
            chosen = np.arange(batch) % DIFFERENT_IMAGES
            ours = entrants(model, images[chosen], expected[chosen])
            places = ("on the device", "NumPy in and out")
            theirs = [peers(network, batch) for network in networks]
            for place, *field in zip(places, ours, *theirs, strict=True):
                seconds = median_seconds(field, options.blocks, 0.03, pause=0)
                times = "".join(f"{each * 1e6:12.1f}" for each in seconds)
                times += f"{min(seconds[1:]) / seconds[0]:8.2f}"
                print(f"{f'a batch of {batch}, {place}':36}{times}", flush=True)


if __name__ == "__main__":
    main()
