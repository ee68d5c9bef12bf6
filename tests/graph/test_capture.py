"""clq.capture: what it records, what it refuses, and what a graph promises its caller."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import nn
from clquant._graph import Executable, Tracer, _recording
from clquant._runtime._call import _operators

from tests.support import LAYOUTS, assert_same, codes, floats, run_python, simulated
from tests.support.example_calls import calls_of

X = clq.Spec((5, 40), np.int8)
B = codes(np.random.default_rng(0), (40, 40), np.int8)
DATA = {"x", "a", "b", "q", "acc", "accum", "c", "w", "weight", "mm_result", "biases"}


def two_products(x):
    return clq.matmul(clq.matmul(x, B, output=clq.Requantize(0.002)), B)


def labels(graph):
    return [node.label for node in graph.nodes]


def lstm(random):
    def gate():
        shapes = {"input_weights": (6, 5), "recurrent_weights": (6, 6)}
        return clq.QLSTM.Gate(**{k: (codes(random, v, np.int8), 0.01) for k, v in shapes.items()})

    gates = {f"{name}_gate": gate() for name in ("input", "forget", "cell", "output")}
    scales = {"input_scale": 1 / 64, "output_scale": 1 / 128, "cell_scale": 2**-11}
    return clq.QLSTM(**gates, **scales, input_zero_point=3, output_zero_point=-2)


@pytest.mark.parametrize("name", sorted(set(_operators) - {"pack"}))
def test_every_operator_can_be_captured(name):
    op = _operators[name].function
    assert calls_of(op)
    for keywords in calls_of(op):
        traced = {k: v for k, v in keywords.items() if isinstance(v, np.ndarray)}
        traced = {k: v for k, v in traced.items() if k in DATA} or dict(list(traced.items())[:1])
        arrays = [*traced.values(), *keywords.get("arrays", ())]

        def function(*given, keywords=keywords, traced=traced):
            own = [copy.deepcopy(each) for each in given]  # some operators work in place
            changed = {"arrays": own} if "arrays" in keywords else zip(traced, own, strict=True)
            return op(**keywords | dict(changed))

        if name == "quantize_bias":  # it takes float32 as it is, and converts others on the host
            arrays = [each.astype(np.float32) for each in arrays]
        assert_same(clq.capture(function, *arrays)(*arrays), function(*arrays))


def test_overflows_are_counted_in_a_graph():
    def function(x):
        return clq.count_overflows(clq.matmul, x, B, accumulator=clq.Accumulator(16, "saturate"))

    counts = clq.capture(function, X)(B[:5])
    assert_same(counts, function(B[:5]))
    assert counts.any()


def test_layers_are_captured_and_pickled(random):
    weight, recurrent = floats(random, (5, 32)), lstm(random)
    plain = clq.Linear(weight, floats(random, 5))
    grouped = clq.Linear(weight, weights="int4", group_size=16)
    packed = clq.pack(B[:5])

    def function(x):
        q, scales = clq.quantize_rows(plain(x))
        outputs, state = recurrent(q, return_state=True)
        again = recurrent(q[:, ::-1], state)
        return grouped(x), scales, outputs, *state, again, clq.matmul(q, packed)

    x = floats(random, (2, 3, 32))
    graph, expected = clq.capture(function, x), function(x)
    assert_same(graph(x), expected)
    unpickled = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(graph))))
    assert "not yet on a device" in repr(unpickled)
    assert_same(unpickled(x), expected)


def test_a_pickle_runs_in_another_process_and_context(random, tmp_path):
    x = codes(random, X.shape, np.int8)
    best = clq.variants(clq.row_sums)[0]
    graph = clq.capture(lambda x: clq.row_sums(x, variant=best), X)
    (tmp_path / "graph").write_bytes(pickle.dumps((graph, x)))
    script = "import pickle, sys; f, x = pickle.load(open(sys.argv[1], 'rb')); print(f(x).tolist())"
    assert run_python(script, tmp_path / "graph") == str(x.sum(1).tolist())
    with simulated("gpu"):
        resident = clq.to_device(x)
    assert pickle.loads(pickle.dumps(graph))(resident).context is resident.context
    with pytest.raises(ValueError, match="version 2 of its format"):
        _recording._unpickled(2)


def test_any_layout_goes_in_and_results_are_the_callers_own(each_context, random):
    graph, inputs = clq.capture(two_products, X), codes(random, (len(LAYOUTS), *X.shape), np.int8)
    given = [layout(x) for layout, x in zip(LAYOUTS, inputs, strict=True)]
    results = [graph(x) for x in given]
    for x, result in zip(given, results, strict=True):
        assert type(result) is type(x)
        assert_same(result, two_products(x))


def test_results_keep_their_form(random):
    def function(x, y):
        pair = clq.quantize_rows(y)
        return {"pair": pair, "views": [x, x.T[::2], pair.scales], "fixed": (B[0], None, 3)}

    x, y = codes(random, X.shape, np.int8), floats(random, (3, 37))
    result, expected = clq.capture(function, x, y)(x, y), function(x, y)
    assert type(result["pair"]) is type(expected["pair"])
    assert type(result["views"]) is list
    assert_same((*result["pair"], *result["views"]), (*expected["pair"], *expected["views"]))
    assert_same(result["fixed"][0], B[0])
    assert result["fixed"][1:] == (None, 3)
    assert not np.shares_memory(result["views"][0], x)
    assert not np.shares_memory(result["views"][2], result["pair"].scales)


def test_views_and_dead_calls_are_no_nodes():
    def function(x):
        clq.column_sums(x)
        return clq.row_sums(copy.deepcopy(x).reshape(10, 20)[::2].T[None, 3:]).reshape(-1)

    graph = clq.capture(function, X)
    assert labels(graph) == ["row_sums"]
    assert_same(graph(B[:5]), function(B[:5]))


def test_constants_are_prepared_once_and_frozen(each_context, random):
    b, scales = B.copy(), clq.to_device(random.random(40) / 300)

    def function(x):
        return clq.matmul(x, b[::-1], a_zero_point=3, output=clq.Requantize(scales))

    x = codes(random, (5, 64), np.int8)[:, :40]
    graph, expected = clq.capture(function, x), function(x)
    eager = clq.configure(clq.matmul, x, b[::-1], a_zero_point=3, output=clq.Requantize(scales))
    assert len(graph.launches) <= len(eager.launches) - 3
    assert not any("pack" in each.kernel or "multiplier" in each.kernel for each in graph.launches)
    b[...], scales[...] = 0, 0.5
    assert_same(graph(x), expected)


def test_a_read_only_view_is_frozen_too():
    b = pickle.loads(pickle.dumps(B, 4))  # its memory is a `bytes` that it may write to
    graph = clq.capture(lambda x: clq.matmul(x, np.broadcast_to(b, b.shape)), X)
    b[...] = 0
    for each in (graph, pickle.loads(pickle.dumps(graph))):
        assert_same(each(B[:5]), clq.matmul(B[:5], B))


def test_stages_may_hold_traced_arrays_and_weights_keep_their_order(random):
    weights = clq.to_device(floats(random, (7, 40))).T

    def function(x):
        q, scales = clq.quantize_rows(x)
        stage = clq.Dequantize(scales[0], row_scale=scales)
        return clq.matmul(q, B, output=stage), clq.gemm(x, weights)

    x = floats(random, X.shape)
    graph = clq.capture(function, x)
    assert_same(graph(x), function(clq.to_device(x)))
    assert graph._recording.nodes[-1].arguments["b"].flags.f_contiguous


def test_calls_on_constants_are_folded_and_need_no_device_to_trace():
    tracer = Tracer()
    x, b = tracer.input(X), nn.transpose(tracer.constant(B))
    recording = tracer.finish([clq.matmul(x, b[1:41:2].T), clq.row_sums(b)])
    assert recording.outputs == (clq.Spec((5, 20), np.int32), clq.Spec(40, np.int32))
    assert "row_sums" in recording.labels()
    graph = Executable(recording, clq.current_context())
    assert labels(graph) == ["matmul", "copy"]
    assert_same(graph([B[:5]]), (clq.matmul(B[:5], B[:, 1::2]), clq.column_sums(B)))


def test_a_function_may_write_to_its_own_arrays(random):
    def function(x):
        whole = clq.empty((2, 5), np.int32)
        row = whole[1]
        clq.row_sums(x, out=whole[0])
        whole[1] = 7
        before = copy.deepcopy(whole)
        row[::2] = row[::-2]
        whole[0, 1:] = whole[0, :-1]
        clq.row_sums(x[::-1], out=clq.row_sums(x))
        return before, whole, row, clq.matmul(x, clq.pack(x.T))

    x = codes(random, X.shape, np.int8)
    assert_same(clq.capture(function, X)(x), function(clq.to_device(x)))


def test_a_graph_may_be_called_in_another(random):
    inner, x = clq.capture(lambda x: (two_products(x), x[1:]), X), codes(random, X.shape, np.int8)

    def function(x):
        return *inner(x[::-1]), *inner(x)

    assert_same(clq.capture(function, X)(x), function(x))


def test_many_arrays_are_joined_and_none_may_have_elements(random):
    x = codes(random, (30, 3), np.int8)
    graph = clq.capture(lambda x: nn.concatenate([x[at : at + 1] for at in range(30)][::-1]), x)
    assert_same(graph(x), x[::-1])
    nothing = np.zeros((0, 40), np.int8)
    graph = clq.capture(lambda x: (two_products(x), clq.column_sums(x)), nothing)
    for each in (nothing, clq.to_device(nothing)):
        assert_same(graph(each), (np.zeros((0, 40), np.int32), np.zeros(40, np.int32)))


def test_the_arena_holds_only_what_is_alive():
    def function(x):
        for _ in range(200):  # each with constants of its own
            x = nn.lookup(x[::-1], random.permutation(256).astype(np.int8))
        return x

    random, x = np.random.default_rng(0), np.resize(B, 4096)
    tracer = Tracer()
    graph = Executable(
        tracer.finish([function(tracer.input(clq.Spec(4096, np.int8)))]),
        clq.current_context(),
        fuse=False,
    )
    assert 2 * 4096 <= graph.nbytes <= 3 * 4096
    random = np.random.default_rng(0)
    assert_same(graph([x])[0], function(x))


def test_a_guard_raises_at_the_end_and_the_graph_goes_on(each_context):
    graph = clq.capture(lambda x: (clq.column_sums(x), clq.row_sums(x, scalar=2**24)), X)
    small, large = np.ones(X.shape, np.int8), np.full(X.shape, 99, np.int8)
    for place in (np.asarray, clq.to_device):
        with pytest.raises(OverflowError, match="graph: row_sums: "):
            graph(place(large))
        assert_same(graph(place(small))[1], np.full(5, 40 << 24, np.int32))


def test_threads_share_a_graph(each_context, random):
    graph = clq.capture(lambda x: (two_products(x), clq.row_sums(x, scalar=2**21)), X)
    inputs = codes(random, (64, *X.shape), np.int8) // 8
    inputs[::5] = 99

    def run(at):
        try:
            return graph(clq.to_device(inputs[at]) if at % 2 else inputs[at])[0]
        except OverflowError:
            return None

    def run_here(at):
        with each_context:
            return run(at)

    with ThreadPoolExecutor(4) as pool:
        for at, result in enumerate(pool.map(run_here, range(64))):
            assert (result is None) == (at % 5 == 0)
            assert result is None or (result == two_products(inputs[at])).all()


def test_results_go_into_slices(each_context, random):
    graph, x = clq.capture(two_products, X), codes(random, X.shape, np.int8)
    for place in (np.asarray, clq.to_device):
        whole = place(np.zeros((21, 40), np.int32))
        for cut in (np.s_[:5], np.s_[5:10], np.s_[19:9:-2]):
            out = whole[cut]
            assert graph(x, out=out) is out
            assert_same(whole[cut], two_products(x))
        assert not np.asarray(whole)[10::2].any()
    swapped = np.zeros(X.shape, np.dtype(np.int32).newbyteorder())
    assert (graph(clq.to_device(x), out=swapped) == two_products(x)).all()
    outer = clq.capture(lambda x: graph(x, out=clq.empty(X.shape, np.int32)[::-1]), X)
    assert_same(outer(x), two_products(x))


def test_out_may_overlap_an_argument(each_context, random):
    values = codes(random, (96, 64), np.int8)
    graph = clq.capture(lambda x: nn.transpose(x), values[:64])
    for place in (np.array, clq.to_device):
        for start in (0, 32):
            whole = place(values)
            assert_same(graph(whole[:64], out=whole[start : start + 64]), values[:64].T)


def test_a_call_that_fails_leaves_out_untouched():
    graph = clq.capture(lambda x: clq.row_sums(x, scalar=2**24), X)
    large, sums = np.full(X.shape, 99, np.int8), np.zeros(5, np.int32)
    for out, error, words in [
        (sums, OverflowError, "row_sums"),
        (clq.to_device(sums), OverflowError, "row_sums"),
        (sums[1:], ValueError, r"out must have the result's shape \(5,\), not \(4,\)"),
        (sums.view(np.uint32), TypeError, "out must have the result's type int32, not uint32"),
        (np.broadcast_to(sums, 5), ValueError, "out is read-only"),
        ([0] * 5, TypeError, "out must be a NumPy array"),
    ]:
        with pytest.raises(error, match=words):
            graph(large, out=out)
        assert not np.any(np.asarray(out))
    with pytest.raises(TypeError, match="out must be a NumPy array"):
        graph(large, out=clq.Spec(5, np.int32))
    with pytest.raises(TypeError, match="returns a tuple, and out is only for one array"):
        clq.capture(lambda x: (x,), X)(large, out=large)


@pytest.mark.parametrize(
    "read",
    [
        np.asarray,
        bool,
        pickle.dumps,
        lambda x: x.numpy(),
        lambda x: x == 0,
        lambda x: clq.Linear(clq.dequantize(x, 1.0)),
        lambda x: clq.matmul(x, B, bias=x[0]),
        lambda x: clq.configure(clq.row_sums, x),
        lambda x: clq.configure(clq.row_sums, B[:5]).run(a=x),
        lambda x: clq.to_device(B).__setitem__(np.s_[:5], x),
        lambda x: clq.Calibrator().update(clq.dequantize(x, 1.0)),
    ],
)
def test_reading_traced_values_is_a_type_error(read):
    with pytest.raises(TypeError, match=r"clq\.capture|captured function"):
        clq.capture(read, X)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: clq.row_sums(x, out=np.zeros(5, np.int32)), TypeError, "from outside it"),
        (lambda x: clq.fill_border(x, 1), ValueError, "its own argument"),
        (lambda x: clq.matmul(x, x), ValueError, "matmul: "),
        (lambda x: clq.matmul(x, clq.Spec((40, 2), np.int8)), TypeError, "b is a Spec"),
        (lambda x: None, ValueError, "returns no array"),
        (lambda x: {x}, TypeError, "not set"),
        (3, TypeError, "must be callable"),
    ],
)
def test_what_cannot_be_captured_says_why(function, error, words):
    with pytest.raises(error, match=words):
        clq.capture(function, X)
    assert type(clq.empty(1, np.int8)) is clq.Array


def test_a_traced_array_serves_only_its_own_capture():
    kept = []
    clq.capture(lambda x: kept.append(x) or x, X)
    assert "being traced" in str(kept[0])
    assert clq.validate(clq.row_sums, kept[0]) == clq.Spec(5, np.int32)
    with pytest.raises(TypeError, match="only in its own function"):
        clq.row_sums(kept[0])
    with pytest.raises(TypeError, match="only in its own function"):
        clq.capture(lambda x: clq.matmul(x, kept[0].T), X)


def test_other_arguments_are_refused():
    graph, x = clq.capture(two_products, X), B[:5]
    with simulated("gpu"):
        elsewhere = clq.to_device(x)
    for arguments, error, words in [
        ([x[:4]], ValueError, r"shape \(5, 40\), as its example had, not \(4, 40\)"),
        ([x.view(np.uint8)], TypeError, "must be int8"),
        ([x, x], TypeError, "takes 1 argument,"),
        ([X], TypeError, "must be a NumPy array"),
        ([tuple(x.tolist())], TypeError, "must be int8"),
        ([np.ma.masked_equal(x, x[0, 0])], ValueError, "masked"),
        ([elsewhere], ValueError, "another context"),
    ]:
        with pytest.raises(error, match=words):
            graph(*arguments)


def test_a_graph_shows_itself():
    graph = clq.capture(lambda x: clq.row_sums(x), X)
    assert repr(graph).startswith("<clquant.Graph (int8[5, 40]) -> (int32[5]), 1 node, 1 launch, ")
    assert "<td>row_sums</td><td>(5,)</td>" in graph._repr_html_()
    assert graph.launches == graph.nodes[0].launches
    assert copy.deepcopy(graph) is graph


def test_no_label_is_cut_short():
    def function(x):
        for _ in range(9):
            x = nn.lookup(x, B.reshape(-1)[:256])
        return x

    assert labels(clq.capture(function, X)) == ["+".join(["nn.lookup"] * 9)]
