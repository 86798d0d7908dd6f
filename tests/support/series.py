"""Made-up training processes, as a PromQL store holds them: labels, and samples in milliseconds."""

import time

HOUR, DAY = 3600, 86_400


def hours_ago(hours):
    return round(time.time() - hours * HOUR)


def process(start, exports, every=10, *, run="resnet", rank=0, state="finished", leak=0, **labels):
    """Ten steps a second, with 60% of the time in `decode`. Its warm-up loses 2 s in `data`."""
    shared = {"stepscope_run": run, "stepscope_rank": str(rank), **labels}
    ages = [every * (n + 1) for n in range(exports)]

    def series(name, at_age, when=slice(None), **own):
        samples = [(round((start + age) * 1000), at_age(age)) for age in ages[when]]
        return {"__name__": name, **shared, **own}, samples

    data, forward = {"stepscope_phase": "data"}, {"stepscope_phase": "forward"}
    decode = {"code_function_name": "decode", "code_file_path": "data.py", "code_line_number": "7"}
    loader = {**data, "stepscope_loader": "Images"}
    ends = state != "running"
    made = [
        series("stepscope_state", lambda _: 1, slice(exports - ends), value="running"),
        series("stepscope_state", lambda _: 1, slice(exports - ends, None), value=state),
        series("stepscope_steps_total", lambda age: age * 10),
        series("stepscope_warmup_steps_total", lambda _: 3),
        series("stepscope_warmup_time_seconds_total", lambda _: 2.18, **data),
        series("stepscope_phase_time_seconds_total", lambda age: 2 + age * 0.6, **data),
        series("stepscope_phase_time_seconds_total", lambda age: age * 0.4, **forward),
        series("stepscope_loader_wait_time_seconds_total", lambda age: 2 + age * 0.6, **loader),
        series("stepscope_function_time_seconds_total", lambda age: age * 0.5, **loader, **decode),
        series("stepscope_step_duration_seconds_bucket", lambda age: age * 9, le="0.1"),
        series("stepscope_step_duration_seconds_bucket", lambda age: age * 10, le="+Inf"),
        series("stepscope_step_duration_seconds_count", lambda age: age * 10),
        series("stepscope_step_duration_seconds_sum", lambda age: 2 + age),
        series(
            "process_memory_usage_bytes", lambda age: 1e9 + leak * age, stepscope_process="main"
        ),
        series("tokens_total", lambda age: age * 70, language="en"),
    ]
    return [(labels, samples) for labels, samples in made if samples]


def with_gauges(made, started, **gauges):
    """The process, with the start time that older recordings lack, and any other fixed gauges."""
    labels, samples = next(each for each in made if each[0]["__name__"] == "stepscope_steps_total")
    gauges["start_time_seconds"] = started
    return made + [
        ({**labels, "__name__": f"stepscope_{name}"}, [(time, value) for time, _ in samples])
        for name, value in gauges.items()
    ]


def merged(*processes):
    """Series with the same labels are one series."""
    joined = {}
    for labels, samples in (series for each in processes for series in each):
        joined.setdefault(tuple(sorted(labels.items())), []).extend(samples)
    return [(dict(labels), sorted(samples)) for labels, samples in joined.items()]
