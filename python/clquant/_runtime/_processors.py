"""How many processors this process can keep busy. PoCL may count all of the machine's."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_QUOTA_FILES = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]  # versions 2 and 1


def _control_groups(root: Path) -> Iterator[Path]:
    """The process's and those above them. A container may see its own as the topmost."""
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(name.lstrip("/"))
                top = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                yield from (top / each for each in (own, *own.parents))


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """In whole processors, rounded up."""
    for group in _control_groups(root):
        for names in _QUOTA_FILES:
            with contextlib.suppress(OSError, ValueError):
                time, period = (
                    int(w) for name in names for w in (group / name).read_text().split()
                )
                if time > 0 and period > 0:
                    yield -(-time // period)


def usable() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *quotas()])
