import os
import shutil
import sys

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

from stepscope_instrumentation.litert import _replay
from support import jobs, versions

INVOKE = "invoke model"
OPERATORS = ("Fully Connected", "TanH", "CUMSUM")  # the last is not delegated

needs_profiler = versions.since("ai-edge-litert", _replay.OLDEST)

EVERY_WAY_TO_RUN = """
    import numpy as np
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.interpreter import Interpreter

    features = np.ones((32, 256), np.float32)
    interpreter = Interpreter(model_path="small.tflite")
    try:
        interpreter.invoke()
    except RuntimeError as error:
        print(error)
    print(interpreter.get_signature_runner()(features=features)["totals"].sum())

    compiled = CompiledModel.from_file("small.tflite")
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    inputs[0].write(features)
    compiled.run_by_index(0, inputs, outputs)
    compiled.run_by_name("serving_default", {"features": inputs[0]}, {"totals": outputs[0]})
    print(outputs[0].read(4, np.float32))

    for _ in range(2500):
        interpreter.invoke()
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.ROOT / "examples/litert_job.py"], folder)
    return folder


@pytest.fixture
def model(example, tmp_path):
    return tmp_path / shutil.copy(example / "small.tflite", tmp_path)


def rewrite(path, change):
    unpacked = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    change(unpacked)
    builder = flatbuffers.Builder()
    builder.Finish(unpacked.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())


def refusal(model, *options, **variables):
    done = jobs.cli("profile", model.name, *options, folder=model.parent, status=2, **variables)
    assert done.stdout == ""
    assert not (model.parent / ".stepscope").exists()
    (line,) = done.stderr.splitlines()
    assert line.startswith("stepscope: ")
    return line


def test_the_example_has_its_calls_timed(example):
    assert jobs.stored_total(example, "stepscope.scope.calls", scope=INVOKE) == 200
    assert jobs.stored_total(example, "stepscope.scope.time", scope=INVOKE) > 0


@versions.since("ai-edge-litert", "2.0")  # for `CompiledModel`
def test_every_call_is_counted_once_and_a_sample_are_spans(model, tmp_path):
    script = jobs.write_script(tmp_path, EVERY_WAY_TO_RUN)
    plain = jobs.run([*jobs.PLAIN, script], tmp_path)
    assert jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path).stdout == plain.stdout

    assert jobs.stored_total(tmp_path, "stepscope.scope.calls", scope=INVOKE) == 2504
    spans = sorted(jobs.stored_spans(tmp_path), key=lambda span: int(span["startTimeUnixNano"]))
    assert 4 < len(spans) < 2504
    assert {span["name"] for span in spans} == {INVOKE}
    assert [span["attributes"] for span in spans[:4]] == [
        {"code.function.name": "Interpreter.invoke", "error.type": "RuntimeError"},
        {"code.function.name": "SignatureRunner.__call__"},
        {"code.function.name": "CompiledModel.run_by_index"},
        {"code.function.name": "CompiledModel.run_by_name"},
    ]


@needs_profiler
def test_profile_prints_each_operator_and_stores_one_trace(model, tmp_path):
    def leave_the_batch_open(unpacked):
        for tensor in unpacked.subgraphs[0].tensors:
            if list(tensor.shape) == [32, 256]:
                tensor.shapeSignature = [-1, 256]

    rewrite(model, leave_the_batch_open)
    (tmp_path / "json.py").write_text("raise SystemExit('a file of the user was imported')")
    done = jobs.cli("profile", model.name, "--runs", "7", folder=tmp_path)
    assert done.stderr == ""
    assert all(text in done.stdout for text in (*OPERATORS, "[totals]:2", "count=7"))

    root, *children = sorted(
        jobs.stored_spans(tmp_path),
        key=lambda span: (bool(span.get("parentSpanId")), int(span["startTimeUnixNano"])),
    )
    assert root["name"] == INVOKE
    assert {span["parentSpanId"] for span in children} == {root["spanId"]}
    assert all(map(str.startswith, [span["name"] for span in children[-3:]], OPERATORS))
    assert "CUMSUM" in jobs.cli("report", folder=tmp_path).stdout


@needs_profiler
def test_profile_sends_to_an_endpoint_instead(model, tmp_path, receiver):
    jobs.cli("profile", model, folder=tmp_path, **receiver.variables())
    assert {INVOKE, "CUMSUM"} <= {span.name for span in receiver.spans()}
    assert not (tmp_path / ".stepscope").exists()


@pytest.mark.parametrize(
    ("kept", "cause"),
    [
        (slice(0), "not a LiteRT model"),
        (slice(9, 99), "not a LiteRT model"),
        pytest.param(slice(99), "damaged", marks=needs_profiler),
    ],
)
def test_profile_refuses_a_file_that_is_no_model(model, kept, cause):
    model.write_bytes(model.read_bytes()[kept])
    assert cause in refusal(model)


@needs_profiler
def test_profile_refuses_what_it_cannot_run(model):
    assert "only serving_default" in refusal(model, "--signature", "encode")

    def use_a_custom_operator(unpacked):
        code = unpacked.operatorCodes[1]
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode = "Unknown"

    rewrite(model, use_a_custom_operator)
    assert "custom operator" in refusal(model)


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        ("raise ModuleNotFoundError", "LiteRT is not installed: pip install 'ai-edge-litert>="),
        ("__version__ = '2.1.2'", "LiteRT 2.1.2 has no profiler that stepscope can use"),
        ("__version__ = '9.0.0'", "LiteRT 9.0.0 fails stepscope's check"),
        ("import os; os.write(1, b'log'); os.write(2, b'log'); os.abort()", "release fails"),
    ],
)
def test_profile_explains_a_litert_that_it_cannot_use(model, tmp_path, package, cause):
    (tmp_path / "ai_edge_litert.py").write_text(package)
    assert cause in refusal(model, PYTHONPATH=str(tmp_path))


@needs_profiler
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        # As if a release had swapped two fields of an event.
        ("Event.node, Event.subgraph = Event.subgraph, Event.node", "fails stepscope's check: pip"),
        ("Model.signature_keys = lambda _: __import__('os').abort()", "the model may be damaged"),
    ],
)
def test_profile_tells_a_changed_litert_from_a_damaged_model(model, tmp_path, change, cause):
    names = "from stepscope_instrumentation.litert._library import Event, Model"
    (tmp_path / "sitecustomize.py").write_text(f"{names}\n{change}")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert cause in refusal(model, PYTHONPATH=path)
