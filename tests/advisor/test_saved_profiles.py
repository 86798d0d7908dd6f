"""Profile files as spreadsheets, pandas and people save them."""

import csv
import io
import re

import pytest

from stepscope._readers.mindspore import ProfileFolder
from support.profiles import (
    DEVICE,
    HOST,
    TRACE,
    chain,
    cluster,
    hccl,
    table,
    trace,
    troubled,
    write,
)

TIME_NAMES = (
    "computation_time communication_alone_time stage_time receive_alone_time "
    "collective_communication_alone_time"
)
STEP_TIMES = [[1200.5, 800.25, 9, 300.5, 500], [60, 40.25, 9, 15, 25], [90.5, 20.5, 9, 5.5, 15]]
MEAN_TIMES = [450.3333, 287, 9, 107, 180]
NUMBER = re.compile(r"[\d.]+")


def clean():
    files = troubled() | {"hccl_raw_3.csv": hccl({}, operators="x" * 200_000)}
    times = table(TIME_NAMES, [*STEP_TIMES, MEAN_TIMES])
    files |= {name: times for name in files if name.startswith("ascend")}
    traces = [name for name in files if name.startswith("step_trace")]
    return files | {name: trace(0, 1_250_000, 50_000, mean=650_000) for name in traces}


def read(folder, files):
    warnings = []
    return ProfileFolder(write(folder, files), warnings.append).read("0"), warnings


def saved(change=list, delimiter=","):
    def save(text):
        out = io.StringIO()
        rows = [next(csv.reader([line.replace("x" * 1000, "")])) for line in text.splitlines()]
        csv.writer(out, delimiter=delimiter).writerows(change(rows))
        return out.getvalue()

    return save


def numbers(spell):
    return lambda rows: [[spell(float(c)) if NUMBER.fullmatch(c) else c for c in r] for r in rows]


def german(value):
    return f"{value:,}".removesuffix(".0").translate(str.maketrans(",.", ".,"))


def indexed(rows):
    return [["", *rows[0]], *([n, *row] for n, row in enumerate(rows[1:]))]


def with_row(label):
    return lambda rows: [*rows, [label, *[10**9] * (len(rows[0]) - 1)]]


FORMS = {
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "sep line": lambda text: "sep=;\n" + saved(delimiter=";")(text),
    "title": saved(lambda rows: [["Run 7, second try", ""], [], *rows]),
    "index": saved(indexed),
    "reversed columns": saved(lambda rows: [row[::-1] for row in rows]),
    "added column": saved(
        lambda rows: [[r[0], 7 if n else "x", *r[1:]] for n, r in enumerate(rows)]
    ),
    "header in words": saved(
        lambda rows: [[c.replace("_", " ").title() for c in rows[0]], *rows[1:]]
    ),
    "floats": saved(numbers(str)),
    "exponents": saved(numbers("{:.6E}".format)),
    "thousands": saved(numbers(lambda value: f"{value:,}".removesuffix(".0"))),
    "decimal commas": saved(numbers(german), ";"),
    "blanks in numbers": saved(numbers(lambda value: german(value).replace(".", "\u202f")), "\t"),
    **{label: saved(with_row(label)) for label in ("Total", "Sum", "Average")},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_table_gives_the_clean_result(tmp_path, form):
    files = clean()
    tables = {name: FORMS[form](text) for name, text in files.items() if name.endswith(".csv")}
    expected, _ = read(tmp_path / "clean", files)
    assert read(tmp_path / "saved", files | tables) == (expected, [])


def test_windows_line_ends_and_names(tmp_path):
    files = {
        name[:-4] + name[-4:].upper(): "\ufeff\r\n" + text.replace("\n", "\r\n \r\n")
        for name, text in clean().items()
    }
    limit = csv.field_size_limit()
    expected, _ = read(tmp_path / "clean", clean())
    assert read(tmp_path / "saved", files) == (expected, [])
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_saved_queue_files(tmp_path, delimiter):
    files = {name: troubled()[name] for name in (HOST, DEVICE)}
    changed = {
        name: f"sep={delimiter}\nQueue of run 7\n"
        + text.replace(" 0", " 0.0").replace(" ", delimiter)
        for name, text in files.items()
    }
    expected, _ = read(tmp_path / "clean", files)
    assert read(tmp_path / "saved", changed) == (expected, [])


def test_usage_as_a_percentage(tmp_path):
    profile, _ = read(tmp_path, {"minddata_pipeline_raw_0.csv": chain("10%", "12.5 %", 1)})
    assert [operator.usage for operator in profile.operators] == [0, 0.1, 0.125, 1]


@pytest.mark.parametrize(
    ("rows", "mean_ms", "note"),
    [
        ("-,4500000 2,9000000 1,0 ", 45, None),
        ("2,9000000 0,4500000 1,0 ", 45, None),
        ("1,0 2,9E+06 2,9E+06 -,4500000 ,9000000 Summe,9000000", 45, None),
        ("1,0 2,9000000 ", 90, "no row of averages"),
        ("2,9000000 1,0 Total,9000000 ", 90, "no row of averages"),
        ("1,0 2,9000000 -,45", 0.00045, "lack its last digits"),
    ],
)
def test_the_average_step_is_found_by_its_label(tmp_path, rows, mean_ms, note):
    text = f"step_num,iteration_interval {rows}".replace(" ", "\n")
    profile, warnings = read(tmp_path, {TRACE: text})
    assert (profile.intervals.each_ms, profile.intervals.mean_ms) == ((0, 90), mean_ms)
    assert [note in warning for warning in warnings] == [True] * bool(note)


def test_a_first_step_with_the_number_zero_is_not_the_average(tmp_path):
    text = "step_num,iteration_interval\n0,0\n1,9000000\n2,9000000\n"
    profile, [warning] = read(tmp_path, {TRACE: text})
    assert (profile.intervals.each_ms, profile.intervals.mean_ms) == ((0, 90, 90), 90)
    assert "no row of averages" in warning


@pytest.mark.parametrize(
    ("rows", "computation_ms", "is_noted"),
    [
        ([MEAN_TIMES, *STEP_TIMES], 450.3333, False),
        (sorted([MEAN_TIMES, *STEP_TIMES]), 450.3333, False),
        ([*STEP_TIMES, [75.25, 30.375, 9, 10.25, 20]], 75.25, False),  # without the first step
        (STEP_TIMES, 90.5, True),
        ([*STEP_TIMES, MEAN_TIMES, [1351, 861, 27, 321, 540]], 1351, True),
    ],
)
def test_the_average_times_are_found_by_their_value(tmp_path, rows, computation_ms, is_noted):
    name = "ascend_cluster_analyse_data-parallel_1_1_0.csv"
    profile, warnings = read(tmp_path, cluster(ms=(1,)) | {name: table(TIME_NAMES, rows)})
    assert profile.cluster.times[0].computation_ms == computation_ms
    assert ["is not the mean" in warning for warning in warnings] == [True] * is_noted


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("cell", ["90.000", "90,000"])
def test_an_ambiguous_number_is_refused(tmp_path, delimiter, cell):
    text = f"step_num;iteration_interval\n1;0\n-;{cell}\n".replace(";", delimiter)
    profile, [warning] = read(tmp_path, {TRACE: text})
    assert profile.intervals.mean_ms is None
    assert f"line 3: '{cell}' may be 90 or 90000; write numbers with a decimal point" in warning
