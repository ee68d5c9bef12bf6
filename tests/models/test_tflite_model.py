"""Whole models: batches, traces, comparisons, and what is refused."""

import doctest
import importlib
import sys

import clquant as clq
import numpy as np
import pytest
from clquant import tflite

from tests.support import HOST_LAYOUTS, ROOT, assert_same, codes, simulated
from tests.support.tflite_builder import Op, Tensor, build, interpreter, run, schema
from tests.support.tflite_cases import classifier, integers

pytest.importorskip("tflite")


CONTENT = classifier()


@pytest.fixture(scope="module")
def model():
    return tflite.load(CONTENT)


@pytest.fixture
def images(random):
    return codes(random, (30, 8, 8, 3), np.int8)


def computed(model, trace):
    return [index for index in trace if model.tensors[index].data is None][1:]


def test_a_trace_has_every_tensor(model, images):
    trace = model.trace(images)
    assert sorted(trace) == [tensor.index for tensor in model.tensors]
    peer = interpreter(CONTENT, experimental_preserve_all_tensors=True)
    for at, image in enumerate(images):
        peer.set_tensor(model.inputs[0].index, image[None])
        peer.invoke()
        for index, value in trace.items():
            own = value[at : at + 1] if model.tensors[index].data is None else value
            assert_same(own, peer.get_tensor(index))


def test_the_default_delegate(images):
    expected = [run(CONTENT, image[None], match="xnnpack")[0] for image in images]
    assert_same(tflite.load(CONTENT, match="xnnpack")(images), np.concatenate(expected))


def test_any_input_array(model, images, tmp_path):
    expected = model(images)
    (tmp_path / "model.tflite").write_bytes(CONTENT)
    assert_same(tflite.load(tmp_path / "model.tflite")(images[:1]), expected[:1])
    assert_same(model(images[:0]), expected[:0])
    for layout in HOST_LAYOUTS:
        assert_same(model(layout(images)), expected)
    resident = model(clq.to_device(images)[::-1])
    assert isinstance(resident, clq.Array)
    assert_same(resident, expected[::-1])


def test_a_run_is_one_call_of_the_core(model, images):
    model(images)
    calls = []
    sys.setprofile(lambda _, event, function: event == "c_call" and calls.append(function))
    try:
        model(images)
    finally:
        sys.setprofile(None)
    assert [each.__name__ for each in calls if each.__self__ is clq._core] == ["run_graph"]


def test_a_model_stays_in_its_context(model, images):
    with simulated("gpu"):
        elsewhere = model(images)
        with pytest.raises(ValueError, match="another context"):
            model(clq.to_device(images))
    assert_same(elsewhere, model(images))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([np.zeros((1, 8, 8, 3))], TypeError, r"clq.quantize\(x, 0.02, -1, dtype=np.int8\)"),
        ([np.zeros((1, 8, 8, 3), np.uint8)], TypeError, r"is int8, not uint8.*\(int\) - 128\)"),
        ([np.zeros((1, 8, 8, 3), np.int64)], TypeError, "If its values are from -128 to 127"),
        (["t0"], TypeError, "for each of model.inputs"),
        ([{"x": np.zeros((1, 8, 8, 3), np.int8)}], TypeError, r"named 'x'. The names are \['t0'\]"),
        ([{}], TypeError, "no value is given for the input tensor 0"),
        ([np.zeros((8, 8, 3), np.int8)], ValueError, r"\(1, 8, 8, 3\), not \(8, 8, 3\).*\[None\]"),
        ([np.ma.masked_all((1, 8, 8, 3), np.int8)], ValueError, "masked values"),
        ([], TypeError, "takes 1 input, but got 0"),
    ],
)
def test_wrong_inputs(model, inputs, error, message):
    with pytest.raises(error, match=message):
        model(*inputs)


def test_two_inputs_need_batches_of_one_size():
    a, b, total = (Tensor((2, 3), np.int8, 0.1) for _ in range(3))
    model = tflite.load(build(Op("ADD", [a, b], [total], "AddOptions")))
    with pytest.raises(ValueError, match=r"different sizes, \[1, 2\]"):
        model(np.zeros((2, 3), np.int8), np.zeros((4, 3), np.int8))
    with pytest.raises(ValueError, match="joined along the first axis"):
        model(np.zeros((3, 3), np.int8), np.zeros((3, 3), np.int8))


def test_every_unsupported_operator_is_listed():
    floats = [Tensor((1, 4), np.float32) for _ in range(6)]
    bytes_ = [Tensor((1, 4), np.int8, 0.1) for _ in range(5)]
    content = build(
        Op("SIGN", floats[:1], floats[1:2]),
        Op("CUSTOM", floats[1:2], floats[2:3]),
        Op("SIGN", floats[2:3], floats[3:4]),
        Op("MAX_POOL_2D", floats[3:4], floats[4:5]),
        Op("QUANTIZE", floats[4:5], bytes_[:1]),
        Op("MUL", bytes_[:1] * 2, bytes_[1:2], "MulOptions", fusedActivationFunction=4),
        Op("FULLY_CONNECTED", bytes_[:2], bytes_[2:3]),
        Op("TRANSPOSE", [bytes_[2], integers([1, 0])], bytes_[3:4]),
        Op("RELU", bytes_[3:4], [Tensor((1, 4), np.int8)]),
    )
    with pytest.raises(ValueError, match="cannot be run") as refusal:
        tflite.load(content)
    assert str(refusal.value).splitlines()[1:-1] == [
        "  SIGN (operators 0, 2): this operator is not implemented",
        "  CUSTOM '' (operator 1): this operator is not implemented",
        "  MAX_POOL_2D (operator 3): it has float32 where it takes int8 or uint8 or int16",
        "  MUL (operator 5): its fused activation is not one of RELU, RELU6 and RELU_N1_TO_1",
        "  FULLY_CONNECTED (operator 6): its input 1 is computed, and must be a constant",
        "  TRANSPOSE (operator 7): it gives int8 (4, 1), where the file has int8 (1, 4)",
        "  RELU (operator 8): tensor 10 ('t10') has no scales, where one is needed",
    ]


def edited(change):
    import flatbuffers

    description, builder = schema.ModelT.InitFromPackedBuf(CONTENT, 0), flatbuffers.Builder()
    change(description.subgraphs[0])
    builder.Finish(description.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: setattr(graph.tensors[3], "type", schema.TensorType.INT4), "is int4"),
        (
            lambda graph: setattr(graph.tensors[1], "sparsity", schema.SparsityParametersT()),
            "sparse",
        ),
        (lambda graph: setattr(graph.tensors[1], "shape", [9, 3, 3, 3]), "has 81 bytes"),
        (lambda graph: setattr(graph, "outputs", [99]), "refers to tensor 99"),
        (lambda graph: graph.operators.reverse(), "read before it has a value"),
        (lambda graph: graph.operators.append(graph.operators[0]), "written twice"),
    ],
)
def test_a_graph_that_cannot_be_run(change, message):
    with pytest.raises(ValueError, match=message):
        tflite.load(edited(change))


def test_truncated_and_foreign_files(tmp_path):
    for size in range(8, len(CONTENT), 13):
        with pytest.raises(ValueError, match="truncated or damaged"):
            tflite.load(CONTENT[:size])
    for content in (b"", b"\x89PNG\r\n\x1a\n" + bytes(100), CONTENT[1:]):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ValueError, match=r"other is not a \.tflite model"):
            tflite.load(tmp_path / "other")
    with pytest.raises(FileNotFoundError):
        tflite.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="match must be one of"):
        tflite.load(CONTENT, match="optimized")


def test_a_missing_schema_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    with pytest.raises(ImportError, match=r"clquant\[tflite\]"):
        tflite.load(CONTENT)


def test_compare_equal_dumps(model, images):
    trace = model.trace(images)
    dumps = {model.tensors[index].name: value.ravel().tolist() for index, value in trace.items()}
    comparison = model.compare(images, dumps)
    assert comparison.equal
    assert str(comparison) == "All 6 tensors that were compared are equal."
    output = {model.outputs[0].index: model(images)}
    assert str(model.compare(images, output)) == "The one tensor that was compared is equal."


def test_compare_names_the_other_runtime(model, images):
    dumps = tflite.load(CONTENT, match="xnnpack").trace(images)
    first = computed(model, dumps)[0]
    comparison = model.compare(images, dumps)
    assert (comparison.tensor, comparison.operator) == (first, "CONV_2D")
    assert comparison.differing == np.count_nonzero(dumps[first] != model.trace(images)[first])
    assert comparison.match == "xnnpack"
    assert "half_even" in comparison.explanation.matches
    assert not comparison.equal


def test_compare_names_a_fault(model, images):
    dumps = model.trace(images)
    _, summed, pooled, logits, _ = computed(model, dumps)
    dumps[logits] = np.clip(dumps[logits].astype(int) - 10, -128, 127)
    comparison = model.compare(images, dumps)
    assert (comparison.tensor, comparison.match) == (logits, None)
    assert comparison.explanation.causes == ["zero_point_sign"]
    assert "earlier layer" not in str(comparison)

    dumps[pooled][3, 0, 0, 0] ^= 1
    del dumps[summed]
    comparison = model.compare(images, dumps)
    assert (comparison.operator, comparison.differing) == ("AVERAGE_POOL_2D", 1)
    assert f"no dump of its input tensor {summed}" in str(comparison)
    assert "input is not x" in str(model.compare(images[::-1], dumps))


def test_compare_refuses_what_cannot_be_compared(model, images):
    last = model.outputs[0].index
    for dumps, error, message in [
        ({}, ValueError, "none of the tensors"),
        ({"logits": 0}, ValueError, "'logits' is the index or name of none"),
        ({last: np.zeros(10)}, ValueError, "has 300 values"),
        ({last: np.full(300, 200, np.uint8)}, TypeError, r"\.view\(np.int8\)"),
        ([model(images)], TypeError, "must map"),
    ]:
        with pytest.raises(error, match=message):
            model.compare(images, dumps)


def test_the_page(tmp_path, monkeypatch):
    (tmp_path / "classifier.tflite").write_bytes(CONTENT)
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/guides/tflite.md").read_text("utf-8").replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, "tflite.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert failed == 0 < attempted
    assert [name for name in tflite._load.OPERATORS if f"`{name}`" not in text] == []


def test_the_script_checks_against_digests(tmp_path, monkeypatch, capsys):
    path, digests = tmp_path / "model.tflite", tmp_path / "digests.json"
    path.write_bytes(CONTENT)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = importlib.import_module("tflite_models")

    def check(*arguments):
        monkeypatch.setattr(sys, "argv", ["script", *map(str, (path, *arguments))])
        return script.main()

    assert check("--inputs", 12, "--save", digests) == 0
    assert capsys.readouterr().out.count(" 0 values differ") == 2
    with monkeypatch.context() as fault:
        fault.setattr(clq.nn, "softmax", lambda x, **_: x)
        assert check("--inputs", 2) == 1
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert check("--against", digests, "--batch", 5) == 0
    digests.write_text(digests.read_text().replace('"0": "', '"0": "x'))
    assert check("--against", digests) == 1
    assert "1 digests differ, first in tensor 0" in capsys.readouterr().out
