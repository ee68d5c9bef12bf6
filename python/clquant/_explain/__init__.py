"""Names the arithmetic behind someone else's output. docs/guides/explain.md has the search."""

from __future__ import annotations

from dataclasses import dataclass

from clquant._explain._codes import explain_codes
from clquant._explain._evidence import Evidence
from clquant._explain._operands import Operands
from clquant._explain._report import report
from clquant._explain._search import search
from clquant._explain._sums import explain_sums, name_of
from clquant._formats._format import Format, FormatLike
from clquant._ops.encoded import Encoded
from clquant._ops.tensor_core import FloatAccumulator
from clquant._runtime._arguments import Input

__all__ = ["Explanation", "explain"]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Printing it gives the report, whose first line is the verdict.

    Attributes
    ----------
    matches : list of str
        The roundings that reproduce every code, by the names that `Requantize` takes.
    forms : dict of str to list of str
        For each of `matches`, the forms of a scale triple with which it reproduces the codes: "D",
        "P", "F" or "D64". The lists are empty if the scale was not a triple.
    causes : list of str
        If no rounding matches, the faults that reproduce every code. Each is an alternative to the
        others, and "x + y" means two faults at once.
    accumulators : tuple of TensorCore or str
        For a float product, those that reproduce it, as `gemm` takes them. `matches` has their
        names.
    formats : tuple of Format
        For values and their codes, those that reproduce them. `matches` has their names.

    Examples
    --------
    >>> found = clq.explain([5, -6, 10, -10], np.int8([1, -2, 2, -2]), 0.25)
    >>> found.matches, found.causes
    (['half_even'], [])
    >>> str(found).splitlines()[0]
    'Reproduced by half_even: 4 values, none differing.'
    """

    matches: list[str]
    forms: dict[str, list[str]]
    causes: list[str]
    _report: str
    accumulators: tuple[FloatAccumulator, ...] = ()
    formats: tuple[Format, ...] = ()

    def __repr__(self) -> str:
        return self._report


def explain(
    acc: Input | None = None,
    observed: Input | Encoded | None = None,
    scale: Input | tuple[Input, Input, Input] | None = None,
    zero_point: int = 0,
    *,
    clamp: tuple[int, int] | None = None,
    a: Input | Encoded | None = None,
    b: Input | Encoded | None = None,
    a_zero_point: Input = 0,
    b_zero_point: Input = 0,
    initial: Input | None = None,
    x: Input | None = None,
    format: FormatLike | None = None,
) -> Explanation:
    """Find the roundings that turn exact sums into the observed codes, or else the fault that does.

    This is a diagnostic and not an operator. It runs in NumPy, on `clq.reference`, and needs no
    driver.

    With no `acc`, it names the chip and the promotion interval behind a float product instead:
    `a` and `b` are `gemm`'s operands, and `observed` is someone's result. With `x`, it names the
    scale rule or the library that turned those floats into `observed`.

    Parameters
    ----------
    acc : array_like or Array
        The exact int32 sums with their bias, as `matmul` or `conv2d` gives them with no `output`.
        The last axis holds the channels, or columns.
    observed : array_like or Array
        The codes that the other runtime gave, in the same shape. They are expected to saturate at
        the limits of their integer type. A plain list counts as int8.
    scale : float, array_like or tuple
        A scalar or one value for each column, or the tuple `(input, weight, output)` of such
        scales. A tuple is tried in each precision in which runtimes compute
        `input * weight / output`.
    zero_point : int, default 0
        The output's zero point.
    clamp : (int, int), optional
        The least and the greatest code, as in `Requantize`.
    a, b : array_like or Array, optional
        The operands of `matmul`. With them, faults in the sums are tried too, and the bias is taken
        to be what `acc` holds beyond their product. For a convolution, `a` is the im2col matrix of
        the input, in the order in which the other runtime's kernel sums it.
    a_zero_point, b_zero_point : int or array_like, default 0
        The zero points of `a` and `b`, as in `matmul`.
    initial : array_like or Array, optional
        The starting sum of a float product, as in `gemm`.
    x : array_like or Array, optional
        Floats that someone quantized. `observed` is then an `Encoded`, its codes alone, or the
        floats that they stand for.
    format : Format or str, optional
        With `x`, the element and the blocks. By default the usual ones are all tried.

    Returns
    -------
    Explanation
        The matching roundings or the causes, and a report to print.

    Raises
    ------
    TypeError
        If `observed` does not hold integers, or `a` or `b` does not hold 8-bit codes.
    ValueError
        If `acc` is empty, the shapes differ, a scale is not positive, only one of `a` and `b` is
        given, or `acc` is not their product plus a bias.

    Examples
    --------
    >>> clq.explain([5, -6, 10, -10], np.int8([1, -2, 2, -2]), 0.25).matches
    ['half_even']
    >>> clq.explain([5, -6, 10, -10], np.int8([-8, -12, -7, -13]), 0.25, 10).causes
    ['zero_point_sign']
    >>> x = clq.encode([[448.0] + [1.0] * 63], "float8_e4m3fn")
    >>> clq.explain(a=x, b=x.T, observed=[[200736.0]]).matches
    ["TensorCore('ada', promote_every=32)", "TensorCore('h100', promote_every=32)"]
    >>> clq.explain(x=[[5.0, 0.5]], observed=[[4.0, 0.0]], format="mxfp4").matches
    ["Format('mxfp4', scale_rule='ceil')"]
    """
    named = {
        "acc": acc,
        "scale": scale,
        "a": a,
        "b": b,
        "initial": initial,
        "x": x,
        "format": format,
    }
    given = {name for name, value in named.items() if value is not None}
    if observed is not None and given - {"format"} == {"x"}:
        formats, causes, text = explain_codes(x, observed, format)
        return Explanation(list(map(repr, formats)), {}, causes, text, formats=formats)
    if observed is not None and given - {"initial"} == {"a", "b"}:
        accumulators, text = explain_sums(a, b, observed, initial)
        return Explanation(list(map(name_of, accumulators)), {}, [], text, accumulators)
    if acc is None or observed is None or scale is None or given & {"initial", "x", "format"}:
        raise TypeError(
            "explain takes acc, observed and scale for integer codes; a=, b=, observed= and any "
            "initial= for a float product; or x=, observed= and any format= for a format's codes"
        )
    if isinstance(a, Encoded) or isinstance(b, Encoded) or isinstance(observed, Encoded):
        raise TypeError("explain: with acc, a, b and observed must be codes, not an Encoded")
    evidence = Evidence(acc, observed, scale, zero_point, clamp)
    operands = Operands.if_given(evidence, a, b, a_zero_point, b_zero_point)
    findings = search(evidence, operands)
    forms: dict[str, list[str]] = {recipe.rounding: [] for recipe in findings.matches}
    for recipe in findings.matches:
        if recipe.form:
            forms[recipe.rounding].append(recipe.form)
    causes = list(dict.fromkeys(fault.name for fault in findings.causes))
    return Explanation(list(forms), forms, causes, report(evidence, operands, findings))
