STEPS = FETCHES = 12
RESTS_ON = {"fetches": "_BaseDataLoaderIter __next__"}
PATCHED = [
    "torch:nn.Module.__call__",
    "torch:nn.Module.zero_grad",
    "torch:autograd._engine_run_backward",
    "torch:serialization._save",
    "torch:serialization._legacy_save",
    "torch:optim.Optimizer.__init__",
    "torch:optim.Optimizer.zero_grad",
    "torch:amp.GradScaler.step",
    "torch:distributed.init_process_group",
    "torch:utils.data.DataLoader.__iter__",
    "torch:utils.data.dataloader._BaseDataLoaderIter.__next__",
    "torch._dynamo:eval_frame.OptimizeContext.__init__",
    "torch._dynamo:callback.CompilationCallbackHandler.run_start_callbacks",
]


def train():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for inputs in torch.utils.data.DataLoader(torch.randn(STEPS * 4, 3), 4, shuffle=True):
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def with_a_worker():
    import torch

    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for inputs in torch.utils.data.DataLoader(torch.ones(4, 3), num_workers=1):
        model(inputs).sum().backward()
        optimizer.step()


def by_hand():
    import torch

    model = torch.nn.Linear(3, 1)
    for inputs in torch.utils.data.DataLoader(torch.ones(4, 3)):
        model(inputs).sum().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= weight.grad


def compiled():
    import torch

    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    loss_of = torch.compile(lambda outputs: outputs.sum(), backend="eager")
    for inputs in torch.utils.data.DataLoader(torch.ones(4, 3)):
        loss_of(model(inputs)).backward()
        optimizer.step()


DETOURS = (with_a_worker, by_hand, compiled)
