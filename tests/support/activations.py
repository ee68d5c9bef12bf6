"""Every activation, with parameters where it has no usual ones."""

import clquant as clq

EXACT = [
    "identity",
    clq.Activation("linear", 1.7, -0.3),
    "relu",
    "relu6",
    clq.Activation("bounded_relu", 2.5),
    clq.Activation("lu_bounded_relu", 2.5, -1),
    "leaky_relu",
    "abs",
    "square",
    "sqrt",
    "hard_swish",
]

# At x = -1.5, from tables.
TRANSCENDENTAL = {
    "soft_relu": 0.201413,
    "elu": -0.776870,
    "logistic": 0.182426,
    "tanh": -0.905148,
    "swish": -0.273638,
    "gelu": -0.100211,
    "gelu_tanh": -0.100428,
}
