import pytest

from stepscope._dry_run.protocol import Site
from stepscope._tuning.edits import edits
from stepscope._tuning.record import Record
from stepscope._tuning.source import with_keywords
from stepscope._tuning.variants import Variant


def rewritten(folder, content, line=1):
    (path := folder / "job.py").write_bytes(content.encode() if type(content) is str else content)
    return with_keywords(Site(str(path), line, "Loader"), {"workers": "4", "keep": "True"}).new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Loader()", "Loader(workers=4, keep=True)"),
        (
            "for x in a.Loader(f(1), 8): pass",
            "for x in a.Loader(f(1), 8, workers=4, keep=True): pass",
        ),
        ("é = Loader('ß', workers=n or 0)  # why", "é = Loader('ß', workers=4, keep=True)  # why"),
        ("Loader(\n\tdata,\n\tworkers=0,\n)", "Loader(\n\tdata,\n\tworkers=4,\n\tkeep=True,\n)"),
        ("Loader(data, **options)", ""),
        ("Loader(keep=0, workers=0, **more)", "Loader(keep=True, workers=4, **more)"),
        ("Loader(data, 8, True, None, None, 0)", ""),
        ("Loader((data))", ""),
        ("Loader(x for x in data)", ""),
        ("a, b = Loader(a), Loader(b)", ""),
        ("make_loader(data)", ""),
    ],
)
def test_a_call_is_rewritten_only_where_that_is_certain(tmp_path, old, new):
    assert rewritten(tmp_path, old) == new


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff# é\r\nLoader('é')\r\n".encode(),
        "# coding: latin-1\nLoader('é')".encode("latin-1"),
    ],
)
def test_a_script_is_read_as_python_reads_it(tmp_path, saved):
    assert rewritten(tmp_path, saved, line=2) == "Loader('é', workers=4, keep=True)"


def test_an_option_of_the_scripts_own_stands_in_only_for_the_setting_that_it_gives(tmp_path):
    (path := tmp_path / "job.py").write_text("Loader(data, workers=args.jobs)")
    survey = Record(sites={"loader": [Site(str(path), 1, "Loader")]})
    (edit,) = edits(Variant.of("loader", workers=4, keep=True), survey, "cpu")
    assert edit.text.endswith("here. You may set workers through `args.jobs` instead.")
