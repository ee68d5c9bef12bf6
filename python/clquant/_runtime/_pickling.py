"""What pickled arrays become. They stay on the host until their first use, and go to
the context that is current then. So a process that only passes them on or reads them needs no
device, and a task may choose its device after its arguments have arrived."""

from __future__ import annotations

import copyreg
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._runtime._array import Array, Resident, to_device
from clquant._runtime._context import Context
from clquant._runtime._view import View


class Unpickled:
    _put_on_device: Callable[[NDArray[Any]], Any]

    def __init__(self, values: NDArray[Any]) -> None:
        self._held: Any = values
        self._lock = threading.Lock()

    def _placed(self) -> Resident:
        with self._lock:
            if isinstance(self._held, np.ndarray):
                self._held = self._put_on_device(self._held)
        placed: Resident = self._held
        return placed

    @property
    def _view(self) -> View:
        return self._placed()._view

    @property
    def _context(self) -> Context:
        return self._placed()._context

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._held.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._held.dtype
        return dtype

    def numpy(self) -> np.ndarray:
        held = self._held
        return np.asarray(held.copy() if isinstance(held, np.ndarray) else held.numpy())

    def _place(self) -> str:
        held = self._held
        return "not yet on a device" if isinstance(held, np.ndarray) else str(held._place())


class UnpickledArray(Unpickled, Array):  # type: ignore[override]
    _put_on_device = staticmethod(to_device)

    def _readable(self) -> Any:
        return self._held

    def __len__(self) -> int:
        return len(self._held)


for kind in (Array, UnpickledArray):
    copyreg.pickle(kind, lambda array: (UnpickledArray, (array.numpy(),)))
