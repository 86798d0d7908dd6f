"""Time spent tracing and compiling, and why a function was compiled again."""

import inspect
from collections import Counter, deque
from collections.abc import Callable, Hashable
from functools import partial
from types import ModuleType
from typing import Any

import jax

from stepscope.instrumentation import COMPILE, Patches, guarded
from stepscope.instrumentation._internal import (
    Function,
    listen,
    local,
    locations,
    record_compilation,
    record_unrolling,
    runtime,
    runtime_metrics,
)
from stepscope_instrumentation.jax._functions import Arguments, Site
from stepscope_instrumentation.jax._threads import thread

_PART = "JAX's compilation"
_TRACE = "/jax/core/compile/jaxpr_trace_duration"
_BACKEND = "/jax/core/compile/backend_compile_duration"
_STAGES = (_TRACE, "/jax/core/compile/jaxpr_to_mlir_module_duration", _BACKEND)
_PRODUCTS = ("dot_general", "conv_general")
_ASPECTS = ("value", "shape", "type")

Signature = dict[str, tuple[Hashable, ...]]

# A process that never trains records nothing, so figures wait here for a loop to start.
_early: deque[Callable[[], None]] = deque(maxlen=1024)


def install(jax: ModuleType, patches: Patches) -> None:
    on_start = patches.find(jax, "monitoring.register_scalar_listener", _PART)
    on_end = patches.find(jax, "monitoring.register_event_duration_secs_listener", _PART)
    if not on_start or not on_end:
        return

    def started(event: str, *_: Any, **__: Any) -> None:
        if patches.active and event in _STAGES:
            _begin_stage()

    def ended(event: str, seconds: float, **_: Any) -> None:
        if patches.active and event in _STAGES:
            _end_stage(event, seconds)

    on_start(started)
    on_end(ended)
    for name, listener in (("scalar", started), ("event_duration", ended)):
        if remove := getattr(jax.monitoring, f"unregister_{name}_listener", None):  # newer JAX
            patches.on_undo(partial(_unregister, remove, listener))
    listen(patches, runtime().listeners.loop_start, _record_early)
    patches.on_undo(_early.clear)
    patches.wrap(jax, "_src.interpreters.mlir.lower_jaxpr_to_module", _lowering, "an unrolled loop")


def _lowering(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.in_call:
            _count_products(*args)
        return original(*args, **kwargs)

    return call


@guarded
def _count_products(name: Any = None, program: Any = None, *_: Any) -> None:
    products = [e for e in getattr(program, "eqns", ()) if e.primitive.name.startswith(_PRODUCTS)]
    uses = Counter(id(operand) for equation in products for operand in equation.invars)
    if uses:
        weight = max(uses, key=uses.__getitem__)
        first = next(e for e in products if weight in map(id, e.invars))
        frames = getattr(first.source_info.traceback, "frames", ())
        place = locations.of_traceback((f.file_name, f.line_num, f.function_name) for f in frames)
        _record(partial(record_unrolling, uses[weight], place))


def _unregister(remove: Callable[[Any], None], listener: Any) -> None:
    try:
        remove(listener)
    except (AssertionError, ValueError):  # the job has cleared all listeners
        return


@guarded
def _begin_stage() -> None:
    thread.open_stages += 1
    if thread.open_stages == 1:
        thread.stage_is_logged = thread.in_call or local.loop.is_running
        if thread.stage_is_logged:
            local.loop.enter(COMPILE)


@guarded
def _end_stage(event: str, seconds: float) -> None:
    if not thread.open_stages:
        return
    thread.open_stages -= 1
    microseconds = max(round(seconds * 1e6), 0)
    if event == _BACKEND:
        _record(partial(runtime_metrics.update_xla_compilation_time, microseconds))
    if thread.open_stages:
        return
    if thread.stage_is_logged:
        local.loop.leave()
    thread.compile_seconds += max(seconds, 0.0)
    if event == _BACKEND:
        thread.compilations += 1
    elif event == _TRACE:
        _record(partial(runtime_metrics.update_graph_build_time, microseconds))


def compiled(
    site: Site, function: Any, arguments: Arguments, seconds: float, gradients: int
) -> None:
    """Only for the job's own functions: JAX also compiles each operation that runs by itself."""
    source, signature = site.source, _signature(function, site.options, arguments)
    before, source.compiled_for = source.compiled_for, signature
    # Before the loop, one initialiser may well be compiled for each layer.
    again = before is not None and local.loop.is_running
    reason = _difference(before, signature) if before else ""
    if not site.has_compiled:
        reason = "it was jitted anew"
    site.has_compiled = True
    _record(partial(record_compilation, source.place, seconds, again, reason))
    _record(partial(record_unrolling, gradients, str(source.place), "unrolled_gradients"))


def _record(figure: Callable[[], None]) -> None:
    if local.loop.is_running:
        figure()
    else:
        _early.append(figure)


def _record_early() -> None:
    while _early:
        _early.popleft()()


def _signature(function: Any, options: dict[str, Any], arguments: Arguments) -> Signature:
    args, kwargs = arguments
    names = _positional_names(function, len(args))
    numbers = _listed(options.get("static_argnums", options.get("static_broadcasted_argnums")))
    static = {*_listed(options.get("static_argnames"))}
    static |= {names[number] for number in numbers if -len(names) <= number < len(names)}
    signature: Signature = {}
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        if name in static:
            signature[name] = (hash(value), None, None)
            continue
        for path, leaf in jax.tree_util.tree_leaves_with_path(value):
            kind = (str(getattr(leaf, "dtype", type(leaf))), getattr(leaf, "weak_type", False))
            shape = tuple(getattr(leaf, "shape", ()))
            signature[name + jax.tree_util.keystr(path)] = (None, shape, kind)
    return signature


def _positional_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in, for one
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names + [f"argument {number + 1}" for number in range(len(names), count)]


def _listed(option: Any) -> list[Any]:
    return [] if option is None else [option] if isinstance(option, int | str) else list(option)


def _difference(before: Signature, now: Signature) -> str:
    """Names and shapes, but never a value."""
    if before.keys() != now.keys():
        return "the structure of its arguments changed"
    for index, aspect in enumerate(_ASPECTS):
        for name in now:
            old, new = before[name][index], now[name][index]
            if old != new:
                change = f" from {old} to {new}" if aspect == "shape" else ""
                return f"the {aspect} of {name} changed{change}"
    return ""
