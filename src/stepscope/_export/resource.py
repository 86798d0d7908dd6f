"""The process, as OpenTelemetry describes it."""

import os
import uuid

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.version import __version__ as sdk_version

from stepscope._runtime.identity import Identity, host
from stepscope._runtime.interruptions import tolerate

SERVICE_NAME = "training"


def describe_process(identity: Identity) -> Resource:
    found = _detect()
    ours = {
        **identity.attributes(),
        "host.name": found.attributes.get("host.name", host()),
        "process.pid": os.getpid(),
    }
    if str(found.attributes.get("service.name", "unknown_service")).startswith("unknown_service"):
        ours["service.name"] = SERVICE_NAME
    return found.merge(Resource(ours))


def _detect() -> Resource:
    with tolerate(RuntimeError):  # it uses a thread pool, of which none starts once `main` is over
        return Resource.create()
    defaults = {
        "service.instance.id": str(uuid.uuid4()),
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.version": sdk_version,
    }
    return Resource(defaults).merge(OTELResourceDetector().detect())
