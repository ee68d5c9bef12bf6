"""Which Shape nodes a session removes. Those no longer count among a tensor's readers, and so let
more nodes fuse."""

from __future__ import annotations

import enum

import numpy as np

from clquant.onnx._draft import Call, Draft

_ON_SIZES = ("Cast", "Div", "Gather", "Mul", "Slice", "Squeeze", "Unsqueeze")


class Fate(enum.Enum):
    STAYS = enum.auto()
    GOES = enum.auto()
    LIKELY_GOES = enum.auto()  # if ONNX's inference of shapes can tell which sizes are equal


def _reshapes_after(draft: Draft, shape: Call) -> list[Call] | None:
    """Those whose new shapes it goes into, through a Concat. None if it has another use."""
    calls, found, seen = [shape], [], set()
    while calls:
        call = calls.pop()
        for reader in draft.readers(call.output):
            if call.operator == "Concat":
                if reader.operator != "Reshape" or reader.input(1) != call.output:
                    return None
                found.append(reader)
            elif reader.operator not in (*_ON_SIZES, "Concat"):
                return None
            elif reader not in seen:
                seen.add(reader)
                calls.append(reader)
        if call.output in draft.outputs:
            return None
    return found


def _keeps_its_sizes(draft: Draft, reshape: Call, source: str) -> bool:
    """Whether it is `source.reshape(source.shape[0], ...)`, in which no other size is computed."""
    first, *rest = draft.makers[reshape.input(1)].inputs
    widened = draft.maker(first, "Unsqueeze")
    picked = widened and draft.maker(widened.input(0), "Gather")
    shape = picked and draft.maker(picked.input(0), "Shape")
    return bool(
        picked
        and shape
        and not shape.attributes
        and shape.input(0) == reshape.input(0) == source
        and np.array_equal(draft.constants.get(picked.input(1), -1), 0)
        and all(name in draft.constants for name in rest)
    )


def fate(draft: Draft, shape: Call) -> Fate:
    source = shape.input(0)
    if draft.is_fixed(source):
        return Fate.GOES
    reshapes = _reshapes_after(draft, shape)
    if not reshapes:
        return Fate.STAYS
    is_named = draft.declared_as(source) in draft.named
    is_sure = is_named and all(_keeps_its_sizes(draft, each, source) for each in reshapes)
    return Fate.GOES if is_sure else Fate.LIKELY_GOES


def lasting_readers(draft: Draft, name: str) -> list[Call]:
    readers = draft.readers(name)
    return [x for x in readers if x.operator != "Shape" or fate(draft, x) is Fate.STAYS]
