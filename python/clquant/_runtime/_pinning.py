"""Gives each of a CPU driver's threads a processor of its own.

PoCL's threads sleep between kernels, and Linux often wakes two on one processor while another
idles, which doubles the time of calls. PoCL's own POCL_AFFINITY cannot be the default: it ignores
the process's mask, aborts if it may not pin, and would pass to child processes.
"""

import contextlib
import os


def threads() -> set[int]:
    """Empty on a system other than Linux."""
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()


def pin(started: set[int], compute_units: int) -> None:
    """Only if there is a thread for each processor: fewer would crowd other processes' threads."""
    if "POCL_AFFINITY" in os.environ or len(started) != compute_units:
        return
    processors = os.sched_getaffinity(0)
    if len(processors) == compute_units:
        for thread, processor in zip(started, processors, strict=True):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, {processor})
