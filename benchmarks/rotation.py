"""Times the Hadamard rotation beside a plain conversion of the same bytes, and inside a layer."""

import functools

import clquant as clq
import numpy as np
from timing import Contender, median_seconds

WIDTHS = (576, 4096, 14336)


def main() -> None:
    context, random = clq.current_context(), np.random.default_rng(0)
    many = 256 if context.device.kind == "cpu" else 4096
    print(f"{context.device.name}: microseconds for float16 rows, and a W4A8 layer of 4096 outputs")
    print(f"{'rows':>6}{'width':>7}{'hadamard':>10}{'cast':>10}{'layer':>10}{'rotated':>10}")
    for width in WIDTHS:
        weight = random.standard_normal((4096, width), np.float32)
        recipe = {"weights": "int4", "group_size": 128}
        layers = [clq.Linear(weight, rotation=each, **recipe) for each in (None, "hadamard")]
        for rows in (1, many):
            floats = random.standard_normal((rows, width), np.float32).astype(np.float16)
            x, out = clq.to_device(floats), clq.empty(floats.shape, np.float32)
            some = clq.hadamard(x).numpy()[::51]
            if not np.array_equal(some, clq.reference.hadamard(floats[::51])):
                raise SystemExit(f"the rotation of {floats.shape} is wrong")
            calls = [
                functools.partial(clq.hadamard, x, out=out),
                functools.partial(clq.cast, x, np.float32, out=out),
                *(functools.partial(layer, x) for layer in layers),
            ]
            contenders = [Contender("", each, context.finish) for each in calls]
            times = "".join(
                f"{each * 1e6:10.1f}" for each in median_seconds(contenders, 3, 0.02, 0)
            )
            print(f"{rows:6}{width:7}{times}", flush=True)


if __name__ == "__main__":
    main()
