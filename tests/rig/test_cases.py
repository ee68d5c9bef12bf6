"""The conformance cases, their files and their golden vectors. None of this needs a device."""

import hashlib
import json
import math
import subprocess
import zipfile

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import _operators
from clquant.rig import _case_file, _cases, _conform, _subjects
from clquant.rig._case import arrays_in, little_endian, mapped
from clquant.rig._command import main
from clquant.rig._expectation import Expectation, expectation_of, fingerprint
from clquant.rig._runs import Outcome, Run
from clquant.rig._shrinking import Failure, shrunk

from tests.support import ROOT, assert_same


def case_named(name):
    return next(case for case in _cases.all_cases() if case.id == name)


def failure_of(name):
    case = case_named(name)
    expectation = expectation_of(case)
    programs = [("reduce/column_sums.cl", "-DA=1")]
    outcome = Outcome("wrong", "a message", observed=expectation.results, programs=programs)
    return Failure(Run(case, _subjects.variant_table(case), "portable"), expectation, outcome)


def saved(folder, name):
    return _case_file.save(folder, failure_of(name), {"name": "a device"})


def plain(tree):
    def as_data(_, x):
        return (x.dtype.name, x.shape, little_endian(x).hex()) if isinstance(x, np.ndarray) else x

    return json.dumps(mapped(tree, as_data), sort_keys=True)


def test_every_operator_has_quick_cases():
    references = set(clq.reference.__all__) - {"acl", "nn"}
    cases = _cases.all_cases()
    assert {case.op for case in cases if case.quick} == {
        *_operators,
        *references,
        *_subjects.GENERAL,
    }
    assert len({case.id for case in cases}) == len(cases)


def test_ids_keep_their_data_and_digests_stay():
    """If cases were added, raise _cases.VERSION and update this test and docs/guides/rigs.md."""
    cases = [case for case in _cases.all_cases() if case.same_on_every_host]
    data = hashlib.sha256("".join(case.id + plain(case.arguments) for case in cases).encode())
    assert (_cases.VERSION, data.hexdigest()[:16]) == (2, "e8dfa2459fb115b5")

    page = (ROOT / "docs/guides/rigs.md").read_text("utf-8")
    expectations = {case: expectation_of(case) for case in cases}
    entries = {
        case: {"id": case.id, "fingerprint": fingerprint(expectation.results)}
        for case, expectation in expectations.items()
        if expectation.tolerance is None
    }
    assert _conform.digest_of(list(entries.values())) in page
    assert _conform.digest_of([entries[case] for case in entries if case.quick]) in page


def test_the_digest_follows_results_and_not_variants():
    def digest(**fingerprints):
        entries = [{"id": "@".join(key), "fingerprint": x} for key, x in fingerprints.items()]
        return int(_conform.digest_of(entries), 16)

    assert digest(ap="1", aq="1", bp="2") == digest(br="2", ar="1")
    assert digest(ap="1", bp="2") == digest(ap="1") ^ digest(bp="2")
    assert len({digest(ap="1"), digest(ap="1", aq="2"), digest(ap="2"), digest(bp="1")}) == 4
    nans = np.uint32([[0x7FC00000], [0xFFC00001]]).view(np.float32)
    assert fingerprint((nans[0],)) == fingerprint((nans[1],))
    assert fingerprint((np.float32([0.0]),)) != fingerprint((np.float32([-0.0]),))


@pytest.mark.parametrize(
    "name",
    ["gemm/tails-float32", "conv2d/dilated-float32", "Linear/int4-float-3", "requantize/gelu"],
)
def test_a_bound_allows_a_last_bit_but_not_half_precision(name):
    expectation = expectation_of(case_named(name))
    (exact,) = expectation.results
    assert not expectation.differences((np.nextafter(exact, np.float32(np.inf)),))
    assert expectation.differences((exact.astype(np.float16).astype(np.float32),))
    assert expectation.differences((np.where(exact == exact.max(), np.float32(np.nan), exact),))
    assert Expectation((exact,)).differences((np.nextafter(exact, np.float32(np.inf)),))


def test_shrinking_keeps_just_what_the_fault_needs():
    def attempt(run, expectation):
        arguments = run.case.arguments
        fails = arguments["a"].shape[1] > 16 and "bias" in arguments
        assert_same(expectation.results, expectation_of(run.case).results)
        return Outcome("wrong" if fails else "passed", observed=expectation.results)

    failure = failure_of("matmul/requantize-tails")
    arguments = shrunk(failure, attempt, math.inf).run.case.arguments
    shapes = {name: x.shape for name, x in arrays_in(arguments).items()}
    assert shapes == {"a": (1, 17), "b_b": (17, 1), "bias": (1,)}
    assert shrunk(failure, attempt, 0) is failure
    assert shrunk(failure, lambda *_: Outcome("crash"), math.inf) is failure
    assert shrunk(failure, lambda *_: Outcome("wrong", "set aside"), math.inf) is failure


def test_cases_of_every_operator_survive_their_files(tmp_path):
    for name in {case.op: case.id for case in _cases.all_cases()}.values():
        before, after = failure_of(name), _case_file.load(saved(tmp_path, name)).failure
        assert (after.run.id, after.run.table) == (before.run.id, before.run.table)
        assert plain(after.run.case.arguments) == plain(before.run.case.arguments)
        assert plain(vars(after.expectation)) == plain(vars(before.expectation))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(members["case.json"])
    change(description)
    with zipfile.ZipFile(copy := path.with_name("changed.clqcase"), "w") as archive:
        for name, data in {**members, "case.json": json.dumps(description)}.items():
            archive.writestr(name, data)
    return copy


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"format_version": 2}, "its version is 2, not 1. Upgrade clquant"),
        ({"op": "set_device"}, "'set_device' is not an operator"),
        ({"arguments": {"b": {"make": "print"}}}, "it lacks 'print'"),
        ({"arguments": {"b": {"array": "case.json", "dtype": "object"}}}, "'object' is not a type"),
        ({"arguments": {"../b": 1}}, "'../b' is not a name"),
        ({"expected": []}, "the expected values do not have the call's shapes"),
    ],
)
def test_a_file_names_only_what_is_listed(tmp_path, capsys, fields, words):
    path = rewritten(saved(tmp_path, "column_sums/one"), lambda fields_: fields_.update(fields))
    assert main(["replay", str(path)]) == 2
    assert words in capsys.readouterr().err


def places_in(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places_in(child)


@pytest.mark.parametrize(
    "name", ["matmul/requantize-tails", "acl.gemm/mmul-float32", "nn.pad/tails", "QLSTM/plain"]
)
def test_damaged_files_are_refused_or_still_whole(random, tmp_path, name):
    path = saved(tmp_path, name)
    whole = path.read_bytes()
    original = plain(case_named(name).arguments)
    rubbish = [None, -1, 0, 2**31, 2**70, 0.5, math.nan, "", "x", [], [[]], {}, {"make": 1}, True]

    def spoil(description):
        places = list(places_in(description))
        node, key = places[random.integers(len(places))]
        if random.random() < 0.2:
            del node[key]
        else:
            node[key] = rubbish[random.integers(len(rubbish))]

    refused = 0
    for _ in range(50):
        data = bytearray(whole[: random.integers(len(whole))] if random.random() < 0.1 else whole)
        for at in random.integers(-min(len(data), 1500), len(data), random.integers(1, 4)):
            data[at] ^= 1 << int(random.integers(8))
        (tmp_path / "flipped").write_bytes(data)
        try:
            arguments = _case_file.load(tmp_path / "flipped").failure.run.case.arguments
        except ValueError:
            refused += 1
        else:
            assert plain(arguments) == original
        refused += main(["replay", str(rewritten(path, spoil)), "--export", str(tmp_path)]) == 2
    assert 50 < refused < 100


@pytest.mark.parametrize("name", ["requantize/ties-double", "gemm/tails-float16"])
def test_golden_vectors_agree_in_every_format(tmp_path, name):
    assert main(["replay", name, "--export", str(tmp_path)]) == 0
    case = case_named(name)
    arrays = {**arrays_in(case.arguments), "expected_0": expectation_of(case).results[0]}
    prefix = "clq_" + name.replace("/", "_").replace("-", "_")
    writes = "".join(f"fwrite({prefix}_{x}, sizeof {prefix}_{x}, 1, stdout);" for x in arrays)
    program = f'#include <stdio.h>\n#include "vectors.h"\nint main(void) {{ {writes} }}\n'
    compile_ = ["cc", "-std=c99", "-pedantic-errors", "-xc", "-", "-o", "dump"]
    subprocess.run(compile_, input=program, text=True, cwd=tmp_path, check=True)
    dumped = subprocess.check_output([tmp_path / "dump"])
    assert dumped == b"".join(x.tobytes() for x in arrays.values())
    for key, x in arrays.items():
        assert_same(np.load(tmp_path / f"{key}.npy"), x)
        comment, *words = (tmp_path / f"{key}.hex").read_text().splitlines()
        assert comment == f"// {x.dtype} {list(x.shape)}"
        assert b"".join(bytes.fromhex(word)[::-1] for word in words) == x.tobytes()
    listed = json.loads((tmp_path / "vectors.json").read_text())["expected"][0]
    assert listed["array"] == "expected_0"
