"""Two agents as two nodes, under a real Prometheus with the rules and dashboard of deploy/."""

import json
import socket
import subprocess
import sys
import urllib.parse

from fleet import FINDING, PROMETHEUS, PROMTOOL, get
from harness import JOBS, ROOT, Child, marked_line, replay, wait_until

DOOMED = JOBS / "doomed.py"
MB_PER_S, ROOM_BYTES = 3, 480_000_000
VARIABLES = {"$instance": ".*", "$user": ".*", "$__range": "1h", "$__rate_interval": "1m"}


class Prometheus(Child):
    def __init__(self, folder, ports):
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(ROOT / "deploy/alerts.yml")],
            "scrape_configs": [{"job_name": "memtrace", "static_configs": targets}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
        address = f"--web.listen-address=127.0.0.1:{self.port}"
        super().__init__([PROMETHEUS, *flags, address], cwd=folder)

    def query(self, expression):
        status, text = get(self.port, f"/api/v1/query?query={urllib.parse.quote(expression)}")
        assert status == 200, text
        return json.loads(text)["data"]["result"]

    def firing(self, name):
        query = f'ALERTS{{alertname="{name}",alertstate="firing"}}'
        return wait_until(lambda: self.query(query), name, 1)[0]["metric"]


def dashboard_queries():
    dashboard = json.loads((ROOT / "deploy/dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"]
            for name, value in VARIABLES.items():
                query = query.replace(name, value)
            yield query
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = variable["query"].removeprefix("label_values(")[:-1].split(", ")
        yield f'{metric}{{{label}!=""}}'


def test_an_alert_names_the_line_before_the_oom_kill(agent, cgroup, children, start, tmp_path):
    def train(place):
        return start(*place.prefix, sys.executable, DOOMED, "main", MB_PER_S)

    first, second = cgroup.child("first"), cgroup.child("second")
    nodes = [agent(within=first, state="first"), agent(within=second, state="second")]
    children.append(prometheus := Prometheus(tmp_path, [node.port for node in nodes]))
    healthy, twin = train(first.child("healthy")), train(second)
    doomed = train(tight := first.child("doomed"))
    tight.limit(tight.own_bytes() + ROOM_BYTES)
    doomed.tell()
    twin.tell()
    doomed_id = nodes[0].event("job_found", pid=doomed.pid)["job_id"]
    site = {"file": str(DOOMED), "line": str(marked_line(DOOMED)), "job_id": doomed_id}

    nodes[0].sample(FINDING, **site)
    assert site.items() <= prometheus.firing("MemtraceLimitNear").items()
    assert doomed.is_running()
    # The twin is far from any limit, so its node may name the line later.
    leaks = f"count by (id) ({FINDING}{{kind='live',line='{site['line']}'}})"
    wait_until(lambda: [r["value"][1] for r in prometheus.query(leaks)] == ["2"], "one id", 1)

    ended = nodes[0].event("job_ended", pid=doomed.pid, end="cgroup-oom", cause="growth")
    assert str(replay(ended["recording"])["findings"][0]["site"]["line"]) == site["line"]
    assert site.items() <= prometheus.firing("MemtraceOomKilled").items()
    healthy_id = nodes[0].event("job_found", pid=healthy.pid)["job_id"]
    assert nodes[0].logged("verdict", pid=healthy.pid, verdict="growing") == []
    assert (
        prometheus.query(f'max_over_time(ALERTS{{job_id="{healthy_id}",alertstate="firing"}}[1h])')
        == []
    )

    for query in dashboard_queries():
        assert prometheus.query(query), query
    for node in nodes:
        lint = subprocess.run([PROMTOOL, "check", "metrics"], input=node.page(), text=True)
        assert lint.returncode == 0
