"""Sizes and tables for reprs."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def html_table(caption: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Everything is shown as text."""

    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    title = f"<p><code>{escape(caption)}</code></p>" if caption else ""
    body = "".join(row("td", cells) for cells in rows)
    return f"{title}<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"
