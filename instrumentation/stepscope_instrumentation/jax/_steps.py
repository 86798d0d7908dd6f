"""Turns one thread's calls of jitted functions into steps."""

import threading
import weakref
from typing import Any

import jax

from stepscope.instrumentation import guarded, leave_note
from stepscope.instrumentation._internal import Activity, Loop, Role, local, names, settings
from stepscope_instrumentation.jax._clock import JaxClock
from stepscope_instrumentation.jax._cycles import CycleFinder, some_floats
from stepscope_instrumentation.jax._functions import Arguments, Site, Variant
from stepscope_instrumentation.jax._weights import Weights

_TRAINING = Activity(names.COMPUTE, Role.TRAIN)
_INFERENCE = Activity(names.COMPUTE, Role.INFER)
_UPDATE = Activity(names.COMPUTE, Role.UPDATE)
_MODEL = 1  # JAX has no model objects to tell apart

_GRADIENTS_WITHOUT_STEP = 20
_EAGER = "gradient_outside_jit"
_NOTE = "JAX steps"
_NO_STEP = (
    "This JAX job takes gradient after gradient, but its steps cannot be told, because the new "
    "weights do not come straight from a jitted function. Jit the whole update, or put "
    "`with stepscope.step():` around the body of the training loop."
)


class StepFinder:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.clock: JaxClock | None = None
        self.start_over()

    def start_over(self) -> None:
        self._cycles = CycleFinder()
        self._origins: list[Any] = []
        self._shapes: set[tuple[int, ...]] = set()  # of what the updates return
        self._gradients = self._updates = 0
        self.has_note = False
        self._unseen_updates = 0
        self._weights: dict[Variant, tuple[weakref.ref[Site], Weights]] = {}
        self._latest_weights: Weights | None = None
        self._eager_gradients = 0

    @guarded
    def before(self, site: Site, arguments: Arguments) -> Variant:
        called = site.variant(arguments)
        if self.clock:
            self.clock.look()
        if self._cycles.calls_left:
            self._origins = self._cycles.origins(arguments)
            for update in self._cycles.closing(called, self._origins):
                # An update is known only once its result comes back, so its first is logged late.
                if update.last_update == self._updates:
                    self._log_update(update)
        if called.takes_gradient:
            if self.loop.calls_to_note:
                self.loop.note_model_call()
            self.loop.enter(_TRAINING, _MODEL)
        else:
            self.loop.enter(_INFERENCE, _MODEL if self._evaluates(called, arguments) else None)
        return called

    @guarded
    def returned(
        self, site: Site, expected: Variant, called: Variant, arguments: Arguments, result: Any
    ) -> None:
        """Call it while the call's activity is still open."""
        if called.takes_gradient:
            if self.loop.inference:
                self.loop.inference.end()
            if called is not expected:
                self.loop.enter(_TRAINING, _MODEL)
                self.loop.leave()
            if not called.in_cycle:
                self._cycles.consider(called)
                self._follow_weights(site, called, arguments, result)
            self.count_gradient()
            if self._eager_gradients >= _GRADIENTS_WITHOUT_STEP:
                self.loop.metrics.gauge(names.MODE_ON, _EAGER).set(0)
            self._eager_gradients = 0
        if self._cycles.calls_left:
            self._cycles.follow(called, self._origins, result)
            self._origins = []
        if not self.loop.clock and (self._gradients or self.loop.is_running):
            self._start_clock()
        if self.clock:
            self.clock.dispatched(site.witness(result), called.duration)

    @guarded
    def after(self, called: Variant, result: Any, compiled: bool) -> None:
        if called.updates and (called.takes_gradient or called.last_gradient != self._gradients):
            if compiled or not self._shapes:
                self._shapes |= _shapes(result)
            self._log_update(called)
        elif unseen := self._unseen_updates:
            self._unseen_updates = 0
            for _ in range(unseen):
                self._log_update(called)
        elif compiled and not self._gradients and not self.loop.is_running:
            self.loop.setting_up()
        called.last_update = self._updates

    def count_gradient(self) -> None:
        self._gradients += 1
        if self._gradients == _GRADIENTS_WITHOUT_STEP and not self.loop.runtime.loops.publishers:
            self.has_note = True
            leave_note(_NOTE, _NO_STEP)

    def count_eager_gradient(self) -> None:
        if self.loop.inference:
            self.loop.inference.end()
        self.count_gradient()
        self._eager_gradients += 1
        if self._eager_gradients == _GRADIENTS_WITHOUT_STEP:
            self.loop.metrics.gauge(names.MODE_ON, _EAGER).set(1)

    def describe(self) -> None:
        if not self._gradients:
            return
        table = self.loop.publisher.model
        weights = self._latest_weights
        table.note_modes(
            jit_disabled=bool(jax.config.jax_disable_jit),
            debug_nans=bool(jax.config.jax_debug_nans),
        )
        if not weights or weights.changes != 1:  # a first change says nothing either way
            table.note_modes(update_outside_jit=bool(weights and weights.changes))
        if weights and weights.size:
            table.describe(device=weights.device)
            if not self.clock and weights.device != "cpu":
                self.loop.runtime.loops.note_clock(names.HOST_CLOCK)
            table.suggest(precision=weights.precision)
            if weights.changes:  # elsewhere the same argument may hold the optimizer's state too
                table.suggest(trainable=weights.size)

    def withdraw_note(self) -> None:
        if self.has_note:
            self.has_note = False
            leave_note(_NOTE, "")

    def _follow_weights(
        self, site: Site, called: Variant, arguments: Arguments, result: Any
    ) -> None:
        """With no update in sight, each set of weights that gets a gradient makes a step."""
        known_at, weights = self._weights.get(called, (None, None))
        # A function that is jitted anew in each step has a new site, and the last one has gone.
        if not weights or not known_at or known_at() not in (site, None):
            weights = Weights(arguments, result)
        elif not called.updates and weights.have_changed(arguments):
            self._unseen_updates = 2 if weights.changes == 1 else 1  # with the first set's
        self._weights[called], self._latest_weights = (weakref.ref(site), weights), weights

    def _log_update(self, update: Variant) -> None:
        self._updates += 1
        update.last_gradient = self._gradients
        self.loop.enter(_UPDATE, id(update))
        self.loop.leave_update(False)  # nothing says whether another update belongs to this step

    def _evaluates(self, called: Variant, arguments: Arguments) -> bool:
        """Whether it is given arrays like the weights, now and then but not in every step."""
        idle = self._updates - called.last_update
        if idle and not called.updates:
            called.evaluates = idle > 2 and bool(self._shapes & _shapes(arguments))
        return called.evaluates

    def _start_clock(self) -> None:
        if settings.DEVICE_TIMING.get():
            self.clock = JaxClock()
            self.loop.use_clock(self.clock)
            weakref.finalize(self, self.clock.stop).atexit = False  # ends with its thread


def _shapes(tree: Any) -> set[tuple[int, ...]]:
    return {array.shape for array in some_floats(tree) if array.ndim}


class _Local(threading.local):
    finder: StepFinder | None = None


_local = _Local()
_finders: weakref.WeakSet[StepFinder] = weakref.WeakSet()


def current() -> StepFinder:
    finder = _local.finder
    if finder is None or finder.loop is not local.loop:
        finder = _local.finder = StepFinder(local.loop)
        _finders.add(finder)
    return finder


def describe(loop: Loop) -> None:
    if finder := _local.finder:
        finder.describe()


def withdraw_notes() -> None:
    for finder in list(_finders):
        finder.withdraw_note()


def stop() -> None:
    for finder in list(_finders):
        finder.start_over()
        if finder.clock:
            finder.clock.stop()
