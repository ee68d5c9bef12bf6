"""Reads a file into a Draft, through the onnx package. All of it is read here, so that damage
shows here."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _extras
from clquant.onnx._draft import Call, Draft, Sizes, in_order
from clquant.onnx._operators import OPERATORS
from clquant.onnx._signatures import QUANTIZED

_STANDARD = ("", "ai.onnx")
_FROM_MICROSOFT = QUANTIZED | {"Gelu", "NhwcMaxPool"}
_OPSETS = range(7, 29)  # a later form of an operator may have an attribute that nothing here reads
_MOST_AXES = 32


def _package() -> Any:
    return _extras.require("onnx", "onnx", "reading an ONNX model")


@contextlib.contextmanager
def damage_reported(content: bytes, source: str) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is truncated or damaged ({len(content)} bytes): {error}. Copy it again"
        ) from error


def _parses(message: Any, content: bytes) -> bool:
    protobuf = _extras.require("google.protobuf.message", "onnx", "reading an ONNX model")
    with contextlib.suppress(protobuf.DecodeError, UnicodeDecodeError):
        message.ParseFromString(content)
        return True
    return False


def named_tensor(content: bytes) -> tuple[str, NDArray[Any]]:
    """From a file of ONNX's test data."""
    tensor = _package().TensorProto()
    if not _parses(tensor, content) or _place_outside(tensor) is not None:
        raise ValueError("it holds no ONNX tensor")
    return _text(tensor.name), _package().numpy_helper.to_array(tensor)


def parsed(content: bytes, source: str) -> Any:
    model = _package().ModelProto()
    if _parses(model, content) and model.HasField("graph"):
        return model
    cure = "It is truncated, damaged or of another format"
    if content[4:8] == b"TFL3":
        cure = "Read it with clquant.tflite.load"
    elif content[4:8] == b"ORTM":
        cure = "It is in ONNX Runtime's own format. Give the .onnx file that it was made from"
    elif content.startswith(b"version https://git-lfs"):
        cure = "It is a pointer of Git LFS. Fetch the model with: git lfs pull"
    raise ValueError(f"{source} is not an ONNX model ({len(content)} bytes). {cure}")


def _place_outside(tensor: Any) -> dict[str, str] | None:
    is_outside = tensor.data_location == tensor.EXTERNAL
    return {each.key: each.value for each in tensor.external_data} if is_outside else None


def data_locations(model: Any) -> list[str]:
    """The files that hold its external data."""
    held = (each.t for node in model.graph.node for each in node.attribute)
    places = map(_place_outside, (*model.graph.initializer, *held))
    return sorted({str(each.get("location", "")) for each in places if each is not None})


def _text(name: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


class _Reader:
    def __init__(self, model: Any, data_files: Mapping[str, bytes]) -> None:
        self._onnx, self._graph, self._data_files = _package(), model.graph, data_files
        opsets = [each.version for each in model.opset_import if each.domain in _STANDARD]
        if not model.opset_import:
            raise ValueError("it names no operator set")
        self._opset = min(max(opsets, default=_OPSETS[-1]), 2**31 - 1)

    def draft(self) -> Draft:
        graph = self._graph
        draft = Draft(self._opset, [_text(each.name) for each in graph.output])
        draft.constants = {_text(each.name): self._array(each) for each in graph.initializer}
        for each in graph.sparse_initializer:
            draft.constants[_text(each.values.name)] = self._dense(each)
        calls = [self._call(place, node) for place, node in enumerate(graph.node)]
        inputs = [each for each in graph.input if _text(each.name) not in draft.constants]
        draft.inputs = [_text(each.name) for each in inputs]
        _check_names(draft, calls)
        for call in calls:
            if call.operator == "Constant":
                draft.constants[call.output] = _constant(call)
        draft.types = {name: value.dtype for name, value in draft.constants.items()}
        for name, each in zip(draft.inputs, inputs, strict=True):
            is_tensor = each.type.HasField("tensor_type")
            draft.types[name] = (
                self._type(each.type.tensor_type.elem_type) if is_tensor else np.dtype(object)
            )
        for each in (*graph.value_info, *inputs):
            if each.type.tensor_type.HasField("shape"):
                shape = each.type.tensor_type.shape
                draft.sizes[_text(each.name)] = _sizes(shape)
                named = (size.dim_value or _text(size.dim_param) for size in shape.dim)
                draft.named_sizes[_text(each.name)] = tuple(named)
        unknown = {
            name for call in calls if call.operator not in OPERATORS for name in call.outputs
        }
        unknown -= draft.types.keys()
        for each in graph.value_info:
            if _text(each.name) in unknown and each.type.tensor_type.elem_type:
                draft.types[_text(each.name)] = self._type(each.type.tensor_type.elem_type)
        draft.add(*in_order([call for call in calls if call.operator != "Constant"]))
        return draft

    def _type(self, number: int) -> np.dtype[Any]:
        if number not in self._onnx.helper.get_all_tensor_dtypes():
            raise ValueError(f"it has a tensor of the unknown type {number}")
        dtype: np.dtype[Any] = self._onnx.helper.tensor_dtype_to_np_dtype(number)
        return dtype

    def _array(self, tensor: Any) -> NDArray[Any]:
        self._type(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"{tensor.name!r} has a negative size")
        if (place := _place_outside(tensor)) is not None:
            whole = self._data_files[str(place.get("location", ""))]
            start = int(place.get("offset", 0))
            end = start + int(place["length"]) if "length" in place else len(whole)
            if not 0 <= start <= end <= len(whole):
                raise ValueError(
                    f"{tensor.name!r} lies at bytes {start} to {end} of {place['location']!r}, "
                    f"which has {len(whole)}"
                )
            shape = {"data_type": tensor.data_type, "dims": tensor.dims}
            tensor = self._onnx.TensorProto(raw_data=whole[start:end], **shape)
        values: NDArray[Any] = self._onnx.numpy_helper.to_array(tensor)
        values.flags.writeable = False
        return values

    def _dense(self, sparse: Any) -> NDArray[Any]:
        values, indexes = self._array(sparse.values), self._array(sparse.indices)
        if math.prod(sparse.dims) >= 2**31:
            raise ValueError(f"a sparse tensor has shape {tuple(sparse.dims)}")
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        (dense if indexes.ndim > 1 else dense.ravel())[tuple(np.atleast_2d(indexes.T))] = values
        return dense

    def _attribute(self, attribute: Any) -> Any:
        value = self._onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return self._array(value)
        if attribute.type == attribute.SPARSE_TENSOR:
            return self._dense(value)
        if (
            attribute.name in ("to", "output_dtype", "precision")
            and attribute.type == attribute.INT
        ):
            return self._type(value) if value else None
        return _text(value) if attribute.type == attribute.STRING else value

    def _operator(self, node: Any) -> str:
        """A name that no table has, unless it is in a form that is known here."""
        name, domain = _text(node.op_type), _text(node.domain)
        if domain not in _STANDARD:
            is_known = domain == "com.microsoft" and name in _FROM_MICROSOFT
            return name if is_known else f"{domain}.{name}"
        if self._opset < _OPSETS[0] or not self._onnx.defs.has(name, self._opset):
            return f"{name} of opset {self._opset}"
        schema = self._onnx.defs.get_schema(name, self._opset)
        if schema.since_version > _OPSETS[-1]:
            return f"{name} of opset {self._opset}"
        types = {key: int(each.type) for key, each in schema.attributes.items()}
        for each in node.attribute:
            if types.get(each.name) != each.type:
                raise ValueError(f"its {name} {node.name!r} has a wrong attribute, {each.name!r}")
        if not schema.min_input <= len(node.input) <= schema.max_input:
            raise ValueError(f"its {name} {node.name!r} has {len(node.input)} inputs")
        return name

    def _call(self, place: int, node: Any) -> Call:
        outputs = list(map(_text, node.output))
        while outputs and not outputs[-1]:
            outputs.pop()
        if not outputs:
            raise ValueError(f"its node {place} has no output")
        attributes = {_text(each.name): self._attribute(each) for each in node.attribute}
        inputs = tuple(map(_text, node.input))
        return Call(
            self._operator(node), inputs, tuple(outputs), attributes, _text(node.name), place
        )


def _constant(call: Call) -> NDArray[Any]:
    [(name, value)] = call.attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def _sizes(shape: Any) -> Sizes:
    """Some exporters write -1 for a size that is open."""
    if len(shape.dim) > _MOST_AXES:
        raise ValueError(f"it has a tensor of {len(shape.dim)} axes")
    return tuple(
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else None for x in shape.dim
    )


def _check_names(draft: Draft, calls: list[Call]) -> None:
    """All that is read has one source."""
    known = set(draft.constants)
    for name in (*draft.inputs, *(name for call in calls for name in call.outputs if name)):
        if name in known:
            raise ValueError(f"it writes {name!r} twice")
        known.add(name)
    if "" in known:
        raise ValueError("it has a tensor with no name")
    for name in (*(name for call in calls for name in call.inputs if name), *draft.outputs):
        if name not in known:
            raise ValueError(f"it reads {name!r}, which nothing writes")


def read(model: Any, data_files: Mapping[str, bytes]) -> Draft:
    return _Reader(model, data_files).draft()
