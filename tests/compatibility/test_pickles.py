"""What each release pickled still opens, and behaves as it did there."""

import functools
import importlib
import json
import lzma
import pickle
import subprocess
import sys

import pytest

from tests.compatibility.samples import observed
from tests.support import RELEASES


def stored(release, part):
    return pickle.loads(lzma.decompress((release / "pickles.xz").read_bytes()))[part]


def require_extras_of(name):
    for extra in ("torch", "tflite", "onnx"):
        if extra in name:
            pytest.importorskip(extra)


def each_value():
    for release in RELEASES:
        for name, (data, expected) in stored(release.values[0], "values").items():
            yield pytest.param(name, data, expected, id=f"{release.id}-{name}")


def holds(found, expected):
    """A later release may give a record more fields."""
    if isinstance(expected, dict):
        return all(name in found and holds(found[name], each) for name, each in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@pytest.mark.parametrize(("name", "data", "expected"), list(each_value()))
def test_a_value(name, data, expected):
    require_extras_of(name)
    value = pickle.loads(data)
    again = pickle.dumps(value)
    assert holds(found := observed(value), expected), found
    assert observed(pickle.loads(again)) == found


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("torch", [False, True], ids=["", "torch"])
def test_functions_and_classes(release, torch):
    for path, data in stored(release, "names").items():
        if ("torch" in path) == torch:
            require_extras_of(path)
            module, _, name = path.partition(":")
            today = functools.reduce(getattr, name.split("."), importlib.import_module(module))
            assert pickle.loads(data) == today, path


@pytest.mark.parametrize("release", RELEASES)
def test_a_pickle_imports_what_it_needs(release):
    data, _ = stored(release, "values")["reference.QLSTM"]
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], input=data).split() == [b"QLSTM"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_saved_torch_model(release):
    torch = pytest.importorskip("torch")
    from tests.compatibility.torch_samples import X, quantized_model

    model = torch.load(release / "model.pt", weights_only=False)
    expected = json.loads((release / "model_output.json").read_text())
    assert model(X).tolist() == expected
    other = quantized_model(offset=5)
    other.load_state_dict(model.state_dict())
    assert other(X).tolist() == expected


@pytest.mark.parametrize("release", [each for each in RELEASES if each.id != "0.1.0"])
def test_a_saved_model_of_other_kinds(release):
    torch = pytest.importorskip("torch")
    from tests.compatibility.torch_samples import exact_outputs, model_of_kinds

    model, expected = torch.load(release / "kinds.pt", weights_only=False)
    other = model_of_kinds(offset=5)
    other.load_state_dict(model.state_dict())
    assert exact_outputs(model) == exact_outputs(other) == expected


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("with_metadata", [True, False])
def test_a_torch_state(release, with_metadata):
    torch = pytest.importorskip("torch")
    from tests.compatibility.torch_samples import X, quantized_model

    model, state = (
        quantized_model(offset=5),
        torch.load(release / "state_dict.pt", weights_only=True),
    )
    if not with_metadata:  # as from a safetensors file
        state = dict(state)
    if release.name == "0.1.0":
        with pytest.warns(UserWarning, match="no quantized layers"):
            model.load_state_dict(state)
        assert torch.equal(model[3].weight, quantized_model()[3].weight)
        assert torch.equal(model[0](X), quantized_model(offset=5)[0](X))
    else:
        model.load_state_dict(state)
        assert model(X).tolist() == json.loads((release / "model_output.json").read_text())
