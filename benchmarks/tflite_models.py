"""Checks .tflite models against LiteRT: every exact tensor against its reference kernels, and the
outputs against its default delegate, which keeps the other tensors to itself.

With --save it also writes digests of LiteRT's values. With --against it checks those instead, and
does not need LiteRT. The exit status is 1 if anything differs.
"""

import argparse
import hashlib
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import clquant as clq
import numpy as np
from clquant import tflite
from litert_models import LiteRT, varied_inputs


def computed(model: tflite.Model, match: str, inputs: list[np.ndarray]) -> dict[int, np.ndarray]:
    """The outputs are those of a call, which is fused. What is not exact is left out."""
    values = model.trace(*inputs) if match == "reference" else {}
    values = {index: values[index] for index in values if model.tensors[index].data is None}
    outputs = model(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    values |= {each.index: value for each, value in zip(model.outputs, outputs, strict=True)}
    return {index: values[index] for index in values if model.tensors[index].exact}


def differing_values(ours: np.ndarray, theirs: np.ndarray) -> int:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return ours.size
    bits = f"u{ours.itemsize}"
    return int(np.count_nonzero(ours.view(bits) != theirs.view(bits)))


def check(
    path: Path, match: str, count: int, batch: int, expected: dict[str, str] | None
) -> tuple[bool, dict[str, str]]:
    """Whether all is equal, and the digests: LiteRT's, or ours if there are `expected` ones."""
    model = tflite.load(path, match=match)
    peer = LiteRT(path, match, keep_all=match == "reference") if expected is None else None
    batches = [
        np.array_split(varied_inputs(each, count).reshape(count, -1), -(-count // batch))
        for each in model.inputs
    ]
    hashes, differing, total = defaultdict(hashlib.sha256), Counter(), 0
    for parts in zip(*batches, strict=True):
        inputs = [x.reshape(-1, *t.shape[1:]) for x, t in zip(parts, model.inputs, strict=True)]
        ours = computed(model, match, inputs)
        theirs = peer.run(inputs, list(ours)) if peer else ours.values()
        for (index, value), other in zip(ours.items(), theirs, strict=True):
            hashes[str(index)].update(other.tobytes())
            differing[str(index)] += differing_values(value, other)
            total += value.size
    digests = {index: running.hexdigest() for index, running in hashes.items()}
    if expected is None:
        wrong, verdict = list(+differing), f"{differing.total()} values differ"
    else:
        wrong = [index for index in digests | expected if digests.get(index) != expected.get(index)]
        verdict = f"{len(wrong)} digests differ"
    first = f", first in {model.tensors[int(wrong[0])]}" if wrong else ""
    print(f"{path.name:44}{match:10}{len(digests):4} tensors{total:12} values: {verdict}{first}")
    return not wrong, digests


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--inputs", type=int, default=100, help="with --against, the file's count")
    parser.add_argument("--batch", type=int, default=10, help="inputs that run at once")
    parser.add_argument("--match", choices=["reference", "xnnpack"], help="by default, both")
    digests = parser.add_mutually_exclusive_group()
    digests.add_argument("--save", type=Path, metavar="DIGESTS.json")
    digests.add_argument("--against", type=Path, metavar="DIGESTS.json")
    options = parser.parse_args()
    if min(options.inputs, options.batch) < 1:
        parser.error("--inputs and --batch must be 1 or more")
    record = {"inputs": options.inputs}
    if options.against:
        record = json.loads(options.against.read_text())
    print(f"{clq.current_context().device.name}, {record['inputs']} inputs for each model")

    all_equal = True
    for path in options.models:
        for match in [options.match] if options.match else ["reference", "xnnpack"]:
            key = f"{match} {hashlib.sha256(path.read_bytes()).hexdigest()}"
            if options.against and key not in record:
                parser.error(f"{options.against} has no digests of {path} for {match}")
            expected = record[key] if options.against else None
            equal, record[key] = check(path, match, record["inputs"], options.batch, expected)
            all_equal &= equal
    if options.save:
        options.save.write_text(json.dumps(record, indent=1))
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
