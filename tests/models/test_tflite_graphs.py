"""How a model runs: its graphs, its contexts, batches in parts, threads and pickles."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import tflite
from clquant._models import _model, _runner

from tests.support import LAYOUTS, ROOT, assert_same, codes, cuda, run_python, stand_in_driver
from tests.support.mobile_network import Block, mobile_network
from tests.support.tflite_builder import Op, Tensor, build, constant, run
from tests.support.tflite_cases import classifier, integers
from tests.support.tflite_checks import MATCHES, assert_like_litert_on_random_inputs

CONTENT = classifier()


@pytest.fixture
def model():
    return tflite.load(CONTENT)


@pytest.fixture(scope="module")
def images():
    return codes(np.random.default_rng(0), (23, 8, 8, 3), np.int8)


@pytest.fixture(scope="module")
def expected(images):
    return np.concatenate([run(CONTENT, image[None])[0] for image in images])


@pytest.fixture
def built(monkeypatch):
    """The size of the batch of each graph that is built from now on."""
    sizes, executable = [], _runner.Executable

    def counting(recording, *arguments, **options):
        sizes.append(recording.inputs[0].shape[0])
        return executable(recording, *arguments, **options)

    monkeypatch.setattr(_runner, "Executable", counting)
    return sizes


@pytest.mark.parametrize("match", MATCHES)
def test_a_mobile_network(random, match):
    blocks = [Block(5, 40, 24, 2, True, "hard_swish"), Block(3, 72, 24, 1, False, "relu")]
    assert_like_litert_on_random_inputs(random, mobile_network(26, blocks, [48, 10]), match)


@pytest.mark.parametrize(("scale", "rounding"), [(7.3, "single"), (8.0, "float64")])
def test_float64_rounding_gives_way_to_a_faster_one_if_no_sum_can_tell(scale, rounding):
    """With a power of two, negative sums fall on ties."""
    x, y = Tensor((256, 1), np.int8, 1.0), Tensor((256, 9), np.int8, scale, 3)
    bias = constant(np.arange(-1024, 1025, 256, np.int32), 1.0)
    operands = [x, constant(np.ones((9, 1), np.int8), 1.0), bias]
    content = build(Op("FULLY_CONNECTED", operands, [y], "FullyConnectedOptions"))
    model, ramp = tflite.load(content), np.arange(-128, 128, dtype=np.int8)[:, None]
    assert_same(model(ramp), run(content, ramp)[0])
    [graph] = model._runner.kept.values()
    assert [node.arguments["rounding"] for node in graph.recording.nodes] == [rounding]


@pytest.mark.parametrize("limits", [{"GRAPHS": 2}, {"LARGE_GRAPHS": 2, "BYTES": 1}])
def test_recent_shapes_keep_their_graphs(model, images, expected, built, monkeypatch, limits):
    for name, limit in limits.items():
        monkeypatch.setattr(_runner, f"_KEPT_{name}", limit)
    for size in (1, 2, 1, 3, 1, 2):
        assert_same(model(images[:size]), expected[:size])
    assert built == [1, 2, 3, 2]


def test_graphs_share_their_weights(random):
    x, y = Tensor((1, 500), np.int8, 0.1), Tensor((1, 300), np.int8, 50.0)
    weights = constant(codes(random, (300, 500), np.int8), 0.1)
    content = build(Op("FULLY_CONNECTED", [x, weights, None], [y], "FullyConnectedOptions"))
    rows, held = codes(random, (3, 500), np.int8), []
    with clq.Context(launcher="opencl") as context:
        model = tflite.load(content)
    for size in (2, 3):
        model(rows[:size])
        held.append(clq._core.drain_pool(context._handle))
    assert held[1] - held[0] < weights.data.size / 4 < held[0]
    model._runner.kept.popitem(last=False)
    assert_same(model(rows), np.concatenate([run(content, row[None])[0] for row in rows]))


def test_a_result_is_the_callers_own(model, images, expected):
    for place in (np.asarray, clq.to_device):
        first, second = model(place(images[:2])), model(place(images[2:4]))
        assert_same((first, second), (expected[:2], expected[2:4]))


def test_a_batch_in_parts(model, images, expected, built, monkeypatch):
    whole = model.trace(images)
    model = tflite.load(CONTENT)
    monkeypatch.setattr(_runner, "_PART_BYTES", 5 * 3 * images[0].size)
    for layout in LAYOUTS:
        assert_same(model(layout(images)), expected)
    assert set(built[1:]) == {5}
    assert_same(tuple(model.trace(images).values()), tuple(whole.values()))


def test_parts_of_inputs_with_several_rows(random, monkeypatch):
    x, y = Tensor((2, 3), np.float32), Tensor((3, 2), np.float32)
    model = tflite.load(build(Op("TRANSPOSE", [x, integers([1, 0])], [y])))
    monkeypatch.setattr(_runner, "_PART_BYTES", 100)
    values = random.random((10, 3))
    assert_same(model(values), np.float32(values).reshape(5, 2, 3).swapaxes(1, 2).reshape(15, 2))


@pytest.mark.parametrize("error", [MemoryError, clq.DeviceError, KeyboardInterrupt])
def test_a_failed_run_leaves_it_usable(model, images, expected, monkeypatch, error):
    def failing(*_, **__):
        raise error

    model(images[:2])
    for size in (2, 3):  # a kept graph, and a new one
        with monkeypatch.context() as fault:
            fault.setattr(_runner.Executable, "__call__", failing)
            with pytest.raises(error):
                model(images[:size])
        assert_same(model(images[:size]), expected[:size])


def test_threads_share_a_model(model, images, expected, monkeypatch):
    monkeypatch.setattr(_runner, "_KEPT_GRAPHS", 2)
    cuts = [slice(start, start + 1 + start % 3) for start in range(20)] * 5
    with ThreadPoolExecutor(4) as pool:
        results = tuple(pool.map(lambda cut: model(images[cut]), cuts))
    assert_same(results, tuple(expected[cut] for cut in cuts))


def test_an_array_stays_in_its_context(model, images, expected):
    with clq.Context() as context:
        x = clq.to_device(images)
    assert model(x).context is context
    assert_same(model(x), expected)


def test_a_model_in_a_captured_function(model, images, expected):
    assert_same(clq.capture(lambda x: model(x[::-1]), images)(images), expected[::-1])


def test_a_pickle_is_rebuilt_where_it_is_first_called(images):
    model = tflite.load(CONTENT, match="xnnpack")
    assert copy.copy(model) is copy.deepcopy(model) is model
    again = pickle.loads(pickle.dumps(model))
    assert repr(again).endswith("match='xnnpack', not yet on a device>")
    with clq.Context() as context:
        results = again(images)
    assert again._runner.context is context
    assert_same(results, model(images))
    assert pickle.dumps(again) == pickle.dumps(model)


def test_a_pickle_from_a_later_release(model, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_model, "_PICKLE_VERSION", 2)
        data = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"has version 2.*Upgrade clquant"):
        pickle.loads(data)


def test_loading_needs_no_device(tmp_path):
    x, sizes, y = Tensor((1, 6), np.int8), Tensor((2,), np.int32), Tensor((6, 1), np.int8)
    first, second, swapped = Tensor((), np.int32), Tensor((), np.int32), Tensor((2,), np.int32)
    (tmp_path / "turning").write_bytes(
        build(
            Op("SHAPE", [x], [sizes], "ShapeOptions"),
            Op("UNPACK", [sizes], [first, second], "UnpackOptions", num=2),
            Op("PACK", [second, first], [swapped], "PackOptions", valuesCount=2),
            Op("RESHAPE", [x, swapped], [y]),
        )
    )
    (tmp_path / "classifier").write_bytes(CONTENT)
    script = """
    import pickle, sys, pytest
    from clquant import tflite
    for path in sys.argv[1:]:
        model = pickle.loads(pickle.dumps(tflite.load(path)))
        print(model.outputs[0].shape)
        with pytest.raises(clq.NoDeviceError):
            model(np.zeros(model.inputs[0].shape, np.int8))
    """
    paths = tmp_path / "turning", tmp_path / "classifier"
    assert run_python(script, *paths, CLQUANT_DRIVERS="none") == "(6, 1)\n(1, 10)"


def test_a_data_set_on_dask(model, images, expected, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, scheduler_kwargs={"dashboard": False}, **places) as client:
        shared = client.scatter(model)
        parts = np.array_split(images, 4)
        futures = [client.submit(tflite.Model.__call__, shared, part) for part in parts]
        assert_same(np.concatenate(client.gather(futures)), expected)


WIDENING = """
from clquant import tflite
from tests.support import assert_same, cuda
from tests.support.tflite_builder import Op, Tensor, build, constant
x, y, z = (Tensor((1, size), np.int8) for size in (500, 1000, 1002))
widths = constant(np.int32([[0, 0], [1, 1]]))
content = build(
    Op("CONCATENATION", [x, x], [y], "ConcatenationOptions", axis=1), Op("PAD", [y, widths], [z])
)
values = np.random.default_rng(0).integers(-128, 128, (900, 500), np.int8)
expected = np.pad(np.tile(values, 2), [(0, 0), (1, 1)])
"""


def test_a_batch_that_does_not_fit_the_device(tmp_path):
    script = WIDENING + (
        "model = tflite.load(content)\n"
        "assert_same(model(values), expected)\n"
        "assert_same(model(clq.to_device(values[:60])), expected[:60])"
    )
    run_python(
        script,
        CLQUANT_DRIVERS=stand_in_driver("posing_driver", tmp_path),
        CLQUANT_DEVICE="",
        CLQUANT_CACHE=os.devnull,
        POSE_1010=(1 << 16).to_bytes(8, "little").hex(),
        POSE_101F=(1 << 20).to_bytes(8, "little").hex(),
    )


CHOOSING = """
def launcher_for(model, x):
    assert_same(model(x), expected[: len(x)])
    return next(reversed(model._runner.kept.values())).context.launcher

model = tflite.load(content)
with cuda.setting(extra_register=5):  # with which no program loads through CUDA
    print(launcher_for(model, values[:2]))
print(launcher_for(model, values[:3]), launcher_for(model, clq.to_device(values[:3])))
"""


def test_host_arrays_go_through_cuda_where_that_works(tmp_path):
    environment = cuda.environment(tmp_path) | {"CLQUANT_LAUNCHER": "", "CLQUANT_CACHE": os.devnull}
    assert run_python(WIDENING + CHOOSING, **environment).split() == ["opencl", "cuda", "opencl"]
