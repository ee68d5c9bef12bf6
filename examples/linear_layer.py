"""Quantizes a fully connected layer, runs it on an OpenCL device, checks it and times it. Then
compares three recipes."""

import timeit

import clquant as clq
import numpy as np

ROWS, INPUTS, OUTPUTS = 512, 768, 3072
RECIPES = [("int8", None, "int8"), ("int4", 128, "int8"), ("int4", 32, "float")]


def main() -> None:
    random = np.random.default_rng(0)
    weight = random.standard_normal((OUTPUTS, INPUTS), np.float32) / 32
    bias = random.standard_normal(OUTPUTS, np.float32)
    x = random.standard_normal((ROWS, INPUTS), np.float32)

    print(f"device:  {clq.current_context().device.name}", flush=True)
    layer = clq.Linear(weight, bias)
    y = layer(x)
    print(f"variant: {layer.variant}")

    expected = clq.reference.Linear(weight, bias)(x)
    np.testing.assert_array_equal(y.view(np.uint32), expected.view(np.uint32))
    print(f"exact:   all {y.size} outputs equal clq.reference bit for bit")

    seconds = np.median(timeit.repeat(lambda: layer(x), number=1, repeat=31))
    rate = 2 * ROWS * INPUTS * OUTPUTS / seconds / 1e9
    print(f"time:    {seconds * 1e3:.2f} ms, {rate:.0f} GOP/s, from NumPy array to NumPy array")

    in_float = x @ weight.T + bias
    print(f"error:   {np.linalg.norm(y - in_float) / np.linalg.norm(in_float):.2%} against float32")

    print("\nweights  groups  inputs  bytes a weight   error")
    for weights, group_size, inputs in RECIPES:
        layer = clq.Linear(weight, bias, weights=weights, group_size=group_size, inputs=inputs)
        error = np.linalg.norm(layer(x) - in_float) / np.linalg.norm(in_float)
        size = layer.nbytes / weight.size
        print(f"{weights:9}{group_size or 'none':<8}{inputs:8}{size:14.3f}{error:8.2%}")


if __name__ == "__main__":
    main()
