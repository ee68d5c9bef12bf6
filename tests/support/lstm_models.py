"""Random arguments for QLSTM, and the same layer as a .tflite model."""

import itertools

import numpy as np
from clquant._layers.lstm import QLSTM

from tests.support import codes

GATES = ("input_gate", "forget_gate", "cell_gate", "output_gate")
OPTIONS = ("cifg", "peephole", "projection", "layer_norm", "cell_clip", "projection_clip")
COMBINATIONS = [
    chosen for count in range(len(OPTIONS) + 1) for chosen in itertools.combinations(OPTIONS, count)
]


def random_arguments(random, options, features, cells, outputs=None, spread=1):
    """Scales that keep the gates in their working range, each within a factor of 2**spread."""
    outputs = outputs if "projection" in options else cells
    powers_of_two = random.random() < 0.25  # for ties in the first of the two roundings

    def near(value):
        scale = value * 2 ** random.uniform(-spread, spread)
        return 2 ** np.round(np.log2(scale)) if powers_of_two else float(np.float32(scale))

    def matrix(rows, columns):
        return codes(random, (rows, columns), np.int8), near(0.02 / np.sqrt(columns))

    def gate(name):
        fields = {
            "input_weights": matrix(cells, features),
            "recurrent_weights": matrix(cells, outputs),
            "bias": random.integers(-5000, 5000, cells, np.int32),
        }
        if "peephole" in options and name != "cell_gate":
            # Short weights with a large scale make ties in the rounding common.
            bits = random.integers(15)
            peephole = codes(random, cells, np.int16) >> int(bits)
            fields["peephole_weights"] = peephole, near(2.0 ** (bits - 15))
        if "layer_norm" in options:
            fields["layer_norm_weights"] = codes(random, cells, np.int16), near(2**-14)
            fields["intermediate_scale"] = near(2**-11)
            fields["bias"] *= 2000
        return QLSTM.Gate(**fields)

    arguments = {name: gate(name) for name in GATES}
    if "cifg" in options:
        arguments["input_gate"] = None
    for name, scale in (("input", 2**-6), ("output", 2**-7), ("hidden", 2**-7)):
        arguments[f"{name}_scale"] = near(scale)
        arguments[f"{name}_zero_point"] = int(random.integers(-40, 40))
    arguments["cell_scale"] = 2.0 ** int(random.integers(-15, -8))
    if "projection" in options:
        arguments["projection_weights"] = matrix(outputs, cells)
        if random.random() < 0.7:
            arguments["projection_bias"] = random.integers(-3000, 3000, outputs, np.int32)
    arguments.update({name: near(0.4) for name in options if name.endswith("_clip")})
    return arguments


def sweep(gate_name, cell_scale=2**-15):
    """Arguments and an x that give one gate every int16 as its sum, and hold the others open."""
    values = np.arange(256, dtype=np.int32)

    def gate(name):
        swept = name == gate_name
        return QLSTM.Gate(
            input_weights=(np.full((256, 4), 64 * swept, np.int8), 2**-6),
            recurrent_weights=(np.zeros((256, 256), np.int8), 1.0),
            bias=values if swept else np.full_like(values, 32767),
        )

    arguments = {name: gate(name) for name in GATES}
    for name, scale in (("input", 2**-6), ("output", 2**-7), ("hidden", 2**-7)):
        arguments.update({f"{name}_scale": scale, f"{name}_zero_point": 0})
    x = np.broadcast_to(values.astype(np.int8)[:, None, None], (256, 1, 4)).copy()
    return {**arguments, "cell_scale": cell_scale}, x


def sizes_of(arguments):
    """Features, cells and outputs."""
    gate = arguments["forget_gate"]
    return gate.input_weights[0].shape[1], *gate.recurrent_weights[0].shape


def random_state(random, arguments, batch):
    _, cells, outputs = sizes_of(arguments)
    return codes(random, (batch, outputs), np.int8), codes(random, (batch, cells), np.int16)


def as_operator(arguments, batch, time):
    from tests.support import tflite_builder as lite

    def activations(name, shape, **more):
        scale, zero_point = arguments[f"{name}_scale"], arguments.get(f"{name}_zero_point", 0)
        return lite.Tensor(
            shape, np.int16 if name == "cell" else np.int8, scale, zero_point, **more
        )

    def constant(value):
        if value is None:
            return None
        return lite.constant(*value) if isinstance(value, tuple) else lite.constant(value)

    gates = [arguments[name] for name in GATES]

    def each(field, among=gates):
        return [constant(getattr(gate, field, None)) for gate in among]

    features, cells, outputs = sizes_of(arguments)
    inputs = [
        activations("input", (batch, time, features)),
        *each("input_weights"),
        *each("recurrent_weights"),
        *each("peephole_weights", [*gates[:2], gates[3]]),
        *each("bias"),
        constant(arguments.get("projection_weights")),
        constant(arguments.get("projection_bias")),
        activations("output", (batch, outputs), variable=True),
        activations("cell", (batch, cells), variable=True),
        *each("layer_norm_weights"),
    ]
    scales = [getattr(gate, "intermediate_scale", None) or 1.0 for gate in gates]
    return lite.Op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        [activations("output", (batch, time, outputs))],
        "UnidirectionalSequenceLSTMOptions",
        intermediates=[
            *(lite.Tensor((0,), np.int16, scale) for scale in scales),
            activations("hidden", (0,)),
        ],
        fusedActivationFunction=lite.ACTIVATIONS["tanh"],
        cellClip=arguments.get("cell_clip", 0.0),
        projClip=arguments.get("projection_clip", 0.0),
    )


def in_litert(arguments, x, state=None, match="reference"):
    """What QLSTM gives with `return_state`, by LiteRT."""
    from tests.support import tflite_builder as lite

    runner = lite.interpreter(lite.build(as_operator(arguments, *x.shape[:2])), match)
    places = runner._get_ops_details()[0]["inputs"]
    for place, value in zip(places[[0, 18, 19]], (x, *(state or ())), strict=False):
        runner.set_tensor(place, value)
    runner.invoke()
    result = runner.get_tensor(runner.get_output_details()[0]["index"])
    return result, tuple(runner.get_tensor(place) for place in places[18:20])
