"""The requirements, the instrumentors, `make floors` and the docs name the same versions."""

import re

from packaging.version import Version

from stepscope import _activation
from support import jobs

SAME = {"pytorch-lightning": "lightning", "tensorflow-cpu": "tensorflow"}


def name_of(package):
    name = package.replace("_", "-")
    return SAME.get(name, name)


def versions(path, operator):
    """As pairs, since a file may name a package more than once."""
    lines = (jobs.ROOT / path).read_text().splitlines()
    text = "\n".join(line for line in lines if 'python_version < "3.11"' not in line)
    found = re.findall(rf"([\w-]+){operator}(\d[\w.]*)", text)
    return {(name_of(package), Version(number)) for package, number in found}


def checked():
    """Each instrumentor's first entry, which is its own framework."""
    firsts = (next(iter(i.oldest_versions.items())) for i in _activation._instrumentors())
    return {(name_of(package), Version(number)) for package, number in firsts}


def test_an_extra_admits_what_its_instrumentor_does():
    frameworks = dict(checked())
    assert len(frameworks) == 7
    assert {row for row in versions("pyproject.toml", ">=") if row[0] in frameworks} == checked()


def test_make_floors_tries_each_oldest_version():
    tried = versions(".ci/floors.txt", "==") | versions("Makefile", "==")
    assert versions("pyproject.toml", ">=") <= tried
    for instrumentor in _activation._instrumentors():
        assert {(name_of(p), Version(v)) for p, v in instrumentor.oldest_versions.items()} <= tried


def test_the_docs_give_the_oldest_and_the_newest_tested():
    page = (jobs.ROOT / "docs/frameworks.md").read_text()
    rows = re.findall(r"`stepscope_(\w+)` \| ([\d.]+) \| ([\d.]+) \|", page)
    rows = [(name.replace("litert", "ai-edge-litert"), *numbers) for name, *numbers in rows]
    assert {(name, Version(oldest)) for name, oldest, _ in rows} == checked()
    newest = {(name, Version(newest)) for name, _, newest in rows}
    assert newest <= versions(".ci/constraints.txt", "==")
