"""A format as a value, and what it tells the operators that write and read its codes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from clquant._formats import _fields
from clquant._formats._elements import Element


class Sharing(TypedDict, total=False):
    axis: int
    group_size: int


@dataclass(frozen=True, init=False, repr=False)
class Format:
    """How floats are written as codes: an element, and the block of them that shares a scale.

    A format is a frozen value, and its fields are its attributes. A name serves wherever a `Format`
    does. docs/reference/formats.md defines the arithmetic.

    Parameters
    ----------
    name_or_element : str, dtype, sequence of float or Format
        A named format: "mxfp8", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8",
        "nvfp4", "nf4" or "fp8_block". Or an element, which has a float32 scale for each row: "int2"
        to "uint8", one of ml_dtypes' small floats, any finite float of up to 8 bits written like
        "e3m4", or a table of 2 to 256 values.
    **fields : object
        These override the name's own.

        - `group_size`, `group_rows`: the columns and rows of a block. The last block along an axis
          may be short. `group_size=None` is the whole row.
        - `per_tensor`: whether one scale serves the whole tensor.
        - `symmetric`: False gives each block of integers a zero point.
        - `offset`: "float" gives each block of unsigned integers a float that is added instead.
        - `full_range`: whether integers have the scale `amax / ((2**bits - 1) / 2)`.
        - `scale_dtype`: float32, float16, bfloat16, float8_e4m3fn or float8_e8m0fnu.
        - `scale_rule`: "floor", "ceil", "even" or "rceil", for scales that are powers of two.
        - `match`: whose order of operations to follow. "nvfp4" takes "torchao",
          "compressed-tensors" or "modelopt". MX takes the first two, and symmetric formats with
          float32 scales take the second.
        - `rounding`: "half_even", another of `quantize`'s, or "stochastic", which needs a `seed`.

    Raises
    ------
    TypeError
        If a field is unknown or has the wrong type.
    ValueError
        If the name is unknown, or the fields do not suit the element or each other.

    Examples
    --------
    >>> format = clq.Format("mxfp4", group_size=16)
    >>> format, format.scale_dtype, format.scale_rule
    (Format('mxfp4', group_size=16), 'float8_e8m0fnu', 'floor')
    >>> clq.fake_quantize([0.4, -2.0, 1.2], clq.Format([-1, 0, 0.5, 1])).tolist()
    [0.0, -2.0, 1.0]
    """

    name: str = field(compare=False)
    element: Element
    group_size: int | None
    group_rows: int
    per_tensor: bool
    offset: str | None
    full_range: bool
    scale_dtype: str
    scale_rule: str | None
    match: str | None
    rounding: str
    seed: int | None
    _two_level: bool
    _given: dict[str, Any] = field(compare=False)
    _core_arguments: dict[str, Any] = field(compare=False)

    def __init__(self, name_or_element: FormatLike, **fields: Any) -> None:
        if isinstance(name_or_element, Format):
            fields = _fields.overridden(name_or_element._given, fields)
            name_or_element = name_or_element._keywords()["name"]
        vars(self).update(_fields.resolved(name_or_element, fields))
        vars(self)["_core_arguments"] = {**self._encoding("x"), "table": self.element.operand()}

    @property
    def symmetric(self) -> bool:
        """Whether blocks have neither a zero point nor an offset."""
        return self.offset is None

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in self._given.items())
        return f"Format({self._keywords()['name']!r}{given})"

    def __reduce__(self) -> tuple[Any, ...]:
        keywords = self._keywords()
        return functools.partial(Format, keywords.pop("name"), **keywords), ()

    def _keywords(self) -> dict[str, Any]:
        """Plain data, from which `Format(keywords.pop("name"), **keywords)` makes it again."""
        name = list(self.element.table) if self.name == "table" else self.name
        return {"name": name, **self._given}

    def _for_inputs(self) -> Format:
        """An input's rows share no scale, so that none depends on its batch."""
        return self if self.group_rows == 1 else Format(self, group_rows=1)

    def _scales_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self.per_tensor:
            return (1,) * len(shape)
        across = 1 if self.group_size is None else -(-shape[-1] // self.group_size)
        return (*shape[:-2], *(-(-rows // self.group_rows) for rows in shape[-2:-1]), across)

    def _sharing(self) -> Sharing:
        """The keywords of `choose_params` and `quantize` that say what shares a scale."""
        if self.group_size is not None:
            return {"axis": 1, "group_size": self.group_size}
        return {} if self.per_tensor else {"axis": 0}

    def _options(self, side: str) -> dict[str, str | int]:
        """Those of an operator's CLQ_FORMAT_OPTIONS(side) that it takes to read packed codes."""
        options: dict[str, str | int] = {f"{side}_element": self.element.held_as}
        if self.group_size is not None:
            options[f"{side}_group_size"] = self.group_size
        return options

    def _encoding(self, side: str) -> dict[str, str | int]:
        """All of CLQ_FORMAT_OPTIONS(side), less those that have the core's default."""
        rule = "two_level" if self._two_level else "full_range" if self.full_range else None
        options = {
            "element": self.element.held_as if self.element.table else self.element.name,
            "group_size": self.group_size,
            "group_rows": self.group_rows > 1 and self.group_rows,
            "per_tensor": self.per_tensor,
            "scale_dtype": self.scale_dtype != "float32" and self.scale_dtype,
            "rule": rule or self.scale_rule or self.offset,
            "match": self.match,
            "rounding": self.rounding != "half_even" and self.rounding,
            "seed": self.seed,
        }
        return {f"{side}_{name}": value for name, value in options.items() if value}


FormatLike: TypeAlias = Format | str | DTypeLike | ArrayLike

_named = functools.lru_cache(maxsize=128)(Format)


def as_format(format: FormatLike, label: str) -> Format:
    if isinstance(format, Format):
        return format
    try:
        return _named(format) if isinstance(format, str) else Format(format)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{label}: {str(error).removeprefix('Format: ')}") from None
