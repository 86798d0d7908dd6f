"""The hooks on collectives change nothing of the job's."""

import pytest
import torch
import torch.distributed as dist

from stepscope.instrumentation import Patches
from stepscope_instrumentation.torch import _collectives
from support import jobs

COMPILED = """
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    mesh = dist.init_device_mesh("cpu", (2,))

    def show(graph, inputs):
        print([str(node.target).partition(" at 0x")[0] for node in graph.graph.nodes])
        return graph

    @torch.compile(backend=show)
    def reduced(loss, pending):
        dist.all_reduce(loss)
        dist.barrier()
        return functional.all_reduce(loss, "sum", mesh) + pending.wait()

    split, sharded = (nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)) for _ in range(2))
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    model = nn.Sequential(parallel.parallelize_module(split, mesh, plan), sharded)
    fully_shard(sharded, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.0, foreach=False)
    model = torch.compile(model, backend=show)
    for _ in range(4):
        loss = model(torch.ones(2, 8)).sum()
        loss.backward()
        optimizer.step()
        reduced(loss.detach(), functional.all_reduce(torch.ones(1), "sum", mesh))
    print(dict(torch._dynamo.utils.counters["stats"]))
"""


def test_a_python_process_group_that_overrides_nothing_still_works(stepscope_capture):
    class Group(dist.ProcessGroup):
        pass

    patches, group = Patches(), Group(0, 2)
    fake = torch._C._distributed_c10d.FakeProcessGroup
    backend = getattr(fake, "_create_internal", fake)(0, 2)  # older versions call the class
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
    before = vars(dist.ProcessGroup)["allreduce"]
    _collectives.install(torch, patches)
    try:
        assert group.allreduce([torch.ones(1)]).wait()
    finally:
        patches.undo()
    assert vars(dist.ProcessGroup)["allreduce"] is before


@pytest.mark.long
def test_torch_compile_makes_the_same_graphs_among_ranks(tmp_path):
    script = jobs.write_script(tmp_path, COMPILED)
    plain, seen = (
        jobs.run([*command, script], tmp_path, STEPSCOPE_DIR=".stepscope").stdout
        for command in (jobs.PLAIN, jobs.OTEL_INSTRUMENT)
    )
    assert "wait_tensor" in plain
    assert seen == plain
    assert jobs.stored_run(tmp_path).typical.communication
