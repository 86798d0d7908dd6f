"""Scopes that give a profiler an event and OTel a span."""

from operator import index

from stepscope import _text as text
from stepscope._metrics.cells import as_text
from stepscope._names import NODE_INDEX
from stepscope._recording.blocks import Block
from stepscope._recording.scopes import OpenScope, open_scope
from stepscope.profiling._events import OPERATOR_TYPES, EventType, ProfileEvent
from stepscope.profiling._profiler import IGNORED, Profiler

_OPERATOR = EventType.OPERATOR_INVOKE_EVENT
_DELEGATE = EventType.DELEGATE_OPERATOR_INVOKE_EVENT

_Entry = tuple[Profiler, ProfileEvent, OpenScope | None]


class ScopedProfile(Block[_Entry]):
    """An event and a span around a block or a function; nothing if the profiler is not running."""

    __slots__ = ("_event_type", "_metadata", "_profiler", "_tag")

    def __init__(
        self,
        profiler: Profiler | None,
        tag: str,
        event_type: EventType = EventType.DEFAULT,
        metadata: int = 0,
    ) -> None:
        if profiler is not None and not isinstance(profiler, Profiler):
            raise TypeError(f"a scope needs a Profiler or None, not {type(profiler).__name__}")
        self._profiler = profiler
        self._tag = tag if type(tag) is str else as_text(tag, "a tag")
        self._event_type = event_type if type(event_type) is EventType else EventType(event_type)
        self._metadata = index(metadata)

    def _begin(self) -> _Entry | None:
        profiler = self._profiler
        if profiler is None or not profiler._enabled or self._event_type is IGNORED:
            return None
        kind, metadata = self._event_type, self._metadata
        attributes = {NODE_INDEX: text.number(metadata)} if kind in OPERATOR_TYPES else None
        scope = open_scope(self._tag, attributes)
        profiler._begin(event := ProfileEvent(self._tag, kind, 0, 0, metadata))
        return profiler, event, scope

    def _end(self, entry: _Entry, error: type[BaseException] | None) -> None:
        profiler, event, scope = entry
        profiler._end(event)
        if scope:
            scope.close(error)


class ScopedOperatorProfile(ScopedProfile):
    """A scope around one node of a graph."""

    __slots__ = ()

    def __init__(self, profiler: Profiler | None, tag: str, node_index: int) -> None:
        ScopedProfile.__init__(self, profiler, tag, _OPERATOR, node_index)


class ScopedDelegateOperatorProfile(ScopedProfile):
    """A scope around one operator inside a delegate."""

    __slots__ = ()

    def __init__(self, profiler: Profiler | None, tag: str, node_index: int) -> None:
        ScopedProfile.__init__(self, profiler, tag, _DELEGATE, node_index)


def scoped_operator_profile(profiler: Profiler | None, node_index: int) -> ScopedOperatorProfile:
    """An operator's scope with the tag `OpInvoke`."""
    return ScopedOperatorProfile(profiler, "OpInvoke", node_index)
