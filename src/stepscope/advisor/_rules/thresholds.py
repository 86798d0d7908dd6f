"""Every number that decides a finding. Shares are of the loop's time after its warm-up."""

MIN_STEPS = 10

WARNING_SHARE = 0.12
CRITICAL_SHARE = 0.40
# Whatever the loss, advice must gain this much for each.
WARNING_SPEEDUP = 1.1
CRITICAL_SPEEDUP = 1.4

# Any loop spends about this much on itself, so a tiny step is not blamed for it.
MIN_SECONDS_PER_STEP = 0.001
LOADER_SECONDS_PER_SAMPLE = 20e-6
MAX_EXCUSED_SECONDS_PER_STEP = 0.01

CULPRIT_SHARE = 0.25  # of its phase's samples
MIN_SAMPLED_SECONDS = 0.05

WAITING_BELOW = 0.5  # work that is on a core for less of its time than this is waiting
WORKERS_IDLE_BELOW = 0.5
STAGE_BUSY_SHARE = 0.85  # where the wait for a pipeline cannot be seen
MAX_WORKERS = 16
HEADROOM = 1.25  # workers beyond those that would just keep up
GOOD_ENOUGH = 0.6  # of the best saving, for changing a setting to be preferred to changing code
SAMPLER_SHARE = 0.5  # of a wait
ENVIRONMENT_SHARE = 0.3  # any agent spends much of its time collecting experience
LARGE_BATCH = 128
BARE_SECONDS_PER_SAMPLE = 40e-6  # no more than handing over one row takes
TABLE_SECONDS_PER_SAMPLE = 0.001  # the same from a library's table
WORKER_SECONDS_PER_BATCH = 0.002  # what receiving a batch of two tensors costs the loop: 1 to 3 ms

CHANGE_FACTOR = 2.0
MIN_STEPS_PER_REGIME = 10
SETTLED_SHARE = 0.3  # of the steps, before a loss that has ended counts as over

MIN_RECOMPILATIONS = 3  # the first few settle dynamic shapes and evaluation mode

CPU_WAIT_SHARE = 0.25
OWN_CPU_WAIT_SHARE = 0.35  # a job's own workers are meant to fill the cores

STRAGGLER_SHARE = 0.15
STRAGGLER_SECONDS_PER_STEP = 0.002
COMMUNICATION_SHARE = 0.25
COMMUNICATION_SECONDS_PER_STEP = 0.005
COLLECTIVE_MODULES = (
    "torch.distributed.distributed_c10d.",
    "torch.distributed._functional_collectives.",
    "jax.experimental.multihost_utils.",
)

MEMORY_WARMUP_SHARE = 0.25  # of the steps
MIN_MEMORY_READINGS = 4
MIN_MEMORY_GROWTH = 32 << 20
# A heap that holds no more than before still spreads by about this much of the process.
ALLOCATOR_SLACK_SHARE = 0.1
MAX_ALLOCATOR_SLACK = 256 << 20
STEADY_GROWTH = 0.4  # each third must grow by this much of the mean third
MEMORY_CRITICAL_SECONDS = 3600.0
MEMORY_WARNING_SECONDS = 7 * 86_400.0

NOTABLE_SHARE = 0.15  # of the whole run, for a warm-up or a spike to be mentioned
NOTABLE_SECONDS = 0.5

# Inside the step, figures come from samples and probes, so a finding takes more.
MIN_MODEL_SECONDS_PER_STEP = 0.002
PYTHON_SHARE = 0.2
INTERPRETER_SHARE = 0.4  # of an eager step
LOOP_INTERPRETER_SHARE = 0.4  # operations of 10 µs leave it over 0.6, and of 0.1 ms about 0.3
OPTIMIZER_SECONDS_PER_TENSOR = 150e-6

LOOP_SHARE = 0.3
LOOP_NODES = 64
SMALL_OPERATION_SECONDS = 100e-6
# Nodes for each link of the longest chain, from which a loop is no recurrence.
LOOP_WIDTH = 40
SHALLOW_LOOP_WIDTH = 12
SHALLOW_DEPTH = 24

BACKWARD_FACTOR = 6.0  # activation checkpointing gives 3
BACKWARD_SHARE = 0.3
SLICING_SHARE = 0.45  # whatever the forward pass takes

PADDING_SHARE = 0.5  # of the steps, without evaluation and checkpoints
PADDED_WIDTH = 128

DENSE_UPDATE_SHARE = 0.5
OPTIMIZER_NOTABLE_SHARE = 0.5
OPTIMIZER_SHARE = 0.8
ONE_PART_OPTIMIZER_SHARE = 0.65  # where one module has half of the parameters
SLOW_OPTIMIZER_SECONDS = 0.02  # a step; a small model under Adam stays below it

THREADS_PER_CORE = 2.0
THREADS_WAIT_SHARE = 0.1

SLOWDOWN_RISE = 0.5
SLOWDOWN_REST_SHARE = 0.2  # of a step, for the other phases to show the host's speed
SLOWDOWN_STEADINESS = 0.1  # of the rise, in all but one of its four parts
SLOWDOWN_TREND = 2.5  # standard deviations of chance; it takes six windows or more

MIN_SHORT_CALLS = 20
SHORT_CALLS_SHARE = 0.3
SMALL_BATCH = 4
MANY_STEPS = 500
SMALL_STEP_SECONDS = (0.001, 0.01)
SMALL_BATCH_INTERPRETER_SHARE = 0.2

EVALUATION_SHARE = 0.35

LAUNCH_BOUND_SHARE = 0.5
STARVED_BACKWARD_SHARE = 0.7
LAUNCH_SECONDS_PER_NODE = 400e-6  # of a backward pass; a slower one does more than launch kernels
LOW_UTILIZATION = 0.5
DEVICE_BOUND_SHARE = 0.5
MEMORY_SLIVER = 0.1

UNROLLED_PRODUCTS = 32
UNROLLED_GRADIENTS = 8
UNROLLED_SHARE = 0.3

SLOW_START_SECONDS = 2.0
SLOW_START_FACTOR = 1.0  # times the training
# Calls of these before the first step build the model or the cluster, which no job can skip.
SET_UP_MODULES = (
    *(f"torch.{part}" for part in ("nn", "optim", "hub", "cuda", "distributed", "jit", "_dynamo")),
    *("torchvision.models", "timm.", "transformers.model", "huggingface_hub.", "peft."),
    *("torch.serialization", "safetensors", "lightning.fabric", "lightning_fabric"),
    *("lightning.pytorch.strategies", "pytorch_lightning.strategies"),
    *("sentence_transformers.", "deepspeed", "keras.", "jax.", "flax."),
)

# Time in these is the model's own arithmetic, even where it lies between the phases.
MODEL_MODULES = (
    "torch.nn.",
    "torch.optim.",
    "torch.amp.",
    "torch.autograd.",
    "torch._tensor.",
    "torch.functional.",
    "tensorflow.python.ops.",
    "keras.src.losses.",
    "keras.src.ops.",
)

# A trainer's progress bar, logger and bookkeeping are not blamed for less than this each.
TRAINER_SECONDS_PER_STEP = 0.005
TRAINER_MODULES = (
    "lightning.",
    "lightning_fabric.",
    "lightning_utilities.",
    "pytorch_lightning.",
    "transformers.trainer",
    "transformers.integrations.",
    "accelerate.",
)
EVALUATORS = (*TRAINER_MODULES, "keras.", "tensorflow.")
