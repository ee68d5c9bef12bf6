"""Writes docs/reference/results.md and its chart from what suite.py left in results/ beside it."""

import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from tabulate import tabulate

DOCS = Path(__file__).parents[1] / "docs" / "reference"
Results = dict[str, Any]
LARGEST_SHOWN = 5

# The title, and what the ratio is against.
PARTS = {
    "gpu_matmul": ("int8 matmul", "cuBLASLt, both as CUDA graphs"),
    "gpu_linear": (
        "W8A8 Linear, 16-bit floats in and out",
        "the fastest of torch's layers, all as CUDA graphs",
    ),
    "gpu_few_rows": ("int8 matmul of few rows", "copy bandwidth"),
    "gpu_four_bits": ("W4A16 Linear", "torch's int4 kernel for one row, and its bfloat16 for 16"),
    "gpu_fp8": ("FP8 gemm", "torch._scaled_mm in the same mode, both as CUDA graphs"),
    "gpu_recipes": ("weight-only and grouped Linear", "torch's float16, both as CUDA graphs"),
    "gpu_format_layers": ("MXFP4 and NVFP4 Linear", "torchao's emulation under torch.compile"),
    "gpu_format_weights": ("weight-only MXFP4 and NVFP4, one row", "torch's bfloat16"),
    "gpu_streaming": ("memory-bound operators", "copy bandwidth"),
    "gpu_formats": ("encode and fake_quantize", "copy bandwidth"),
    "gpu_calls": ("small calls", "torch's"),
    "gpu_growth": ("ten times the rows", "ten calls"),
    "cpu_matmul": ("8-bit matmul", "the fastest exact kernel of ONNX Runtime and torch"),
    "cpu_linear": ("W8A8 Linear", "the fastest exact kernel of ONNX Runtime and torch"),
    "cpu_format_layers": ("MXFP4 Linear", "torchao's emulation"),
    "cpu_streaming": ("memory-bound operators", "a copy of the same size"),
    "cpu_streaming_small": ("memory-bound operators at 1 MB", "NumPy"),
    "cpu_formats": ("fake_quantize", "torchao, at the faster of eager and compiled"),
    "cpu_growth": ("ten times the rows", "ten calls"),
}
INSTRUCTIONS = {
    "x86_amx": "AMX",
    "x86_avx512_vnni": "AVX-512 VNNI",
    "x86_avx_vnni": "AVX-VNNI",
    "x86_avx512": "AVX-512",
    "x86_avx2": "AVX2",
}

HEAD = """# Results

![Every ratio on this page](results.png)

Use this page to look up the time of one shape. A ratio above 1 means that clquant is faster. Times
are medians in µs, followed by half the distance between the quartiles. Products are M x K x N, and
means are geometric. [Performance](performance.md) has the method and what limits each figure.

`benchmarks/results_page.py` writes this page from the files in `docs/reference/results/`.
"""


def machine_of(results: Results) -> str:
    name = next(
        (each for each in ("H100", "H200", "EPYC", "Xeon") if each in results["device"]), None
    )
    instructions = INSTRUCTIONS.get(results.get("variant", ""))
    return (name or results["device"]) + (f" with {instructions}" if instructions else "")


def title_of(results: Results) -> str:
    return f"{machine_of(results)}: {PARTS[results['part']][0]}"


def ratios_of(results: Results) -> list[float]:
    return [row["ratio"] for row in results["rows"]]


def time_text(quartiles: list[float] | None) -> str:
    if not quartiles:
        return ""
    low, median, high = quartiles
    return f"{median:.{int(median < 100)}f} ±{(high - low) / 2 / median:.0%}"


def mean_against(name: str, results: Results) -> str:
    times = [row["microseconds"] for row in results["rows"]]
    ratios = [each[name][1] / each["clquant"][1] for each in times if name in each]
    return f"{statistics.geometric_mean(ratios):.2f}"


def section(results: Results) -> str:
    names = list(dict.fromkeys(name for row in results["rows"] for name in row["microseconds"]))
    cells = [
        [
            row["name"],
            f"{row['ratio']:.2f}",
            *(time_text(row["microseconds"].get(name)) for name in names),
        ]
        for row in results["rows"]
    ]
    cells.append(["mean time over clquant's", "", *(mean_against(name, results) for name in names)])
    threads = f", {results['threads']} threads" if results["threads"] else ""
    peers = ", ".join(f"{name} {version}" for name, version in results["peers"].items())
    ratios = ratios_of(results)
    return (
        f"\n## {title_of(results)}\n\n"
        f"Against {PARTS[results['part']][1]}: a geometric mean of "
        f"**{statistics.geometric_mean(ratios):.2f}**, "
        f"from {min(ratios):.2f} to {max(ratios):.2f}.\n\n"
        f"{results['device']}, driver {results['driver']}{threads}; {peers}.\n\n"
        f"{tabulate(cells, ['', 'ratio', *names], 'github', disable_numparse=True)}\n"
    )


def draw(everything: list[Results]) -> None:
    figure, axes = plt.subplots(figsize=(9, 1 + 0.3 * len(everything)), layout="constrained")
    for place, results in enumerate(everything):
        ratios = ratios_of(results)
        colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
        shown = [min(ratio, LARGEST_SHOWN) for ratio in ratios]
        axes.scatter(shown, [place] * len(ratios), 22, colours, alpha=0.55, linewidths=0)
        axes.plot(statistics.geometric_mean(ratios), place, "k|", markersize=14, markeredgewidth=2)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.set_xscale("log")
    ticks = [0.5, 0.8, 1, 1.5, 2, 3]
    axes.set_xticks([*ticks, LARGEST_SHOWN], [*map(str, ticks), f"≥ {LARGEST_SHOWN}"])
    axes.minorticks_off()
    axes.set_yticks(range(len(everything)), map(title_of, everything))
    axes.invert_yaxis()
    axes.set_xlabel("the peer's time over clquant's: each case, and their mean")
    figure.savefig(DOCS / "results.png", dpi=100)


def main() -> None:
    everything = [json.loads(path.read_text()) for path in (DOCS / "results").glob("*.json")]
    everything.sort(
        key=lambda each: (
            each["part"].startswith("cpu"),
            machine_of(each),
            list(PARTS).index(each["part"]),
        )
    )
    (DOCS / "results.md").write_text(HEAD + "".join(map(section, everything)), encoding="utf-8")
    draw(everything)


if __name__ == "__main__":
    main()
