"""The time from starting Python to a first result, with empty caches and with warm ones.

It keeps caches of its own. Python's bytecode is there from the start, as after installing.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time

STEPS = {
    "import numpy": "import numpy as np",
    "import clquant": "import clquant as clq",
    "load the driver": "clq.set_device(sys.argv[1])",
}
RESULTS = {
    "matmul": "assert clq.matmul(np.ones((16, 64), 'i1'), np.ones((64, 32), 'i1')).min() == 64",
    "Linear": "assert clq.Linear(np.ones((32, 64), 'f4'))(np.ones((16, 64), 'f4')).min() > 63.9",
}


def model_steps(path: str) -> dict[str, str]:
    load = f"model = tflite.load({path!r}, match='xnnpack')"
    return {
        "load the model": f"from clquant import tflite; {load}",
        "first call": "model(*(np.zeros(x.shape, x.dtype) for x in model.inputs))",
    }


def step_seconds(steps: dict[str, str], device: str, environment: dict[str, str]) -> list[float]:
    stamp = "print(time.time())"
    script = "\n".join(f"{line}; {stamp}" for line in ["import sys, time", *steps.values()])
    began = time.time()
    output = subprocess.check_output([sys.executable, "-c", script, device], env=environment)
    return [b - a for a, b in itertools.pairwise([began, *map(float, output.split())])]


def report(name: str, steps: dict[str, str], options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("CLQUANT_CACHE", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "PYTHONPYCACHEPREFIX")
        environment = {**os.environ, **{name: f"{folder}/{name}" for name in caches}}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        imports = "clquant.tflite, tflite" if options.models else "clquant"
        step_seconds({"import": f"import {imports}"}, options.device, environment)
        cold, *runs = (
            step_seconds(steps, options.device, environment) for _ in range(options.runs + 1)
        )
    totals = [sum(run) for run in runs]
    spread = f"{min(totals):.3f} to {max(totals):.3f}"
    print(f"{name}: {statistics.median(totals):.3f} s ({spread}), and {sum(cold):.1f} s cold")
    for step, seconds in zip(["start Python", *steps], zip(*runs, strict=True), strict=True):
        print(f"  {step:18}{statistics.median(seconds):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=".tflite files, to time instead of two products")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    results = {os.path.basename(path): model_steps(path) for path in options.models}
    products = {name: {"first call": line} for name, line in RESULTS.items()}
    for name, steps in (results or products).items():
        report(name, STEPS | steps, options)


if __name__ == "__main__":
    main()
