"""The manual's code and the examples run, and the manual names every setting."""

import re

import pytest

from stepscope._runtime import settings
from support import jobs

PAGES = [jobs.ROOT / "README.md", *sorted((jobs.ROOT / "docs").rglob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
WITH_TESTS_OF_THEIR_OWN = ("train_attention", "train_digits", "tensorflow_job", "litert_job")
EXAMPLES = jobs.cases(
    (path for path in jobs.ROOT.glob("examples/*.py") if path.stem not in WITH_TESTS_OF_THEIR_OWN),
    *("keras_job", "lightning_job", "transformers_job"),
)


def name(path):
    return str(path.relative_to(jobs.ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text())], ids=name
)
def test_a_pages_code_runs(page, tmp_path):
    script = jobs.write_script(tmp_path, "\n".join(CODE.findall(page.read_text())))
    assert "stepscope: " not in jobs.run([*jobs.PLAIN, script], tmp_path).stderr


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs(example, tmp_path):
    result = jobs.run([*jobs.STEPSCOPE_RUN, example], tmp_path)
    if example.stem.endswith("_job"):
        assert "import stepscope" not in example.read_text()
        report = jobs.report(tmp_path)
        assert report["steps"] or report["scopes"]
    assert "internal error" not in result.stderr


def test_the_demo_gets_the_verdict_that_the_readme_shows(tmp_path):
    demo = jobs.ROOT / "examples" / "train_attention.py"
    jobs.run([*jobs.STEPSCOPE_RUN, demo, "--epochs=1"], tmp_path, OMP_NUM_THREADS="1")
    culprits = {finding["id"]: finding["culprit"] for finding in jobs.report(tmp_path)["findings"]}
    assert f"Culprit   {culprits['python_in_step']}\n" in (jobs.ROOT / "README.md").read_text()


@pytest.mark.long
def test_the_image_example_gets_its_verdict(tmp_path):
    demo = jobs.ROOT / "examples" / "train_digits.py"
    jobs.run([*jobs.STEPSCOPE_RUN, demo, "--epochs=2"], tmp_path, OMP_NUM_THREADS="1")
    report = jobs.report(tmp_path)
    culprits = {finding["id"]: finding["culprit"] for finding in report["findings"]}
    assert (report["steps"], report["samples"]) == (114, 2 * 1797)
    assert culprits["input_bound"] == "Denoise.__call__ (train_digits.py:31)"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_in_the_manual():
    text = (jobs.ROOT / "docs" / "settings.md").read_text()
    assert [
        v
        for v in settings.ALL
        if re.sub("_(TRACES|METRICS)_", "_*_", v) not in text and v not in text
    ] == []
