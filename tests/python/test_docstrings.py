"""Everything public has a docstring, and is in the API reference."""

import importlib.util
import inspect
import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import baton

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs" / "reference" / "index.rst"
SIGNATURE = re.compile(r"^\w+\(.*\) -> .*$", re.MULTILINE)
"""The line with which nanobind begins a function's docstring, even an empty one."""


@pytest.fixture(params=["baton", "baton.ray"])
def module(request, monkeypatch):
    if request.param == "baton":
        return baton
    # Ray need not be installed, so this loads a private copy of the module against a mock.
    for name in ("ray", "ray.exceptions", "ray.util", "ray.util.scheduling_strategies"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    spec = importlib.util.find_spec("baton.ray")
    copy = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "baton.ray", copy)
    spec.loader.exec_module(copy)
    return copy


def public_objects(module):
    """Each exported name, and each public method and property that Baton gives its classes."""
    for name in set(module.__all__) - {"__version__"}:
        exported = getattr(module, name)
        yield name, exported
        for base in exported.__mro__ if inspect.isclass(exported) else ():
            if base.__module__.startswith("baton"):
                for member in vars(base):
                    if not member.startswith("_"):
                        yield f"{name}.{member}", getattr(base, member)


def test_everything_public_has_a_docstring(module):
    found = public_objects(module)
    assert [name for name, each in found if not SIGNATURE.sub("", each.__doc__ or "").strip()] == []


def test_every_parameter_has_a_name():
    found = public_objects(baton)
    assert [name for name, each in found if re.search(r"\barg\d*: ", each.__doc__ or "")] == []


@pytest.mark.parametrize("owner", [baton.Producer, baton.Channel])
def test_every_channel_option_is_explained(owner):
    stub = ROOT / "python" / "baton" / "_core.pyi"
    declared = stub.read_text().split("class _ChannelOptions")[1].split("\n\n")[0]
    options = re.findall(r"^    (\w+):", declared, re.MULTILINE)
    assert options
    assert [name for name in options if f"\n    {name}: " not in owner.__init__.__doc__] == []


def test_the_reference_lists_every_name():
    listed = re.findall(r"auto(?:class|function):: (\w+)", INDEX.read_text())
    assert {*baton.__all__} - {*listed, *vars(baton.errors), "__version__"} == set()
