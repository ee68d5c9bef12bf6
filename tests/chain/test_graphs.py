"""A graph's runs of layers become chains, however their cores share the work."""

from functools import partial

import clquant as clq
import numpy as np
import pytest
from clquant._ops.accumulator import SATURATING_PAIRS

from tests.chain.networks import CODINGS, conv, dense, depthwise, residual_network
from tests.runtime import test_oclgrind
from tests.support import any_layout, assert_same, codes, run_python


def labels_of(random, network, *shapes):
    """Checks the graph's results too, in more than one run."""
    graph = clq.capture(partial(network, clq), *(clq.Spec(each, np.int8) for each in shapes))
    for _ in range(2):
        xs = [codes(random, each, np.int8) for each in shapes]
        assert_same(graph(*(any_layout(random, x) for x in xs)), network(clq.reference, *xs))
    return [node.label for node in graph.nodes]


@pytest.mark.parametrize("shape", [(1, 4, 4, 3), (1, 62, 50, 3), (3, 40, 40, 1), (16, 9, 9, 3)])
def test_a_network_is_one_launch(random, shape):
    assert labels_of(random, residual_network, shape) == ["chain"]


def saturating_network(ops, x):
    """Its residuals come as each operand, within the chain and at its end."""
    layer = partial(conv, ops, filters=40, dtype=np.uint8, accumulator=SATURATING_PAIRS)
    add = partial(ops.nn.add, **{**CODINGS, "match": "onnxruntime"}, a_zero_point=99)
    x = layer(conv(ops, x, 3, dtype=np.uint8), side=3, stride=2)
    x = add(x, layer(x, side=3))
    x = add(layer(x), x)
    return add(x, layer(x))


def test_layers_that_saturate_join_exact_ones(random):
    if "x86_avx2" not in clq.current_context().device.features:
        pytest.skip("only x86's chains have such sums")
    assert labels_of(random, saturating_network, (2, 13, 10, 3)) == ["chain"]


def test_a_product_stays_in_a_chain_unless_it_is_much_of_the_work():
    """Depthwise layers are the rest of the work, since no processor leaves them out of a chain."""
    if not {"x86_avx2", "aarch64_sdot"} & set(clq.current_context().device.features):
        pytest.skip("the portable product is no faster than a chain")

    def network(x):
        for _ in range(4):
            x = depthwise(clq, x, 5)
        return dense(clq, clq.nn.mean(x, axis=(1, 2)), 1000)

    for side, labels in (1, ["chain", "matmul"]), (32, ["chain"]):
        graph = clq.capture(network, clq.Spec((512, side, side, 512), np.int8))
        assert [node.label for node in graph.nodes] == labels


def test_a_chain_names_its_layers():
    graph = clq.capture(lambda x: conv(clq, conv(clq, x, 8), 8), clq.Spec((1, 4, 4, 3), np.int8))
    assert [node.members for node in graph.nodes] == [["conv2d", "conv2d"]]
    assert "<td>chain of 2 conv2d</td>" in graph._repr_html_()


def views(ops, x):
    x = conv(ops, x, 16)
    x = conv(ops, x[:, ::-1, 1:-1, 3:], 16, 3)
    x = ops.nn.pad(x, ((0, 0), (1, 2), (3, 0), (0, 0)), -77)
    return dense(ops, conv(ops, ops.nn.transpose(x, (0, 2, 1, 3)), 20).reshape(len(x), -1, 10), 33)


def many_results(ops, x):
    first = conv(ops, x, 16)
    second = conv(ops, first, 16, 3)
    third = conv(ops, second, 16)
    return first, second, conv(ops, third, 8)


def many_operands(ops, *xs):
    total = xs[0]
    for x in xs[1:]:
        total = ops.nn.add(conv(ops, total, 16), x, **CODINGS)
    return total


def across_images(ops, x):
    return conv(ops, conv(ops, conv(ops, conv(ops, x, 16), 16)[::-1], 16), 16)


def joined_images(ops, x):
    x = conv(ops, x, 16)
    return conv(ops, conv(ops, ops.nn.concatenate([x, conv(ops, x, 16)]), 16), 16)


def varying_filters(ops, x):
    x = conv(ops, conv(ops, x, 16), 16)
    x = ops.conv2d(x, x[:, :1, :1], output=clq.Requantize(0.001))
    return conv(ops, conv(ops, x, 16), 16)


@pytest.mark.parametrize(
    ("network", "inputs", "labels"),
    [
        (views, 1, "chain"),
        (many_results, 1, "chain chain"),
        (many_operands, 6, "chain chain"),
        (across_images, 1, "chain chain"),
        (joined_images, 1, "chain nn.concatenate chain"),
        (varying_filters, 1, "chain conv2d chain"),
    ],
)
def test_where_a_chain_ends(random, network, inputs, labels):
    assert labels_of(random, network, *[(2, 7, 6, 16)] * inputs) == labels.split()


def test_a_team_needs_no_core_for_each_member():
    """Eight threads share one core, so members lose it in the middle of their shares. In a batch,
    those that have no image left join the others."""
    script = """
    import os
    from tests.chain.networks import residual_network
    from tests.support import assert_same, codes
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    x = codes(np.random.default_rng(0), (2, 140, 140, 3), np.int8)
    expected = residual_network(clq.reference, x)
    for batch, runs in [(1, 50), (15, 8)]:
        order = np.arange(batch) % 2
        images = x[order]
        graph = clq.capture(lambda x: residual_network(clq, x), images)
        for _ in range(runs):
            assert_same(graph(images), expected[order])
        print(graph.launches[0].global_size, end="")
    """
    threads = {"POCL_MAX_PTHREAD_COUNT": 8, "POCL_CPU_MAX_CU_COUNT": 8}
    assert run_python(script, timeout=120, **threads) == "88"


@pytest.mark.skipif(not test_oclgrind.DRIVER.exists(), reason="Oclgrind is not installed")
def test_chains_are_clean_under_oclgrind(tmp_path):
    """A dense layer reads unsigned codes where they lie, unless its last quad would go beyond."""
    script = """
from tests.chain.networks import conv, every_kind
random = np.random.default_rng(0)
cases = [(every_kind, np.float32(random.normal(size=(1, 9, 7, 3))))]
for channels in (7, 8):
    x = support.codes(random, (2, 5, 7, channels), np.uint8)
    cases.append((lambda ops, x: conv(ops, conv(ops, x, 5), 3), x))
with support.simulated("cpu"):
    for network, x in cases:
        graph = clq.capture(lambda x: network(clq, x), x)
        assert [node.label for node in graph.nodes] == ["chain"]
        support.assert_same(graph(x), network(clq.reference, x))
"""
    assert test_oclgrind.report_on(script, tmp_path) == ""
