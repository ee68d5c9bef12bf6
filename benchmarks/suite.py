"""Races clquant against the vendors' libraries, a part at a time, and writes the results as JSON.

results_page.py turns those files into docs/reference/results.md and its chart.
"""

import argparse
import contextlib
import importlib
import json
import math
import os
import statistics
from importlib.metadata import version
from pathlib import Path
from typing import Any

import clquant as clq
import torch
from parts.races import SHAPES, Race
from timing import (
    let_threads_rest,
    limit_pocl_threads,
    own_threads,
    peers_threads_apart,
    timed_blocks,
)

FORMAT_VERSION = 1
MODULES = {
    "gpu_matmul": "gpu_products",
    "gpu_linear": "gpu_products",
    "gpu_few_rows": "gpu_products",
    "gpu_four_bits": "gpu_products",
    "gpu_fp8": "fp8_products",
    "gpu_recipes": "layer_products",
    "gpu_format_layers": "format_products",
    "gpu_format_weights": "format_products",
    "gpu_streaming": "streaming",
    "gpu_formats": "formats",
    "gpu_calls": "overheads",
    "gpu_growth": "overheads",
    "cpu_matmul": "cpu_products",
    "cpu_linear": "cpu_products",
    "cpu_format_layers": "format_products",
    "cpu_streaming": "streaming",
    "cpu_streaming_small": "streaming",
    "cpu_formats": "formats",
    "cpu_growth": "overheads",
}


def measured(race: Race, blocks: int, on_cpu: bool) -> dict[str, Any]:
    contenders = [race.ours, *race.peers, *race.others]
    block_seconds, pause = (0.02, 0.1) if on_cpu else (0.01, 0)
    if race.is_long:
        blocks, block_seconds = min(blocks, 3), 0
    with peers_threads_apart() if on_cpu else contextlib.nullcontext():
        times = timed_blocks(contenders, blocks, block_seconds, pause, let_threads_rest)
    quartiles = {
        contender.name: [
            round(each * 1e6, 2) for each in statistics.quantiles(seconds, method="inclusive")
        ]
        for contender, seconds in zip(contenders, times, strict=True)
    }
    ratio = min(quartiles[peer.name][1] for peer in race.peers) / quartiles[race.ours.name][1]
    medians = "  ".join(f"{name} {values[1]:.1f}" for name, values in quartiles.items())
    print(f"{race.name:36}{ratio:6.2f}  us: {medians}", flush=True)
    return {"name": race.name, "ratio": round(ratio, 3), "microseconds": quartiles}


def run_part(part: str, options: argparse.Namespace) -> None:
    on_cpu = part.startswith("cpu")
    clq.set_device("cpu" if on_cpu else "NVIDIA")
    device = clq.current_context().device
    if on_cpu:
        own_threads()
    print(f"{part} on {device.name}")
    module = importlib.import_module(f"parts.{MODULES[part]}")
    wanted = map(tuple, options.shape or SHAPES)
    shapes = [each for each in wanted if 2 * math.prod(each) <= options.most_work]
    rows: list[dict[str, Any]] = []
    results = {
        "version": FORMAT_VERSION,
        "part": part,
        "device": device.name,
        "driver": device.driver_version,
        "variant": clq.variants(clq.matmul)[0],
        "threads": options.threads if on_cpu else None,
        "peers": {name: version(name) for name in ("numpy", "torch", "onnxruntime")},
        "rows": rows,
    }
    for race in getattr(module, part)(*[shapes] * MODULES[part].endswith("products")):
        rows.append(measured(race, options.blocks, on_cpu))
        if options.json:  # after every row, so that a run that is cut short loses nothing
            options.json.mkdir(parents=True, exist_ok=True)
            (options.json / f"{part}{options.suffix}.json").write_text(json.dumps(results) + "\n")
    print(f"geometric mean {statistics.geometric_mean(row['ratio'] for row in rows):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=MODULES, metavar="PART", help=", ".join(MODULES)
    )
    parser.add_argument("--json", type=Path, metavar="FOLDER", help="where to write the results")
    parser.add_argument("--suffix", default="", help="for the files' names, to tell machines apart")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="on a CPU")
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each contender")
    parser.add_argument(
        "--shape",
        type=int,
        nargs=3,
        action="append",
        metavar=("M", "K", "N"),
        help="instead of the usual products; may be repeated",
    )
    parser.add_argument(
        "--most-work",
        type=float,
        default=math.inf,
        metavar="OPERATIONS",
        help="leave out larger products",
    )
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    torch.set_num_threads(options.threads)
    for part in options.parts:
        run_part(part, options)


if __name__ == "__main__":
    main()
