"""A store that answers the few forms of PromQL that the reader uses, and can misbehave."""

import bisect
import itertools
import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_TEXT = r'"(?:[^"\\]|\\.)*"'
_MATCHER = re.compile(rf"(\w+|{_TEXT})(=~|!=|=)({_TEXT}),?")
_SAMPLES = re.compile(
    rf"\{{((?:{_MATCHER.pattern})+)\}}\[(?P<range>\d+)ms\](?: offset (?P<offset>\d+)ms)?"
)
_SUBQUERY = re.compile(r"(.*)\[(\d+)ms:(\d+)ms\]", re.DOTALL)
_TESTS = {"=": str.__eq__, "!=": str.__ne__, "=~": lambda text, to: re.fullmatch(to, text)}


class FakeStore(ThreadingHTTPServer):
    """Set `reply` to a status and a body to send instead, or `hang` to send nothing.

    `refuse` may give such a reply for a query, and `longest` limits its range, in milliseconds.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.series, self.requests, self.sizes = [], [], []
        self.reply, self.hang, self.extra, self.knows_dots = None, False, {}, True
        self.refuse, self.longest, self.retry_after = lambda _: None, math.inf, "0"
        self.native_rows = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, asked):
        query, now = asked["query"], round(float(asked["time"]) * 1000)
        times, length = [now], 0
        if subquery := _SUBQUERY.fullmatch(query):
            query, length, step = subquery[1], int(subquery[2]), int(subquery[3])
            times = range(-((length - now) // step) * step, now + 1, step)
        selector = _SAMPLES.search(query)
        function, matchers = _SAMPLES.sub("X", query), _MATCHER.findall(selector[1])
        width, offset = int(selector["range"]), int(selector["offset"] or 0)
        if length + width > self.longest:
            return 400, "the query time range exceeds the limit"
        if refusal := self.refuse(query):
            return refusal
        if not self.knows_dots and any(label.startswith('"') for label, _, _ in matchers):
            return 400, json.dumps({"status": "error", "error": "parse error"})
        chosen = self.series
        for label, test, value in matchers:
            label, value = label.strip('"'), json.loads(value)
            chosen = [s for s in chosen if _TESTS[test](s[0].get(label, ""), value)]
        rows = {}
        for labels, samples in chosen:
            for at in times:
                low, high = (
                    bisect.bisect_left(samples, (edge - offset + 1,)) for edge in (at - width, at)
                )
                for name, found in _evaluate(function, labels, samples[low:high], at):
                    rows.setdefault(json.dumps(name), {}).update(found)
        self.sizes.append(sum(map(len, rows.values())))
        result = [
            {"metric": json.loads(name), "values": [[t / 1000, str(row[t])] for t in sorted(row)]}
            for name, row in rows.items()
        ]
        if "__name__" not in query:
            result += self.native_rows
        return 200, json.dumps({"status": "success", "data": {"result": result}, **self.extra})


def _evaluate(function, labels, samples, at):
    if not samples:
        return
    values = [value for _, value in samples]
    nameless = {key: value for key, value in labels.items() if key != "__name__"}
    if function == "resets(X) > 0":
        if any(after < before for before, after in itertools.pairwise(values)):
            yield nameless, {at: 1}
    elif spread := re.fullmatch(r"max_over_time\(X\) - min_over_time\(X\) > (.*)", function):
        if max(values) - min(values) > float(spread[1]):
            yield nameless, {at: max(values) - min(values)}
    elif by := re.match(r'count by \(run\) \(label_replace\(.*"\$1", "(.*?)"', function):
        yield {"run": labels[by[1]]}, {at: 1}
    else:
        yield {
            "X": (labels, samples),
            "last_over_time(X)": (labels, {at: values[-1]}),
            "min_over_time(X)": (nameless, {at: min(values)}),
            "max_over_time(X)": (nameless, {at: max(values)}),
            "count(count_over_time(X))": ({}, {at: 1}),
        }[function]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        store = self.server
        store.requests.append((self.path, self.headers))
        if store.hang:
            store.closing.wait()
            return
        status, body = store.reply or store.answer(dict(parse_qsl(urlsplit(self.path).query)))
        self.send_response(status)
        self.send_header("Location", f"{store.url}/login")
        self.send_header("Retry-After", store.retry_after)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
