"""What every instrumentor does alike: wait for its framework, check it, patch it, undo it."""

import importlib
import sys
from collections.abc import Callable, Collection
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import wrapt

from stepscope._runtime import lenient_import

lenient_import.import_propagators()

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from stepscope._imports import isolated
from stepscope._runtime import settings
from stepscope._runtime.current import runtime
from stepscope._runtime.guard import guarded, warn_once
from stepscope.instrumentation._lookups import is_older
from stepscope.instrumentation._patches import Patches

if TYPE_CHECKING:
    from stepscope._dry_run.run import DryRun

Install = Callable[[ModuleType, Patches], object]


class FrameworkInstrumentor(BaseInstrumentor):  # type: ignore[misc]  # it has no types
    """Patches a framework once the job has imported it.

    OTel's loader checks versions for a whole distribution, which may hold many instrumentors, so
    each checks its own, against the module that was really imported.
    """

    oldest_versions: ClassVar[dict[str, str]] = {}  # by package
    # By the framework's module: an `install(module, patches)` to call once it has been imported,
    # or the name of a module that has one.
    hooks: ClassVar[dict[str, Install | str]] = {}

    # The same for a dry run, each the name of a module whose `install` takes the run too.
    _dry_run_hooks: ClassVar[dict[str, str]] = {}
    _patches: Patches | None = None

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    @guarded
    def _instrument(self, **kwargs: Any) -> None:
        if settings.is_disabled():
            return
        runtime().instrumentors.add(self)
        runtime().use_store_by_default()
        providers = (kwargs.get("tracer_provider"), kwargs.get("meter_provider"))
        if any(providers):
            runtime().use_providers(*providers)
        patches = self._patches = Patches()
        hooks = list(self.hooks.items())
        if run := runtime().dry_run:
            hooks += [(m, partial(_install_dry, n, run)) for m, n in self._dry_run_hooks.items()]
        for watched, hook in hooks:
            wrapt.register_post_import_hook(
                lambda module, hook=hook: self._install(module, hook, patches), watched
            )

    @guarded
    def _uninstrument(self, **kwargs: Any) -> None:
        if self._patches:
            self._patches.undo()
        self._patches = None
        runtime().instrumentors.discard(self)
        if not runtime().instrumentors:
            runtime().uninstrument()

    @guarded
    def _install(self, module: ModuleType, hook: Install | str, patches: Patches) -> None:
        # An import hook cannot be taken back, so one from before an `uninstrument` may still fire.
        if patches.active and self._is_supported():
            with isolated():
                install = importlib.import_module(hook).install if isinstance(hook, str) else hook
                install(module, patches)
            if runtime().may_record():
                runtime().expect_training(module.__name__.partition(".")[0])

    def _is_supported(self) -> bool:
        for package, oldest in self.oldest_versions.items():
            if is_older(package, oldest):
                version, needed = sys.modules[package].__version__, f"{oldest} or later is needed"
                warn_once(package, f"{package} {version} is not measured; {needed}")
                return False
        return True


def _install_dry(name: str, run: "DryRun", module: ModuleType, patches: Patches) -> None:
    importlib.import_module(name).install(module, patches, run)
