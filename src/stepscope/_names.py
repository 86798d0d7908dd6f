"""Every metric, span and attribute name of stepscope's own, and their fixed values."""

from typing import Literal, NamedTuple

Kind = Literal["counter", "gauge", "flag", "text", "histogram"]

SCOPE_NAME = "stepscope"
STEP_SPAN = "train step"
BETWEEN_STEPS_SPAN = "between steps"  # stands for a step that had children, but never came
RUN_SPAN = "training run"  # has these children, and those named `STARTUP`, `ENDING` and as `PAUSES`
EPOCH_SPAN = "epoch"
STALL_SPAN = "stall"
RECOVERED_SPAN = "recovered stall"
INVOKE_SPAN = "invoke model"

# Attributes
RUN = "stepscope.run"
RANK = "stepscope.rank"
LOOP = "stepscope.loop"
STEP = "stepscope.step"
STEP_COUNT = "stepscope.step.count"
EPOCH = "stepscope.epoch"
ENDED_BY = "stepscope.state"
LEFT_OUT = "stepscope.left_out"
SLOW = "stepscope.slow"
PROBED = "stepscope.probed"
PHASE = "stepscope.phase"
SCOPE = "stepscope.scope"
LOADER = "stepscope.loader"
STAGE = "stepscope.stage"
PART = "stepscope.part"
SETTING = "stepscope.setting"
PROCESS = "stepscope.process"
OPERATOR = "stepscope.operator"
MODULE = "stepscope.module"
MODE = "stepscope.mode"
WORK = "stepscope.work"
NODE_INDEX = "stepscope.node.index"
RECOMPILED = "stepscope.recompiled"
FINDING = "stepscope.finding"
TOPIC = "stepscope.topic"
ITEM = "stepscope.item"
SOURCE = "stepscope.source"
CALLER = "stepscope.caller"
CALLEE = "stepscope.callee"
WAITING = "stepscope.waiting"
STACKS = "stepscope.stacks"
FUNCTION = "code.function.name"
FILE = "code.file.path"
LINE = "code.line.number"
CPU_MODE = "cpu.mode"
ERROR_TYPE = "error.type"
OVERFLOW = "otel.metric.overflow"
TEXT = "value"

# Phases
DATA = "data"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
COMPUTE = "compute"
COMPILE = "compile"
CHECKPOINT = "checkpoint"
EVALUATION = "evaluation"
OTHER = "other"
PHASES = (DATA, FORWARD, BACKWARD, OPTIMIZER, COMPUTE, COMPILE, CHECKPOINT, EVALUATION, OTHER)
PAUSES = (CHECKPOINT, EVALUATION)  # in the phases, but not in a step's duration

# Parts of a pass over a loader. Starting covers the first batch and the workers' shutdown.
STARTING = "starting"
BATCHES = "batches"

# Parts that code plays for a step, where only a stack sample can tell
INPUT = "input"  # it makes what the model is given
PREFETCHED = "prefetched"  # the same, in another thread or process
ENVIRONMENT = "environment"  # of an agent
ROLLOUT = "rollout"  # the rest of collecting experience
UPDATE = "update"  # of the weights, with no optimizer of the framework's
SAMPLER = "sampler"  # of a loader
DEVICE_WAIT = "device wait"  # for kernels or a copy that were queued between the phases
# The phases in which each means that, whatever the timers took the time for.
PHASES_OF_PART = {
    **dict.fromkeys((INPUT, PREFETCHED), (OTHER, EVALUATION)),
    **dict.fromkeys((ENVIRONMENT, ROLLOUT), (OTHER, EVALUATION, FORWARD, COMPUTE)),
    **dict.fromkeys((UPDATE, DEVICE_WAIT), (OTHER,)),
    SAMPLER: (DATA, EVALUATION),
}

MODEL_PHASES = (FORWARD, BACKWARD, OPTIMIZER, COMPUTE)

# Parts of a process's life that lie in no loop
STARTUP = "startup"
BETWEEN = "between"
ENDING = "ending"
FIRST_STEP = "first step"  # is in a loop, but only its functions are sampled like those parts

# Parts of a run's wall time over all its attempts, with `STARTUP`, the `PAUSES` and `OTHER`
PRODUCTIVE = "productive"
REDONE = "redone"
STALLED = "stalled"
DOWN = "down"

# Kinds of `WORK`. Any other is the name of a package that is no framework; none is arithmetic.
PYTHON_LOOP = "Python loop"  # the interpreter, in a loop of the user's within a step
LOOP_OPERATION = "operation in a loop"  # a native call from such a loop
COLLECTOR = "gc"  # where the job calls it
INTERPRETER = "interpreter"  # any other Python, such as a framework's own
LIBRARY = "library"  # a part of the input that the user chose, but did not write
INHERITED_LOCK = "inherited lock"  # which a forked worker waits for
SYNC = "synchronization"  # the host waits for a device's result
COPY = "copy"  # the host waits for a copy to a device, and for all that was queued before it
IN_LOOP = (PYTHON_LOOP, LOOP_OPERATION)
BLOCKING = (SYNC, COPY)
ARITHMETIC = ("", INTERPRETER, LOOP_OPERATION, *BLOCKING)  # what a sound model does too

# A value of `WAITING` beside "true": any operation blocks once a device's queue is full
PERHAPS = "perhaps"

# Values of `CLOCK`
DEVICE_CLOCK = "device"
HOST_CLOCK = "host"

# A `MODULE` is a path of parts such as `layers.* (Block)`; the outermost is only a class's name.
MODULE_SEPARATOR = "/"
NO_MODULE = "(outside modules)"
EARLIER_GRAPH = "(earlier steps)"
COMPILED_REGION = "(compiled)"

# The methods by which a stack shows a dataset or a transform
ITEM_METHODS = ("__getitem__", "__getitems__")
DATASET_METHODS = (*ITEM_METHODS, "__iter__", "__next__")
TRANSFORM_METHODS = ("__call__", "forward")

TF_DATA = "tf.data"  # the name of its loaders, with which its stages' names begin
MAIN_PROCESS = "main"
OF_THE_HOST = "host"  # a limit that no cgroup sets
RUNNING = "running"
FINISHED = "finished"
SIGTERM = "SIGTERM"
EXIT_STATUS = "exit status"  # and the number
SEVERITIES = ("none", "info", "warning", "critical")

# A process's first training loop carries no `LOOP`; the next carry "2", "3" and so on.
MAX_LOOPS = 32
LATER_LOOPS = "later"  # shared by all that come after those
INFERENCE = "inference"  # the batches of a process that has not trained; left out if it then does

MAX_SERIES = 1500  # a metric; the SDK silently merges what is past 2,000


class Definition(NamedTuple):
    """A metric as it was declared."""

    kind: Kind
    name: str
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()
    limit: int = MAX_SERIES
    quiet: bool = False  # writing it does not wake a dormant process


METRICS: list[Definition] = []


def _metric(
    kind: Kind,
    name: str,
    unit: str,
    description: str,
    *labels: str,
    bounds: tuple[float, ...] = (),
    limit: int = MAX_SERIES,
    quiet: bool = True,
) -> Definition:
    METRICS.append(Definition(kind, name, unit, description, labels, bounds, limit, quiet))
    return METRICS[-1]


_STEP_BOUNDS = tuple(float(f"{m}e{e}") for e in range(-4, 2) for m in (1, 1.5, 2, 3, 5, 7))
_QUEUE_BOUNDS = (0.0, 0.5, 0.999)  # empty, low, high, full
_CODE = (FUNCTION, FILE, LINE, CALLER, CALLEE)

# fmt: off
STEP_DURATION = _metric("histogram", "stepscope.step.duration", "s",
    "Duration of a step, without evaluation and checkpoints", bounds=(*_STEP_BOUNDS, 100.0))
STEPS = _metric("counter", "stepscope.steps", "{step}", "Steps done")
SAMPLES = _metric("counter", "stepscope.samples", "{sample}", "Samples trained on")
PHASE_TIME = _metric("counter", "stepscope.phase.time", "s", "Time in each phase", PHASE)
WARMUP_STEPS = _metric("counter", "stepscope.warmup.steps", "{step}",
    "Steps at the start of a process that count as warm-up")
WARMUP_TIME = _metric("counter", "stepscope.warmup.time", "s",
    "The part of each phase's time that fell in warm-up steps", PHASE)
SPIKE_TIME = _metric("gauge", "stepscope.spike.time", "s",
    "How much longer than any other step the worst one after the warm-up spent in a phase", PHASE)
SPIKE_STEP = _metric("gauge", "stepscope.spike.step", "{step}", "The number of that step", PHASE)
OVERLAP_TIME = _metric("counter", "stepscope.overlap.time", "s",
    "Time that a loop has counted although another loop of the process has counted it too")
CHECKPOINTS = _metric("counter", "stepscope.checkpoints", "{checkpoint}",
    "Steps that saved a checkpoint")
EVALUATIONS = _metric("counter", "stepscope.evaluations", "{evaluation}",
    "Steps that were followed by an evaluation")
GC_TIME = _metric("counter", "stepscope.gc.time", "s",
    "The part of each phase's time, after the warm-up, spent collecting garbage", PHASE)
GC_LONGEST = _metric("gauge", "stepscope.gc.longest", "s",
    "The most of that time that fell in one step")
PROBE_TIME = _metric("counter", "stepscope.probe.time", "s",
    "The part of `other` in which stepscope added up its probed steps")
OUTSIDE_TIME = _metric("counter", "stepscope.outside.time", "s",
    "Wall time of a training process outside its loops: `startup`, `between` and `ending`", PART)
OUTSIDE_FUNCTION_TIME = _metric("counter", "stepscope.outside.function.time", "s",
    "Estimated time in the heaviest functions and imports of those parts", PART, *_CODE, limit=48)
COMMUNICATION_TIME = _metric("counter", "stepscope.communication.time", "s",
    "The part of each phase's time, after the warm-up, spent waiting for collectives", PHASE)
FUNCTION_TIME = _metric("counter", "stepscope.function.time", "s",
    "Estimated time in the heaviest functions of each phase",
    PHASE, *_CODE, WORK, LOADER, PART, PROCESS, limit=128)
SCOPE_TIME = _metric("counter", "stepscope.scope.time", "s",
    "Time in each scope, traced or not", SCOPE, quiet=False)
SCOPE_CALLS = _metric("counter", "stepscope.scope.calls", "{call}", "Scopes that ended", SCOPE)

MODEL_SIZE = _metric("gauge", "stepscope.model.size", "",
    "Figures of the model and its graph, such as `parameters`, `threads` and `nodes`", ITEM)
MODEL_INFO = _metric("text", "stepscope.model.info", "",
    "The model's `device` and `precision`, and the functions that make its graph large", ITEM)
MODE_ON = _metric("gauge", "stepscope.mode.on", "",
    "1 while a slow mode, such as `anomaly_detection`, is on", MODE)
MODULE_COST = _metric("gauge", "stepscope.module.cost", "s",
    "A module's time with its children in one step; the median of the last probed steps",
    MODULE, PHASE, limit=128)
MODULE_CALLS = _metric("gauge", "stepscope.module.calls", "{call}",
    "Its calls in one step, where there is more than one", MODULE, limit=64)
MODULE_OPERATOR_COST = _metric("gauge", "stepscope.module.operator.cost", "s",
    "The same time for the dearest backward operators", MODULE, OPERATOR, limit=16)
MODULE_LOOP_COST = _metric("gauge", "stepscope.module.loop.cost", "s",
    "The same time for a Python loop that builds much of the graph",
    MODULE, FUNCTION, FILE, LINE, PHASE, limit=16)
MODULE_LOOP_SIZE = _metric("gauge", "stepscope.module.loop.size", "{node}",
    "That loop's `nodes` in one step, and the `depth` of the longest chain among them",
    MODULE, FUNCTION, FILE, LINE, ITEM, limit=16)
MODULE_PARAMETERS = _metric("gauge", "stepscope.module.parameters", "{parameter}",
    "Trainable parameters of the modules that have the most", MODULE, limit=16)

LOADER_SETTING = _metric("gauge", "stepscope.loader.setting", "",
    "A loader's settings, such as `num_workers`", LOADER, SETTING)
LOADER_INFO = _metric("text", "stepscope.loader.info", "",
    "The library whose settings make a loader, such as `transformers`", LOADER)
LOADER_PASSES = _metric("counter", "stepscope.loader.passes", "{pass}",
    "Passes that started a loader's workers", LOADER)
LOADER_WAIT = _metric("counter", "stepscope.loader.wait.time", "s",
    "Time that the training loop waited for a loader", LOADER, PHASE, PART)
LOADER_WORK = _metric("counter", "stepscope.loader.work.time", "s",
    "Time spent making batches, summed over a loader's workers", LOADER, PART)
LOADER_CPU = _metric("counter", "stepscope.loader.cpu.time", "s",
    "The part of that time spent on a core or waiting for one", LOADER, PART)
LOADER_BATCHES = _metric("counter", "stepscope.loader.batches", "{batch}",
    "Batches made in that time", LOADER, PART)
LOADER_QUEUE = _metric("histogram", "stepscope.loader.queue.utilization", "1",
    "Queue depth over capacity, before each wait for a batch", LOADER, bounds=_QUEUE_BOUNDS)
STAGE_TIME = _metric("counter", "stepscope.stage.time", "s",
    "A pipeline stage's own time, summed over its threads, without its inputs' time",
    STAGE, FUNCTION, FILE, LINE, limit=64)
STAGE_CPU = _metric("counter", "stepscope.stage.cpu.time", "s",
    "The part of that time spent on a core, where it is known", STAGE, limit=64)
STAGE_ELEMENTS = _metric("counter", "stepscope.stage.elements", "{element}",
    "Elements that a pipeline stage made", STAGE, limit=64)
STAGE_SETTING = _metric("gauge", "stepscope.stage.setting", "",
    "A stage's `parallelism`, or its `buffer` if it prefetches", STAGE, SETTING, limit=128)
STAGE_QUEUE = _metric("histogram", "stepscope.stage.queue.utilization", "1",
    "A prefetch stage's depth over capacity, before each wait", STAGE,
    bounds=_QUEUE_BOUNDS, limit=16)

# The statistics of a `Pipeline` that has an aggregator
TAG = "stepscope.tag"
KEPT = "stepscope.kept"
_WAIT_BOUNDS = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)
_COUNT_BOUNDS = tuple(4.0**power for power in range(8))
PIPELINE_LATENCY = _metric("histogram", "stepscope.pipeline.latency", "s",
    "Time to get one element from all the stages up to this one", STAGE, TAG,
    bounds=_WAIT_BOUNDS, limit=128, quiet=False)
PIPELINE_ELEMENT_SIZE = _metric("histogram", "stepscope.pipeline.element.size", "By",
    "Size of one element", STAGE, TAG,
    bounds=tuple(8.0**power for power in range(1, 11)), limit=128, quiet=False)
PIPELINE_BUFFER_UTILIZATION = _metric("histogram", "stepscope.pipeline.buffer.utilization", "1",
    "A prefetch buffer's size over its capacity, as an element is taken", STAGE,
    bounds=(0.25, 0.5, 0.75, 1.0), limit=64, quiet=False)
PIPELINE_BUFFER_SIZE = _metric("gauge", "stepscope.pipeline.buffer.size", "{element}",
    "Elements in that buffer", STAGE, limit=64, quiet=False)
PIPELINE_BUFFER_CAPACITY = _metric("gauge", "stepscope.pipeline.buffer.capacity", "{element}",
    "The present limit of that buffer", STAGE, limit=64, quiet=False)
PIPELINE_FILTERED = _metric("counter", "stepscope.pipeline.filter.elements", "{element}",
    "Elements that a filter kept or dropped", STAGE, KEPT, limit=128, quiet=False)
PIPELINE_THREAD_UTILIZATION = _metric("gauge", "stepscope.pipeline.thread.utilization", "1",
    "A parallel stage's calls in flight over the calls allowed", STAGE, limit=64, quiet=False)
PIPELINE_CALL_DURATION = _metric("histogram", "stepscope.pipeline.call.duration", "s",
    "Duration of one call of a parallel stage's function", STAGE, FUNCTION,
    bounds=_WAIT_BOUNDS, limit=64, quiet=False)
PIPELINE_FEATURES = _metric("histogram", "stepscope.pipeline.example.features", "{feature}",
    "Features in one example, requested or not", STAGE,
    bounds=_COUNT_BOUNDS, limit=64, quiet=False)
PIPELINE_VALUES = _metric("histogram", "stepscope.pipeline.example.values", "{value}",
    "Values of the requested features in one example", STAGE,
    bounds=_COUNT_BOUNDS, limit=64, quiet=False)

SHORT_CALLS = _metric("counter", "stepscope.short.calls", "{call}",
    "Calls of Keras's `fit`, `evaluate` or `predict` that did no more than two batches",
    FUNCTION, FILE, LINE, CALLEE, limit=16)
SHORT_CALL_TIME = _metric("counter", "stepscope.short.call.time", "s",
    "Time in those calls, outside their batches", FUNCTION, FILE, LINE, CALLEE, limit=16)

COMPILATIONS = _metric("counter", "stepscope.compilations", "{compilation}",
    "Compilations of a function", FUNCTION, FILE, LINE, RECOMPILED, limit=16)
COMPILE_TIME = _metric("counter", "stepscope.compile.time", "s",
    "Time in those compilations", FUNCTION, FILE, LINE, RECOMPILED, limit=16)
COMPILE_REASON = _metric("text", "stepscope.compile.reason", "",
    "Why a function was last compiled again", FUNCTION, limit=8)
OPERATOR_TIME = _metric("counter", "stepscope.operator.time", "s",
    "An operator's own time in the profiled steps", OPERATOR, limit=40)
OPERATOR_CALLS = _metric("counter", "stepscope.operator.calls", "{call}",
    "An operator's calls in the profiled steps", OPERATOR, limit=40)

PROCESS_CPU = _metric("counter", "process.cpu.time", "s",
    "CPU time of the training process while its loop runs")
PROCESS_MEMORY = _metric("gauge", "process.memory.usage", "By",
    "Resident memory of the training process, and private memory of each loader worker",
    PROCESS, limit=33)
MEMORY_AVAILABLE = _metric("gauge", "stepscope.memory.available", "By",
    "Memory left on the host or under a cgroup's limit, to two figures")
CPU_LIMIT = _metric("gauge", "stepscope.cpu.limit", "{cpu}", "Cores that the process may use")
LIMIT_INFO = _metric("text", "stepscope.limit.info", "",
    "Tells what ranks share: the `affinity` mask, the cgroups with CPU `quotas`, and the one "
    "that limits `memory`", ITEM, limit=3)
CPU_WAIT = _metric("counter", "stepscope.cpu.wait.time", "s",
    "Time that the training thread was ready to run but had no core (Linux)")
HOST_CPU = _metric("counter", "stepscope.host.cpu.time", "s",
    "Busy and idle time of the cores that the process may run on, while its loop runs", CPU_MODE)
DEVICE_MEMORY = _metric("gauge", "hw.gpu.memory.usage", "By", "GPU memory held by the process")
DEVICE_MEMORY_PEAK = _metric("gauge", "stepscope.device.memory.peak", "By",
    "The most GPU memory that the process has held")
DEVICE_MEMORY_LIMIT = _metric("gauge", "hw.gpu.memory.limit", "By", "Memory of the GPU")
DEVICE_UTILIZATION = _metric("gauge", "hw.gpu.utilization", "1",
    "Share of the time in which the GPU ran a kernel, of any process")
CLOCK = _metric("text", "stepscope.device.clock", "",
    "What times a model on an accelerator: `device`, or `host` if the device's time is unknown")
STARVED_TIME = _metric("counter", "stepscope.device.starved.time", "s",
    "Time in the model's phases in which the device kept up with the host, after the warm-up",
    PHASE)
OUT_OF_MEMORY_STEP = _metric("gauge", "stepscope.oom.step", "{step}",
    "The step in which the device last ran out of memory")

STALL_AGE = _metric("gauge", "stepscope.stall.age", "s",
    "How long the present stall has lasted; 0 when there is none")
STALL_STEP = _metric("gauge", "stepscope.stall.step", "{step}",
    "The step that the host had come to in the latest stall")
STALL_TIME = _metric("counter", "stepscope.stall.time", "s",
    "Time in stalls, by where the process stood", PHASE, *_CODE, WAITING, WORK, limit=8)
FINDING_SEVERITY = _metric("gauge", "stepscope.finding.severity", "",
    "The process's current findings: 0 none, 1 info, 2 warning, 3 critical", FINDING)
LOST_TIME = _metric("gauge", "stepscope.lost.time", "s",
    "The least time that the process has lost to what its warnings name")
GOODPUT = _metric("gauge", "stepscope.goodput", "1",
    "Share of the process's life in steps, without stalls, compiling, evaluation and checkpoints")
START_TIME = _metric("gauge", "stepscope.start.time", "s", "Unix time at which the process began")
RESUMED_STEP = _metric("gauge", "stepscope.resumed.step", "{step}",
    "The trainer's own count of steps before the process's first; -1 if it does not count steps")
CHECKPOINT_STEP = _metric("gauge", "stepscope.checkpoint.step", "{step}",
    "Steps that the process had done when it last saved a checkpoint")
STATE = _metric("text", "stepscope.state", "",
    "`running`, `finished`, or the signal, exception type or exit status that ended the process")
WORLD_SIZE = _metric("gauge", "stepscope.world.size", "{rank}",
    "The ranks of the job, if it has several; 1 for a task that trains alone beside others")
HOST = _metric("text", "stepscope.host", "", "The host's name")
NOTE = _metric("text", "stepscope.note", "",
    "Something that an instrumentor could not measure", TOPIC, limit=8, quiet=False)
DROPPED = _metric("counter", "stepscope.dropped", "{item}",
    "Spans, samples, label values and profiler events that were left out", ITEM, SOURCE, limit=32)
# fmt: on

# These carry `LOOP` too, and their limits hold for each loop. The rest belong to the process.
PER_LOOP = frozenset(
    (STEP_DURATION, STEPS, SAMPLES, PHASE_TIME, WARMUP_STEPS, WARMUP_TIME, SPIKE_TIME, SPIKE_STEP)
).union(
    (CHECKPOINTS, COMMUNICATION_TIME, FUNCTION_TIME, LOADER_SETTING, LOADER_PASSES, LOADER_WAIT),
    (LOADER_WORK, LOADER_CPU, LOADER_BATCHES, LOADER_QUEUE, STAGE_TIME, STAGE_CPU, STAGE_ELEMENTS),
    (STAGE_SETTING, STAGE_QUEUE, COMPILATIONS, COMPILE_TIME, COMPILE_REASON, PROCESS_CPU, CPU_WAIT),
    (HOST_CPU, OUT_OF_MEMORY_STEP, STALL_AGE, STALL_TIME, EVALUATIONS, GC_TIME, GC_LONGEST),
    (STALL_STEP, MODEL_SIZE, MODEL_INFO, MODE_ON, MODULE_COST, MODULE_CALLS, MODULE_OPERATOR_COST),
    (MODULE_LOOP_COST, MODULE_LOOP_SIZE, MODULE_PARAMETERS, PROBE_TIME, LOADER_INFO, STARVED_TIME),
)
