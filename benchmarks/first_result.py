"""The time from starting Python to a first result, once the caches are warm.

It fills caches of its own first, Python's bytecode among them, as installing a package does.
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


def step_seconds(result: str, device: str, environment: dict[str, str]) -> list[float]:
    stamp = "print(time.time())"
    lines = ["import sys, time", *STEPS.values(), result]
    script = "\n".join(f"{line}; {stamp}" for line in lines)
    began = time.time()
    output = subprocess.check_output([sys.executable, "-c", script, device], env=environment)
    return [b - a for a, b in itertools.pairwise([began, *map(float, output.split())])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        caches = ("CLQUANT_CACHE", "POCL_CACHE_DIR", "PYTHONPYCACHEPREFIX")
        environment = {**os.environ, **{name: f"{folder}/{name}" for name in caches}}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        for name, result in RESULTS.items():
            _, *runs = (
                step_seconds(result, options.device, environment) for _ in range(options.runs + 1)
            )
            totals = [sum(run) for run in runs]
            spread = f"{min(totals):.3f} to {max(totals):.3f}"
            print(f"{name}: {statistics.median(totals):.3f} s ({spread})")
            steps = zip(
                ["start Python", *STEPS, "first call"], zip(*runs, strict=True), strict=True
            )
            for step, seconds in steps:
                print(f"  {step:18}{statistics.median(seconds):.3f}")


if __name__ == "__main__":
    main()
