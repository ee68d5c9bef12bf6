import dataclasses
from xml.etree import ElementTree

import clquant as clq
import numpy as np


def cells_of(value):
    page = ElementTree.fromstring(f"<div>{value._repr_html_()}</div>")
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_devices_and_contexts():
    device = dataclasses.replace(
        clq.current_context().device,
        name="<b>A & B</b>",
        kind="gpu",
        target="sm_90",
        driver_version="5.1",
        vendor="V",
        features=frozenset("zy"),
        _index=3,
    )
    assert repr(device) == "<clquant.Device 3: <b>A & B</b> (gpu, sm_90), driver 5.1, with y z>"
    assert cells_of(device)[1] == ["3", "<b>A & B</b>", "gpu", "sm_90", "V", "5.1", "y z"]
    assert [row[1] for row in cells_of(clq.devices())[1:]] == [each.name for each in clq.devices()]
    context = clq.current_context()
    assert repr(context).startswith(f"<clquant.Context on {context.device.name} (")


def test_arrays_and_weights():
    place = f"on {clq.current_context().device.name}>"
    array = clq.empty((300, 1000), np.float32)
    assert repr(array) == f"<clquant.Array (300, 1000) float32, 1.2 MB, {place}"
    assert repr(array[:9, 0]) == f"<clquant.Array (9,) float32, 36 B, strides (4000,), {place}"
    assert str(clq.to_device(np.int8([1, -2]))) == "[ 1 -2]"
    for shape in [(50, 40), (5, 10, 2, 20)]:
        packed = clq.pack(np.zeros(shape, np.int8), variant="portable")
        assert repr(packed) == f"<clquant.Packed {shape} int8, 2 kB, for portable {place}"


def test_a_notebook_shows_an_arrays_corner():
    array = clq.to_device(np.arange(2 * 9 * 20, dtype=np.int32).reshape(2, 9, 20))
    header, *rows, last = cells_of(array)
    assert header == ["[0, :, :]", *map(str, range(12)), "…"]
    assert rows == [[str(at), *map(str, range(20 * at, 20 * at + 12)), "…"] for at in range(8)]
    assert last == ["…"] * 14
    assert cells_of(array[1, 0, :2]) == [["", "0", "1"], ["0", "180", "181"]]
    assert cells_of(array[1, 0, 0]) == [["", "0"], ["0", "180"]]
    assert cells_of(array[:0]) == [[]]


def test_plans():
    a, b = np.ones((2, 3), np.uint8), np.ones((3, 4), np.int8)
    plan = clq.configure(clq.matmul, a, b, variant="portable")
    assert repr(plan) == (
        "<clquant.Plan matmul(a (2, 3) uint8, b (3, 4) int8) -> (2, 4) int32, "
        f"portable on {plan.context.device.name}>"
    )
    assert cells_of(plan)[1:] == [list(map(str, launch)) for launch in plan.launches]
