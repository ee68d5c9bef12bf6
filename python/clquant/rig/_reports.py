"""Reports for machines, and the bar for people."""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

from clquant._base import _extras
from clquant.rig._runs import versions

Item = TypeVar("Item")
_JUNIT_TAGS = {"passed": None, "skipped": "skipped", "wrong": "failure"}


def new_report(command: str, **fields: Any) -> dict[str, Any]:
    return {"format": f"clquant.{command}", "format_version": 1, "versions": versions(), **fields}


def write_json(path: Path | None, report: dict[str, Any]) -> None:
    if path:
        path.write_text(json.dumps(report, indent=1) + "\n", "utf-8")


def printable(text: object) -> str:
    """Drivers and files may say anything, and neither XML nor a terminal takes every character."""
    return re.sub("[^\t\n -~\xa0-\ud7ff]", "?", str(text))


def write_junit(path: Path | None, report: dict[str, Any]) -> None:
    if not path:
        return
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
    ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)


def with_bar(items: Iterable[Item], total: int) -> Iterable[Item]:
    if sys.stderr.isatty():
        try:
            tqdm = _extras.require("tqdm", "progress", "A progress bar").tqdm
            items = tqdm(items, total=total, leave=False)
        except ImportError as error:
            print(error, file=sys.stderr)
    return items
