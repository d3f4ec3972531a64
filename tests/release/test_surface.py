"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest
import surface

RELEASES = sorted(Path(__file__).parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("pinned", RELEASES, ids=lambda path: path.parent.name)


def takes_the_same_calls(old, new):
    """Old parameters stay as they were and where they were, and no new one is required."""
    old_positional, new_positional = ([p for p in side if "positional" in p] for side in (old, new))
    return (
        new_positional[: len(old_positional)] == old_positional
        and set(old) <= set(new)
        and all(" = " in added or " var_" in added for added in set(new) - set(old))
    )


def still_holds(old, new):
    if new is None or any(new.get(key) != old.get(key) for key in ("kind", "value")):
        return False
    return "parameters" not in old or takes_the_same_calls(old["parameters"], new["parameters"])


@each_release
def test_names_and_signatures(pinned):
    then, now = json.loads(pinned.read_text())["names"], surface.names()
    assert [name for name in then if not still_holds(then[name], now.get(name))] == []


@each_release
def test_flags(pinned):
    then, now = json.loads(pinned.read_text())["flags"], surface.flags()
    assert {flag: now.get(flag) for flag in then} == then
    commands = {flag.split()[0] for flag in then}
    added = [flag for flag in now.keys() - then.keys() if flag.split()[0] in commands]
    assert [flag for flag in added if now[flag]["required"]] == []


@pytest.mark.parametrize(
    "new",
    [
        ["b positional_or_keyword", "a positional_or_keyword = 1"],
        ["a positional_or_keyword = 2"],
        ["a keyword_only = 1"],
        ["a positional_or_keyword = 1", "b keyword_only"],
        [],
    ],
)
def test_a_break_would_be_noticed(new):
    assert not takes_the_same_calls(["a positional_or_keyword = 1"], new)
