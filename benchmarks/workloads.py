"""Training loops to measure overhead on. Each calls `tick` once a step, on one thread."""

import contextlib
import itertools
import os

STEPS = 10**6  # more than a benchmark lasts
WIDTH = 512  # with the batches below, a step takes about 10 ms


def _torch_parts(steps, layers, width, batch):
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*[torch.nn.Linear(width, width) for _ in range(layers)])
    ready = [torch.randn(batch, width)] * steps
    return model, torch.utils.data.DataLoader(ready, batch_size=None)


def _torch_loop(steps, tick, layers, width, batch, around_step=contextlib.nullcontext):
    import torch

    model, loader = _torch_parts(steps, layers, width, batch)
    optimizer, criterion = torch.optim.SGD(model.parameters(), 1e-4), torch.nn.MSELoss()
    for inputs in loader:
        with around_step(model):
            optimizer.zero_grad()
            criterion(model(inputs), inputs).backward()
            optimizer.step()
        tick()


def tiny(steps, tick, **options):
    _torch_loop(steps, tick, layers=2, width=16, batch=8, **options)


def tiny_under_traceml(steps, tick):
    import traceml_ai

    traceml_ai.init()
    tiny(steps, tick, around_step=traceml_ai.trace_step)


def many_modules(steps, tick):
    _torch_loop(steps, tick, layers=500, width=8, batch=8)


def pytorch(steps, tick):
    _torch_loop(steps, tick, layers=4, width=WIDTH, batch=128)


def lightning(steps, tick):
    import lightning
    import torch

    model, loader = _torch_parts(steps, layers=4, width=WIDTH, batch=128)

    class Module(lightning.LightningModule):
        def training_step(self, inputs):
            tick()
            return self.model(inputs).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    module = Module()
    module.model = model
    lightning.Trainer(max_epochs=1, barebones=True).fit(module, loader)


def trainer(steps, tick):
    import torch
    import transformers

    layers, _ = _torch_parts(steps, layers=4, width=WIDTH, batch=128)

    class Model(torch.nn.Module):
        def forward(self, inputs):
            tick()
            return {"loss": self.layers(inputs[0]).square().mean()}

    model = Model()
    model.layers = layers
    options = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        num_train_epochs=1,
        optim="sgd",
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    rows = [{"inputs": torch.randn(128, WIDTH)}] * steps
    transformers.Trainer(model, options, train_dataset=rows).train()


def _keras_parts(steps):
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = keras.Sequential([keras.Input([WIDTH]), *[keras.layers.Dense(WIDTH) for _ in range(4)]])
    inputs = tf.random.normal([128, WIDTH])
    return keras, model, tf.data.Dataset.from_tensors((inputs, inputs)).repeat(steps)


def tensorflow(steps, tick):
    keras, model, dataset = _keras_parts(steps)
    import tensorflow as tf

    optimizer = keras.optimizers.SGD(1e-4)

    @tf.function
    def update(inputs, targets):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(inputs) - targets))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for batch in dataset:
        update(*batch)
        tick()


def keras(steps, tick):
    keras, model, dataset = _keras_parts(steps)
    model.compile(keras.optimizers.SGD(1e-4), "mse")
    ticking = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: tick())
    model.fit(dataset, verbose=0, callbacks=[ticking])


def jax(steps, tick):
    import jax

    def loss_of(weights, inputs):
        for layer in weights:
            inputs = inputs @ layer
        return (inputs**2).mean()

    @jax.jit
    def update(weights, inputs):
        loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
        return [w - 1e-4 * g for w, g in zip(weights, gradients, strict=True)], loss

    weights, inputs = [jax.numpy.eye(WIDTH)] * 4, jax.numpy.ones([128, WIDTH])
    for _ in range(steps):
        weights, loss = update(weights, inputs)
        float(loss)
        tick()


if __name__ == "__main__":
    done, file = itertools.count(1), os.open("steps", os.O_WRONLY | os.O_CREAT)
    train = globals()[os.environ["WORKLOAD"]]
    train(STEPS, lambda: os.pwrite(file, next(done).to_bytes(8, "little"), 0))
