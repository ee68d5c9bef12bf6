"""`clquant compare`, on models of both formats."""

import json
from pathlib import Path

import numpy as np
import pytest
from clquant import tflite
from clquant.onnx import load
from clquant.rig._command import main

from tests.support import ROOT
from tests.support.onnx_builder import classifier, onnx

IMAGES = 3 * np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)


@pytest.fixture(autouse=True)
def dumps(tmp_path, monkeypatch):
    """The codes of model.onnx for x.npy, by name."""
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(classifier())
    np.save("x.npy", IMAGES)
    return codes_of(load("model.onnx"))


def codes_of(model):
    traced = model.trace(IMAGES)
    return {
        x.name: traced[x.index] for x in model.tensors if x.data is None and x.dtype == np.uint8
    }


def report_of(line, code):
    assert main(f"compare {line} --json report.json".split()) == code
    report = json.loads(Path("report.json").read_text())
    assert (report["format"], report["format_version"], report["exit_code"]) == (
        "clquant.compare",
        1,
        code,
    )
    return report


def test_equal_dumps(dumps, capsys):
    np.savez("dumps.npz", **dumps)
    report = report_of("model.onnx x.npy dumps.npz", 0)
    assert (report["equal"], report["compared"], report["difference"]) == (True, 8, None)
    assert capsys.readouterr().out == "All 8 tensors that were compared are equal.\n"


def test_the_first_layer_that_differs(dumps):
    np.savez("dumps.npz", **codes_of(load("model.onnx", match="onnxruntime_avx2")))
    report = report_of("model.onnx x.npy dumps.npz", 1)
    found = report["difference"]
    assert (report["equal"], report["match"], report["error"]) == (False, "onnxruntime", None)
    assert (found["name"], found["operator"], found["match"]) == (
        list(dumps)[1],
        "QLinearConv",
        "onnxruntime_avx2",
    )
    assert onnx.load("model.onnx").graph.node[found["place"]].op_type == "Conv"
    assert report_of("model.onnx x.npy dumps.npz --match onnxruntime_avx2", 0)["equal"]


def test_a_folder_with_every_kind_of_file(dumps):
    Path("dumps").mkdir()
    names, values = list(dumps), list(dumps.values())
    index = next(x.index for x in load("model.onnx").tensors if x.name == names[1])
    np.save(f"dumps/{names[0].replace('_', '-')}.npy", values[0])
    values[1].tofile(f"dumps/{index:03}.bin")
    Path(f"dumps/{names[2]}.hex").write_text(
        "// codes\n@0 /* of\nthe board */" + "\r\n".join(map("{:02x}".format, values[2].flat))
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(values[3], names[3]), "dumps/output_0.pb")
    np.savetxt(f"dumps/{names[4]}.txt", values[4].ravel(), header="codes")
    Path(f"dumps/{names[5]}.csv").write_text(
        "\ufeff" + ", ".join(map(str, values[5].flat)) + ",\r\n", "utf-8"
    )
    Path("dumps/notes.txt").write_text("from the board")
    IMAGES.tofile("x.bin")
    assert report_of("model.onnx x.bin dumps", 0)["compared"] == 6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: np.moveaxis(x, 1, -1), "None would differ if its axis 1 comes last"),
        (lambda x: x ^ 128, "None would differ if the dump's codes are 128 off"),
    ],
)
def test_a_dump_in_another_form(dumps, change, words):
    name = list(dumps)[1]
    change(dumps[name]).tofile(f"{name}.bin")
    assert words in report_of(f"model.onnx x.npy {name}.bin", 1)["report"]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("hex", "00 @10 00", "the address @10 after 1 words"),
        ("txt", "index,value", "must hold only numbers"),
        ("txt", "0.5 " * 20, "If they are dequantized, pass clq.quantize(dump, 0.0"),
    ],
)
def test_a_text_that_holds_something_else(dumps, suffix, text, message):
    Path(name := f"{list(dumps)[-1]}.{suffix}").write_text(text)
    assert message in report_of(f"model.onnx x.npy {name}", 2)["error"]


def test_an_input_with_open_sizes_needs_its_shape(dumps):
    proto = onnx.load("model.onnx")
    proto.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    onnx.save(proto, "model.onnx")
    np.savez("dumps.npz", **dumps)
    IMAGES.tofile("x.bin")
    assert "has open sizes" in report_of("model.onnx x.bin dumps.npz", 2)["error"]
    assert report_of("model.onnx x.npy dumps.npz", 0)["equal"]


def test_a_tflite_model():
    model = tflite.load(path := ROOT / "tests/compatibility/dense.tflite")
    x = np.ones(model.inputs[0].shape, model.inputs[0].dtype)
    np.savez("x.npz", x)
    np.savez("dumps.npz", **{str(model.outputs[0].index): model(x) ^ 1})
    found = report_of(f"{path} x.npz dumps.npz", 1)["difference"]
    assert (found["operator"], found["differing"], found["largest"]) == (
        "FULLY_CONNECTED",
        model(x).size,
        1,
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.onnx x.npy good.npz", "No such file"),
        ("x.npy x.npy good.npz", "is not an ONNX model"),
        ("model.onnx good.npz good.npz", "has nothing for the input tensor 0"),
        ("model.onnx x.npy cut.npz", "cut.npz is damaged"),
        ("model.onnx x.npy x.npy", "'x', which is the name or index of none"),
        ("model.onnx x.npy other.npz", "The other's input is not x"),
        ("model.onnx x.npy empty", "has no file that ends in"),
        ("model.onnx x.npy good.npz --match xnnpack", "match must be one of"),
    ],
)
def test_a_fault_in_the_files_is_no_verdict(dumps, line, message, capsys):
    np.savez("good.npz", **dumps)
    np.savez("other.npz", images=IMAGES + 1, **dumps)
    Path("cut.npz").write_bytes(Path("good.npz").read_bytes()[:-50])
    Path("empty").mkdir()
    report = report_of(line, 2)
    assert report["equal"] is None
    assert message in report["error"]
    assert message in capsys.readouterr().err


def test_the_report_does_not_replace_a_file_that_is_read():
    assert main(["compare", "model.onnx", "x.npy", "x.npy", "--json", "model.onnx"]) == 2
    assert Path("model.onnx").read_bytes() == classifier()
