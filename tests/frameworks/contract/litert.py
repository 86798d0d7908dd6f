"""Runs a LiteRT model of one operator. It has no training steps."""

STEPS = 0
FETCHES = 0
SCOPE = "invoke model"
CALLS = 5
RESTS_ON = {"calls": "Interpreter invoke"}
PATCHED = [
    "ai_edge_litert.interpreter:Interpreter.invoke",
    "ai_edge_litert.interpreter:SignatureRunner.__call__",
]


def _make(table, **fields):
    made = table()
    vars(made).update(fields)
    return made


def _model():
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    tanh = schema.BuiltinOperator.TANH
    graph = _make(
        schema.SubGraphT,
        tensors=[_make(schema.TensorT, name=name, shape=[1]) for name in "xy"],
        operators=[_make(schema.OperatorT, inputs=[0], outputs=[1])],
        inputs=[0],
        outputs=[1],
    )
    model = _make(
        schema.ModelT,
        version=3,
        operatorCodes=[_make(schema.OperatorCodeT, builtinCode=tanh, deprecatedBuiltinCode=tanh)],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def train():
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=_model())
    interpreter.allocate_tensors()
    results = []
    for value in range(CALLS):
        interpreter.set_tensor(0, np.array([value], np.float32))
        interpreter.invoke()
        results.append(interpreter.get_tensor(1).item())
    return results
