"""What the tests share: data, odd layouts, exact comparison and child processes."""

import ctypes.util
import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._base import _dtypes

ROOT = Path(__file__).parents[2]
DRIVERS = Path(__file__).with_name("drivers")
RELEASES = [pytest.param(each, id=each.name) for each in sorted(ROOT.glob("tests/stored/*"))]
SIGN_PAIRS = [(a, b) for a in ("int8", "uint8") for b in ("int8", "uint8")]
STAGE_ROUNDINGS = ["double", "double_up", "single", "half_even", "half_away"]


def __getattr__(name):
    """ml_dtypes takes most of a second to import, and few child processes need it."""
    if name == "BFLOAT16":
        return _dtypes.named("bfloat16")
    if name == "FLOATS":
        return [_dtypes.named(each) for each in _dtypes.FLOATS]
    raise AttributeError(name)


@functools.cache
def simulated(kind):
    """A context that reaches other hardware's code paths; see csrc/runtime/context.h."""
    return type("Simulated", (clq.Context,), {"_simulated_kind": kind})()


def add_backlog(context):
    """Work that is reckoned to take long by its array's size, but reads next to none of that."""
    units = _core.device_limits(context.device._index)["compute_units"]
    with context:
        unread = clq.empty((2, 1 << 26), np.int8)
        for _ in range(6 * units):
            clq.row_sums(unread, k=16)


def codes(random, shape, dtype):
    """Uniform codes, with a quarter of them at the type's extremes and round zero."""
    info = np.iinfo(dtype)
    values = random.integers(info.min, info.max, shape, dtype, endpoint=True)
    special = np.array([info.min, info.max, max(info.min, -1), 0, 1], dtype)
    return np.where(random.random(shape) < 0.25, random.choice(special, shape), values)


def floats(random, shape, dtype=np.float32):
    return np.asarray(random.standard_normal(shape) * 10 ** random.uniform(-2, 2)).astype(dtype)


def any_bits(random, shape, dtype=np.float32):
    """Every kind of float: subnormal, huge, infinite and NaN."""
    return codes(random, shape, f"u{np.dtype(dtype).itemsize}").view(dtype)


def transposed(x):
    return x.T.copy().T


def swapped_matrices(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if x.ndim > 1 else x


def reversed_and_spaced(x):
    spaced = np.zeros([2 * size + 1 for size in x.shape], x.dtype)
    view = spaced[(*(slice(-2, None, -2) for _ in x.shape), ...)]
    view[...] = x
    return view


def misaligned(x):
    view = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), offset=1)
    view[...] = x
    return view


def byte_swapped(x):
    return x if x.dtype.name == "bfloat16" else x.astype(x.dtype.newbyteorder())


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


def on_device_transposed(x):
    return clq.to_device(x.T).T


def on_device_offset(x):
    return clq.to_device(np.concatenate([np.zeros(1, x.dtype), x.ravel()]))[1:].reshape(x.shape)


def on_device_reversed(x):
    return clq.to_device(np.flip(x))[(slice(None, None, -1),) * x.ndim]


HOST_LAYOUTS = [
    np.asarray,
    transposed,
    swapped_matrices,
    reversed_and_spaced,
    misaligned,
    byte_swapped,
    read_only,
]
LAYOUTS = [*HOST_LAYOUTS, clq.to_device, on_device_transposed, on_device_offset, on_device_reversed]


def any_layout(random, x):
    return LAYOUTS[random.integers(len(LAYOUTS))](np.asarray(x))


def _bits(x):
    if x.dtype.name.startswith("float") and x.itemsize == 1:  # even a NaN's bits are defined
        return x.view(np.uint8)
    if x.dtype.kind != "f" and x.dtype.name != "bfloat16":
        return x
    with np.errstate(invalid="ignore"):
        canonical = np.where(x != x, x.dtype.type(np.nan), x)
    return canonical.astype(x.dtype.type).view(f"u{x.itemsize}")


def arrays_of(result):
    """An operator's result as a tuple."""
    if isinstance(result, clq.Encoded):
        return tuple(each for each in result._parts if each is not None)
    return result if isinstance(result, tuple) else (result,)


def assert_same(observed, expected):
    """The same type, shape and bits, except for a NaN's payload."""
    if isinstance(expected, clq.Encoded):
        assert (observed.format, observed.shape) == (expected.format, expected.shape)
        observed, expected = arrays_of(observed), arrays_of(expected)
    if isinstance(expected, tuple):
        for each, other in zip(observed, expected, strict=True):
            assert_same(each, other)
        return
    observed, expected = np.asarray(observed), np.asarray(expected)
    assert (observed.dtype.name, observed.shape) == (expected.dtype.name, expected.shape)
    np.testing.assert_array_equal(_bits(observed), _bits(expected))


def assert_as_reference(name, *args, **kwargs):
    """Runs an operator and its reference, and returns the operator's result."""
    observed = getattr(clq, name)(*args, **kwargs)
    assert_same(observed, getattr(clq.reference, name)(*args, **kwargs))
    return observed


def stand_in_driver(name, folder):
    """Builds one of the drivers in drivers/ that wrap PoCL."""
    if not (ctypes.util.find_library("pocl") and Path("/usr/include/CL/cl_icd.h").exists()):
        pytest.skip("needs the system's PoCL and Khronos's headers")
    source, library = DRIVERS / f"{name}.c", folder / f"{name}.so"
    command = ["cc", "-shared", "-fPIC", "-w", f"-I{ROOT / 'csrc'}", source, "-ldl", "-o", library]
    subprocess.run(command, check=True)
    return library


def start_python(script, *arguments, **environment):
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    paths = [environment.get("PYTHONPATH"), str(ROOT)]  # so that it can import from the tests
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    header = "import numpy as np\nimport clquant as clq\n"
    return subprocess.Popen(
        [sys.executable, "-c", header + textwrap.dedent(script), *map(str, arguments)],
        env={name: value for name, value in environment.items() if value},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, timeout=600):
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(script, *arguments, timeout=600, **environment):
    """What a new process prints. An empty value removes a variable from its environment."""
    return output_of(start_python(script, *arguments, **environment), timeout)
