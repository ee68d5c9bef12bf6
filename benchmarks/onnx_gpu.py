"""Times ResNet-50 from .onnx files on an NVIDIA GPU against torch. Needs torchvision with CUDA.

onnx_networks.py makes the files. clquant takes float32 images as the file has them, and its results
are first compared with ONNX Runtime's. The peer is torchvision's model in float16, with the
channels last and cuDNN's fastest algorithms, as a CUDA graph. Both have their inputs on the device.
The peer has three forms:

    fused     the batch norms are folded, and cuDNN applies each bias, residual and ReLU itself
    folded    they are folded, and torch runs the rest
    compiled  that through torch.compile, which takes minutes

A ratio is the fastest peer's time over clquant's, so above 1 clquant is faster.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import clquant as clq
import numpy as np
import torch
import torchvision
from clquant import onnx
from onnx_networks import MATCHES, images, session_for
from timing import Contender, median_seconds
from torch import nn
from torch.fx.experimental.optimization import fuse

DIFFERENT_IMAGES = 8
Forward = Callable[[torch.Tensor], torch.Tensor]


def _geometry(conv: nn.Conv2d) -> tuple[object, ...]:
    return conv.stride, conv.padding, conv.dilation, conv.groups


def _with_relu(conv: nn.Conv2d, x: torch.Tensor) -> torch.Tensor:
    return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *_geometry(conv))


def fused(network: nn.Module) -> Forward:
    """A shortcut's bias joins that of the convolution that it is added to."""
    blocks = []
    for stage in range(1, 5):
        for block in network.get_submodule(f"layer{stage}").children():
            shortcut = dict(block.named_modules()).get("downsample.0")
            blocks.append((block, shortcut, block.conv3.bias + (shortcut.bias if shortcut else 0)))

    def forward(x: torch.Tensor) -> torch.Tensor:
        x = network.maxpool(_with_relu(network.conv1, x))
        for block, shortcut, bias in blocks:
            y, last = _with_relu(block.conv2, _with_relu(block.conv1, x)), block.conv3
            if shortcut:
                x = torch.conv2d(x, shortcut.weight, None, *_geometry(shortcut))
            x = torch.cudnn_convolution_add_relu(y, last.weight, x, 1, bias, *_geometry(last))
        return network.fc(x.mean((2, 3)))

    return forward


FORMS: dict[str, Callable[[nn.Module], Forward]] = {
    "fused": fused,
    "folded": lambda network: network,
    "compiled": functools.partial(torch.compile, mode="max-autotune-no-cudagraphs"),
}


@torch.no_grad()
def peers(forms: list[str], host_images: np.ndarray) -> list[Contender]:
    kind = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    network = fuse(torchvision.models.resnet50().eval(), inplace=True).to(**kind)
    x = torch.from_numpy(host_images).to(**kind)
    expected, found = network(x), []
    for form in forms:
        forward, graph = FORMS[form](network), torch.cuda.CUDAGraph()
        forward(x)
        with torch.cuda.graph(graph):
            logits = forward(x)
        graph.replay()
        torch.testing.assert_close(logits, expected, rtol=0, atol=float(expected.abs().max()) / 50)
        graph.operands = x, network, forward  # they must outlive it
        found.append(Contender(form, graph.replay, torch.cuda.synchronize))
    return found


def entrant(path: Path, match: str, few: np.ndarray, chosen: np.ndarray) -> Contender:
    model, x = onnx.load(path, match=match), clq.to_device(few[chosen])
    [expected] = session_for(model, path, 1).run(None, {"images": few})
    np.testing.assert_array_equal(np.asarray(model(x)), expected[chosen])
    return Contender(path.stem, functools.partial(model, x), x.context.finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--forms", nargs="+", choices=list(FORMS), default=["fused", "folded"])
    parser.add_argument("--match", choices=MATCHES, default=MATCHES[0])
    parser.add_argument("--blocks", type=int, default=7, help="timed blocks for each contender")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    few, chosen = images(DIFFERENT_IMAGES), np.arange(options.batch) % DIFFERENT_IMAGES
    with clq.Context("NVIDIA", launcher="cuda") as context:
        print(f"{context.device.name}, torch {torch.__version__}, a batch of {options.batch}")
        ours = [entrant(path, options.match, few, chosen) for path in options.models]
        field = [*peers(options.forms, few[chosen]), *ours]
        seconds = median_seconds(field, options.blocks, 0.05, pause=0)
    best = min(seconds[: len(options.forms)])
    for contender, time in zip(field, seconds, strict=True):
        print(f"{contender.name:40}{time * 1e3:10.3f} ms{best / time:8.2f}")


if __name__ == "__main__":
    main()
