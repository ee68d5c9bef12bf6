"""What the parts share: the shapes, the data, and the form of a race."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from timing import Contender

Shape = tuple[int, int, int]  # M, K, N

GPT2 = [(768, 2304), (3072, 768), (768, 50257)]
LLAMA = [(4096, 4096), (4096, 14336), (14336, 4096)]
SHAPES: list[Shape] = list(
    dict.fromkeys(
        [
            *((size, size, size) for size in (512, 1024, 2048, 4096, 8192)),
            *((rows, *layer) for layer in GPT2 + LLAMA for rows in (1, 16, 128, 512, 4096)),
            (1, 16384, 16384),
            (16, 16384, 16384),
            (1000, 1001, 999),
            (333, 4100, 5003),
        ]
    )
)

# Three times the H100's last cache, and more than a CPU's cores get of theirs.
ROTATED_BYTES = 150_000_000
MOST_SETS = 100


@dataclass(frozen=True)
class Race:
    """The ratio is the fastest peer's time over clquant's. `others` are only shown."""

    name: str
    ours: Contender
    peers: list[Contender]
    others: list[Contender] = field(default_factory=list)
    is_long: bool = False  # one call makes a block, and three blocks will do


def name_of(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def sets_for(size: int) -> int:
    """The copies of a call's arrays that it takes to push each out of the cache."""
    return min(-(-ROTATED_BYTES // size), MOST_SETS)


def rotating(
    name: str, runs: Sequence[Callable[[], object]], wait: Callable[[], object] = lambda: None
) -> Contender:
    """Each call takes the next copy. A driver may give a buffer its memory only at first use."""
    for run in runs[1:]:
        run()
    wait()
    following = itertools.cycle(runs).__next__
    return Contender(name, lambda: following()(), wait)


def random_codes(shape: Sequence[int], dtype: type = np.int8) -> NDArray[Any]:
    count = int(np.prod(shape))
    words = np.random.default_rng(shape).bit_generator.random_raw(count // 8 + 1)
    return words.view(dtype)[:count].reshape(shape)


def random_floats(shape: Sequence[int], dtype: Any = np.float32) -> NDArray[Any]:
    """Normal values, drawn from 65,536 since that is many times faster."""
    values = np.random.default_rng(shape).standard_normal(1 << 16).astype(dtype)
    return values[random_codes((*shape, 2), np.uint8).view(np.uint16)[..., 0]]


def sampled(rows: int) -> slice:
    """A dozen rows, among them the last, for results too large for NumPy to check whole."""
    return slice(None, None, -max(rows // 12 | 1, 1))


def exact_product(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.int32]:
    """Runs of 256 products are exact in float32."""
    runs = (
        a[:, k : k + 256].astype(np.float32) @ b[k : k + 256].astype(np.float32)
        for k in range(0, len(b), 256)
    )
    return sum(run.astype(np.int32) for run in runs)


def check_close(name: str, observed: Any, expected: Any, share: float) -> None:
    """For a peer that rounds in its own way: the error is this share of the signal at most."""
    error = np.linalg.norm(np.asarray(observed, np.float64) - np.asarray(expected, np.float64))
    assert error <= share * np.linalg.norm(np.asarray(expected, np.float64)), name
