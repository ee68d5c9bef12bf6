"""Reads quantized checkpoints as layers, without torch. Needs the `checkpoints` extra."""

from clquant.checkpoints._checkpoint import Checkpoint, read

__all__ = ["Checkpoint", "read"]
