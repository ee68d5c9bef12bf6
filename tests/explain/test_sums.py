"""explain, for the accumulator behind a float product."""

import clquant as clq
import numpy as np
import pytest

from tests.support.float_products import E4M3, normal


def operands(random, format, depth=384):
    x, w = normal(random, (9, depth), "f4"), normal(random, (11, depth), "f4")
    if format in ("float16", "bfloat16", "float32"):
        return x.astype(format), w.astype(format).T
    return clq.reference.encode(x, format), clq.reference.encode(w, format).T


@pytest.mark.parametrize(
    ("format", "accumulator", "alike"),
    [
        (E4M3, clq.TensorCore("h100"), []),
        (E4M3, clq.TensorCore("h100", promote_every=128), []),
        (E4M3, clq.TensorCore("ada", promote_every=192), []),
        ("fp8_block", clq.TensorCore("h100"), []),
        ("float16", clq.TensorCore("v100"), []),
        ("float16", clq.TensorCore("mi300"), []),
        ("float32", clq.TensorCore("h100"), [clq.TensorCore("b200")]),
        ("int8", "exact", []),
        (E4M3, clq.TensorCore(terms=8, fraction_bits=15, result_bits=15), []),
    ],
    ids=str,
)
def test_it_names_the_rule_and_the_interval(random, format, accumulator, alike):
    a, b = operands(random, format)
    initial = normal(random, 11, "f4")
    observed = clq.reference.gemm(a, b, accumulator=accumulator, initial=initial, dtype="float32")
    found = clq.explain(a=a, b=b, observed=observed, initial=initial)
    assert found.accumulators == (accumulator, *alike)
    assert found.matches == list(map(str, found.accumulators))
    assert "99 values, none differing" in str(found).splitlines()[0]
    assert ("cannot tell" in str(found)) == bool(alike)
    assert ("no hardware records" in str(found)) == ("mi300" in str(accumulator))


def test_one_wrong_value_is_no_match(random):
    a, b = operands(random, E4M3, 64)
    observed = clq.reference.gemm(a, b, accumulator=clq.TensorCore("h100"))
    observed[8, 10] = np.nextafter(observed[8, 10], np.float32(np.inf))
    found = clq.explain(a=a, b=b, observed=observed)
    verdict, *_, closest = str(found).splitlines()[:4]
    assert (found.matches, verdict) == ([], "No accumulator reproduces the output.")
    assert closest.endswith("TensorCore('h100')")


def test_narrow_results_tell_less(random):
    a, b = operands(random, "bfloat16", 32)
    observed = clq.reference.gemm(a, b, accumulator=clq.TensorCore("h100"))
    assert "float32 would tell more than bfloat16" in str(clq.explain(a=a, b=b, observed=observed))


def test_refusals():
    a = np.ones((2, 3), np.float16)
    with pytest.raises(ValueError, match=r"product's shape, \(2, 2\)"):
        clq.explain(a=a, b=a.T, observed=a)
    with pytest.raises(ValueError, match="explain: a has 3 columns"):
        clq.explain(a=a, b=a, observed=a)
    with pytest.raises(TypeError, match="observed must be float32"):
        clq.explain(a=a, b=a.T, observed=np.ones((2, 2), np.int8))
    with pytest.raises(TypeError, match="; a=, b=, observed="):
        clq.explain(a=a, observed=a)
