"""Names the function to blame for a stack."""

import functools
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable
from types import CodeType
from typing import Any, NamedTuple

from stepscope import _names as names
from stepscope._diagnostics.stacks import Frame, Stack

_OUR_PACKAGES = ("stepscope", "stepscope_instrumentation", "stepscope_exporters")
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_CALLBACK_METHODS = ("on_train_batch_", "on_step_", "on_before_", "on_after_", "on_log")
MODULE_CALLS = "torch.nn.modules.module"
# Modules that only pass a call on.
_PLUMBING = (MODULE_CALLS, "torch.autograd.", "torch.utils._contextlib", "wrapt")
_DECORATORS = ("wrapper", "wrapped", "inner", "error_handler", "use_grad")
_TRAINERS = ("transformers.trainer", "lightning", "pytorch_lightning")
_WAITED_FOR = ("torch.cuda", "torch.distributed", "torch.serialization", "safetensors", "deepspeed")
_FRAMEWORKS = ("torch.", "accelerate.", "tqdm", *_TRAINERS)
_MAX_SHOWN_FRAMES = 30
_MAX_KNOWN_STACKS = 256

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_LIBRARIES = (_STANDARD_LIBRARY, *site.getsitepackages(), site.getusersitepackages())


class Location(NamedTuple):
    function: str
    file: str = ""
    line: int = 0
    caller: str = ""  # the user's function that called it, with file and line
    callee: str = ""  # the library function that it was in
    work: str = ""  # see `names.WORK`
    part: str = ""  # see `names.PHASES_OF_PART`

    def labels(self) -> tuple[str, ...]:
        return self.function, self.file, str(self.line or ""), self.caller, self.callee

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


def of_function(function: Any) -> Location:
    """Where a callable is defined."""
    while isinstance(function, functools.partial):
        function = function.func
    if not hasattr(function, "__qualname__"):
        function = type(function).__call__
    code = getattr(function, "__code__", None)
    name = _tidy(getattr(function, "__qualname__", ""))
    return (
        Location(name, short_path(code.co_filename), code.co_firstlineno)
        if code
        else Location(name)
    )


def of_stack(stack: Stack, loop: Collection[CodeType] = ()) -> Location:
    """The innermost function of the user's, or of a library if the user has none there.

    `loop` holds the functions that the training loop runs in. They are on every stack, so they
    are named only when nothing else is, and then with the line that was running.
    """
    frames = [frame for frame in stack if is_worth_naming(frame)]
    if samplers := _samplers(frames):
        chosen = next((frame for frame in samplers if is_users(frame.code)), samplers[0])
        return _defined_at(chosen)._replace(part=names.SAMPLER)
    return _blamed(frames, loop)


def of_environment(stack: Stack) -> Location | None:
    """A library's environment, inside its wrappers, unless it has called the user's code."""
    library = itertools.takewhile(lambda frame: not is_users(frame.code), stack)
    step = next((frame for frame in library if frame.code.co_name in ("step", "reset")), None)
    return _defined_at(step) if step else None


def _blamed(frames: Stack, loop: Collection[CodeType]) -> Location:
    depth = next((n for n, frame in enumerate(frames) if is_users(frame.code)), len(frames))
    library, users = frames[:depth], [frame for frame in frames[depth:] if is_users(frame.code)]
    inner = users[0] if users else None
    transform = _library_transform(library, loop)
    if inner is None or inner.code in loop:
        if inner is None or (transform and _fetching(library)):
            chosen = transform or next((f for f in library if f.code not in loop), None)
            work = names.LIBRARY if transform else ""
            return _defined_at(chosen)._replace(work=work) if chosen else Location("")
        called = [frame for frame in reversed(library) if frame.code not in loop]
        if hooks := [frame for frame in called if frame.code.co_name.startswith(_CALLBACK_METHODS)]:
            return _defined_at(hooks[-1])._replace(callee=_full_name(hooks[-1]))
        return _running_at(inner)._replace(callee=_callee(called or library[:1]))
    location = _defined_at(inner)
    if inner.code.co_name in names.DATASET_METHODS:
        calls = (f for f in reversed(library) if f.code.co_name not in names.DATASET_METHODS)
        call = transform or next(itertools.filterfalse(_is_decorator, calls), None)
        return location._replace(callee=_name(call)) if call else location
    callers = [frame for frame in users[1:] if frame.code is not inner.code]
    is_transform = inner.code.co_name in names.TRANSFORM_METHODS
    if callers and callers[0].code not in loop and not is_transform:
        return location._replace(caller=str(_defined_at(callers[0])))
    return location


def of_line(stack: Stack) -> Location | None:
    """The user's line that is calling a module, unless a library's module is between the two."""
    callers = [frame for frame in stack if is_worth_naming(frame)]
    return _running_at(callers[0]) if callers and is_users(callers[0].code) else None


def of_caller(stack: Stack) -> Location:
    """The innermost line outside PyTorch, whether it is the user's or a library's."""
    callers = (f for f in stack if is_worth_naming(f) and not f.module.startswith("torch."))
    return _running_at(next(callers, stack[0]))


def of_traceback(frames: Iterable[tuple[str, int, str]]) -> str:
    """The user's innermost line and its caller, from a framework's files, lines and functions."""
    users = [
        str(Location(_tidy(function), short_path(file), line))
        for file, line, function in frames
        if _is_users_file(file) and f"{os.sep}{_OUR_PACKAGES[1]}{os.sep}" not in file
    ]
    return ", called by ".join(users[:2])


def outside_loop(stack: Stack) -> tuple[Location, CodeType | None]:
    """The user's innermost line and its function's code, or else the import that is under way."""
    depth = next((n for n, frame in enumerate(stack) if _is_users_own(frame)), len(stack))
    library = stack[:depth][::-1]
    if any(frame.module.endswith("importlib._bootstrap") for frame in library):
        imported = next((f.module for f in library if f.code.co_name == "<module>"), "")
        return Location(f"import {imported.partition('.')[0] or '...'}"), None
    if depth == len(stack):
        return Location(""), None
    called = [frame for frame in library if is_worth_naming(frame)]
    # A trainer does much before its first step, so its part is named, or what that waits for.
    if called and called[0].module.startswith(_TRAINERS):
        called = [frame for frame in called if frame.module.startswith(_TRAINERS + _WAITED_FOR)][
            -1:
        ]
    return _running_at(stack[depth])._replace(callee=_callee(called)), stack[depth].code


class Locator:
    """`of_stack` with a memory, since most samples land where an earlier one did."""

    def __init__(self) -> None:
        # By id, since hashing code is slow. The stacks are kept so that no id is used again.
        self._known: dict[tuple[object, ...], tuple[Location, Stack, Stack]] = {}

    def locate(self, stack: Stack, loop: Stack) -> Location:
        key = (*[(id(f.code), f.line) for f in stack], *[id(f.code) for f in loop])
        if not (known := self._known.get(key)):
            if len(self._known) >= _MAX_KNOWN_STACKS:
                self._known.clear()
            known = self._known[key] = of_stack(stack, {frame.code for frame in loop}), stack, loop
        return known[0]


def describe(stack: Stack) -> str:
    """Functions and lines only, outermost first; never a variable's value."""
    shown = [frame for frame in stack if not is_ours(frame)][:_MAX_SHOWN_FRAMES]
    return "\n".join(f"  {_running_at(frame)}" for frame in reversed(shown))


def is_users(code: CodeType) -> bool:
    return _is_users_file(code.co_filename)


@functools.lru_cache(maxsize=4096)
def _is_users_file(path: str) -> bool:
    generated = path.startswith("<") and not path.startswith(("<std", "<string", "<ipython"))
    return not (generated or path.startswith(_LIBRARIES) or "site-packages" in path)


def is_standard_library(code: CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD_LIBRARY) and "-packages" not in code.co_filename


def short_path(path: str) -> str:
    """Enough to find the file, without the name of a home folder."""
    return os.path.basename(path)


def is_ours(frame: Frame) -> bool:
    return frame.module.partition(".")[0] in _OUR_PACKAGES


def is_worth_naming(frame: Frame) -> bool:
    is_generated = frame.code.co_filename == "<string>" and frame.module != "__main__"
    is_plumbing = frame.code.co_name in _INLINE or frame.module.startswith(_PLUMBING)
    return not (is_ours(frame) or is_generated or is_plumbing)


def _callee(outermost_first: Stack) -> str:
    """The first that is more than a decorator."""
    named = [frame for frame in outermost_first if not _is_decorator(frame)] or outermost_first
    return _full_name(named[0]) if named else ""


def _is_decorator(frame: Frame) -> bool:
    return frame.code.co_name.strip("_") in _DECORATORS


def _is_users_own(frame: Frame) -> bool:
    return is_users(frame.code) and is_worth_naming(frame)


def _samplers(frames: Stack) -> Stack:
    """The frames that draw a loader's order, innermost first, without those that only batch it."""
    drawing = [f for f in frames if f.code.co_name == "__iter__" and "Sampler" in _name(f)]
    if depth := next((n for n, f in enumerate(frames) if f.code.co_name == "_next_index"), 0):
        return [f for f in frames[:depth] if f in drawing or is_users(f.code)] or frames[:1]
    return drawing


def _fetching(frames: Stack) -> bool:
    return any(frame.code.co_name in names.DATASET_METHODS for frame in frames)


def _library_transform(frames: Stack, loop: Collection[CodeType]) -> Frame | None:
    candidates = [frame for frame in frames if frame.code not in loop]
    if collators := [frame for frame in candidates if _is_chosen_collator(frame)]:
        return collators[-1]
    for wanted in (names.TRANSFORM_METHODS, names.ITEM_METHODS):
        for frame in candidates:
            if frame.code.co_name in wanted:
                return frame
    streams = [
        f
        for f in candidates
        if f.code.co_name == "__iter__" and not f.module.startswith(_FRAMEWORKS)
    ]
    if streams and any(
        frame.module.startswith("torch.utils.data._utils.fetch") for frame in candidates
    ):
        return streams[-1]
    return None


def _is_chosen_collator(frame: Frame) -> bool:
    """Not a trainer's wrapper around it, nor a base class."""
    name = _name(frame)
    return (
        "collat" in name.lower() and "Mixin" not in name and not frame.module.startswith(_TRAINERS)
    )


def _defined_at(frame: Frame) -> Location:
    return Location(_name(frame), short_path(frame.code.co_filename), frame.code.co_firstlineno)


def _running_at(frame: Frame) -> Location:
    return Location(_name(frame), short_path(frame.code.co_filename), frame.line)


def _full_name(frame: Frame) -> str:
    return f"{frame.module}.{_name(frame)}"


def _name(frame: Frame) -> str:
    code = frame.code
    return _tidy(getattr(code, "co_qualname", None) or _method_name(code, frame.module))


@functools.lru_cache(maxsize=1024)
def _method_name(code: CodeType, module: str) -> str:
    """Python 3.10's code objects do not know their class."""
    for owner in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
        method: Any = (
            vars(owner).get(code.co_name) if type(owner).__mro__[-2:] == (type, object) else None
        )
        method = method.__func__ if type(method) in (staticmethod, classmethod) else method
        if getattr(method, "__code__", None) is code:
            return f"{owner.__name__}.{code.co_name}"
    return code.co_name


def _tidy(qualified_name: str) -> str:
    return qualified_name.rpartition("<locals>.")[2]
