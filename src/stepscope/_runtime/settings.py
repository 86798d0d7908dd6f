"""Every setting, declared once. Each is read from the environment when it is needed."""

import math
import os
import sys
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
            self.refuse(self._valid, text)
            return self.default

    def refuse(self, valid: str, text: str = "") -> None:
        """Leave out the text where it may hold a secret."""
        given = f"{self.variable}={text!r}" if text else self.variable
        warn_once(self.variable, f"{given} is not valid: expected {valid}. Using the default.")


def first_set(*settings: Setting[T | None]) -> T | None:
    return next((value for s in settings if (value := s.get()) is not None), None)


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


def _choice(variable: str, default: T, *words: str) -> Setting[str | T]:
    """One of those words, in any letter case."""
    return Setting(
        variable, lambda text: words[words.index(text.lower())], default, " or ".join(words)
    )


def _limit(text: str) -> int:
    if not 0 <= int(text) <= sys.maxsize:
        raise ValueError(text)
    return int(text)


def _count_or_all(text: str) -> float:
    return math.inf if text.lower() == "all" else _count(text)


def _interval(text: str) -> float:
    return min(_positive(text), _FOR_EVER * 1000)


def _time_out(text: str) -> float:
    """OpenTelemetry's specification has 0 for none."""
    return _positive(text) if float(text) else math.inf


def _truth(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _file(text: str) -> str:
    if not (os.path.isfile(text) and os.access(text, os.R_OK)):
        raise ValueError(text)
    with open(text, "rb") as file:
        if b"-----BEGIN " not in file.read():
            raise ValueError(text)
    return os.path.abspath(text)  # the job may change its folder


def _authorities(text: str) -> str:
    return os.path.abspath(text) if os.path.isdir(text) else _file(text)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


def _names(text: str) -> tuple[str, ...]:
    return _words(text.lower())


_NONE: tuple[str, ...] = ()
_SWITCH = "1 or 0"
_COUNT = "a whole number from 1"
_POSITIVE = "a number above 0"
_TRUTH = "true or false"
_FILE = "a PEM file that can be read"
_FOR_EVER = 1e6  # seconds; a much longer wait overflows

DIR = Setting("STEPSCOPE_DIR", str, "", "a folder")
RUN = Setting("STEPSCOPE_RUN", str, "", "a name")
ATTEMPT = Setting("STEPSCOPE_ATTEMPT", str, "", "a name")
TRACE_EVERY = Setting("STEPSCOPE_TRACE_EVERY", _count, 0, _COUNT)
TRACE_RANKS = Setting("STEPSCOPE_TRACE_RANKS", _count, 16, _COUNT)
DETAIL_RANKS = Setting("STEPSCOPE_DETAIL_RANKS", _count_or_all, 4.0, f"{_COUNT}, or all")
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

SDK_DISABLED = Setting("OTEL_SDK_DISABLED", _truth, False, _TRUTH)
SDK_METRICS = Setting("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED", _truth, False, _TRUTH)
DISABLED_INSTRUMENTORS = Setting("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", _words, _NONE, "names")

METRIC_INTERVAL_MS = Setting("OTEL_METRIC_EXPORT_INTERVAL", _interval, 10_000.0, _POSITIVE)
TEMPORALITY = _choice(
    "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "", "cumulative", "delta", "lowmemory"
)
EXPONENTIAL = "base2_exponential_bucket_histogram"
AGGREGATION = _choice(
    "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
    "",
    "explicit_bucket_histogram",
    EXPONENTIAL,
)
EXEMPLARS = _choice("OTEL_METRICS_EXEMPLAR_FILTER", "", "trace_based", "always_on", "always_off")

SPAN_INTERVAL_MS = Setting("OTEL_BSP_SCHEDULE_DELAY", _interval, 5_000.0, _POSITIVE)
SPAN_QUEUE = Setting("OTEL_BSP_MAX_QUEUE_SIZE", _count, 8192, _COUNT)
SPAN_BATCH = Setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", _count, 512, _COUNT)
_SAMPLERS = ("always_on", "always_off", "traceidratio")
SAMPLER = _choice(
    "OTEL_TRACES_SAMPLER",
    "parentbased_always_on",
    *_SAMPLERS,
    *(f"parentbased_{name}" for name in _SAMPLERS),
)
SAMPLER_RATIO = Setting("OTEL_TRACES_SAMPLER_ARG", _share, 1.0, "a number from 0 to 1")


def _span_limit(name: str) -> Setting[int | None]:
    return Setting(f"OTEL_{name}_LIMIT", _limit, None, "a whole number from 0")


_ATTRIBUTES, _LENGTH = _span_limit("ATTRIBUTE_COUNT"), _span_limit("ATTRIBUTE_VALUE_LENGTH")
SPAN_LIMITS = {  # by the SDK's name for each; the first that is set holds
    "max_events": [_span_limit("SPAN_EVENT_COUNT")],
    "max_links": [_span_limit("SPAN_LINK_COUNT")],
    "max_attributes": [_ATTRIBUTES],
    "max_span_attributes": [_span_limit("SPAN_ATTRIBUTE_COUNT"), _ATTRIBUTES],
    "max_event_attributes": [_span_limit("EVENT_ATTRIBUTE_COUNT"), _ATTRIBUTES],
    "max_link_attributes": [_span_limit("LINK_ATTRIBUTE_COUNT"), _ATTRIBUTES],
    "max_attribute_length": [_LENGTH],
    "max_span_attribute_length": [_span_limit("SPAN_ATTRIBUTE_VALUE_LENGTH"), _LENGTH],
}

GRPC, HTTP = "otlp_proto_grpc", "otlp_proto_http"  # the official exporters' entry points
RETRY_CODES = Setting("OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES", _names, _NONE, "")


def _otlp(signal: str = "") -> dict[str, Setting[Any]]:
    """The OTLP variables of one signal, or of all. `_export/target.py` checks the plain texts."""
    otlp, python = f"OTEL_EXPORTER_OTLP_{signal}", "OTEL_PYTHON_EXPORTER_OTLP"
    return {
        "endpoint": Setting(f"{otlp}ENDPOINT", str, None, ""),
        "protocol": _choice(f"{otlp}PROTOCOL", None, "grpc", "http/protobuf"),
        "headers": Setting(f"{otlp}HEADERS", str, None, ""),
        "timeout": Setting(f"{otlp}TIMEOUT", _time_out, None, "a number of seconds"),
        "compression": _choice(f"{otlp}COMPRESSION", None, "none", "gzip", "deflate"),
        "insecure": Setting(f"{otlp}INSECURE", _truth, None, _TRUTH),
        "certificate": Setting(f"{otlp}CERTIFICATE", _authorities, None, _FILE),
        "client_key": Setting(f"{otlp}CLIENT_KEY", _file, None, _FILE),
        "client_certificate": Setting(f"{otlp}CLIENT_CERTIFICATE", _file, None, _FILE),
        GRPC: Setting(f"{python}_GRPC_{signal}CREDENTIAL_PROVIDER", str, None, ""),
        HTTP: Setting(f"{python}_HTTP_{signal}CREDENTIAL_PROVIDER", str, None, ""),
    }


OTLP = _otlp()


class Signal:
    """The standard variables of one signal, `traces` or `metrics`."""

    def __init__(self, name: str, export_timeout: str) -> None:
        self.name = name
        self.exporters = Setting(f"OTEL_{name.upper()}_EXPORTER", _names, _NONE, "exporter names")
        self.own = _otlp(f"{name.upper()}_")
        self._export_timeout = Setting(export_timeout, _time_out, math.inf, "milliseconds")

    def get(self, option: str) -> Any:
        """An OTLP option: the signal's own, else the general one, else None."""
        return first_set(self.own[option], OTLP[option])

    def timeout(self) -> float:
        """For one request with its retries, in seconds."""
        return min(self.get("timeout") or 10.0, self._export_timeout.get() / 1000, _FOR_EVER)

    def exporter_names(self) -> list[str]:
        """The entry points to export through."""
        if DRY_RUN_DIR in os.environ:
            return []
        named = [self.otlp() if name == "otlp" else name for name in self.exporters.get()]
        return [name for name in dict.fromkeys(named or self.implied()) if name != "none"]

    def implied(self) -> list[str]:
        """An endpoint alone turns OTLP on."""
        return [self.otlp()] if self.get("endpoint") else []

    def otlp(self) -> str:
        return HTTP if self.get("protocol") == "http/protobuf" else GRPC


TRACES = Signal("traces", "OTEL_BSP_EXPORT_TIMEOUT")
METRICS = Signal("metrics", "OTEL_METRIC_EXPORT_TIMEOUT")
DEFAULT_DIR = ".stepscope"
# No setting: `stepscope run` names a file here, for a job with no step to say what it did.
SEEN_FILE = "_STEPSCOPE_SEEN_FILE"
DRY_RUN_DIR = "STEPSCOPE_DRY_RUN_DIR"  # nor is this, which `stepscope tune` sets
NODE_SOCKET = "_STEPSCOPE_NODE_SOCKET"  # nor this, where ranks ask `stepscope run` for their run


def is_disabled() -> bool:
    """A dry run turns the SDK off for the job's own telemetry."""
    return SDK_DISABLED.get() and DRY_RUN_DIR not in os.environ


def check() -> None:
    """Warn of each of our own variables that is misspelt or has a bad value."""
    ours = sorted(variable for variable in ALL if variable.startswith("STEPSCOPE_"))
    for variable in list(os.environ):
        if variable in ours:
            ALL[variable].get()
        elif variable.startswith("STEPSCOPE_") and variable != DRY_RUN_DIR:
            warn_once(variable, f"{variable} is not a setting. The settings: {', '.join(ours)}.")
