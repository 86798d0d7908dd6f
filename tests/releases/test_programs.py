"""The first release's examples, and the code in its manual, still run.

The other tests run those that are unchanged. One that changes leaves a copy, which runs here.
To make the missing copies from git's history: python tests/releases/test_programs.py
"""

import hashlib
import re
import subprocess
from pathlib import Path

import pytest

COMMIT = "0eebd06"
ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests" / "fixtures" / "first-release"
COPIES = RELEASE / "programs"
CHECKSUMS = dict(line.split() for line in (RELEASE / "programs.txt").read_text().splitlines())
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def program(name, text):
    return "\n".join(CODE.findall(text)) if name.endswith(".md") else text


def checksum(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def is_unchanged(name):
    path = ROOT / name
    return path.exists() and checksum(program(name, path.read_text("utf-8"))) == CHECKSUMS[name]


def copy_of(name):
    return COPIES / Path(name).with_suffix(".py")


@pytest.mark.parametrize("name", CHECKSUMS)
def test_a_program_is_unchanged_or_its_copy_runs(name, tmp_path):
    from support import jobs

    if not is_unchanged(name):
        copy = copy_of(name)
        assert copy.exists(), f"{name} has changed: run {Path(__file__).relative_to(ROOT)}"
        assert checksum(copy.read_text("utf-8")) == CHECKSUMS[name]
        launcher = jobs.PLAIN if name.endswith(".md") else jobs.STEPSCOPE_RUN
        assert "internal error" not in jobs.run([*launcher, copy], tmp_path).stderr


if __name__ == "__main__":
    for name in [name for name in CHECKSUMS if not is_unchanged(name)]:
        then = subprocess.check_output(["git", "show", f"{COMMIT}:{name}"], cwd=ROOT).decode()
        copy_of(name).parent.mkdir(parents=True, exist_ok=True)
        copy_of(name).write_text(program(name, then), "utf-8")
