"""A program that was written for a release finds every name, parameter and flag in this one."""

import json

import pytest

from tests.compatibility import surface
from tests.support import RELEASES

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """The ways in which calls that suited the `old` parameters fail with the `new` ones."""
    if old is None or new is None:
        return [] if old == new else ["it is no longer called, or no longer an attribute"]
    now = {name: (kind, default, at) for at, (name, kind, default) in enumerate(new)}
    takes_any_keyword = any(kind == "VAR_KEYWORD" for _, kind, _ in new)
    found = []
    for at, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            found += [] if any(each[1] == kind for each in new) else [f"*{name} is gone"]
        elif name not in now:
            found += [] if kind == "KEYWORD_ONLY" and takes_any_keyword else [f"{name} is gone"]
        else:
            new_kind, new_default, new_at = now.pop(name)
            if new_kind not in (kind, POSITIONAL[1]) or (kind in POSITIONAL and at != new_at):
                found.append(f"{name} has moved")
            if default not in ("required", new_default):
                found.append(f"{name} has another default")
    needed = [name for name, (kind, default, _) in now.items() if default == "required"]
    return found + [f"{name} is new and required" for name in needed if now[name][0][:3] != "VAR"]


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        ([["a", "POSITIONAL_OR_KEYWORD", "1"], ["b", "KEYWORD_ONLY", "2"]], None),
        ([], "a is gone"),
        ([["a", "KEYWORD_ONLY", "1"]], "a has moved"),
        ([["b", "POSITIONAL_OR_KEYWORD", "2"], ["a", "POSITIONAL_OR_KEYWORD", "1"]], "a has moved"),
        ([["a", "POSITIONAL_OR_KEYWORD", "0"]], "a has another default"),
        (
            [["a", "POSITIONAL_OR_KEYWORD", "1"], ["b", "KEYWORD_ONLY", "required"]],
            "b is new and required",
        ),
    ],
)
def test_a_break_is_found(new, fault):
    assert breaks([["a", "POSITIONAL_OR_KEYWORD", "1"]], new) == ([fault] if fault else [])


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("suffix", surface.MODULES)
def test_names_and_parameters(release, suffix):
    if suffix == ".torch":
        pytest.importorskip("torch")
    old = json.loads((release / "signatures.json").read_text()).get(f"clquant{suffix}", {})
    new = surface.names_of(suffix)
    assert sorted(old.keys() - new.keys()) == []
    assert {name: found for name in old if (found := breaks(old[name], new[name]))} == {}


@pytest.mark.parametrize("command", surface.COMMANDS)
def test_flags(command):
    flags = set(surface.flags_of(command))
    for release in RELEASES:
        signatures = json.loads((release.values[0] / "signatures.json").read_text())
        assert set(signatures["commands"].get(command, ())) <= flags
