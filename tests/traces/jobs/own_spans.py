"""PyTorch loops with spans, logs and a counter of their own. Prints what its providers got."""

import json
import logging
import random
import sqlite3
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from opentelemetry import metrics, trace
from opentelemetry.instrumentation.logging import LoggingInstrumentor
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from opentelemetry.instrumentation.threading import ThreadingInstrumentor
from opentelemetry.instrumentation.urllib import URLLibInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import stepscope
from stepscope._runtime.current import runtime

STEPS = 62


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Bucket)
threading.Thread(target=server.serve_forever, daemon=True).start()
exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
for instrumentor in (SQLite3Instrumentor, ThreadingInstrumentor, URLLibInstrumentor):
    instrumentor().instrument(skip_dep_check=True)
LoggingInstrumentor().instrument(inject_trace_context=True, skip_dep_check=True)
tracer, counters = trace.get_tracer("job"), []
database, pool, logged = sqlite3.connect(":memory:"), ThreadPoolExecutor(1), []
log = logging.getLogger("job")
log.addFilter(lambda record: logged.append((record.msg, record.otelTraceID)))


def span(name, step=0):
    return tracer.start_as_current_span(name, attributes={"step": step})


def upload(step):
    with span("upload", step):
        pass


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        with span("read", index + 1):
            urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/").close()
        return torch.ones(4)


def train(step, model, optimizers, batch):
    database.cursor().execute(f"SELECT {step}")
    log.error(step)
    counters[-1].add(1)
    trace.get_current_span().add_event("batch")
    pool.submit(upload, step).result()
    for optimizer in optimizers:
        model(batch).sum().backward()
        optimizer.step()


def plain(model, optimizers):
    for step, batch in enumerate(torch.utils.data.DataLoader(Rows()), 1):
        train(step, model, optimizers[:1], batch)
        with span("after update", step + 1):
            pass


def in_a_span(model, optimizers):
    with span("job"):
        plain(model, optimizers)


def two_optimizers(model, optimizers):
    for step, batch in enumerate(torch.utils.data.DataLoader(Rows()), 1):
        train(step, model, optimizers, batch)


def a_span_for_each_step(model, optimizers):
    for step in range(1, STEPS + 1):
        with span("iteration", step):
            train(step, model, optimizers[:1], torch.ones(4))
            with span("after update"):
                pass


def stopping_early(model, optimizers):
    for step, batch in enumerate(torch.utils.data.DataLoader(Rows()), 1):
        train(step, model, optimizers[:1], batch)
        if step == 5:
            with span("stop early"):
                break


def record(loop, is_instrumented):
    if is_instrumented:
        stepscope.instrument()
    random.seed(0)
    counters.append(metrics.get_meter("job").create_counter(f"batches_{len(counters)}"))
    model = torch.nn.Linear(4, 1)
    parts = [[model.weight], [model.bias]] if loop is two_optimizers else [model.parameters()]
    loop(model, [torch.optim.SGD(part, lr=0.01) for part in parts])
    upload(0)
    stepscope.uninstrument()
    runtime().forget_loops()
    spans = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    found = {"spans": spans, "logged": logged[:], "draw": random.random()}
    exporter.clear()
    logged.clear()
    return found


loops = plain, in_a_span, two_optimizers, a_span_for_each_step
results = {loop.__name__: [record(loop, False), record(loop, True)] for loop in loops}
# Here no outer loop could come round to more steps.
results["stopping_early"] = [record(stopping_early, False), record(stopping_early, True)]
print(json.dumps(results))
