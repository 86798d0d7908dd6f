"""What TensorFlow and Keras jobs show of their models. One process, since importing is slow."""

from support import jobs, versions

JOB = """
    import os
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras, numpy as np, tensorflow as tf

    def model(**options):
        made = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, trainable=False),
                                 keras.layers.Dense(1)])
        made.compile("sgd", "mse", **options)
        return made

    def choose(agent):
        return agent.predict(rows[:1], verbose=0)

    rows = np.ones((28, 4), "float32")
    eager = model(run_eagerly=True)
    eager.fit(rows, rows[:, :1], batch_size=2, verbose=0)
    for _ in range(3):
        choose(eager)
    model().fit(rows, rows[:, :1], batch_size=2, verbose=0)

    def set_rate(session, rate):
        session.run(tf.compat.v1.assign(rate, 0.01))

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight, rate = tf.Variable(1.0), tf.Variable(0.1, trainable=False)
        loss, count = weight**2, tf.compat.v1.train.get_or_create_global_step()
        train = tf.compat.v1.train.GradientDescentOptimizer(rate).minimize(loss, count)
        session.run(tf.compat.v1.global_variables_initializer())
        from stepscope.instrumentation import current_loop
        current_loop().start_anew()
        for _ in range(15):
            set_rate(session, rate)
            session.run({"train": train, "loss": loss})
"""


def test_eager_keras_short_calls_and_a_sessions_growing_graph(tmp_path):
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, JOB)], tmp_path)
    process = jobs.stored_run(tmp_path).typical
    eager, compiled, session = process.loops
    assert [loop.steps for loop in process.loops] == [14, 14, 15]
    assert "run_eagerly" in eager.model.modes
    assert (compiled.model.modes, compiled.model.device) == (frozenset(), "cpu")
    assert (compiled.model.parameters, compiled.model.trainable) == (13, 3)
    assert [(c.code.name, c.code.callee, c.count) for c in process.short_calls] == [
        ("choose", "predict", 3)
    ]
    is_unseen = any("cannot be seen" in note for note in jobs.report(tmp_path)["notes"])
    assert is_unseen == versions.is_older(*versions.KERAS_FETCHES_IN_PYTHON)
    assert session.model.modes == {"graph_is_extended"}
    assert session.model.graph_keeper.startswith("set_rate (job.py:")


@versions.since(*versions.KERAS_ON_JAX)
def test_calls_whose_batches_cannot_be_counted_are_not_short(tmp_path):
    source = """
        import os
        os.environ["KERAS_BACKEND"] = "jax"
        from stepscope.instrumentation import Patches

        find = Patches.find
        Patches.find = lambda patches, root, path, part: find(
            patches, root, path.replace("on_predict_batch_begin", "gone"), part
        )
        import keras, numpy as np

        rows = np.ones((28, 4), "float32")
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(rows, rows[:, :1], batch_size=2, verbose=0)
        model.predict(rows, batch_size=2, verbose=0)
        model.evaluate(rows, rows[:, :1], verbose=0)
    """
    result = jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, source)], tmp_path)
    assert "CallbackList.gone" in result.stderr
    assert [c.code.callee for c in jobs.stored_run(tmp_path).typical.short_calls] == ["evaluate"]
