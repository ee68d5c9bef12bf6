"""The command line."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from clquant.rig import (
    _bench,
    _compare,
    _conform,
    _console,
    _doctor,
    _endings,
    _golden,
    _replay,
    _workloads,
)
from clquant.rig._endings import Exit
from clquant.rig._runs import versions

_EXITS = (
    "exit codes: 0 passed, 1 wrong results, 2 bad usage or any other failure, "
    "3 no such device, 4 driver crash or time-out"
)
_USUAL_JOBS = 4  # each holds a compiler, and boards have little memory


def _device(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _number(kind: type, least: float, most: float = 1e6) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"must be from {least:g} to {most:.0f}, not {text}")
        return value

    return number


def _shard(text: str) -> _conform.Shard:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, as in 2/4, not {text}")
    return _conform.Shard(int(found[1]), int(found[2]))


def _shared_options(parser: argparse.ArgumentParser, *names: str) -> None:
    add = parser.add_argument
    if "device" in names:
        add("--device", type=_device, help="an index, gpu, cpu or part of a name")
    if "json" in names:
        add("--json", type=Path, metavar="PATH", help="write the report as JSON")
    if "timeout" in names:
        text = "the limit for one case, with its builds (default: 120)"
        add("--timeout", type=_number(float, 0.001), default=120, metavar="SECONDS", help=text)
    if "workloads" in names:
        text = f"any of {_workloads.FORMS} (default: a set of each)"
        add("workloads", nargs="*", type=_workloads.parsed, metavar="WORKLOAD", help=text)


def _conform_options(parser: argparse.ArgumentParser) -> None:
    add, seconds = parser.add_argument, _number(float, 0)
    add("--junit", type=Path, metavar="PATH", help="write the report as JUnit XML")
    add("--quick", action="store_true", help="only cases that share a few programs")
    text = "an operator or an id, with wildcards, and then perhaps @VARIANT; may be repeated"
    add("--filter", action="append", metavar="PATTERN", help=text)
    add("--shard", type=_shard, default="1/1", metavar="I/N", help="only shard I of N")
    add("--budget", type=seconds, default=math.inf, metavar="SECONDS", help="then start no more")
    jobs = min(os.cpu_count() or 1, _USUAL_JOBS)
    text = f"worker processes (default: {jobs})"
    add("--jobs", type=_number(int, 1, 256), default=jobs, metavar="N", help=text)
    text = "the folder for failures (default: %(default)s)"
    add("--save", type=Path, default=_conform.USUAL_FOLDER, metavar="FOLDER", help=text)
    text = "the time for shrinking all the failures (default: 60)"
    add("--shrink", type=seconds, default=60, metavar="SECONDS", help=text)
    add("--list", action="store_true", help="print the cases' ids, and run nothing")


def _replay_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("case", help="a file that conform saved, or a case's id")
    add("--variant", help="run this one (default: the one that failed, or else all)")
    add("--export", type=Path, metavar="FOLDER", help="write golden vectors, and run nothing")
    add("--format", action="append", choices=_golden.FORMATS, help="of those (default: all)")


def _bench_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--baseline", type=Path, metavar="PATH", help="an earlier --json; exit with 1 if slower")
    text = "how much slower than the baseline passes (default: 10)"
    add("--tolerance", type=_number(float, 0), default=10, metavar="PERCENT", help=text)
    text = "the time for each workload (default: 0.5)"
    add("--seconds", type=_number(float, 0), default=0.5, help=text)


def _compare_options(parser: argparse.ArgumentParser) -> None:
    add, forms = parser.add_argument, "a .npy, .npz, .bin, .hex or .pb file, or a folder of them"
    add("model", type=Path, metavar="MODEL", help="a .tflite or .onnx file")
    add("inputs", type=Path, metavar="INPUTS", help=f"what the model was given: {forms}")
    add("dumps", type=Path, metavar="DUMPS", help="some tensors, by name or index, in those forms")
    add("--match", help="whose arithmetic to expect, as in load (default: the format's)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clquant", description="Test and time OpenCL devices.")
    parser.add_argument("--version", action="version", version=versions()["clquant"])
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Callable[..., Exit], text: str, *shared: str) -> argparse.ArgumentParser:
        own = commands.add_parser(run.__name__, help=text, description=text, epilog=_EXITS)
        own.set_defaults(run=run)
        _shared_options(own, *shared)
        return own

    command(_doctor.doctor, "list drivers and devices, with cures for faults", "json", "timeout")
    text = "check every operator and variant against the reference"
    _conform_options(command(_conform.conform, text, "device", "json", "timeout"))
    text = "run one case again, or export its golden vectors"
    _replay_options(command(_replay.replay, text, "device", "timeout"))
    _bench_options(command(_bench.bench, "time workloads", "device", "json", "workloads"))
    command(_bench.tune, "keep the fastest kernels for workloads", "device", "json", "workloads")
    text = "find the first layer of a model whose dump differs"
    _compare_options(command(_compare.compare, text, "device", "json"))
    return parser


def _run(arguments: Sequence[str] | None, options: argparse.Namespace) -> int:
    try:
        _parser().parse_args(arguments, options)
    except SystemExit as end:  # after the help, the version or the usage, which may not be out yet
        _console.say("", end="")
        return int(end.code or 0)
    return int(options.run(options))


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit code. After a signal to stop, it writes its reports and dies of the signal."""
    options = argparse.Namespace(command="")
    with _endings.stoppable():
        try:
            _console.prepare()
            return _run(arguments, options)
        except BaseException as error:
            ending = _endings.ending_for(error)
            _console.complain(f"{f'clquant {options.command}'.strip()}: {ending.error}")
            if isinstance(error, _endings.Stopped):
                _endings.end_by_signal(error)
            return int(ending.exit_code)
        finally:
            _console.complain("", end="")  # a warning may be left unwritten
