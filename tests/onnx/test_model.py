"""Loading, calling and comparing ONNX models."""

import doctest
import pickle
from pathlib import Path

import clquant as clq
import numpy as np
import pytest
from clquant import tflite
from clquant._models import _runner
from clquant.onnx import Model, load
from clquant.onnx._operators import OPERATORS

from tests.support import ROOT, assert_same
from tests.support.onnx_builder import Builder, assert_as_onnx_runtime, classifier, onnx, session

F = np.float32
IMAGES = 3 * np.random.default_rng(0).standard_normal((6, 3, 8, 8), F)


@pytest.fixture(scope="module")
def model():
    return load(classifier())


def first_convolution(model):
    return next(x for x in model._runner.programs.graph.nodes if x.name == "QLinearConv")


def test_both_formats_have_one_model(model):
    assert type(model) is Model is tflite.Model
    assert repr(model.inputs) == "(<clquant.onnx.Tensor 0 'images' (1, 3, 8, 8) float32>,)"
    codes = first_convolution(model).output
    assert (codes.shape, codes.dtype, codes.scale > 0) == ((1, 16, 8, 8), np.uint8, True)


def test_arrays_on_the_device_and_pickles(model):
    assert_same(result := model(clq.to_device(IMAGES)), model(IMAGES))
    assert isinstance(result, clq.Array)
    assert_same(pickle.loads(pickle.dumps(model))(IMAGES), result)
    traced = pickle.loads(pickle.dumps(model.trace(IMAGES)))
    assert_same(traced[model.outputs[0].name], result)
    assert_same(np.concatenate(list(model.stream(IMAGES[:, None]))), result)


def difference():
    add = Builder()
    a, b = (add("DequantizeLinear", add.input((2, 3), name=x), F(1)) for x in ("a", "in/b:0"))
    return load(add.content(add("Sub", a, b))), *add.feeds.values()


def test_inputs_by_name():
    model, a, b = difference()
    expected = F(a) - b
    assert_same(model({"in/b:0": b, "a": a}), expected)
    assert_same(model(a, **{"in/b:0": b}), expected)
    assert_same(model({"in/b:0": b}, a=a), expected)
    assert_same(model.trace({"in/b:0": b, "a": a})[model.outputs[0].name], expected)
    assert model.compare({"in/b:0": b, "a": a}, {model.outputs[0].name: expected}).equal
    with pytest.raises(TypeError, match=r"tensor 0 \('a'\) is given twice"):
        model(a, a=a)
    with pytest.raises(TypeError, match="no value is given for the input tensor 1"):
        model(a=a)
    with pytest.raises(TypeError, match=r"no input named 'b'. The names are \['a', 'in/b:0'\]"):
        model(a, b=b)


@pytest.mark.parametrize("declared", [("n", 3, "height", "width"), (-1, 3, -1, -1), "any"])
def test_open_sizes(declared):
    add = Builder()
    pair = add.pair()
    x = add.rounded(add.input((1, 3, 5, 5), F, declared=declared), pair)
    content = add.content(add.rounded(add.convolution(x, pair[0], (16, 3, 3, 3))))
    for shape in (1, 3, 5, 5), (3, 3, 4, 9), (0, 3, 4, 4):
        assert_as_onnx_runtime(content, {"x0": add.values(shape, F)})
    with pytest.raises(ValueError, match="its window of 3 does not fit in a length of 2"):
        load(content)(np.zeros((1, 3, 2, 8), F))


@pytest.mark.parametrize("declared", [(1, 3, "height", "width"), (1, "c", "h", "w"), "any"])
def test_open_sizes_hide_no_step_that_is_not_exact(declared):
    add = Builder()
    pair = add.pair()
    x = add.rounded(add.input((1, 3, 5, 5), F, declared=declared), pair)
    y = add.rounded(add.convolution(x, pair[0], (16, 3, 3, 3)))
    model = load(add.content(y, add("Exp", y)))
    assert [each.exact for each in model.outputs] == [declared[1] == 3, False]


def test_a_refusal_leaves_out_what_comes_of_open_sizes():
    add = Builder()
    x = add("DequantizeLinear", add.input((1, 2, 4, 4), declared=(1, 2, "h", "w")), F(1))
    y = add("Mod", add("MaxPool", x, kernel_shape=[3, 3]), F(2), fmod=1)
    with pytest.raises(ValueError, match=r"run:\n  Mod .*\n  Acos .*\ndocs"):
        load(add.content(y, add("Acos", x)))


def test_a_fixed_size_is_checked(model):
    with pytest.raises(ValueError, match=r"has shape \(-1, 3, 8, 8\), not \(3, 8, 8\).*\[None\]"):
        model(IMAGES[0])


def test_a_large_batch_runs_in_parts(model, monkeypatch):
    monkeypatch.setattr(_runner, "_PART_BYTES", 7000)
    again = load(classifier())
    assert_same(again(IMAGES), model(IMAGES))
    [run] = again._runner.kept.values()
    assert run.part == 2


MIXING = {
    "a dynamic scale": lambda add, x: add("DynamicQuantizeLinear", x, outputs=3)[0],
    "a gather": lambda add, x: add(
        "Gather", x, add("ArgMin", add("Mul", x, F([[9, 0, 0]])), axis=1, keepdims=0)
    ),
    "a maximum": lambda add, x: add("Sub", x, add("ReduceMax", x, np.int64([0]))),
    "a reversal": lambda add, x: add("Slice", x, *np.int64([[-1], [-99], [0], [-1]])),
    "a shift": lambda add, x: add("Pad", x, np.int64([1, 0, -1, 0])),
    "a softmax": lambda add, x: add("Softmax", x, axis=0),
    "its size": lambda add, x: add("Div", x, add("Cast", add("Shape", x, end=1), to=1)),
}


@pytest.mark.parametrize("mixing", MIXING)
def test_an_open_first_axis_is_not_cut_where_values_mix(mixing, monkeypatch):
    monkeypatch.setattr(_runner, "_PART_BYTES", 1)
    add = Builder()
    x = add("DequantizeLinear", add.input((5, 3), declared=("n", 3)), *add.pair())
    bound = 40 * np.finfo(F).eps  # of the softmax
    assert_as_onnx_runtime(add.content(MIXING[mixing](add, x)), add.feeds, bound=bound)


def test_an_input_that_is_a_scale_may_change():
    add = Builder()
    model = load(add.content(add("DequantizeLinear", add.input((3,)), add.given(F(1)))))
    for scale in 0.5, 2, 0.5:
        assert_same(model(np.uint8([1, 2, 3]), F(scale)), F([1, 2, 3]) * F(scale))


def test_older_operator_sets_nodes_in_any_order_and_constants_of_any_kind():
    add = Builder(opset=10)
    scale = add("Constant", value=onnx.numpy_helper.from_array(np.array(0.5, F)))
    x = add("DequantizeLinear", add.input((1, 2, 3, 3)), add("Identity", scale))
    x = add("Clip", add("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0), min=5.0, max=90.0)
    x = add("Resize", add("Dropout", x), F([1, 1, 2, 0.6]))
    x = add("ReduceMax", add("Unsqueeze", add("Squeeze", x, axes=[0]), axes=[1]), axes=[3])
    outputs = add("Split", x, outputs=2, axis=2, split=[3, 5])
    add.nodes.reverse()
    assert_as_onnx_runtime(add.content(*outputs), add.feeds)


def test_trace_has_onnx_runtimes_tensors_in_the_files_order_of_axes(model):
    codes = [x.name for x in model.tensors if x.data is None and x.dtype == np.uint8]
    proto = onnx.load_from_string(classifier())
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, codes))
    theirs = session(proto.SerializeToString(), model.runtime_options).run(
        codes, {"images": IMAGES}
    )
    traced = model.trace(images=IMAGES)
    assert_same(tuple(traced[name] for name in codes), tuple(theirs))
    assert model.compare(IMAGES, dict(zip(codes, theirs, strict=True))).compared == len(codes) == 8


def test_compare_names_saturated_sums(model):
    other = load(classifier(), match="onnxruntime_avx2").trace(IMAGES)
    node, comparison = first_convolution(model), model.compare(IMAGES, other)
    assert (comparison.tensor, comparison.place) == (node.output.index, node.index)
    assert (comparison.operator, comparison.match) == ("QLinearConv", "onnxruntime_avx2")
    assert f"Operator {node.index}, QLinearConv {node.label!r}, is the first" in str(comparison)
    assert "No rounding" not in str(comparison)


@pytest.mark.parametrize("operator", ["QLinearConv", "QGemm"])
def test_compare_explains_a_product(model, operator):
    node = next(x for x in model._runner.programs.graph.nodes if x.name == operator)
    dumps = model.trace(IMAGES)
    dumps[node.output.index] = np.minimum(dumps[node.output.index], 254) + np.uint8(1)
    comparison = model.compare(IMAGES, dumps)
    assert (comparison.operator, comparison.largest, comparison.match) == (operator, 1, None)
    assert any("other_zero_point" in each for each in comparison.explanation.causes)


def test_compare_skips_what_fusion_removes(model):
    floats = onnx.load_from_string(classifier()).graph.node[1].output[0]
    dumps = {floats: IMAGES, model.outputs[0].name: model(IMAGES)}
    assert "Fusion removes 1 more" in str(model.compare(IMAGES, dumps))


def test_compare_prefers_a_tensor_that_is_exact():
    add = Builder()
    x = add("DequantizeLinear", add.input((2, 3)), F(0.01))
    outputs = add("Exp", x), add("Neg", x)
    model, zeros = load(add.content(*outputs)), np.zeros((2, 3))
    both = model.compare(add.feeds, dict.fromkeys(outputs, zeros))
    assert (both.operator, both.exact) == ("Neg", True)
    first = model.compare(add.feeds, {outputs[0]: zeros})
    assert (first.operator, first.exact, "is not exact" in str(first)) == ("Exp", False, True)


def test_a_refusal_lists_everything():
    add = Builder()
    x = add("DequantizeLinear", add.input((1, 2, 4, 4)), F(1))
    after = add("Acos", add("Relu", add("Fancy", add("Acos", x), domain="com.example")))
    smooth = add("Resize", x, "", F([1, 1, 2, 2]), antialias=1)
    with pytest.raises(ValueError, match="has operators that cannot be run") as caught:
        load(add.content(after, smooth, add("Reshape", x, np.int64([5]))))
    assert str(caught.value).splitlines()[1:] == [
        "  Acos (operators '/Acos1', '/Acos4'): this operator is not implemented",
        "  com.example.Fancy (operator '/Fancy2'): this operator is not implemented",
        "  Resize (operator '/Resize5'): it has antialias=1, which is not implemented",
        "  Reshape (operator '/Reshape6'): it makes shape (5,) of (1, 2, 4, 4)",
        "docs/guides/onnx.md lists the operators and types that are supported.",
    ]


def test_stored_shapes_let_a_refusal_go_on_and_may_be_stale():
    add = Builder()
    x = add("DequantizeLinear", add.input((1, 2, 4, 4)), F(1))
    smooth = add("Resize", add("Acos", x), "", F([1, 1, 2, 2]), antialias=1)
    with pytest.raises(ValueError, match=r"Acos.*\n.*antialias"):
        load(onnx.shape_inference.infer_shapes(add.proto(smooth)).SerializeToString())
    proto = onnx.shape_inference.infer_shapes(add.proto(add("Relu", x)))
    proto.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 7
    assert load(proto.SerializeToString()).outputs[0].shape == (1, 2, 4, 7)


def test_an_infinite_scale_is_refused_with_its_cure():
    add = Builder()
    with pytest.raises(ValueError, match=r"its scale is infinite.*nodes_to_exclude"):
        load(add.content(add("QuantizeLinear", add.input((2,), F), F(np.inf))))


def float_model():
    add = Builder()
    return add.content(add("Relu", add.input((2,), F)))


def cycle():
    add = Builder()
    return add.content(add("QuantizeLinear", add("Add", add.input((2,), F), "Add0_0"), F(1)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an ONNX model"),
        (classifier()[:-100], "It is truncated"),
        (b"\0\0\0\0TFL3", "clquant.tflite.load"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (float_model(), "has no quantized operator"),
        (cycle(), "its nodes form a cycle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_a_wrong_match():
    with pytest.raises(ValueError, match=r"must be one of \('onnxruntime', 'onnxruntime_avx2'"):
        load(classifier(), match="reference")


def saved_with_data(folder, location=None):
    """The data is in "weights.bin", whatever the file says."""
    folder.mkdir(exist_ok=True)
    path, proto = folder / "model.onnx", onnx.load_from_string(classifier())
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    if location is not None:
        for entry in (x for tensor in proto.graph.initializer for x in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_travels_in_a_pickle(model, tmp_path):
    path = saved_with_data(tmp_path)
    pickled = pickle.dumps(load(path))
    with pytest.raises(ValueError, match="bytes have no folder"):
        load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(200))
    with pytest.raises(ValueError, match=r"of 'weights\.bin', which has 200"):
        load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"'weights\.bin', which is missing"):
        load(path)
    assert_same(pickle.loads(pickled)(IMAGES), model(IMAGES))


def test_external_data_in_a_download_cache(model, tmp_path):
    saved_with_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        (tmp_path / "snapshot" / name).symlink_to(Path("..", "blobs", name))
    assert_same(load(tmp_path / "snapshot/model.onnx")(IMAGES), model(IMAGES))


@pytest.mark.parametrize(
    "location", ["../other.bin", "..\\other.bin", "{folder}/other.bin", "link.bin", ""]
)
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    path = saved_with_data(tmp_path / "inner", location.format(folder=tmp_path))
    (tmp_path / "inner/weights.bin").rename(tmp_path / "other.bin")
    (tmp_path / "inner/link.bin").symlink_to(tmp_path / "other.bin")
    with pytest.raises(ValueError, match="outside its folder"):
        load(path)


def test_the_page(tmp_path, monkeypatch):
    session(classifier())  # which skips where ONNX Runtime is no oracle
    (tmp_path / "classifier.onnx").write_bytes(classifier())
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/guides/onnx.md").read_text("utf-8").replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, "onnx.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert failed == 0 < attempted
    assert [name for name in OPERATORS if f"`{name}`" not in text] == []
