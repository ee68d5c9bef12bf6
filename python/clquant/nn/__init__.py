"""The operators that lie between the products of an 8-bit model. SIGNATURES ONLY, so far.

Codes are int8 or uint8, as NumPy arrays or clq.Arrays; a result has its input's type unless there
is a `dtype`. Scales are single numbers, rounded to float32. `clamp=(low, high)` is in the result's
codes. `match` is "reference" or "xnnpack"; where the delegate leaves a case to LiteRT's optimized
kernels, "xnnpack" follows those. Every function also takes `out=None, variant=None`.
"""


def add(a, b, *, a_scale, b_scale, out_scale, a_zero_point=0, b_zero_point=0, out_zero_point=0,
        clamp=None, match="reference"):
    """a + b, broadcast. `sub` and `mul` have the same signature."""


def average_pool2d(x, size, *, stride=None, padding="valid", clamp=None):
    """x is [N, H, W, C]. `size` and `stride` (default: size) are an int or (vertical, horizontal);
    `padding` is as in conv2d. `max_pool2d` has the same signature. Both matches agree."""


def mean(x, axis=None, *, keepdims=False, x_scale=1.0, x_zero_point=0, out_scale=None,
         out_zero_point=None, match="reference"):
    """Over one axis or several. The result's scale and zero point default to x's."""


def softmax(x, *, x_scale, beta=1.0, dtype=None, match="reference"):
    """Along the last axis. The result has scale 1/256 (int16: 1/65536) and the least code as 0."""


def logistic(x, *, x_scale, x_zero_point=0, out_scale=1 / 256, out_zero_point=None,
             match="reference"):
    """`tanh` is the same with out_scale=1/128. The zero point defaults to LiteRT's."""


def activate(x, activation, *, x_scale, out_scale, x_zero_point=0, out_zero_point=0,
             match="reference"):
    """Any clq.Activation or its name: "relu", "relu6", Activation("lu_bounded_relu", 1, -1),
    Activation("leaky_relu", alpha), "hard_swish", "elu", "gelu", "gelu_tanh", "abs", ..."""


def lookup(x, table):
    """table[x - least code], for a table of 256 int8 or uint8 codes."""


def rescale(x, *, x_scale, out_scale, x_zero_point=0, out_zero_point=0, dtype=None,
            match="reference"):
    """LiteRT's QUANTIZE from 8-bit codes to int8 or uint8."""


def pad(x, widths, value=0):
    """`widths` is ((before, after), ...), one pair per axis. Any type. Pass the zero point."""


def concatenate(arrays, axis=0, *, x_scales=None, x_zero_points=None, out_scale=None,
                out_zero_point=0):
    """Any type and any number of arrays. With scales, codes are rescaled as LiteRT does uint8."""


def transpose(x, axes=None):
    """A dense copy, as np.transpose. Any type."""
