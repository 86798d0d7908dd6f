"""Where and how one signal is sent over OTLP, as the variables have it.

The official exporters are handed all of it. Left to read the variables, they raise at an empty or
a bad one, and at some good ones.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, TypeVar
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from stepscope._export import sdk_logs
from stepscope._runtime import settings
from stepscope._runtime.guard import warn_once
from stepscope._runtime.settings import GRPC, HTTP, Setting, Signal

T = TypeVar("T")

A_URL = "a URL such as http://collector:4317"
_DEFAULT_URLS = {GRPC: "http://localhost:4317", HTTP: "http://localhost:4318"}
_PROVIDERS = "opentelemetry_otlp_credential_provider"
_HEADER_NAMES = {GRPC: r"[0-9a-z_.-]+(?<!-bin)", HTTP: r"[0-9a-z_.!#$%&'*+^`|~-]+"}
# gRPC's status codes: those that OTLP's specification retries, and the others
_PASSING = (
    "cancelled deadline_exceeded resource_exhausted aborted out_of_range unavailable data_loss"
)
_LASTING = (
    "ok unknown invalid_argument not_found already_exists permission_denied failed_precondition "
    "unimplemented internal unauthenticated"
)


@dataclass(frozen=True)
class Target:
    signal: str
    exporter: str  # `GRPC` or `HTTP`
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    timeout: float
    compression: str
    insecure: bool | None
    certificate: str | None
    client_key: str | None
    client_certificate: str | None
    provider: str | None
    retry_codes: tuple[str, ...]

    def credentials(self) -> Any:
        """The provider's, if one is named."""
        return self.provider and entry_points(group=_PROVIDERS)[self.provider].load()()


def read_target(signal: Signal, exporter: str, base_url: str | None = None) -> Target | None:
    """None where every endpoint is bad: the default address is not where the data was to go."""
    if not (url := _url(signal, exporter, base_url)):
        return None

    def first(option: str, check: Callable[[Setting[Any], str], T | None]) -> T | None:
        both = (signal.own[option], settings.OTLP[option])
        return next(filter(None, (check(s, exporter) for s in both if s.get())), None)

    return Target(
        signal.name,
        exporter,
        url,
        first("headers", _headers) or {},
        signal.timeout(),
        first("compression", _compression) or "none",
        signal.get("insecure"),
        first("certificate", _certificate),
        signal.get("client_key"),
        signal.get("client_certificate"),
        first(exporter, _provider),
        _retry_codes() if exporter == GRPC else (),
    )


def is_address(url: str, exporter: str) -> bool:
    """gRPC also takes `host:port`, and targets such as `unix:path`."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            return bool(parts.hostname) and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        return False
    return exporter == GRPC and " " not in url


def is_sendable(name: str, value: str, exporter: str) -> bool:
    return bool(
        re.fullmatch(_HEADER_NAMES[exporter], name.lower()) and re.fullmatch("[ -~]*", value)
    )


def _url(signal: Signal, exporter: str, base: str | None) -> str | None:
    def checked(setting: Setting[Any]) -> str | None:
        url: str | None = setting.get()
        if url and not is_address(url, exporter):
            warn_once(setting.variable, f"{setting.variable} is ignored: it is not {A_URL}.")
            return None
        return url

    if not base and (own := checked(signal.own["endpoint"])):
        return own
    if not base:
        is_named = signal.get("endpoint")
        base = checked(settings.OTLP["endpoint"]) if is_named else _DEFAULT_URLS[exporter]
    return f"{base.removesuffix('/')}/v1/{signal.name}" if base and exporter == HTTP else base


def _headers(setting: Setting[Any], exporter: str) -> dict[str, str]:
    malformed: list[object] = []
    sdk_logs.listen_to("opentelemetry.util.re")
    with sdk_logs.overheard(malformed.append):  # it would print the secret
        given = parse_env_headers(setting.get(), liberal=True)
    headers = {name: value for name, value in given.items() if is_sendable(name, value, exporter)}
    if malformed or len(headers) < len(given):
        valid = "name=value pairs in plain ASCII, with commas between them"
        warn_once(setting.variable, f"a part of {setting.variable} is ignored: expected {valid}.")
    return headers


def _compression(setting: Setting[Any], exporter: str) -> str | None:
    if exporter == GRPC and setting.get() == "deflate":
        setting.refuse("none or gzip over gRPC", "deflate")
        return None
    return str(setting.get())


def _certificate(setting: Setting[Any], exporter: str) -> str | None:
    if exporter == GRPC and os.path.isdir(setting.get()):
        setting.refuse("a file over gRPC", setting.get())
        return None
    return str(setting.get())


def _provider(setting: Setting[Any], _: str) -> str | None:
    if setting.get() not in entry_points(group=_PROVIDERS).names:
        setting.refuse("the name of an installed credential provider", setting.get())
        return None
    return str(setting.get())


def _retry_codes() -> tuple[str, ...]:
    named = settings.RETRY_CODES.get()
    if unknown := set(named).difference(_PASSING.split(), _LASTING.split()):
        settings.RETRY_CODES.refuse("gRPC's status codes, such as UNAVAILABLE", min(unknown))
    return named if named and not unknown else tuple(_PASSING.split())
