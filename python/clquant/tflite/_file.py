"""Reads a .tflite flatbuffer into a Graph. All of it is read here, so that damage shows here."""

from __future__ import annotations

import importlib
import inspect
import math
import struct
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._models._graph import Graph, Node, Tensor
from clquant.tflite import _detection, _resources

_SCHEMA_VERSION = 3
_TYPES = {"float16", "float32", "float64", "bool"}
_TYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def read(content: bytes, source: str) -> Graph:
    if content[4:8] != b"TFL3":
        raise ValueError(
            f"{source} is not a .tflite model: it starts with {content[:8]!r}, where a model has "
            "b'TFL3' after four bytes"
        )
    try:
        schema = importlib.import_module("tflite")
    except ImportError as error:
        raise ImportError("reading a model needs: pip install 'clquant[tflite]'") from error
    try:
        return _Reader(schema, content).graph()
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is truncated or damaged ({len(content)} bytes): {error}. Copy it again"
        ) from error


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


def _vector(table: Any, field: str) -> NDArray[Any]:
    present = table is not None and getattr(table, f"{field}Length")()
    return np.asarray(getattr(table, f"{field}AsNumpy")() if present else [])


def _tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _indexes(tables: list[Any], field: str) -> set[int]:
    return {index for table in tables for index in _vector(table, field).tolist()}


def _at(items: Any, index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index} of {len(items)}")
    return items[index]


def _unpacked(pairs: NDArray[np.uint8]) -> NDArray[np.int8]:
    """A byte has two int4 values, the first in its low half."""
    signed = pairs.view(np.int8)
    values = np.stack([signed << 4 >> 4, signed >> 4], axis=1).ravel()
    values.flags.writeable = False
    return values


def _custom_options(content: bytes) -> dict[str, Any]:
    """The numbers in a FlexBuffer's map. Its reader comes with the schema's package."""
    try:
        fields = importlib.import_module("flatbuffers.flexbuffers").GetRoot(content).AsMap
        pairs = [
            (fields.Keys[at].AsKey, fields.Values[at])
            for at in range(min(len(fields), len(content)))
        ]
        return {name: each.Value for name, each in pairs if each.IsNumeric or each.IsBool}
    except (AssertionError, KeyError) as error:
        raise ValueError("a custom operator's options cannot be read") from error


class _Reader:
    def __init__(self, schema: Any, content: bytes) -> None:
        self._schema, self._content = schema, content
        self._model = schema.Model.GetRootAs(content)
        self._type_names = _names(schema.TensorType)
        self._option_tables = _names(schema.BuiltinOptions)
        self._operator_names = _names(schema.BuiltinOperator)
        self._buffers = [self._buffer(table) for table in _tables(self._model, "Buffers")]
        self._operators = [self._operator(table) for table in _tables(self._model, "OperatorCodes")]

    def graph(self) -> Graph:
        """The first subgraph. Only operators of control flow reach the others."""
        if self._model.Version() != _SCHEMA_VERSION:
            raise ValueError(f"its schema has version {self._model.Version()}")
        return _resources.resolved(self._subgraph(0), self._subgraph)

    def _subgraph(self, place: int) -> Graph:
        main = _at(_tables(self._model, "Subgraphs"), place, "subgraph")
        operators = _tables(main, "Operators")
        unwritten = _indexes(operators, "Inputs") - _indexes(operators, "Outputs")
        unwritten -= _indexes([main], "Inputs")
        aliases = self._signatures_names(place)
        tensors = tuple(
            replace(self._tensor(index, table, index in unwritten), _aliases=tuple(aliases[index]))
            for index, table in enumerate(_tables(main, "Tensors"))
        )

        def listed(table: Any, field: str) -> tuple[Any, ...]:
            may_lack = table is not main and field == "Inputs"
            return tuple(
                None if may_lack and index == -1 else _at(tensors, index, "tensor")
                for index in _vector(table, field).tolist()
            )

        nodes = tuple(
            Node(
                index,
                _at(self._operators, table.OpcodeIndex(), "operator code"),
                listed(table, "Inputs"),
                listed(table, "Outputs"),
                listed(table, "Intermediates"),
                defaultdict(int, self._options(table)),
            )
            for index, table in enumerate(operators)
        )
        return Graph(tensors, nodes, listed(main, "Inputs"), listed(main, "Outputs"))

    def _signatures_names(self, place: int) -> defaultdict[int, list[str]]:
        """What a subgraph's signatures call its inputs and outputs, by their indexes."""
        names = defaultdict(list)
        for signature in _tables(self._model, "SignatureDefs"):
            ends = _tables(signature, "Inputs") + _tables(signature, "Outputs")
            for end in ends if signature.SubgraphIndex() == place else ():
                names[end.TensorIndex()].append((end.Name() or b"").decode(errors="replace"))
        return names

    def _buffer(self, table: Any) -> NDArray[Any]:
        if table.Offset() > 1:  # a large model keeps its data after the flatbuffer
            return np.frombuffer(self._content, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data")

    def _operator(self, table: Any) -> str:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if table.Version() < 0:
            raise ValueError(f"an operator has version {table.Version()}")
        if code == self._schema.BuiltinOperator.CUSTOM:
            return f"CUSTOM {(table.CustomCode() or b'').decode(errors='replace')!r}"
        return self._operator_names.get(code, f"builtin operator {code}")

    def _options(self, operator: Any) -> dict[str, Any]:
        if _at(self._operators, operator.OpcodeIndex(), "operator code") == _detection.NAME:
            return _custom_options(_vector(operator, "CustomOptions").tobytes())
        kind, place = operator.BuiltinOptionsType(), operator.BuiltinOptions()
        if not kind or place is None or kind not in self._option_tables:
            return {}
        table = getattr(self._schema, self._option_tables[kind])()
        table.Init(place.Bytes, place.Pos)
        # Each field has a method that takes only self. A vector's is <field>AsNumpy.
        return {
            name: method(table)
            for name, method in vars(type(table)).items()
            if inspect.isfunction(method) and method.__code__.co_argcount == 1
        }

    def _tensor(self, index: int, table: Any, is_only_read: bool) -> Tensor:
        shape = tuple(_vector(table, "Shape").tolist())
        parameters = table.Quantization()
        scales = _vector(parameters, "Scale").astype(np.float32)
        zero_points = _vector(parameters, "ZeroPoint").astype(np.int64)[: scales.size]
        if min(shape, default=0) < 0 or zero_points.size not in (1, scales.size):
            raise ValueError(f"tensor {index} has a negative size, or scales without zero points")
        scales.flags.writeable = False

        kind = self._type_names.get(table.Type(), f"of type {table.Type()}").lower()
        stored, data = _at(self._buffers, table.Buffer(), "buffer"), None
        is_int4 = kind == "int4" and stored.size > 0
        if is_int4:
            kind, stored = "int8", _unpacked(stored)
        flaw = None if kind in _TYPES else kind
        if table.Sparsity() is not None:
            flaw = "sparse"
        elif parameters is not None and parameters.DetailsType():
            flaw = "quantized in blocks or by a custom scheme"
        dtype = np.dtype(kind if kind in _TYPES else np.void)

        if stored.size and not flaw:
            if stored.size < math.prod(shape) * dtype.itemsize:
                raise ValueError(f"tensor {index} is {kind} {shape}, but has {stored.size} bytes")
            data = np.frombuffer(stored, dtype.newbyteorder("<"), math.prod(shape)).reshape(shape)
        elif is_only_read and 0 in shape and not flaw:  # an empty constant has no bytes to show it
            data = np.frombuffer(b"", dtype).reshape(shape)
        signature = _vector(table, "ShapeSignature")[: len(shape)]
        return Tensor(
            index,
            (table.Name() or b"").decode(errors="replace"),
            shape,
            dtype,
            scales,
            np.broadcast_to(zero_points, scales.shape),
            parameters.QuantizedDimension() if parameters is not None else 0,
            data,
            bool(table.IsVariable()),
            flaw,
            tuple(np.flatnonzero(signature < 0).tolist()),
            _is_int4=is_int4,
        )
