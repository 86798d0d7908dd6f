"""A change to the job's settings, as it is tried and as it is shown."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from stepscope._dry_run.protocol import Settings
from stepscope._run import Loader
from stepscope.advisor._rules import loader_settings
from stepscope.advisor._rules.loader_settings import WORKERS


@dataclass(frozen=True)
class Change:
    target: str
    setting: str  # a loader's under PyTorch's name
    value: int | str
    loader: Loader | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """Under which the user sets it."""
        return loader_settings.name(self.loader, self.setting) if self.loader else self.setting


@dataclass(frozen=True)
class Variant:
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, target: str, loader: Loader | None = None, **settings: int | str) -> "Variant":
        return cls(tuple(Change(target, name, value, loader) for name, value in settings.items()))

    @classmethod
    def together(cls, variants: Iterable["Variant"]) -> "Variant":
        """Without any that sets what an earlier one has."""
        whole = cls()
        for variant in variants:
            if whole.subjects.isdisjoint(variant.subjects):
                whole = cls(whole.changes + variant.changes)
        return whole

    def without(self, setting: str) -> "Variant":
        return Variant(tuple(change for change in self.changes if change.setting != setting))

    def with_value(self, setting: str, value: int) -> "Variant":
        changed = (replace(c, value=value) if c.setting == setting else c for c in self.changes)
        return Variant(tuple(changed))

    def sets(self, *settings: str) -> bool:
        return any(change.setting in settings for change in self.changes)

    @property
    def compiles(self) -> bool:
        return self.sets("compile", "run_eagerly")

    @property
    def subjects(self) -> set[tuple[str, str]]:
        """What it sets, to whatever value."""
        return {(change.target, change.setting) for change in self.changes}

    @property
    def workers(self) -> int:
        return max((int(c.value) for c in self.changes if c.setting == WORKERS), default=0)

    @property
    def overrides(self) -> dict[str, Settings]:
        found: dict[str, Settings] = {}
        for change in self.changes:
            found.setdefault(change.target, {})[change.setting] = change.value
        return found

    @property
    def settings(self) -> Settings:
        """A second loader's come after its name."""
        found: Settings = {}
        for change in self.changes:
            owner = f"{change.loader.name}." if change.loader and change.name in found else ""
            found[owner + change.name] = change.value
        return found

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())
