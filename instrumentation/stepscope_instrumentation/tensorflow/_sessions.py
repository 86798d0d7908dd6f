"""Steps of a `Session`: the runs that fetch an operation which applies gradients."""

import weakref
from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    UPDATE,
    Activity,
    Function,
    Loop,
    Notes,
    Role,
    listen,
    local,
    names,
    runtime,
)
from stepscope_instrumentation.tensorflow._graphs import made_at

_TRAINING = Activity(names.COMPUTE, Role.TRAIN)
_INFERRING = Activity(names.COMPUTE, Role.INFER)
_APPLYING = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")
_MAX_VISITED = 4096


def install(tensorflow: ModuleType, patches: Patches) -> None:
    sessions = _Sessions()
    patches.wrap(
        tensorflow, "python.client.session.BaseSession.run", sessions.timed, "a Session's steps"
    )
    listen(patches, runtime().listeners.probes, sessions.describe)


class _Sessions:
    def __init__(self) -> None:
        self._updates: Notes[bool] = Notes()  # by operation
        self._graph: weakref.ref[Any] | None = None
        self._size = self._steps = 0

    def timed(self, original: Function) -> Function:
        def call(session: Any, fetches: Any, *args: Any, **kwargs: Any) -> Any:
            loop, update = local.loop, self._update_among(fetches)
            loop.enter(_TRAINING if update else _INFERRING)
            try:
                result = original(session, fetches, *args, **kwargs)
            finally:
                loop.leave()
            if update:
                loop.enter(UPDATE, update)
                loop.leave_update(False)
            return result

        return call

    def describe(self, loop: Loop) -> None:
        if graph := self._graph and self._graph():
            table, before, self._size = loop.publisher.model, self._size, graph.version
            steps, self._steps = loop.publisher.steps - self._steps, loop.publisher.steps
            table.note_modes(graph_is_extended=self._size - before >= max(steps, 1))
            if self._size > before:
                table.describe(graph_keeper=made_at(graph.get_operations()[-1]))

    @guarded
    def _update_among(self, fetches: Any) -> int:
        for fetch in tf.nest.flatten(fetches):
            operation = fetch.op if isinstance(fetch, tf.Tensor) else fetch
            if isinstance(operation, tf.Operation):
                if (updates := self._updates.get(operation)) is None:
                    self._updates.set(operation, updates := _applies_gradients(operation))
                    if updates:
                        self._graph = weakref.ref(operation.graph)
                        self._size = operation.graph.version
                if updates:
                    return id(operation)
        return 0


def _applies_gradients(operation: Any) -> bool:
    """An optimizer's result waits for its updates, through control inputs."""
    operations, seen = [operation], {id(operation)}
    for each in operations:
        if each.type.startswith(_APPLYING):
            return True
        before = [*each.control_inputs, *(i.op for i in each.inputs if i.op.control_inputs)]
        operations += [op for op in before if id(op) not in seen and len(seen) < _MAX_VISITED]
        seen.update(map(id, before))
    return False
