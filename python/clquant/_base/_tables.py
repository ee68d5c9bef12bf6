"""Records by name, which show as a table, sort by any column and convert to a DataFrame."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from clquant._base import _display, _extras

Row = TypeVar("Row")
Self = TypeVar("Self", bound="Table[Any]")


class Column(NamedTuple):
    name: str
    """The records' attribute, which is also what `sorted` and a DataFrame call the column."""
    title: str
    text: Callable[[Any], str] = str
    """How a value other than None is shown."""


def percent(share: float) -> str:
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def _is_missing(value: Any) -> bool:
    return value is None or value != value


class Table(dict[str, Row]):
    """A subclass gives the columns. Any attributes of its own pass to the tables made from it."""

    _columns: ClassVar[tuple[Column, ...]]
    _key_title: ClassVar[str] = "layer"

    def _caption(self) -> str:
        return ""

    def _with_rows(self: Self, names: Iterable[str]) -> Self:
        other = copy.copy(self)
        other.clear()
        other.update({name: self[name] for name in names})
        return other

    def _values(self, column: Column) -> list[Any]:
        return [getattr(each, column.name) for each in self.values()]

    def _header(self) -> list[str]:
        return [self._key_title, *(each.title for each in self._columns)]

    def _cells(self) -> list[tuple[str, ...]]:
        columns = [
            ["" if value is None else column.text(value) for value in self._values(column)]
            for column in self._columns
        ]
        return list(zip(self, *columns, strict=True))

    def __repr__(self) -> str:
        tabulate = _extras.require("tabulate", "torch", "a table").tabulate
        sides = [
            "right" if any(isinstance(v, int | float) for v in self._values(each)) else "left"
            for each in self._columns
        ]
        aligned = {"colalign": ["left", *sides]} if self else {}
        table = tabulate(self._cells(), self._header(), disable_numparse=True, **aligned)
        return f"{table}\n\n{self._caption()}".rstrip()

    def _repr_html_(self) -> str:
        return _display.html_table(self._caption(), self._header(), self._cells())

    def sorted(self: Self, by: str, *, descending: bool = False) -> Self:
        """Order the rows by a column.

        Parameters
        ----------
        by : str
            A column's name, which is that of the rows' attribute.
        descending : bool, default False
            Whether the greatest comes first.

        Returns
        -------
        dict
            A table of the same kind. Equal rows keep their order, and None and NaN come last.

        Raises
        ------
        ValueError
            If there is no such column.
        """
        if by not in (names := [each.name for each in self._columns]):
            raise ValueError(f"sorted: by must be one of {', '.join(names)}, not {by!r}")
        values = {name: getattr(each, by) for name, each in self.items()}
        known = {name: each for name, each in values.items() if not _is_missing(each)}
        order = sorted(known, key=known.__getitem__, reverse=descending)
        return self._with_rows([*order, *(name for name in self if name not in known)])

    def head(self: Self, count: int = 5) -> Self:
        """Take the first rows.

        Parameters
        ----------
        count : int, default 5
            The most rows to give.

        Returns
        -------
        dict
            A table of the same kind.

        Raises
        ------
        TypeError
            If `count` is not an integer.
        """
        return self._with_rows(list(self)[:count])

    def to_dataframe(self) -> Any:
        """Convert the table for pandas.

        Returns
        -------
        pandas.DataFrame
            The unrounded values, with the rows' names as the index.

        Raises
        ------
        ImportError
            If the `pandas` extra is not installed.
        """
        pandas = _extras.require("pandas", "pandas", "to_dataframe")
        columns = {each.name: self._values(each) for each in self._columns}
        return pandas.DataFrame(columns, pandas.Index(list(self), name=self._key_title))
