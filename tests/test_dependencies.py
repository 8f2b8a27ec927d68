"""The version ranges of pyproject.toml, against the tested versions of constraints.txt."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GROUPS = {"core": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}


def ranges(group):
    return {canonicalize_name(each.name): each.specifier for each in map(Requirement, GROUPS[group])}


@pytest.mark.parametrize("group", GROUPS)
def test_every_dependency_is_pinned_within_its_range(group):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if line and not line.startswith("#"))
    tested = {canonicalize_name(name): version for name, version in pins}
    for name, allowed in ranges(group).items():
        assert tested[name] in allowed, name


@pytest.mark.parametrize(
    ("group", "name", "broken", "lowest"),
    [
        ("core", "lightning-utilities", "0.11.3.post0", "0.11.4"),  # it imports pkg_resources, which setuptools dropped
        ("gymnasium", "gymnasium", "1.0.0", "1.1.0"),  # TorchRL refuses it
        ("pettingzoo", "gymnasium", "1.0.0", "1.1.0"),
    ],
)
def test_versions_that_cannot_work_are_excluded(group, name, broken, lowest):
    assert broken not in ranges(group)[name]
    assert lowest in ranges(group)[name]


@pytest.mark.parametrize(
    ("group", "name"),
    [
        *(("core", name) for name in ("jsonargparse", "lightning", "omegaconf", "torch", "torchrl")),
        ("gymnasium", "lbforaging"),
        ("gymnasium", "rware"),
        ("unity", "protobuf"),
    ],
)
def test_a_library_whose_private_names_are_used_is_bounded_from_above(group, name):
    assert any(bound.operator == "<" for bound in ranges(group)[name])
