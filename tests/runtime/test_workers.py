"""Sweeps in other processes, and the pickles that they need."""

import copy
import dataclasses
import os
import pickle

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import _operators

from tests.compatibility.samples import values as sample_values
from tests.support import BFLOAT16, ROOT, assert_same, codes, run_python
from tests.support.example_calls import reference_of

ACCUMULATORS = [clq.Accumulator(bits, "saturate") for bits in range(12, 18)]


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_values_pickle(random):
    device = clq.current_context().device
    for value in (
        device,
        clq.devices(),
        clq.Spec(3, BFLOAT16),
        clq.Activation("elu"),
        ACCUMULATORS,
    ):
        assert sent(value) == value
    assert clq.Context(sent(device)).device == device
    sums, scales = codes(random, (3, 5), np.int32), random.random(5, np.float32)
    for stage in (clq.Requantize(scales / 2**24), clq.Dequantize(clq.to_device(scales))):
        assert_same(clq.requantize(sums, sent(stage)), clq.reference.requantize(sums, stage))


def test_operators_and_their_references_pickle():
    for function in (each.function for each in _operators.values()):
        assert sent(function) is function
        assert sent(reference_of(function)) is reference_of(function)


def test_errors_come_back_whole():
    failure = clq.BuildError("it failed")
    failure.log = "line 1"
    for error in (failure, clq.NoDeviceError("none"), clq.DeviceError("lost")):
        back = sent(error)
        assert (type(back), back.args, vars(back)) == (type(error), error.args, vars(error))


def test_a_device_from_another_machine_is_found_by_its_name():
    device = clq.current_context().device
    assert clq.Context(dataclasses.replace(device, _index=77)).device.name == device.name
    with pytest.raises(clq.NoDeviceError, match="no device matches 'Elsewhere 9000'"):
        clq.Context(dataclasses.replace(device, name="Elsewhere 9000"))


def test_arrays_and_weights_go_to_the_context_of_their_first_use(random):
    x, w = codes(random, (1, 3, 3, 16), np.uint8), codes(random, (16, 1, 1, 16), np.int8)
    b = w[:, 0, 0].T
    view, matrix, filters = sent((clq.to_device(x)[:, ::-1], clq.pack(b), clq.pack(w)))
    assert all(map(isinstance, (view, matrix, filters), (clq.Array, clq.Packed, clq.Packed)))
    with clq.Context() as context:
        for result in (clq.matmul(view, matrix), clq.conv2d(view, filters)):
            assert result.context is context
            assert_same(result, clq.reference.matmul(x[:, ::-1], b))
    view[0, 0] = 0
    assert view.context is matrix.context is filters.context is context
    assert not sent(view).numpy()[0, 0].any()


def test_a_process_with_no_device_can_read_them_and_pass_them_on(tmp_path):
    values = np.int8([[1, 2], [3, 4]])
    file = tmp_path / "arrays"
    file.write_bytes(
        pickle.dumps((clq.to_device(values), clq.pack(values), clq.pack(values[None, None])))
    )
    script = """
    import pickle, sys
    arrays = pickle.loads(pickle.dumps(pickle.load(open(sys.argv[1], "rb"))))
    print(len(arrays[0]), np.asarray(arrays[0]).sum(), "not yet" in arrays[0]._repr_html_())
    for each in arrays:
        print(repr(each), each.numpy().ravel())
    """
    assert run_python(script, file, CLQUANT_DRIVERS="none").splitlines() == [
        "2 10 True",
        "<clquant.Array (2, 2) int8, 4 B, not yet on a device> [1 2 3 4]",
        "<clquant.Packed (2, 2) int8, 4 B, not yet on a device> [1 2 3 4]",
        "<clquant.Packed (1, 1, 2, 2) int8, 4 B, not yet on a device> [1 2 3 4]",
    ]


def test_nothing_needs_a_device_to_be_unpickled(tmp_path):
    """A pool's worker that fails to unpickle its task dies, and its parent waits for ever."""
    pytest.importorskip("tflite")
    file = tmp_path / "samples"
    file.write_bytes(pickle.dumps(samples := sample_values()))
    script = """
    import pickle, sys
    print(len(pickle.loads(pickle.dumps(pickle.load(open(sys.argv[1], "rb"))))))
    """
    assert run_python(script, file, CLQUANT_DRIVERS="none") == str(len(samples))


def test_copies_stay_in_their_context():
    with clq.Context() as context:
        array = clq.to_device(np.int8([1, 2]))
    view, apart = copy.copy(array), copy.deepcopy(array)
    array[...] = 0
    assert view.context is apart.context is context
    assert (view.numpy().tolist(), apart.numpy().tolist()) == ([0, 0], [1, 2])


def test_what_lives_in_one_process_says_so():
    plan = clq.configure(clq.row_sums, np.ones((2, 2), np.int8))
    for value in (clq.current_context(), clq.Queue(), plan):
        with pytest.raises(TypeError, match=r"lives in one process.*clq\.set_device"):
            pickle.dumps(value)


def trial(accumulator, a, weights, device=None):
    """The sums, and who computed them."""
    if device is not None:
        clq.set_device(device)
    sums = clq.matmul(a, weights, accumulator=accumulator)
    return sums, (os.getpid(), clq.devices().index(sums.context.device))


@pytest.fixture
def sweep(random, monkeypatch):
    """Its operands and its serial result. New processes see PoCL's CPU as two devices."""
    if not any(each.kind == "cpu" for each in clq.devices()):
        pytest.skip("two devices need PoCL")
    a, b = codes(random, (9, 50), np.uint8), codes(random, (50, 20), np.int8)
    operands = clq.to_device(a), clq.pack(b)
    serial = [trial(each, *operands)[0].numpy() for each in ACCUMULATORS]
    monkeypatch.setenv("POCL_DEVICES", "pthread pthread")
    monkeypatch.setenv("CLQUANT_CACHE", os.devnull)  # keeping a binary compiles it a second time
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return operands, tuple(serial)


def take_cpu(number):
    clq.set_device([each for each in clq.devices() if each.kind == "cpu"][number])


def test_a_sweep_on_dask(sweep):
    distributed = pytest.importorskip("distributed")
    operands, serial = sweep
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = list(client.nthreads())
        for number, worker in enumerate(workers):
            client.run(take_cpu, number, workers=[worker])
        futures = [
            client.submit(trial, each, *operands, workers=[workers[place % 2]])
            for place, each in enumerate(ACCUMULATORS)
        ]
        sums, places = zip(*client.gather(futures), strict=True)
        with pytest.raises(clq.NoDeviceError, match="no device matches 99"):
            client.submit(trial, None, *operands, 99).result()
    assert_same(sums, serial)
    processes, devices = map(set, zip(*places, strict=True))
    assert len(set(places)) == len(processes - {os.getpid()}) == len(devices) == 2


def trial_on_cpu(number, *arguments):
    take_cpu(number)
    return trial(*arguments)


def test_a_sweep_on_joblib(sweep):
    joblib = pytest.importorskip("joblib")
    operands, serial = sweep
    try:
        results = joblib.Parallel(n_jobs=2)(
            joblib.delayed(trial_on_cpu)(place % 2, each, *operands)
            for place, each in enumerate(ACCUMULATORS)
        )
    finally:
        joblib.externals.loky.get_reusable_executor().shutdown()
    sums, places = zip(*results, strict=True)
    assert_same(sums, serial)
    processes, devices = map(set, zip(*places, strict=True))
    assert os.getpid() not in processes
    assert len(devices) == 2
