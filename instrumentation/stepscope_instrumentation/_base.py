"""What every instrumentor does alike: wait for its framework, check it, patch it, undo it."""

import importlib
import re
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any, ClassVar

import wrapt
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from stepscope._imports import isolated
from stepscope._telemetry import session, settings
from stepscope._telemetry.guard import guarded, warn_once
from stepscope_instrumentation._patches import Patches


class FrameworkInstrumentor(BaseInstrumentor):  # type: ignore[misc]  # it has no types
    """Patches a framework once the job has imported it.

    OTel's loader checks versions for a whole distribution, and ours holds all the instrumentors,
    so each checks its own, against the module that was really imported.
    """

    _oldest: ClassVar[dict[str, str]]  # by package
    # For each module of the framework, the module of ours whose `install(module, patches)` is
    # called once that one has been imported.
    _hooks: ClassVar[dict[str, str]]

    _patches: Patches | None = None
    _active: ClassVar[set["FrameworkInstrumentor"]] = set()

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    @guarded
    def _instrument(self, **kwargs: Any) -> None:
        if settings.SDK_DISABLED.get():
            return
        self._active.add(self)
        session.use_store_by_default()
        providers = (kwargs.get("tracer_provider"), kwargs.get("meter_provider"))
        if any(providers):
            session.use_providers(*providers)
        patches = self._patches = Patches()
        for watched, ours in self._hooks.items():
            wrapt.register_post_import_hook(
                lambda module, ours=ours: self._install(module, ours, patches), watched
            )

    @guarded
    def _uninstrument(self, **kwargs: Any) -> None:
        if self._patches:
            self._patches.undo()
        self._patches = None
        self._active.discard(self)
        if not self._active:
            session.undo()

    @guarded
    def _install(self, module: ModuleType, ours: str, patches: Patches) -> None:
        # An import hook cannot be taken back, so one from before an `uninstrument` may still fire.
        if patches is self._patches and self._is_supported():
            with isolated():
                importlib.import_module(ours).install(module, patches)

    def _is_supported(self) -> bool:
        for package, oldest in self._oldest.items():
            version = str(getattr(sys.modules.get(package), "__version__", ""))
            if version and _release(version) < _release(oldest):
                needed = f"{oldest} or later is needed"
                warn_once(package, f"{package} {version} is not measured; {needed}")
                return False
        return True


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
