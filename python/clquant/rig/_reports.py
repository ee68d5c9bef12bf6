"""Reports for machines. docs/guides/rigs.md gives their formats."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from clquant.rig import _endings
from clquant.rig._console import printable
from clquant.rig._endings import CommandError, Exit
from clquant.rig._runs import versions

Report: TypeAlias = dict[str, Any]
_JUNIT_TAGS = {"passed": None, "skipped": "skipped", "wrong": "failure"}


def _json(report: Report) -> bytes:
    return (json.dumps(report, indent=1) + "\n").encode()


def _junit(report: Report) -> bytes:
    runs = report["runs"]
    if report["error"]:
        runs = [*runs, {"id": "conform/start", "status": "error", "message": report["error"]}]
    tags = [_JUNIT_TAGS.get(run["status"], "error") for run in runs]
    counts = Counter(tags)
    totals = {"tests": len(runs), "failures": counts["failure"], "errors": counts["error"]}
    totals |= {"skipped": counts["skipped"], "time": report["seconds"]}
    root = ElementTree.Element("testsuites")
    attributes = {name: str(value) for name, value in totals.items()}
    suite = ElementTree.SubElement(root, "testsuite", attributes, name="clquant conform")
    properties = ElementTree.SubElement(suite, "properties")
    facts = {f"device_{name}": value for name, value in (report["device"] or {}).items()}
    facts |= {name: report[name] for name in ("digest", "cases_version")} | report["versions"]
    for name, value in facts.items():
        if isinstance(value, str | int):
            ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    for run, tag in zip(runs, tags, strict=True):
        op, _, name = run["id"].partition("/")
        seconds = str(run.get("seconds", 0))
        case = ElementTree.SubElement(suite, "testcase", classname=op, name=name, time=seconds)
        if tag:
            message = printable(run["message"])
            brief = {"type": run["status"], "message": message.partition("\n")[0]}
            saved = f"\nclquant replay {printable(run['file'])}" if run.get("file") else ""
            ElementTree.SubElement(case, tag, brief).text = message + saved
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def is_one_file(first: Path | None, second: Path | None) -> bool:
    return bool(first and second and os.path.realpath(first) == os.path.realpath(second))


def _is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/stdout, which must get one report and no more."""
    return path.is_fifo() or path.is_char_device()


def _write(files: dict[Path, Callable[[Report], bytes]], report: Report, is_last: bool) -> None:
    """In place, so that links, owners and mounts stay. A fault in one does not spare the other."""
    faults = []
    for path, encoded in files.items():
        try:
            if is_last or not _is_stream(path):
                path.write_bytes(encoded(report))
            elif not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            faults.append(f"cannot write {path}: {error.strerror}")
    if faults:
        raise CommandError(Exit.USAGE, "; ".join(faults))


@contextlib.contextmanager
def kept(options: Namespace, **fields: Any) -> Iterator[Report]:
    """The run's report, for the caller to fill, `exit_code` included.

    Its files say from the start that the run was killed. So no earlier report is taken for this
    one's, and a file that cannot be written is found before the work. However the block ends, they
    then say how."""
    report = {"format": f"clquant.{options.command}", "format_version": 1, "versions": versions()}
    report |= _endings.KILLED._asdict() | fields
    named = ((options.json, _json), (getattr(options, "junit", None), _junit))
    files: dict[Path, Callable[[Report], bytes]] = {path: form for path, form in named if path}
    try:
        _write(files, report, is_last=False)
        yield report
        _write(files, report | {"error": None}, is_last=True)
    except BaseException as error:
        report |= _endings.ending_for(error)._asdict()
        if "digest" in report:
            report["digest"] = None
        with contextlib.suppress(CommandError):  # the first fault is the one to tell
            _write(files, report, is_last=True)
        raise
