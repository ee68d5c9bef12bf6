"""A module's GPU path without a GPU: CPU tensors pass for those of the stand-in CUDA driver."""

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._runtime._launching import cuda_context

from tests.support import cuda, run_python

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import _floats, _gpus  # noqa: E402

from tests.torch import gpu_scenes  # noqa: E402


def imported(tensor):
    storage = tensor.untyped_storage()
    memory = _floats.to_numpy(tensor) if tensor.is_floating_point() else tensor.numpy()
    with cuda.setting(lent_start=storage.data_ptr(), lent_size=storage.nbytes()):
        return clq.from_dlpack(cuda.Foreign(memory))


def play_scenes():
    context, launch, waits = cuda_context(cuda.ORDINAL), _core.launch, []
    stream = cuda.as_another_library("cuStreamCreate", ..., 0)
    workspace = cuda.device_memory(np.zeros(1 << 22, np.uint8))  # aligned as a GPU's tensors are

    def launch_and_finish(handle, given, _, *addresses):
        """The host reads its tensors without waiting for any stream."""
        before = cuda.variable("waits").value
        try:
            launch(handle, given, workspace.ctypes.data, *addresses)
            waits.append(cuda.variable("waits").value > before)
        finally:
            cuda.as_another_library("cuStreamSynchronize", stream)

    _core.launch = launch_and_finish
    _gpus.context_of = lambda device: context if device.type == "cpu" else None
    _gpus.current_stream = lambda index: stream
    _gpus.imported = imported
    _gpus.exported = lambda array: _floats.to_torch(array.numpy())
    torch.manual_seed(0)
    for scene in gpu_scenes.SCENES:
        scene(torch.device("cpu"))
    # The last launch is that of the only layer that might overflow.
    assert waits.index(True) == len(waits) - 1 > 20


def test_the_scenes_of_a_gpu(tmp_path):
    script = f"from {__name__} import play_scenes; play_scenes(); print('held')"
    assert run_python(script, **cuda.environment(tmp_path)) == "held"
