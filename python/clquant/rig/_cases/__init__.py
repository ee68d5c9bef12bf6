"""The conformance cases. An id keeps its data for good: to test something else, add a case.

Building a program takes far longer than running a case. So sizes vary freely, types and options
sparingly, and the quick cases share as few programs as will reach every operator."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from clquant.rig._case import Case
from clquant.rig._cases import (
    _acl,
    _formats,
    _general,
    _layers,
    _nn,
    _products,
    _quantizing,
    _tensor_cores,
)

VERSION = 2
"""Rises when the set changes, and with it the digest."""


def each_case() -> Iterator[Case]:
    """Drawing all their data takes a second, which a search for one case can cut short."""
    families = (_products, _layers, _quantizing, _acl, _nn, _formats, _tensor_cores, _general)
    return (case for family in families for maker in family.MAKERS for case in maker())


@functools.cache
def all_cases() -> list[Case]:
    return list(each_case())
