"""Time per stage of a `tf.data` pipeline, from the model that its autotuner keeps."""

import threading
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import guarded, leave_note
from stepscope.instrumentation._internal import has
from stepscope_instrumentation.tensorflow import _declared
from stepscope_instrumentation.tensorflow._alignment import READS_INNER_DATASETS, align, inputs_of
from stepscope_instrumentation.tensorflow._declared import Declared, kind_of
from stepscope_instrumentation.tensorflow._stage_figures import Sources, Stage

_TOPIC = "tf.data stages"
_lock = threading.RLock()
_STORES = ("Cache", "Snapshot")  # once filled, they read no input


class Pipeline:
    """It holds no dataset, which would keep the user's alive."""

    def __init__(self, dataset: Any, loader: str) -> None:
        self.declared = _declare(dataset)
        self._loader = loader
        self._stages: dict[str, Stage] = {}

    def stage(self, node: Any, declared: Declared | None) -> Stage | None:
        kind = kind_of(node.name)
        if declared:
            generates = kind == "FlatMap" and [s.kind for s in declared.inputs] == ["Tensor"]
            name = f"{'Generator' if generates else kind}Dataset/_{declared.number}"
        elif kind == "Prefetch":
            name, declared = "PrefetchDataset/_auto", Declared(kind, 0, [], None, False, ())
        else:
            return None
        if name not in self._stages:
            self._stages[name] = Stage(self._loader, name, declared)
        return self._stages[name]


def _declare(dataset: Any) -> Declared | None:
    needed = ("experimental.get_model_proto", "Dataset._inputs", "Dataset._functions")
    if not has(tf.data, *needed, otherwise=f"{_TOPIC} are not measured"):
        return None
    if not _declared.is_small(dataset):
        leave_note(_TOPIC, f"A pipeline of over {_declared.MAX_STAGES} stages is timed as a whole.")
        return None
    return _declared.declare(dataset)


class StageReader:
    """Publishes what one iterator's stages have done since the last reading."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._readable = pipeline.declared is not None
        self._before: Mapping[int, Any] = {}
        self._nodes: Mapping[int, Any] = {}
        self._stages: dict[int, Declared] = {}

    @guarded
    def read(self, iterator: Any) -> None:
        if not self._readable or not tf.executing_eagerly():
            return
        with _lock:
            try:
                model = tf.data.experimental.get_model_proto(iterator)
            except tf.errors.NotFoundError:
                self._readable = False
                leave_note(_TOPIC, "tf.data times its stages only while autotune is enabled.")
                return
            except tf.errors.FailedPreconditionError:  # nothing has been fetched yet
                return
            if model.output in model.nodes:
                self._before, self._nodes = self._nodes, model.nodes
                root = model.nodes[model.output]
                self._stages = dict(align(model.nodes, root, self._pipeline.declared))
                self._publish(root, 0.0)

    def _publish(self, node: Any, expected: float) -> Sources:
        """A node that `repeat` has made anew has forgotten its work, so `expected` stands in."""
        if node.id in self._before:
            before = self._before[node.id]
            elements = shown = max(node.num_elements - before.num_elements, 0)
            seconds = max(node.processing_time - before.processing_time, 0) / 1e9
        else:
            shown, seconds = node.num_elements, node.processing_time / 1e9
            elements = max(shown, round(expected)) if shown else 0
        kind, inputs = kind_of(node.name), inputs_of(self._nodes, node)
        stage = self._pipeline.stage(node, self._stages.get(node.id))
        if kind in READS_INNER_DATASETS:
            inputs, inner = inputs[:1], inputs[1:]
            if stage and (made := sum(dataset.num_elements for dataset in inner)):
                stage.inner_cost = sum(map(self._seconds_up_to, inner)) / made
        taken = stage.intake(elements, node.buffered_elements) if stage else elements
        # Only inputs made anew are estimated, since `taken` counts a half-filled batch as whole.
        has_new_inputs = "Repeat" in kind or elements > shown
        sources = self._publish_inputs(node, inputs, taken if has_new_inputs else 0)
        if not stage:
            return sources
        stage.add(seconds + stage.inner_cost * shown, shown)
        stage.assume(elements - shown)
        stage.note_settings(node)
        if any(source.num_elements for source in inputs):
            stage.note_sources(sources, _made(node))
        else:
            stage.assume_input(taken)
        return [(stage, 1.0)]

    def _publish_inputs(self, node: Any, inputs: list[Any], taken: float) -> Sources:
        sources = []
        known = node.ratio if len(inputs) == 1 else 0  # also 0 where it varies, as in a filter
        for source in inputs:
            ratio = known or source.num_elements / max(_made(node), 1)
            sources += [(s, ratio * share) for s, share in self._publish(source, taken * ratio)]
        return [] if kind_of(node.name) in _STORES else sources

    def _seconds_up_to(self, node: Any) -> float:
        earlier = sum(map(self._seconds_up_to, inputs_of(self._nodes, node)))
        return float(node.processing_time / 1e9 + earlier)


def _made(node: Any) -> int:
    return int(node.num_elements + node.buffered_elements)
