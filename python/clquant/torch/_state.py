"""A quantized module's values, which are kept once: packed, in its layer.

torch expects tensors, and code writes to them, so the stored form is lent on demand. The loan lasts
while any tensor shares its memory. A call first repacks whatever was written to it.
"""

from __future__ import annotations

import threading
import zlib
from typing import NamedTuple

import torch

from clquant.torch import _stored

_SAMPLES = 512


class _Mark(NamedTuple):
    """What shows a write in a few microseconds. One through `.data` or NumPy moves no version."""

    version: int
    samples: bytes


def _mark(tensor: torch.Tensor) -> _Mark:
    values = tensor.numpy().reshape(-1)
    return _Mark(tensor._version, values[:: (len(values) // _SAMPLES) | 1].tobytes())


def _users(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


class _Loan:
    def __init__(self, layer: _stored.Layer) -> None:
        with torch.inference_mode(False):  # whose tensors have no version
            self.tensors = _stored.tensors_of(layer)
        self._own_users = [_users(each) for each in self.tensors.values()]
        self.packed_marks, self.packed_checksums = self.marks(), self.checksums()

    def is_out(self) -> bool:
        return [_users(each) for each in self.tensors.values()] != self._own_users

    def marks(self) -> list[_Mark]:
        return [_mark(each) for each in self.tensors.values()]

    def checksums(self) -> list[int]:
        return [zlib.crc32(each.numpy().data) for each in self.tensors.values()]


class LayerState:
    """`layer` is as of the last `settle`."""

    def __init__(self, layer: _stored.Layer, label: str) -> None:
        self.layer, self._label = layer, label
        self._loan: _Loan | None = None
        self._lock = threading.Lock()

    def replace(self, layer: _stored.Layer) -> None:
        """Tensors that were lent keep the old values."""
        with self._lock:
            self.layer, self._loan = layer, None

    def tensors(self) -> dict[str, torch.Tensor]:
        with self._lock:
            self._loan = self._loan or _Loan(self.layer)
            return {name: each.detach() for name, each in self._loan.tensors.items()}

    def tensor(self, name: str) -> torch.Tensor:
        return self.tensors()[name]

    def settle(self) -> bool:
        """Packs what was written to lent tensors, and says whether there was any."""
        if self._loan is None:
            return False
        with self._lock:
            if (loan := self._loan) is None:
                return False
            is_out, marks = loan.is_out(), loan.marks()
            if is_out and marks == loan.packed_marks:
                return False
            checksums = loan.checksums()
            if written := checksums != loan.packed_checksums:
                description = _stored.description_in(loan.tensors, self._label)
                self.layer = _stored.layer_from(description, loan.tensors, self._label, self.layer)
            loan.packed_marks, loan.packed_checksums = marks, checksums
            self._loan = loan if is_out else None
            return written
