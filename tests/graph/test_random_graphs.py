"""Random graphs give the bits of their calls one by one. `--endure` runs many more kinds."""

import pytest

from tests.runtime import test_oclgrind
from tests.support import random_graphs


def test_random_graphs_match_their_calls(each_context, endure):
    count = 40 if each_context._simulated_kind else 120
    labels = set()
    for seed in range(count * (8 if endure else 1)):
        labels.update(random_graphs.check(seed, varied=endure, largest=9 if seed % 8 else 40))
    for fused in ("nn.pad+conv2d", "conv2d+nn.add", "conv2d+requantize", "+nn.lookup"):
        assert any(fused in label for label in labels), fused


@pytest.mark.skipif(not test_oclgrind.DRIVER.exists(), reason="Oclgrind is not installed")
@pytest.mark.parametrize(("kind", "first"), [("gpu", 0), ("cpu", 100)])
def test_random_graphs_are_clean_under_oclgrind(tmp_path, endure, kind, first):
    script = f"""
from tests.support import random_graphs
with support.simulated({kind!r}):
    for seed in range({first}, {first + (40 if endure else 1)}):
        random_graphs.check(seed, largest=3, layers=5, runs=1)
"""
    assert test_oclgrind.report_on(script, tmp_path) == ""
