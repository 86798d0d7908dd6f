"""A `GradientTape` loop over `tf.data`: one epoch eager, and one under `tf.function`."""

STEPS = 12
FETCHES = 12
RESTS_ON = {
    "steps": "BaseOptimizer apply Function __call__ ConcreteFunction _call_flat",
    "fetches": "OwnedIterator __next__ BaseOptimizer",  # with no optimizer there is no loop
}
_FUNCTIONS = "tensorflow.python.eager.polymorphic_function"
PATCHED = [
    "tensorflow:GradientTape.__enter__",
    "tensorflow:GradientTape.__exit__",
    "tensorflow:GradientTape.gradient",
    "tensorflow:train.Checkpoint.save",
    "tensorflow.python.saved_model.save:save_and_return_nodes",
    "tensorflow.python.data.ops.iterator_ops:OwnedIterator.__next__",
    "tensorflow.python.data.ops.iterator_ops:OwnedIterator.get_next_as_optional",
    "tensorflow.python.ops.script_ops:_internal_py_func",
    f"{_FUNCTIONS}.polymorphic_function:Function.__call__",
    f"{_FUNCTIONS}.concrete_function:ConcreteFunction._call_flat",
    f"{_FUNCTIONS}.tracing_compilation:_create_concrete_function",
    "keras.src.optimizers.base_optimizer:BaseOptimizer.apply",
    "keras:layers.Layer.__call__",
]


def train():
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05)
    data = tf.data.Dataset.from_tensor_slices(tf.random.stateless_normal((48, 4), (1, 2))).batch(8)

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(batch) - 1) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    return [float(run(batch)) for run in (step, tf.function(step)) for batch in data]
