"""Which Shape nodes a session removes. Those no longer count among a tensor's readers, and so let
more nodes fuse."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from clquant.onnx._draft import Call, Draft

_ON_SIZES = ("Cast", "Div", "Gather", "Mul", "Slice", "Squeeze", "Unsqueeze")


class Fate(NamedTuple):
    goes: bool
    is_sure: bool = True  # it may depend on which sizes ONNX's inference finds equal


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


def _fate_of_size(draft: Draft, part: str, place: int, data: str) -> Fate:
    """A part of a new shape goes for a 0, if it is the size that the data have at its place."""
    widened = draft.maker(part, "Unsqueeze")
    picked = widened and draft.maker(widened.input(0), "Gather")
    shape = picked and draft.maker(picked.input(0), "Shape")
    if not picked or not shape or shape.attributes:
        return Fate(False)
    if not np.array_equal(draft.constants.get(picked.input(1), -1), place):
        return Fate(False)
    shapes = (draft.named_sizes.get(draft.declared_as(x), ()) for x in (shape.input(0), data))
    first, second = (each[place] if place < len(each) else "" for each in shapes)
    return Fate(first == second, is_sure=bool(first) and shape.input(0) == data)


def _fate_of_sizes(draft: Draft, reshape: Call) -> Fate:
    """A session makes a new shape a constant, if that needs no more than one -1."""
    sizes: list[Fate] = []
    for part in draft.makers[reshape.input(1)].inputs:
        if part in draft.constants:
            sizes += (Fate(size != -1) for size in draft.constants[part].ravel().tolist())
        else:
            sizes.append(_fate_of_size(draft, part, len(sizes), reshape.input(0)))
    fewest, most = sizes.count(Fate(False)), len(sizes) - sizes.count(Fate(True))
    return Fate(sum(not each.goes for each in sizes) <= 1, is_sure=fewest > 1 or most <= 1)


def fate(draft: Draft, shape: Call) -> Fate:
    if draft.is_fixed(shape.input(0)):
        return Fate(True)
    fates = [_fate_of_sizes(draft, each) for each in _reshapes_after(draft, shape) or ()]
    if not fates or Fate(False) in fates:
        return Fate(False)
    return Fate(all(each.goes for each in fates), all(each.is_sure for each in fates))


def lasting_readers(draft: Draft, name: str, *, surely: bool = False) -> list[Call]:
    """Those that are likely to last, or only those that `surely` do."""

    def lasts(shape: Call) -> bool:
        goes, is_sure = fate(draft, shape)
        return not goes and (is_sure or not surely)

    return [each for each in draft.readers(name) if each.operator != "Shape" or lasts(each)]
