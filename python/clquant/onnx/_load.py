"""Loads an ONNX file, and makes of it the graph that a session of ONNX Runtime would run."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from clquant._models._dialect import Dialect, Stored
from clquant._models._graph import Graph
from clquant._models._model import Model, content_and_source, loaded
from clquant.onnx import _data_files, _file, _operators
from clquant.onnx._batches import keeps_apart
from clquant.onnx._between_codes import put_on_codes
from clquant.onnx._doubts import after_unjoined_biases, doubtful_tensors, summed_in_blocks
from clquant.onnx._draft import Draft
from clquant.onnx._folding import fold_constants, make_tables
from clquant.onnx._fusion import fuse
from clquant.onnx._nodes import graph_of
from clquant.onnx._products import may_saturate
from clquant.onnx._rewrites import rewrite
from clquant.onnx._signatures import DEQUANTIZE, QUANTIZED
from clquant.onnx._steps import ALLOWING_INT8, EXACT, SATURATING
from clquant.onnx._transposes import mark_layouts


def _prepared(draft: Draft, match: str) -> Graph:
    """The graph that a session runs, with the options that such a session must have."""
    # A session keeps the nodes that nothing reads, and they can stand in the way of fusion.
    outputs = draft.outputs
    draft.outputs += tuple(x.outputs[-1] for x in draft.calls() if not draft.is_read(x))
    doubtful = doubtful_tensors(draft, allows_int8=match == ALLOWING_INT8)
    rewrite(draft)
    doubtful |= after_unjoined_biases(draft)
    float_nodes = fuse(draft, allows_int8=match == ALLOWING_INT8)
    doubtful |= summed_in_blocks(draft)
    mark_layouts(draft, doubtful)
    draft.outputs = outputs
    float_products = draft.calls("Gemm", "MatMul")
    rounds_inputs = any(draft.maker(each.input(1), DEQUANTIZE) for each in float_products)
    put_on_codes(draft)
    fold_constants(draft, keeps_codes=False)
    make_tables(draft)
    graph = graph_of(draft, doubtful)
    needed = {
        "session.qdqisint8allowed": match == ALLOWING_INT8,
        "session.x64quantprecision": match != SATURATING and any(map(may_saturate, graph.nodes)),
        "session.qdq_matmulnbits_accuracy_level": rounds_inputs,
    }
    options = tuple((name, "1") for name in needed if needed[name])
    return replace(graph, float_nodes=tuple(float_nodes), runtime_options=options)


def _read(stored: Stored) -> Graph:
    model = _file.parsed(stored.content, stored.source)
    with _file.damage_reported(stored.content, stored.source):
        draft = _file.read(model, stored.data_files or {})
        is_quantized = any(draft.calls(*QUANTIZED))
        graph = _prepared(draft, stored.match)
    if graph.float_nodes and not is_quantized:
        raise ValueError(
            f"{stored.source} has no quantized operator, and clquant does not run float models. "
            "Quantize it with onnxruntime.quantization.quantize_static"
        )
    return graph


DIALECT = Dialect(
    name="onnx",
    matches=(EXACT, SATURATING, ALLOWING_INT8),
    read=_read,
    lack=_operators.lack,
    prepare=_operators.prepare,
    no_match="ONNX Runtime's kernel for it does not give those values, with or without VNNI.",
    keeps_apart=keeps_apart,
    has_scalars=True,
)


def load(path: str | os.PathLike[str] | bytes, *, match: str = "onnxruntime") -> Model:
    """Read a quantized ONNX model, to run it on the current device.

    The file may be in the QOperator or the QDQ style, which is fused as ONNX Runtime fuses it. Its
    first call with each shape of inputs builds a graph on the device. Without a device it still
    loads, and can be inspected or pickled.

    Parameters
    ----------
    path : str, path-like or bytes
        The file, or its content. External data needs a path, and must lie in the file's folder.
    match : {"onnxruntime", "onnxruntime_avx2", "onnxruntime_int8"}, optional
        Whose bits to give: those of a default session on x86 with VNNI, whose sums are exact; those
        of one without VNNI, whose sums saturate; or those of a session that also fuses the nodes
        round int8 codes with several readers, which the first two leave in float.

    Returns
    -------
    Model
        The model, ready to be called. Its `float_nodes` are those that ONNX Runtime does not fuse.

    Raises
    ------
    ValueError
        If the file is foreign, damaged or not quantized, if its external data is missing or outside
        its folder, or if it has operators that cannot be run. The message lists them all.
    OSError
        If a file cannot be read.
    ImportError
        If the onnx package is missing. Install `clquant[onnx]`.

    Examples
    --------
    >>> from clquant import onnx
    >>> model = onnx.load("classifier.onnx")
    >>> model(images=np.zeros((2, 3, 8, 8), np.float32)).shape
    (2, 10)
    """
    content, source = content_and_source(path)
    locations = _file.data_locations(_file.parsed(content, source))
    is_path = isinstance(path, str | os.PathLike)
    data_files = _data_files.read(Path(source) if is_path else None, locations)
    return loaded(Stored(content, match, source, DIALECT.name, data_files))
