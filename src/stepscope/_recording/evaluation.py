"""Tells evaluation from training, after the fact: batches that led to no gradient."""

import copy
import math

from stepscope._recording.segment import Segment

_MAX_MODELS = 1024


class EvaluationDetector:
    def __init__(self) -> None:
        self.undecided_since: float | None = None
        self.undecided_samples = 0
        self._trained_models: set[int] = set()
        self._loader = ""
        self._inferred_until: float | None = None
        self._certain = False

    def state(self) -> object:
        """All that decides what comes next; it equals nothing while a batch is undecided."""
        if self.undecided_since is not None:
            return object()
        return self._loader, self._certain, self._inferred_until, len(self._trained_models)

    def copy(self) -> "EvaluationDetector":
        twin = copy.copy(self)
        twin._trained_models = set(self._trained_models)
        return twin

    def fetching(self, segment: Segment, at: float, loader: str) -> None:
        if self._inferred_until is not None:
            # While a pass goes on, the user's code between its batches is evaluation too.
            same_pass = loader == self._loader
            self._decide(segment, math.inf if same_pass else self._inferred_until)
            self._certain = same_pass
        if self.undecided_since is None:
            self.undecided_since, self.undecided_samples = at, 0
        self._loader = loader

    def pass_ended(self, segment: Segment, at: float) -> None:
        self._decide(segment, at if self._certain else None)

    def inferring(self, at: float, resting_model: int | None) -> None:
        # With no loader, only a trained model in evaluation mode tells it from a teacher's pass.
        if self.undecided_since is None and resting_model in self._trained_models:
            self.undecided_since, self.undecided_samples = at, 0
            self._loader, self._certain = "", True

    def inferred(self, at: float) -> None:
        if self.undecided_since is not None:
            self._inferred_until = at

    def training(self, segment: Segment, model: int | None = None) -> None:
        if self.undecided_since is not None:
            self._decide(segment, self._inferred_until if self._certain else None)
        if model and len(self._trained_models) < _MAX_MODELS:
            self._trained_models.add(model)

    def loop_ended(self, segment: Segment) -> None:
        self._decide(segment, self._inferred_until)

    def _decide(self, segment: Segment, evaluation_until: float | None) -> None:
        if self.undecided_since is not None and evaluation_until is not None:
            segment.relabel_as_evaluation(self.undecided_since, evaluation_until)
            segment.samples -= self.undecided_samples
        self.undecided_since = self._inferred_until = None
        self._certain = False
