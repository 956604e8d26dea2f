"""Starts agents, and reads their events and metrics."""

import http.client
import json
import signal

from harness import CACHE, MEMTRACE, PATIENCE_S, Child, run_memtrace, wait_until
from prometheus_client.parser import text_string_to_metric_families

PROMETHEUS = CACHE / "prometheus/usr/bin/prometheus"
PROMTOOL = CACHE / "prometheus/usr/bin/promtool"
FINDING = "memtrace_finding_growth_bytes_per_second"


def matching(commands):
    """The flags that make small, young test programs count as jobs."""
    return ["--match-commands", commands, "--min-size", 0, "--min-age", "1s"]


def get(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    connection.request(method, path)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer


def has(record, wanted):
    return all(str(record.get(key)) == str(value) for key, value in wanted.items())


class Agent(Child):
    def __init__(self, state, *args, prefix=(), config="/dev/null", **options):
        own = ["--config", config, "--state-dir", state, "--listen", "127.0.0.1:0"]
        super().__init__([*prefix, MEMTRACE, "agent", *own, *args], **options)
        self.state, self.port, self.events = state, None, []

    def logged(self, name, **fields):
        lines = self.said()
        self.events += [json.loads(line) for line in lines if line]
        return [event for event in self.events if has(event, {"event": name, **fields})]

    def event(self, name, **fields):
        def found():
            assert self.is_running() or name == "stopped", f"status {self.process.returncode}"
            return self.logged(name, **fields)

        try:
            return wait_until(found, f"the event {name} {fields}", 0.05)[-1]
        except AssertionError as error:
            error.add_note("\n".join(["The last events:", *map(str, self.events[-6:])]))
            raise

    def page(self):
        status, text = get(self.port, "/metrics")
        assert status == 200
        return text

    def series(self, name, **labels):
        families = text_string_to_metric_families(self.page())
        samples = [sample for family in families for sample in family.samples]
        return [sample for sample in samples if sample.name == name and has(sample.labels, labels)]

    def sample(self, name, value=None, **labels):
        """Wait for a series, and with a value for that."""

        def found():
            return [s for s in self.series(name, **labels) if value in (None, s.value)]

        return wait_until(found, f"{name} {labels} {value}", 0.5)[0]

    def jobs(self):
        result = run_memtrace("jobs", "--state-dir", self.state, "--json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_S) == 0
        self.event("stopped")
