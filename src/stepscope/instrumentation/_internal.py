"""What only stepscope's own instrumentors use. Any release may change it."""

from stepscope import _names as names
from stepscope import runtime_metrics
from stepscope._diagnostics import locations, stacks
from stepscope._diagnostics.cpu_time import seconds_wanting_core
from stepscope._diagnostics.locations import Location
from stepscope._dry_run import protocol
from stepscope._dry_run.loop import DryLoop
from stepscope._dry_run.run import DryRun
from stepscope._export.record import SpanRecord
from stepscope._recording.anatomy import Anatomy, ModelTable, Series
from stepscope._recording.events import (
    COMMUNICATION,
    INFERENCE,
    MARKED,
    NO_BATCH,
    SCORING,
    SERIALIZING,
    UPDATE,
    Activity,
    Authority,
    Mark,
    Role,
)
from stepscope._recording.inference import Inference, declare_inference
from stepscope._recording.loaders import Assignment, Loader
from stepscope._recording.loop import Loop
from stepscope._recording.operators import Operator
from stepscope._recording.scopes import open_scope
from stepscope._recording.stages import StageMeter
from stepscope._runtime import clock, settings, threads
from stepscope._runtime.current import local, runtime
from stepscope._runtime.guard import warn_once
from stepscope._runtime.interruptions import is_interruption, tolerate
from stepscope._runtime.objects import Notes, fields, forgetful_ref
from stepscope._runtime.replacements import Function
from stepscope.instrumentation._lookups import has, is_older
from stepscope.instrumentation._loop import loader_for, record_compilation, record_unrolling
from stepscope.instrumentation._patches import listen, wrap_all
from stepscope.runtime_metrics._catalog import DEFINITIONS, FAMILIES
