"""Models in the QDQ style, against what ONNX Runtime makes of them."""

import os

import numpy as np
import pytest
from clquant.onnx import FloatNode, load

from tests.support import assert_same
from tests.support.onnx_builder import Builder, assert_as_onnx_runtime, classifier, onnx, session
from tests.support.onnx_graphs import fused, products_in_float, random_graph
from tests.support.onnx_node import skip_unless_it_saturates

F = np.float32
GRAPHS = 8 * int(os.environ.get("CLQUANT_TEST_MODELS", "4"))
MATCHES = ["onnxruntime", "onnxruntime_avx2", "onnxruntime_int8"]
IMAGES = {"images": 3 * np.random.default_rng(0).standard_normal((2, 3, 8, 8), F)}


def assert_fused_alike(model, optimized):
    theirs = fused(each.op_type for each in onnx.load(optimized).graph.node)
    assert fused(each.name for each in model._runner.programs.graph.nodes) == theirs


@pytest.mark.parametrize("match", MATCHES)
def test_random_graphs(match, tmp_path):
    if match == "onnxruntime_avx2":
        skip_unless_it_saturates()
    exact = broken = 0
    for seed in range(GRAPHS):
        add, content = random_graph(seed)
        model = load(content, match=match)
        try:
            theirs = session(content, model.runtime_options, tmp_path / "run.onnx")
        except Exception as error:
            if "invalid model" not in str(error).lower():
                raise
            broken += 1  # release 1.30 breaks a few graphs as it rewrites them
            continue
        products = [x for x in model.float_nodes if x.operator in ("Conv", "Gemm", "MatMul")]
        assert len(products) == products_in_float(tmp_path / "run.onnx"), seed
        if model.outputs[0].exact:
            assert_same(model(add.feeds), theirs.run(None, add.feeds)[0])
            if "session.x64quantprecision" not in model.runtime_options:  # which fuses more
                assert_fused_alike(model, tmp_path / "run.onnx")
            exact += 1
    assert GRAPHS // 4 < exact < GRAPHS
    assert broken <= GRAPHS // 8


@pytest.mark.parametrize("keeps_scale", [True, False])
def test_a_change_of_scale_between_transposes_that_cancel_is_not_exact(keeps_scale):
    add = Builder(0, np.uint8, opset=19)
    pair = add.pair()
    x = add.rounded(add.input((1, 2, 4, 4), F), pair)
    for _ in range(2):
        x = add.rounded(add("Transpose", x, perm=[0, 1, 3, 2]), pair if keeps_scale else add.pair())
    assert load(add.content(x)).outputs[0].exact == keeps_scale


PADS = np.int64([0, 0, 1, 1] * 2)


def pooled(add, x):
    return add("MaxPool", x, kernel_shape=[3, 3])


def viewed(add, x):
    """`x.view(len(x), -1)` after a pool, as torch exports it."""
    means = add.rounded(add("GlobalAveragePool", x))
    first = add("Unsqueeze", add("Gather", add("Shape", means), np.int64(0)), np.int64([0]))
    return add("Reshape", means, add("Concat", first, np.int64([-1]), axis=0))


def shuffled(add, x):
    """Two of its new sizes are in other places, so its Shape stays."""
    y = add.rounded(add("Sigmoid", x))
    sizes = [
        add("Unsqueeze", add("Gather", add("Shape", y), np.int64(at)), np.int64([0]))
        for at in (0, 2, 3)
    ]
    return add("Reshape", y, add("Concat", sizes[0], np.int64([2, 4]), *sizes[1:], axis=0))


def twins(add, x):
    y, pair = add("Abs", x), list(map(add.constant, add.pair()))
    return add("Add", *(add.rounded(add("LeakyRelu", add.rounded(y, pair))) for _ in "ab"))


def turned_weights(add):
    return add("Transpose", add.weights((4, 4), 0)[0], perm=[1, 0])


FOLLOWED = {
    "a constant on its way": lambda add, x: add.rounded(
        add("Mul", x, add.rounded(add("Neg", add.weights((4,))[0])))
    ),
    "a pad of the least code": lambda add, x: pooled(
        add, add("Pad", add("QuantizeLinear", x, F(0.1)), PADS)
    ),
    "a reciprocal": lambda add, x: add("Mul", x, add("Div", F(1), add("Add", x, F(0.37)))),
    "a shuffle": shuffled,
    "a view": viewed,
    "an addend of 0": lambda add, x: add.rounded(add("Add", x, F(0))),
    "scales that are vectors": lambda add, x: add.rounded(
        add(
            "Add",
            *(
                add.rounded(add(each, add("Relu", x)), (F([0.03]), np.int8([1])))
                for each in ("Abs", "Neg")
            ),
        )
    ),
    "transposed weights": lambda add, x: add.rounded(add("MatMul", x, turned_weights(add))),
    "twins": twins,
}
DOUBTED = {
    "a huge sum": lambda add, x: add.rounded(
        add("AveragePool", x, kernel_shape=[2, 2]), add.pair(2e-9)
    ),
    "a mean in blocks": lambda add, x: add("GlobalAveragePool", pooled(add, add("Abs", x))),
    "a pad of a maximum": lambda add, x: pooled(add, add("Pad", x, PADS)),
    "a view of sizes without names": viewed,
}


def with_an_open_batch(layer, size):
    add = Builder(0, np.int8, opset=19)
    y = layer(add, add.rounded(add.input((1, 8, 4, 4), F, declared=(size, 8, 4, 4))))
    proto = add.proto(y)
    return add, (onnx.shape_inference.infer_shapes(proto) if size else proto).SerializeToString()


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_rewrite_that_is_followed(name, tmp_path):
    if name == "scales that are vectors":
        pytest.importorskip("onnxruntime", "1.32", reason="release 1.30 cannot open this model")
    add, content = with_an_open_batch(FOLLOWED[name], "n")
    model = assert_as_onnx_runtime(content, add.feeds)
    session(content, model.runtime_options, tmp_path / "run.onnx")
    assert_fused_alike(model, tmp_path / "run.onnx")
    assert model.outputs[0].exact


@pytest.mark.parametrize("name", DOUBTED)
def test_what_may_differ_is_not_exact(name):
    assert not load(with_an_open_batch(DOUBTED[name], None)[1]).outputs[0].exact


def biased(add, x):
    return add("Conv", x, add.weights((8, 8, 3, 3), 0)[0], add.values(8, F))


# A session treats these floats much as if they were no outputs. Each has the steps on to codes.
ALSO_OUTPUTS = {
    "a bias is rounded": (biased, []),
    "a bias is rounded ahead of a clamp": (biased, ["Relu"]),
    "a product stays in float": (lambda add, x: add("MatMul", x, turned_weights(add)), ["Relu"]),
    "an Identity stays": (lambda add, x: add("Identity", add.rounded(add("Sigmoid", x))), []),
    "the floats are rounded": (biased, ["Transpose"]),
    "the floats are rounded ahead of a clamp": (biased, ["Transpose", "Relu"]),
}


@pytest.mark.parametrize("name", ALSO_OUTPUTS)
def test_floats_on_their_way_to_codes_that_are_an_output_too(name, tmp_path):
    add, (layer, steps) = Builder(0, np.int8, opset=19), ALSO_OUTPUTS[name]
    floats = later = layer(add, add.rounded(add.input((1, 8, 4, 4), F)))
    for step in steps:
        later = add(step, later)
    model = load(content := add.content(floats, add.rounded(later)))
    assert model.outputs[0].exact == ("Transpose" not in steps and "product" not in name)
    if "Transpose" not in steps:
        theirs = session(content, model.runtime_options, tmp_path / "run.onnx")
        assert_fused_alike(model, tmp_path / "run.onnx")
    if model.outputs[0].exact:
        assert_same(model(add.feeds)[0], theirs.run(None, add.feeds)[0])


def test_a_product_ahead_of_a_clamp_that_counts_stays_in_float():
    add = Builder(0, np.int8, opset=19)
    product = add("MatMul", add.rounded(add.input((3, 4), F)), add.weights((4, 4))[0])
    [first, _] = load(add.content(add.rounded(add("Relu", product)))).float_nodes
    assert (first.operator, first.reason[:17]) == ("MatMul", "a Relu follows it")


def test_the_report_of_a_model_with_uint8_codes():
    model = assert_as_onnx_runtime(classifier(), IMAGES)
    [tanh] = [
        x
        for x in enumerate(onnx.load_from_string(classifier()).graph.node)
        if x[1].op_type == "Tanh"
    ]
    reason = "ONNX Runtime has no quantized form of it"
    assert model.float_nodes == (FloatNode(tanh[0], tanh[1].name, "Tanh", reason),)
    assert model.runtime_options == {"session.x64quantprecision": "1"}
    assert all(each.exact for each in model.tensors)


def test_int8_codes_with_two_readers_need_an_option_to_fuse():
    usual = assert_as_onnx_runtime(classifier(np.int8), IMAGES)
    assert [each.operator for each in usual.float_nodes] == ["Conv", "Conv", "Add", "Tanh"]
    assert 'match="onnxruntime_int8"' in usual.float_nodes[0].reason
    assert usual.outputs[0].exact
    fused = assert_as_onnx_runtime(classifier(np.int8), IMAGES, "onnxruntime_int8")
    assert fused.runtime_options == {"session.qdqisint8allowed": "1"}
    assert [each.operator for each in fused.float_nodes] == ["Tanh"]


def test_compare_says_that_a_layer_stays_in_float():
    dumps = load(classifier(np.int8), match="onnxruntime_int8").trace(IMAGES)
    dumps["QuantizeLinear5_0"].flat[0] ^= 1
    report = load(classifier(np.int8)).compare(
        IMAGES, {"QuantizeLinear5_0": dumps["QuantizeLinear5_0"]}
    )
    assert "leaves Conv '/Conv4' in float, since it has int8 codes" in str(report)
    assert "intra_op_num_threads = 1" in str(report)


@pytest.mark.parametrize("operator", ["Add", "Mul", "AveragePool", "Softmax"])
def test_int8_codes_with_one_reader_are_rounded_as_uint8(operator):
    """The two types round otherwise in about one value of 10,000, so this takes many."""
    for seed in range(4):
        add = Builder(seed, np.int8)
        x = [add.rounded(add.input((1, 16, 64, 64), F)) for _ in range(1 + (len(operator) == 3))]
        y = add(operator, *x, kernel_shape=[2, 2] if operator == "AveragePool" else None)
        content = add.content(
            add.rounded(y, (F(1 / 256), np.int8(-128)) if operator == "Softmax" else None)
        )
        model = assert_as_onnx_runtime(content, add.feeds)
        assert model.float_nodes == ()


def float_network(path):
    add = Builder(opset=17)

    def convolved(x, shape, **options):
        weights = add.values(shape, F) / np.sqrt(9 * np.prod(shape[1:]), dtype=F)
        return add(
            "Conv", x, weights, add.values(shape[0], F) / 9, pads=[shape[2] // 2] * 4, **options
        )

    x = add.input((2, 3, 8, 8), F, name="images", declared=("batch", 3, 8, 8))
    x = add("MaxPool", add("Relu", convolved(x, (16, 3, 3, 3))), kernel_shape=[2, 2])
    branch = add("Clip", convolved(add("HardSwish", x), (16, 1, 3, 3), group=16), F(0), F(6))
    gate = add("Sigmoid", convolved(add("GlobalAveragePool", branch), (16, 16, 1, 1)))
    x = add("Concat", add("Add", x, add("Mul", gate, branch)), add("LeakyRelu", branch), axis=1)
    x = add("Flatten", add("AveragePool", x, kernel_shape=[3, 3], strides=[4, 4]))
    model = add.proto(add("Softmax", add("Gemm", x, add.values((10, 128), F) / 20, transB=1)))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    del model.opset_import[1:]
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("style", ["QOperator", "QDQ"])
@pytest.mark.parametrize("codes", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_network_from_onnx_runtimes_own_tool(style, codes, per_channel, tmp_path):
    tool = pytest.importorskip("onnxruntime.quantization")

    class Examples(tool.CalibrationDataReader):
        batches = iter([IMAGES])

        def get_next(self):
            return next(self.batches, None)

    tool.quantize_static(
        float_network(tmp_path / "float.onnx"),
        tmp_path / "model.onnx",
        Examples(),
        quant_format=tool.QuantFormat[style],
        activation_type=tool.QuantType[codes],
        per_channel=per_channel,
    )
    model = assert_as_onnx_runtime((tmp_path / "model.onnx").read_bytes(), IMAGES)
    assert model.outputs[0].exact


def test_no_copy_stands_between_convolutions():
    model = load(classifier())
    model(IMAGES)
    [graph] = model._runner._graphs()
    labels = [label for node in graph.nodes for label in node.members or [node.label]]
    assert labels == [
        "quantize",
        "conv2d",
        "conv2d+nn.add+nn.lookup",
        "nn.mean",
        "matmul",
        "dequantize",
    ]
