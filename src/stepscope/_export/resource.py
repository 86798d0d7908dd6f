"""The process, as OpenTelemetry describes it."""

import logging
import os
import socket
import uuid

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.version import __version__ as sdk_version

from stepscope._runtime.guard import warn_once
from stepscope._runtime.identity import Identity
from stepscope._runtime.interruptions import tolerate

SERVICE_NAME = "training"
_INSTANCE = "service.instance.id"


def describe_process(identity: Identity) -> Resource:
    logger = logging.getLogger("opentelemetry.sdk.resources")
    logger.addFilter(_one_warning)  # for every thread, since the detectors run in a pool
    try:
        found = _detect()
    finally:
        logger.removeFilter(_one_warning)
    ours = {
        **identity.attributes(),
        "host.name": found.attributes.get("host.name", socket.gethostname()),
        "process.pid": os.getpid(),
    }
    if instance := found.attributes.get(_INSTANCE):  # the same, if it records again in an exit hook
        ours[_INSTANCE] = identity.instances.setdefault(os.getpid(), str(instance))
    if str(found.attributes.get("service.name", "unknown_service")).startswith("unknown_service"):
        ours["service.name"] = SERVICE_NAME
    return found.merge(Resource(ours))


def _one_warning(record: logging.LogRecord) -> bool:
    is_detectors = "detector" in str(record.msg).lower()
    variable = (
        f"OTEL_{'EXPERIMENTAL_RESOURCE_DETECTORS' if is_detectors else 'RESOURCE_ATTRIBUTES'}"
    )
    if record.levelno >= logging.WARNING and os.environ.get(variable, "").strip():
        warn_once(variable, f"a part of {variable} is ignored: {record.getMessage()}")
    return False


def _detect() -> Resource:
    with tolerate(RuntimeError):  # it uses a thread pool, of which none starts once `main` is over
        return Resource.create()
    defaults = {
        _INSTANCE: str(uuid.uuid4()),
        "telemetry.sdk.language": "python",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.version": sdk_version,
    }
    return Resource(defaults).merge(OTELResourceDetector().detect())
