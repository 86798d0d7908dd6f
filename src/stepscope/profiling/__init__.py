"""A scoped profiler: events that can be read back in begin order, and scopes that are spans."""

from stepscope import _imports

with _imports.isolated():
    from stepscope._runtime import current as _current
    from stepscope.profiling._events import EventType, ProfileEvent
    from stepscope.profiling._profiler import INVALID_EVENT_HANDLE, Profiler
    from stepscope.profiling._scopes import (
        ScopedDelegateOperatorProfile,
        ScopedOperatorProfile,
        ScopedProfile,
        scoped_operator_profile,
    )
    from stepscope.profiling._summarizer import OperatorDetails, ProfileSummarizer

_current.load()

__all__ = [
    "INVALID_EVENT_HANDLE",
    "EventType",
    "OperatorDetails",
    "ProfileEvent",
    "ProfileSummarizer",
    "Profiler",
    "ScopedDelegateOperatorProfile",
    "ScopedOperatorProfile",
    "ScopedProfile",
    "scoped_operator_profile",
]
