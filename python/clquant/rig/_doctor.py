"""`clquant doctor`: what the search for drivers found, whether it works, and what to do if not."""

from __future__ import annotations

import os
import re
import shutil
from argparse import Namespace
from typing import Any

from clquant._base import _display
from clquant._runtime import _devices, _installation, _launchers, _pocl_cache, _winners
from clquant.rig import _cases, _console, _jobs, _reports, _runs
from clquant.rig._endings import CommandError, Exit
from clquant.rig._expectation import expectation_of
from clquant.rig._runs import Run
from clquant.rig._worker import Reply, Worker

_TABLES = ["matmul", "gemm", "row_sums", "grouped_linear", "acl_gemm", "acl_gemmlowp"]
_FIRST_CASE = "column_sums/tails"
_SETTINGS = re.compile("(CLQUANT|OCL_ICD|POCL|RUSTICL)_.*|CUDA_VISIBLE_DEVICES")
_LEAVE_OUT = "update or remove it, or name the drivers that work in CLQUANT_DRIVERS"
_CURES = {
    "missing": "install it, or take it out of CLQUANT_DRIVERS or of the .icd file that names it",
    "unloadable": "install what it lacks (`ldd` lists that), in a build for this machine",
    "not OpenCL": "name the vendor's ICD library, which a loader would open, and not a loader",
    "no devices": "check that its kernel module is loaded, and that this user may open the "
    "device's files under /dev (often through the group video or render)",
    "crash": _LEAVE_OUT,
    "timeout": _LEAVE_OUT,
}


def _libraries(reply: Reply) -> list[dict[str, Any]]:
    """From the journal of the search."""
    search = _installation.driver_search()
    named = {os.fsdecode(name) for name in (*search.drivers, *search.spare_drivers)}
    found: list[dict[str, Any]] = []
    for event, subject, detail in reply.journal:
        if event in ("loader", "driver"):
            found.append({"role": event, "name": subject, "state": "not OpenCL", "devices": []})
        elif event == "unloadable":
            gone = detail.startswith(f"{subject}:") and "no such file" in detail.lower()
            found[-1]["state"] = ("missing" if subject in named else "absent") if gone else event
            found[-1]["detail"] = detail
        elif event == "listing":
            found[-1]["state"] = "no devices"
        elif event == "platform" and subject == "known" and not found[-1]["devices"]:
            found[-1]["state"] = "already listed"
        elif event == "device":
            found[-1]["state"] = "working"
            found[-1]["devices"].append(subject.strip())
    if found and reply.status in ("crash", "timeout"):
        found[-1] |= {"state": reply.status, "detail": reply.message}
    # The loader with no name is the process itself, which counts only if one was preloaded.
    return [
        {**each, "name": each["name"] or "preloaded"}
        for each in found
        if each["name"] or each["state"] != "not OpenCL"
    ]


def _problem(status: str, what: str, cure: str) -> dict[str, str]:
    return {"status": status, "what": what, "cure": cure}


def _library_problems(libraries: list[dict[str, Any]]) -> list[dict[str, str]]:
    """They fail nothing, unless the search itself ended there: another driver may serve."""
    problems = [
        _problem(
            each["state"] if each["state"] in ("crash", "timeout") else "note",
            f"the {each['role']} {each['name']}: {each.get('detail', each['state'])}",
            _CURES[each["state"]],
        )
        for each in libraries
        if each["state"] in _CURES and (each["role"], each["state"]) != ("loader", "no devices")
    ]
    loaders = [each for each in libraries if each["role"] == "loader"]
    if loaders and all(each["state"] == "absent" for each in loaders):
        what = "there is no OpenCL loader, so only listed and well-known drivers are found"
        cure = "install one (`apt install ocl-icd-libopencl1`), or set CLQUANT_DRIVERS"
        problems.append(_problem("note", what, cure))
    return problems


def _cache_problems(devices: list[dict[str, Any]]) -> list[dict[str, str]]:
    problems = []
    if fault := _installation.folder_fault(_installation.own_cache()):
        what = f"compiled programs are not kept, since {fault}. Every process compiles them again"
        problems.append(_problem("note", what, "mend that, or set CLQUANT_CACHE to another folder"))
    if fault := _winners.fault_in_file():
        problems.append(_problem("note", fault, "do that, or set CLQUANT_TUNING to another file"))
    has_pocl = any(_devices.is_pocl(each["platform_version"]) for each in devices)
    if has_pocl and (fault := _pocl_cache.fault()):
        what = _pocl_cache.lasting_fault() or f"{fault}. Each process gives it a temporary one"
        problems.append(_problem("note", what, _pocl_cache.CURE))
    return problems


def _has_direct_calls(device: dict[str, Any]) -> bool:
    """Whether it may have: they are made only where they prove possible."""
    return device["kind"] == "cpu" and _devices.is_pocl(device["platform_version"])


def _passes_through_the_queue(device: dict[str, Any], run: Run, timeout: float) -> bool:
    if not _has_direct_calls(device) or not _launchers.calls_directly():
        return False
    with Worker(timeout) as worker:
        worker.call(_jobs.turn_direct_calls_off)
        return not _runs.attempt(worker, device["index"], run, expectation_of(run.case)).failed


def _cure_for_first_case(device: dict[str, Any], message: str) -> str:
    """PoCL may crash, as well as fail a build, for want of a folder or a linker."""
    is_pocl = _devices.is_pocl(device["platform_version"])
    if fault := _runs.machine_fault(device):
        return f"{_pocl_cache.CURE}. {fault}"
    if is_pocl and not shutil.which("ld"):
        return "install the linker that PoCL needs (`apt install binutils`), or put it on PATH"
    if not message.startswith("BuildError"):
        return "update its driver; `clquant conform` saves cases for the driver's makers"
    if is_pocl:
        return "update PoCL, which may be older than the processor"
    return "install or update the driver's compiler"


def _examined(device: dict[str, Any], timeout: float) -> list[dict[str, str]]:
    """Adds the state of each variant to `device`."""
    name, problems = f"device {device['index']}", []
    if device["lacks"]:
        what = f"{name}, {device['name']}, is never used, since it lacks {device['lacks']}"
        return [_problem("note", what, "update its driver, or use another device")]
    case = next(case for case in _cases.each_case() if case.id == _FIRST_CASE)
    with Worker(timeout) as worker:
        try:
            offered = _runs.opened(worker, device["index"], _TABLES)["variants"]
        except CommandError as error:
            status = "crash" if error.code == Exit.CRASH else "no device"
            what = str(error).removesuffix(". Run `clquant doctor`")
            return [_problem(status, f"{name}: {what}", "update its driver, or free its memory")]
        run = Run(case, None, "portable")
        outcome = _runs.attempt(worker, device["index"], run, expectation_of(case))
        if outcome.failed:
            cure = _cure_for_first_case(device, outcome.message)
            if _passes_through_the_queue(device, run, timeout):
                cure = "set CLQUANT_DIRECT_CALLS=off, since it passes without direct calls"
            is_excused = not outcome.observed and _runs.machine_fault(device)
            status = "machine" if is_excused else outcome.status
            return [_problem(status, f"{name} fails {case.id}: {outcome.message}", cure)]
        if _has_direct_calls(device):
            unmade = "unavailable" if _launchers.calls_directly() else "off"
            device["direct_calls"] = (
                "on" if worker.call(_jobs.has_called_directly).value else unmade
            )
        device["variants"] = {table: dict.fromkeys(offered[table], "usable") for table in _TABLES}
        for table, variant in [(op, each) for op in _TABLES for each in offered[op]]:
            reply = worker.call(_jobs.check_variant, device["index"], table, variant)
            if reply.status != "done":
                status, message = _runs.failure_of(reply)
                device["variants"][table][variant] = "set aside" if status == "wrong" else status
                cure = "update its driver. Until then, pass variant= with another one"
                problems.append(_problem(status, f"{name}, {table}@{variant}: {message}", cure))
    return problems


def _launcher_problems(device: dict[str, Any], timeout: float) -> list[dict[str, str]]:
    """Adds the launchers that work to `device`."""
    device["launchers"] = ["opencl"]
    if device["lacks"] or not device["target"].startswith("sm_"):
        return []
    with Worker(timeout) as worker:
        reply = worker.call(_jobs.check_cuda_launcher, device["index"])
    if reply.status == "done":
        device["launchers"].append("cuda")
        return []
    what = f"device {device['index']} has no CUDA launcher: {_runs.failure_of(reply)[1]}"
    cure = "install or update all of NVIDIA's driver. Until then, CUDA tensors go through the host"
    return [_problem("note", what, cure)]


def _why_default(device: dict[str, Any], devices: list[dict[str, Any]]) -> str:
    if wanted := _installation.setting("CLQUANT_DEVICE"):
        return f"it is the best that CLQUANT_DEVICE={wanted} matches"
    if len(devices) == 1:
        return "it is the only device"
    kinds = [each["kind"] for each in devices if not each["lacks"]]
    if len(kinds) == 1:
        return "it is the only device that has all that clquant needs"
    if kinds.count(device["kind"]) == 1:
        return f"it is the only usable {device['kind']}, and none is of a better kind"
    return "of the best kind, it ranks first by memory of its own, then compute units times clock"


def _investigated(timeout: float) -> dict[str, Any]:
    with Worker(timeout) as worker:
        listing = worker.call(_jobs.list_devices)
        devices = listing.value or []
        usable = [each for each in devices if not each["lacks"]]
        default = worker.call(_jobs.default_device) if usable else None
    libraries = _libraries(listing)
    problems, chosen = _library_problems(libraries), None
    if default and default.status == "done":
        chosen = {"index": default.value, "reason": _why_default(devices[default.value], devices)}
    elif default:
        problems.append(_problem("no device", default.message, "correct or unset CLQUANT_DEVICE"))
    else:
        what = f"no {'usable ' * bool(devices)}OpenCL device was found. {listing.message}".strip()
        problems.append(_problem("no device", what, _devices.cure_for_no_device()))
    for device in devices:
        problems += _launcher_problems(device, timeout) + _examined(device, timeout)
    cache = os.fsdecode(_installation.cache_folder()) or None
    problems += _cache_problems(devices)
    settings = {name: os.environ[name] for name in sorted(os.environ) if _SETTINGS.fullmatch(name)}
    found = {"libraries": libraries, "devices": devices, "default": chosen, "problems": problems}
    return {"environment": settings, "cache": cache, **found}


def _device_lines(device: dict[str, Any]) -> list[str]:
    memory, largest = (_display.byte_size(device[name]) for name in ("memory", "largest_buffer"))
    return [
        f"\ndevice {device['index']}: {_runs.device_line(device)}",
        f"  {device['vendor']}, {device['target']}, {device['platform_version']}",
        f"  {device['compute_units']} compute units, {memory}, buffers up to {largest}",
        "  launchers: "
        + ", ".join(
            each + " (in use)" * (each == device["launcher"]) for each in device["launchers"]
        ),
        *([f"  direct calls: {device['direct_calls']}"] if "direct_calls" in device else []),
        f"  features: {' '.join(device['features']) or 'none'}",
        *(
            f"  {table} variants: "
            + ", ".join(
                name + f" ({state})" * (state != "usable") for name, state in states.items()
            )
            for table, states in device.get("variants", {}).items()
        ),
    ]


def _text(report: dict[str, Any]) -> str:
    lines = [", ".join(f"{name} {version}" for name, version in report["versions"].items())]
    lines += [f"{name}={value}" for name, value in report["environment"].items()]
    lines += [f"cache: {report['cache'] or 'none'}", ""]
    for each in report["libraries"]:
        lines.append(
            f"{each['role']} {each['name']}: {', '.join(each['devices']) or each['state']}"
        )
    lines += [line for device in report["devices"] for line in _device_lines(device)]
    if default := report["default"]:
        lines.append(f"\nThe default is device {default['index']}: {default['reason']}.")
    for each in report["problems"]:
        lines += [f"\n{each['status'].upper()}: {each['what']}", f"  Cure: {each['cure']}."]
    return "\n".join(lines if report["problems"] else [*lines, "Nothing needs a cure."])


def doctor(options: Namespace) -> Exit:
    with _reports.kept(options) as report:
        _runs.check_settings()
        report |= _investigated(options.timeout)
        statuses = {each["status"] for each in report["problems"]} - {"note"}
        report["exit_code"] = code = _runs.exit_for(statuses)
        _console.say(_text(report))
    return code
