"""Times contenders in alternating blocks, so that all meet the same clocks and the same noise."""

import contextlib
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    name: str
    start: Callable[[], object]
    wait: Callable[[], object] = lambda: None
    calls: float = 1  # that one start stands for


def limit_pocl_threads(threads: int) -> None:
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):  # up to PoCL 3, and from 4 on
        os.environ[name] = str(threads)


def threads_now() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task"))) if sys.platform == "linux" else set()


@functools.cache
def own_threads() -> set[int]:
    """The first call must come after clquant has opened its context, and before any peer runs."""
    return threads_now()


@contextlib.contextmanager
def peers_threads_apart() -> Iterator[None]:
    """Linux often wakes a peer's thread on its caller's processor, which can cost it four times."""
    if sys.platform != "linux":
        yield
        return
    first, *others = sorted(os.sched_getaffinity(0))
    for thread in threads_now() - own_threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, others or [first])
    os.sched_setaffinity(0, [first])
    try:
        yield
    finally:
        os.sched_setaffinity(0, [first, *others])


def seconds_per_call(contender: Contender, starts: int) -> float:
    """Wall time of calls made back to back. Unless there is only one, an untimed one goes first."""
    if starts > 1:
        contender.start()
        contender.wait()
    began = time.perf_counter()
    for _ in range(starts):
        contender.start()
    contender.wait()
    return (time.perf_counter() - began) / starts / contender.calls


def starts_lasting(seconds: float, contender: Contender) -> int:
    """It also warms the contender."""
    starts = 1
    for _ in range(2):
        starts = max(1, round(seconds / contender.calls / seconds_per_call(contender, starts)))
    return starts


def fastest(contenders: list[Contender]) -> Contender:
    times = timed_blocks(contenders, 2, 0.004, 0)
    return min(zip(contenders, times, strict=True), key=lambda each: min(each[1]))[0]


def let_threads_rest(longest: float) -> None:
    """Waits until the last contender's threads have stopped spinning, or for so many seconds."""
    step = 0.011  # other threads' time is counted only at the clock's ticks, up to 10 ms apart
    for _ in range(round(longest / step)):
        busy = time.process_time()
        time.sleep(step)
        if time.process_time() - busy < step / 4:
            return


def timed_blocks(
    contenders: list[Contender],
    blocks: int,
    block_seconds: float,
    pause: float,
    rest: Callable[[float], None] = time.sleep,
) -> list[list[float]]:
    """Each one's seconds a call, block by block. A block of no seconds is one call, unwarmed."""
    starts = [starts_lasting(block_seconds, each) if block_seconds else 1 for each in contenders]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(blocks):
        for contender, count, measured in zip(contenders, starts, times, strict=True):
            rest(pause)  # lets the last one's threads stop spinning
            measured.append(seconds_per_call(contender, count))
    return times


def median_seconds(
    contenders: list[Contender], blocks: int, block_seconds: float, pause: float
) -> list[float]:
    return [
        statistics.median(each) for each in timed_blocks(contenders, blocks, block_seconds, pause)
    ]


def compare(
    title: str, operations: int, contenders: list[Contender], blocks: int, pause: float = 0.1
) -> None:
    """Print each one's median rate and its ratio to the first, which is the peer."""
    times = timed_blocks(contenders, blocks, 0.1, pause)
    rates = [[operations / seconds / 1e9 for seconds in each] for each in times]
    print(f"\n{title}\n{'':44}{'GOP/s':>10}{'quartiles':>22}{'ratio':>8}")
    for contender, measured in zip(contenders, rates, strict=True):
        low, median, high = statistics.quantiles(measured)
        ratio = median / statistics.median(rates[0])
        print(f"{contender.name:44}{median:10.0f}{f'{low:.0f} to {high:.0f}':>22}{ratio:8.2f}")
