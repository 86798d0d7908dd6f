"""The PromQL HTTP API. Times are whole milliseconds, as in the stores."""

import base64
import http.client
import json
import math
import re
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from stepscope._errors import InputError
from stepscope._readers.prometheus._spelling import NAME

TIMEOUT_SECONDS = 60.0

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*([ -~\t]*)", re.ASCII)
_MAX_QUOTED = 200
_PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)  # seconds, before each new try
_LONGEST_PAUSE = 30.0
_TOO_LONG = re.compile(r"range|length|too long", re.IGNORECASE)
_NO_TENANT = re.compile(r"org.?id|tenant", re.IGNORECASE)
# VictoriaMetrics would move our times to suit its cache, and hide the last 30 s. Others ignore it.
_EXACT = (("nocache", "1"), ("latency_offset", "1ms"))


class Series(NamedTuple):
    labels: dict[str, str]
    samples: list[tuple[int, float]]


class RefusedQueryError(InputError):
    """The store was reached, but does not take this query."""


class TooLongError(InputError):
    """It does not take a query over so much time."""


class _BusyError(InputError):
    pause = 0.0  # the seconds that the store asks for


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the credentials to wherever it points."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Client:
    def __init__(self, url: str, headers: Sequence[str]) -> None:
        self.warnings: dict[str, None] = {}
        self.native_histograms: set[str] = set()  # their names; they are left out
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        # An @ past the host is the end of a password with a bare /, ? or # in it.
        if not usable or "@" in parts.path + parts.query + parts.fragment:
            raise InputError(
                "--prometheus takes an address like http://localhost:9090 or "
                "https://USER:PASSWORD@HOST/PATH, with the password percent-encoded"
            )
        path = re.sub(r"(/api/v1(/query)?)?/*$", "", parts.path, count=1)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"  # safe to show
        self._parameters = parse_qsl(parts.query)
        self._headers = {}
        password = unquote(parts.password or "")
        if parts.username or password:
            login = f"{unquote(parts.username or '')}:{password}".encode(errors="surrogateescape")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._headers.update(map(_header, headers))
        values = [*self._headers.values(), *dict(self._parameters).values()]
        self._secrets = [password, *(value.rpartition(" ")[2] for value in values)]

    def at(self, query: str, when: int) -> list[Series]:
        asked = [*self._parameters, ("query", query), ("time", f"{when / 1000:.3f}"), *_EXACT]
        body = self._get_patiently(f"{self.address}/api/v1/query?{urlencode(asked)}")
        try:
            reply = json.loads(body)
            if reply["status"] != "success":
                raise InputError(f"{self.address} reports an error: {self._quote(body)}")
            rows = reply["data"]["result"]
            found = [_series(row) for row in rows if not _is_native_histogram(row)]
            native = [row["metric"].get(NAME, "") for row in rows if _is_native_histogram(row)]
            warnings = [*(reply.get("warnings") or ())]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{self.address} does not answer like a PromQL store: {self._quote(body)}"
            ) from None
        if reply.get("isPartial"):
            warnings.append("a part of it did not answer")
        self.warnings.update(dict.fromkeys(self._redact(str(warning)) for warning in warnings))
        self.native_histograms.update(map(str, native))
        return [series for series in found if series.samples]

    def _get_patiently(self, url: str) -> bytes:
        for pause in _PAUSES:
            try:
                return self._get(url)
            except _BusyError as error:
                if error.pause > _LONGEST_PAUSE:
                    raise
                time.sleep(max(pause, error.pause))
        return self._get(url)

    def _get(self, url: str) -> bytes:
        opener = urllib.request.build_opener(_NoRedirects)
        try:
            try:
                request = urllib.request.Request(url, headers=self._headers)
                with opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                    return bytes(reply.read())
            except urllib.error.HTTPError as error:
                with error:
                    raise self._refusal(error) from None
        except (http.client.InvalidURL, UnicodeError):  # their texts hold the whole URL
            raise InputError(f"{self.address!r} has a character that a URL cannot have") from None
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, TimeoutError):
                message = f"{self.address} did not answer within {TIMEOUT_SECONDS:g} s"
            else:
                message = f"cannot reach {self.address}: {self._redact(str(cause))}"
            raise InputError(message) from None

    def _refusal(self, reply: urllib.error.HTTPError) -> InputError:
        status, body = reply.code, reply.read(65_536)
        reason = self._quote(body)

        def saying(problem: str, hint: str) -> str:
            return f"{self.address} {problem} (HTTP {status}): {hint}"

        if status in (401, 403):
            problem = "refuses the credentials" if self._headers else "wants credentials"
            hint = "give them with --header 'Authorization: Bearer TOKEN', or in the URL"
            if _NO_TENANT.search(reason):
                problem = "wants a valid tenant"
                hint = "name it with --header, such as 'X-Scope-OrgID: TENANT'"
            return InputError(saying(problem, f"{reason}; {hint}" if body.strip() else hint))
        if status == 404:
            hint = "give the address that comes before /api/v1/query"
            return InputError(saying("has no PromQL API", hint))
        if 300 <= status < 400:
            hint = "give the final address, or the login it wants"
            return InputError(saying("redirects elsewhere", hint))
        if status == 429:
            busy = _BusyError(saying("is too busy", reason))
            pause = reply.headers.get("Retry-After", "")
            busy.pause = float(pause) if pause.isdecimal() else 0.0
            return busy
        message = saying("failed to answer a query", reason)
        if status in (400, 422):
            return (TooLongError if _TOO_LONG.search(reason) else RefusedQueryError)(message)
        return InputError(message)

    def _quote(self, body: bytes) -> str:
        try:
            text = str(json.loads(body)["error"])
        except (ValueError, LookupError, TypeError):
            text = body.decode(errors="replace")
        return self._redact(text) or "(an empty reply)"

    def _redact(self, text: str) -> str:
        """Servers and proxies sometimes repeat the request."""
        for secret in filter(None, self._secrets):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", text)
        return " ".join(text.split())[:_MAX_QUOTED]


def _header(text: str) -> tuple[str, str]:
    if not (match := _HEADER.fullmatch(text.strip())):
        raise InputError("--header takes 'NAME: VALUE', on one line and in ASCII")
    return match[1].capitalize(), match[2]


def _is_native_histogram(row: Any) -> bool:
    """VictoriaMetrics gives one as buckets with a `vmrange`."""
    return "histogram" in row or "histograms" in row or "vmrange" in row["metric"]


def _series(row: Any) -> Series:
    pairs = [row["value"]] if "value" in row else row.get("values", ())
    samples = [(round(float(when) * 1000), float(value)) for when, value in pairs]
    labels = {str(key): str(value) for key, value in row["metric"].items()}
    return Series(labels, [sample for sample in samples if math.isfinite(sample[1])])
