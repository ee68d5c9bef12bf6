"""Sphinx's settings. `scripts/docs` builds the site."""

import re
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.domains.python import PyXRefRole

project = "clquant"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = exclude_patterns = ["_templates"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 4
smartquotes = False  # quoted words are mostly Python's strings

autosummary_ignore_module_all = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True
default_role = "code-or-link"

INDEX_LINK = re.compile(r"\]\(([\w/-]+)\.(?:md|rst)\)")


def code_or_link(role: str, raw: str, text: str, *place: Any) -> Any:
    """Single backticks in a docstring make code, which is a link where it is a public name."""
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)*", text):
        return [nodes.literal(raw, text)], []
    target = re.sub(r"^clq\.", "clquant.", text)
    return PyXRefRole()("py:obj", raw, f"{text} <{target}>", *place)


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """The sidebar follows the index's links, so that the index can stay plain Markdown."""
    if page != "index":
        return
    for section in Path(app.srcdir, "index.md").read_text("utf-8").split("\n## ")[1:]:
        caption, pages = section.partition("\n")[0], "\n".join(INDEX_LINK.findall(section))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def hide_private_constructor(
    app: Sphinx, what: str, name: str, value: Any, options: Any, signature: str | None, result: Any
) -> tuple[str, None] | None:
    """A class that documents no parameters is one that the library makes."""
    private = what == "class" and signature and "Parameters\n" not in (value.__doc__ or "")
    return ("", None) if private else None


def allow_plurals(
    app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    """reStructuredText needs an escaped space between code and a letter."""
    text = re.sub(r"(`[^`]+`)(\w?)", lambda m: m[1] + (m[2] and rf"\ {m[2]}"), "\n".join(lines))
    lines[:] = text.split("\n")


def link_pages(
    app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    """A docstring names a page by its path, for `help()`. The site links to it."""
    lines[:] = (re.sub(r"`?\bdocs(/[\w/-]+)\.md`?", r":doc:`\1`", line) for line in lines)


def shorten_references(
    app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]
) -> None:
    """A reference repeats its operator's sections, so the site shows only the link to them."""
    if name.startswith("clquant.reference.") and "Parameters" in lines:
        del lines[lines.index("Parameters") :]


def setup(app: Sphinx) -> None:
    app.add_role(default_role, code_or_link)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-signature", hide_private_constructor, priority=100)
    app.connect("autodoc-process-docstring", shorten_references, priority=100)
    app.connect("autodoc-process-docstring", link_pages)
    app.connect("autodoc-process-docstring", allow_plurals)
