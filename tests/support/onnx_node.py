"""One operator, as ONNX Runtime runs it."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest


def run_node(name, inputs, constants=(), outputs=1, **attributes):
    """Its first result. `constants` has the places of the initializers among its inputs."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("ONNX Runtime's kernels for other processors round in other ways")
    helper = onnx.helper
    arrays = {f"input{place}": np.asarray(each) for place, each in enumerate(inputs)}
    domain = "" if onnx.defs.has(name) else "com.microsoft"
    results = [f"output{place}" for place in range(outputs)]
    node = helper.make_node(name, list(arrays), results, domain=domain, **attributes)
    held = [f"input{place}" for place in constants]
    initializers = [onnx.numpy_helper.from_array(arrays.pop(each), each) for each in held]
    described = [
        helper.make_tensor_value_info(each, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for each, x in arrays.items()
    ]
    graph = helper.make_graph(
        [node], name, described, [helper.make_empty_tensor_value_info(results[0])], initializers
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, arrays)[0]


def skip_unless_it_saturates():
    processor = Path("/proc/cpuinfo")
    flags = processor.read_text() if processor.exists() else ""
    if "avx2" not in flags or re.search("vnni|amx", flags):
        pytest.skip("ONNX Runtime saturates pairs only on x86 with AVX2 and without VNNI")
