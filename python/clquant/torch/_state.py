"""A quantized module's values, which are kept once: packed, in its layer.

torch expects tensors, and code writes to them, so the stored form is lent on demand, on the host.
The loan lasts while any tensor shares its memory. A call first repacks whatever was written to it.
"""

from __future__ import annotations

import threading
import weakref
import zlib
from typing import Any, NamedTuple

import torch

from clquant.torch import _gpu_layer, _stored

_SAMPLES = 512


class Mark(NamedTuple):
    """What shows a write in a few microseconds. One through `.data` or NumPy moves no version."""

    address: int
    version: int
    samples: bytes


def mark(tensor: torch.Tensor) -> Mark:
    """To read a GPU's values would wait, so they are not sampled."""
    samples = b""
    if tensor.is_cpu:
        values = tensor.numpy().reshape(-1)
        samples = values[:: (len(values) // _SAMPLES) | 1].tobytes()
    return Mark(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version, samples)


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

    def marks(self) -> list[Mark]:
        return [mark(each) for each in self.tensors.values()]

    def checksums(self) -> list[int]:
        return [zlib.crc32(each.numpy().data) for each in self.tensors.values()]


class LayerState:
    """`layer` is as of the last `settle`."""

    def __init__(
        self, layer: _stored.Layer, device: torch.device, owner: object, label: str
    ) -> None:
        self.owner: weakref.ref[Any] = weakref.ref(owner)
        self.layer, self.device, self._label = _gpu_layer.placed(layer, device), device, label
        self._loan: _Loan | None = None
        self._lock = threading.RLock()

    def replace(self, layer: _stored.Layer, device: torch.device) -> None:
        """Tensors that were lent keep the old values."""
        with self._lock:
            self.layer = _gpu_layer.placed(layer, device, self.layer)
            self.device, self._loan = device, None

    def tensors(self) -> dict[str, torch.Tensor]:
        with self._lock:
            self._loan = self._loan or _Loan(self.layer)
            return {name: each.detach() for name, each in self._loan.tensors.items()}

    def tensor(self, name: str) -> torch.Tensor:
        return self.tensors()[name]

    def has_writes(self) -> bool:
        """Whether `settle` has work. It needs no device, and ends a loan that is back unchanged."""
        if self._loan is None:
            return False
        with self._lock:
            if (loan := self._loan) is None:
                return False
            is_out, marks = loan.is_out(), loan.marks()
            if is_out and marks == loan.packed_marks:
                return False
            if loan.checksums() != loan.packed_checksums:
                return True
            loan.packed_marks, self._loan = marks, loan if is_out else None
            return False

    def settle(self) -> bool:
        """Packs what was written to lent tensors, and says whether there was any."""
        with self._lock:
            if not self.has_writes() or (loan := self._loan) is None:
                return False
            marks, checksums = loan.marks(), loan.checksums()
            description = _stored.description_in(loan.tensors, self._label)
            layer = _stored.layer_from(description, loan.tensors, self._label, self.layer)
            self.replace(layer, self.device)
            loan.packed_marks, loan.packed_checksums = marks, checksums
            self._loan = loan if loan.is_out() else None
            return True
