"""8-bit conv2d on ResNet-50's layers against cuDNN's float16. Needs torch with CUDA."""

import argparse
import functools
from collections.abc import Callable

import clquant as clq
import numpy as np
import torch
from resnet50 import Layer, layers, report
from timing import Contender, median_seconds

REPEATS = 10


def repeated(run: Callable[[], object]) -> Callable[[], object]:
    return lambda: [run() is None for _ in range(REPEATS)]


def cudnn(layer: Layer, x: np.ndarray, w: np.ndarray) -> Contender:
    """With the channels last, its fastest algorithm, and neither bias nor activation."""
    image, filters = (
        torch.from_numpy(each).cuda().permute(0, 3, 1, 2).half() / 128 for each in (x, w)
    )
    options = {"stride": layer.stride, "padding": layer.taps // 2}
    run = functools.partial(torch.nn.functional.conv2d, image, filters, **options)
    exact = torch.nn.functional.conv2d(image[:1].double(), filters.double(), **options)
    assert (run()[:1] - exact).abs().max() <= exact.abs().max() * 2**-9
    graph = torch.cuda.CUDAGraph()  # or torch's own cost would count on the smaller layers
    with torch.cuda.graph(graph):
        repeated(run)()
    return Contender("cuDNN", graph.replay, torch.cuda.synchronize)


def race(layer: Layer, batch: int, blocks: int) -> list[float]:
    x, w, bias, scales = layer.operands(batch)
    options = layer.options(bias, scales)
    plan = clq.configure(clq.conv2d, x, clq.pack(w), **options)
    np.testing.assert_array_equal(plan.run()[-1:], clq.reference.conv2d(x[-1:], w, **options))
    contenders = [cudnn(layer, x, w), Contender("clquant", repeated(plan.run), plan.context.finish)]
    return [each / REPEATS for each in median_seconds(contenders, blocks, 0.03, pause=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each contender")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    clq.set_device("NVIDIA")
    print(f"{clq.current_context().device.name}, cuDNN {torch.backends.cudnn.version()}")
    report(
        {layer: race(layer, options.batch, options.blocks) for layer in layers()}, "cuDNN float16"
    )


if __name__ == "__main__":
    main()
