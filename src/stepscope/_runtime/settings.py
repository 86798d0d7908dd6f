"""Every setting, declared once. Each is read from the environment when it is needed."""

import math
import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from stepscope._runtime.guard import STRICT_VARIABLE, TRUE_WORDS, warn_once

T = TypeVar("T")

ALL: dict[str, "Setting[Any]"] = {}


class Setting(Generic[T]):
    def __init__(self, variable: str, parse: Callable[[str], T], default: T, valid: str) -> None:
        self.variable = variable
        self.default = default
        self._parse = parse
        self._valid = valid
        ALL[variable] = self

    def get(self) -> T:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        try:
            return self._parse(text)
        except ValueError:
            warn_once(
                self.variable,
                f"{self.variable}={text!r} is not valid: expected {self._valid}. "
                "Using the default.",
            )
            return self.default


def _switch(text: str) -> bool:
    if text.lower() not in (*TRUE_WORDS, "0", "false", "no", "off"):
        raise ValueError(text)
    return text.lower() in TRUE_WORDS


def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _counts(text: str) -> frozenset[int]:
    return frozenset(_count(part) for part in text.split(",") if part.strip())


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def _choice(variable: str, default: str, *words: str) -> Setting[str]:
    """One of those words, in any letter case."""
    return Setting(
        variable, lambda text: words[words.index(text.lower())], default, " or ".join(words)
    )


def _protocol(text: str) -> str:
    if text not in ("grpc", "http/protobuf"):
        raise ValueError(text)
    return text


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


_NONE: tuple[str, ...] = ()
_SWITCH = "1 or 0"
_COUNT = "a whole number from 1"
_POSITIVE = "a number above 0"
_PROTOCOL = "grpc or http/protobuf"

DIR = Setting("STEPSCOPE_DIR", str, "", "a folder")
RUN = Setting("STEPSCOPE_RUN", str, "", "a name")
ATTEMPT = Setting("STEPSCOPE_ATTEMPT", str, "", "a name")
TRACE_EVERY = Setting("STEPSCOPE_TRACE_EVERY", _count, 0, _COUNT)
TRACE_RANKS = Setting("STEPSCOPE_TRACE_RANKS", _count, 16, _COUNT)
SCOPE_SPANS = Setting("STEPSCOPE_SCOPE_SPANS", _count, 60, _COUNT)
PROFILE_STEPS = Setting(
    "STEPSCOPE_PROFILE_STEPS", _counts, frozenset[int](), "step numbers, such as 10,500"
)
STALL_SECONDS = Setting("STEPSCOPE_STALL_SECONDS", _positive, 0.0, _POSITIVE)
SAMPLE_STACKS = Setting("STEPSCOPE_SAMPLE_STACKS", _switch, True, _SWITCH)
PROBE = Setting("STEPSCOPE_PROBE", _switch, True, _SWITCH)
DEVICE_TIMING = Setting("STEPSCOPE_DEVICE_TIMING", _switch, True, _SWITCH)
TF_NATIVE = Setting("STEPSCOPE_TF_NATIVE", _switch, False, _SWITCH)
STRICT = Setting(STRICT_VARIABLE, _switch, False, _SWITCH)

SDK_DISABLED = Setting("OTEL_SDK_DISABLED", _switch, False, "true or false")
DISABLED_INSTRUMENTORS = Setting("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", _words, _NONE, "names")
METRIC_INTERVAL_MS = Setting("OTEL_METRIC_EXPORT_INTERVAL", _positive, 10_000.0, _POSITIVE)
SPAN_INTERVAL_MS = Setting("OTEL_BSP_SCHEDULE_DELAY", _positive, 5_000.0, _POSITIVE)
_SAMPLERS = ("always_on", "always_off", "traceidratio")
SAMPLER = _choice(
    "OTEL_TRACES_SAMPLER",
    "parentbased_always_on",
    *_SAMPLERS,
    *(f"parentbased_{name}" for name in _SAMPLERS),
)
SAMPLER_RATIO = Setting("OTEL_TRACES_SAMPLER_ARG", _share, 1.0, "a number from 0 to 1")
ENDPOINT = Setting("OTEL_EXPORTER_OTLP_ENDPOINT", str, "", "a URL")
PROTOCOL = Setting("OTEL_EXPORTER_OTLP_PROTOCOL", _protocol, "grpc", _PROTOCOL)
TEMPORALITY = Setting("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", str, "", "a word")


class Signal:
    """The standard variables of one signal, `traces` or `metrics`."""

    def __init__(self, name: str) -> None:
        self.name = name
        otlp = f"OTEL_EXPORTER_OTLP_{name.upper()}"
        self.exporters = Setting(f"OTEL_{name.upper()}_EXPORTER", _words, _NONE, "exporter names")
        self.endpoint = Setting(f"{otlp}_ENDPOINT", str, "", "a URL")
        self.protocol = Setting(f"{otlp}_PROTOCOL", _protocol, "", _PROTOCOL)

    def exporter_names(self) -> list[str]:
        """The entry points to export through. An endpoint alone turns OTLP on."""
        if DRY_RUN_DIR in os.environ:
            return []
        implied = ("otlp",) if self.endpoint.get() or ENDPOINT.get() else ()
        names = self.exporters.get() or implied
        return [self.otlp() if name == "otlp" else name for name in names if name != "none"]

    def otlp(self) -> str:
        protocol = self.protocol.get() or PROTOCOL.get()
        return "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"


TRACES = Signal("traces")
METRICS = Signal("metrics")
DEFAULT_DIR = ".stepscope"
# No setting: `stepscope run` names a file here, for a job with no step to say what it did.
SEEN_FILE = "STEPSCOPE_SEEN_FILE"
DRY_RUN_DIR = "STEPSCOPE_DRY_RUN_DIR"  # nor is this, which `stepscope tune` sets


def is_disabled() -> bool:
    """A dry run turns the SDK off for the job's own telemetry."""
    return SDK_DISABLED.get() and DRY_RUN_DIR not in os.environ


def check() -> None:
    """Warn of each of our own variables that is misspelt or has a bad value."""
    ours = sorted(variable for variable in ALL if variable.startswith("STEPSCOPE_"))
    for variable in list(os.environ):
        if variable in ours:
            ALL[variable].get()
        elif variable.startswith("STEPSCOPE_") and variable not in (SEEN_FILE, DRY_RUN_DIR):
            warn_once(variable, f"{variable} is not a setting. The settings: {', '.join(ours)}.")
