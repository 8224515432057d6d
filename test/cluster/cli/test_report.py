"""`report`, `--report`, `--metrics` and `estimate`."""

import html.parser
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

from harness import MIB, Dataset, blob, cistern, slurm_task

HOSTILE = "<script>alert(1)<\\script>\"'&amp;\n\udcff"
AS_TEXT = "<script>alert(1)<\\x5cscript>\"'&amp;\\x0a\\xff"
ELEMENTS = "html meta title style h1 h2 p dl div dt dd ul li b span i svg path text rect table tr th td"


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.attributes, self.texts = set(), set(), []
        self.feed(source)
        assert self.elements <= set(ELEMENTS.split())
        assert not {name for name in self.attributes if name.startswith("on") or name in ("src", "href")}

    def handle_starttag(self, tag, attrs):
        self.elements.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data.strip())


def fetch(node, path="/metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{node.status()['metrics']}{path}", timeout=20) as answer:
        return answer.read().decode()


def samples(text):
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))


@pytest.fixture
def busy_job(start, store):
    data = Dataset(store.disk, "data", 40, 100_000, 2)
    job = start(2, "--metrics", 0, "--job", 'a "<b>\n', "--read-source", "peers", "--no-fill")
    for node in job:
        data.read(node, data.shuffled(node.rank))
    (job[1] / HOSTILE).write_bytes(blob(0, 3 * MIB))
    job[0].drain()
    return job


def test_the_report_has_the_whole_jobs_figures_and_names_stay_text(busy_job, folder):
    summary = json.loads(cistern("report", busy_job[1].path, "--json").stdout)
    assert summary["read_bytes"]["backing"] == 40 * 100_000
    for source in "local", "peer", "backing":
        assert sum(summary["reads"][source]) == summary["read_bytes"][source] == busy_job.total("read_bytes", source)
    times = summary["latency"]["backing"]
    assert times["reads"] == 40
    assert times["p01_seconds"] / 2 < times["mean_seconds"] < 2 * times["p99_seconds"]
    assert 0 < times["p25_seconds"] <= times["median_seconds"] <= times["p75_seconds"] <= times["p99_seconds"]
    assert [(item["name"], item["bytes"]) for item in summary["checkpoints"]["latest"]] == [(AS_TEXT, 3 * MIB)]
    assert [node["rank"] for node in summary["nodes"]] == [0, 1]

    cistern("report", busy_job[1].path, cwd=folder)
    page = Page((folder / "cistern-report.html").read_text(encoding="utf-8"))
    assert {AS_TEXT, 'I/O of job a "<b>\\x0a', "Reads by source", "Time of a read", "Advice"} <= set(page.texts)
    assert AS_TEXT in cistern("status", busy_job[0].path).stdout


def test_the_metrics_pass_promtool_and_names_stay_text(busy_job):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    of_sequencer, of_other = (fetch(node) for node in busy_job)
    for text in of_sequencer, of_other:
        checked = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, text=True, check=False
        )
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    escaped = re.sub(r'(["\\])', r"\\\1", AS_TEXT)
    assert samples(of_sequencer)[f'cistern_last_checkpoint_info{{name="{escaped}"}}'] == "1"
    assert "cistern_checkpoints_total" not in of_other
    own = samples(of_other)
    assert int(own['cistern_read_bytes_total{source="peer"}']) == busy_job[1].read_bytes("peer") > 0
    assert int(own['cistern_read_duration_seconds_count{source="backing"}']) * 100_000 == busy_job[1].read_bytes(
        "backing"
    )


def test_metrics_are_off_unless_asked_for_and_outlast_bad_clients(start, plan_job, folder):
    job = plan_job(2)
    job[1].options = "--metrics", ":0"
    silent, node = job.mount()
    assert silent.status()["metrics"] is None
    host, port = node.status()["metrics"].split(":")
    assert host == "127.0.0.1"
    with socket.create_connection((host, port), 20), socket.create_connection((host, port), 20) as garbage:
        garbage.sendall(b"\0\xff nonsense\r\n\r\n")
        assert garbage.recv(100).startswith(b"HTTP/1.1 400")
        assert samples(fetch(node))["cistern_in_touch"] == "1"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(node, "/other")
    taken = cistern("mount", job.backing, folder / "further", "--metrics", port, check=False)
    assert (taken.returncode, "--metrics: can't listen" in taken.stderr) == (1, True)


def test_without_recording_only_the_totals_are_kept(start, store):
    (node,) = start(1, "--no-recording", "--no-passthrough")
    (node / "file").write_bytes(blob(0, MIB))
    assert (node / "file").read_bytes() == blob(0, MIB)
    summary = json.loads(cistern("report", node.path, "--json").stdout)
    assert (summary["read_bytes"]["local"], summary["latency"]["local"]) == (MIB, None)


def test_the_last_node_writes_the_report_for_all_even_into_the_mount(tasks, store, folder):
    def task(rank):
        mount = folder / f"mount{rank}"
        script = f"sleep {3 * rank}; head -c 2M /dev/urandom > {mount}/shard{rank}"
        command = "cistern", "run", store.path, mount, "--report", mount / "new/io.html", "--", "sh", "-c", script
        return tasks.spawn(*command, env=slurm_task(nodes=3, node=rank), umask=0o027)

    for process in [task(rank) for rank in range(3)]:
        assert tasks.finish(process).stderr == ""
    texts = Page((store.disk / "new/io.html").read_text(encoding="utf-8")).texts
    assert {"shard0", "shard1", "shard2"} <= set(texts)
    assert any("on 3 nodes" in text for text in texts)
    assert (store.disk / "new/io.html").stat().st_mode & 0o777 == 0o640
    assert ".cistern" not in os.listdir(store.disk)


def test_a_report_that_cannot_be_written_is_refused_first_or_named_last(tasks, store, folder):
    (folder / "file").touch()
    run = "cistern", "run", store.path, folder / "mount", "--report"
    for bad in folder, folder / "file/io.html", "new/":
        refusal = tasks.run(*run, bad, "--", "touch", "ran", status=1).stderr
        assert ("--report: can't write" in refusal, (folder / "ran").exists()) == (True, False)
    assert "can't write the report" in tasks.run(*run, "io.html", "--", "mkdir", "io.html").stderr


@pytest.mark.parametrize("parameters", ["405B", "405 b", "0.405T", "405e9", "405,000,000,000", "405 billion"])
def test_estimate_sizes_a_checkpoint_its_drain_and_its_buffer(parameters):
    arguments = "estimate", "--parameters", parameters, "--interval", "30m", "--nodes", 128
    found = json.loads(cistern(*arguments, "--json").stdout)
    assert (found["checkpoint_bytes"], found["drain_bytes_per_second"]) == (5670 * 10**9, 31_500_000_000)
    assert found["buffer_bytes_per_node"] == 2 * 5670 * 10**9 // 128
    assert "(2.25 GB/s)" in cistern(*arguments, "--overlap", "20%", "--bytes-per-parameter", 2).stdout


@pytest.mark.parametrize("interval", ["5400", "90m", "1.5h", "1h30m", "90 minutes", "1 hour 30 min", "1:30:00"])
def test_estimate_takes_an_interval_as_people_type_it(interval):
    found = json.loads(cistern("estimate", "--parameters", "7B", "--interval", interval, "--json").stdout)
    assert found["drain_seconds"] == pytest.approx(540)


@pytest.mark.parametrize(
    ("option", "value"),
    [("--parameters", value) for value in ("many", "0", "7,5B", "1e30", "405GB", "inf", "405")]
    + [("--interval", "0"), ("--interval", "soon"), ("--overlap", "1.5"), ("--nodes", "0"), ("--copies", "2")],
)
def test_estimate_refuses_what_it_cannot_mean(option, value):
    arguments = {"--parameters": "7B", "--interval": "1h", option: value}
    result = cistern("estimate", *(word for pair in arguments.items() for word in pair), check=False)
    assert (result.returncode, result.stderr.count("\n"), option in result.stderr) == (2, 1, True)
