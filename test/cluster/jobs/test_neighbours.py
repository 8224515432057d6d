"""Several jobs on one node: what they share, and what stays apart."""

import hashlib
import json
import os
import sys

import pytest

from checks import age
from harness import MIB, blob, cistern, slurm_task, wait_for
from harness.job import parent_of

# Does what each line of its input says, and answers with a line.
OBEY = """
import glob, hashlib, json, os, random, subprocess, sys
def read(share=1):
    names = sorted(glob.glob("set/*"))
    names = names[: int(share * len(names))]
    random.shuffle(names)
    return sum(open(name, "rb").read()[:8] == hashlib.sha1(name.encode()).digest()[:8] for name in names)
def status():
    return json.loads(subprocess.check_output(["cistern", "status", "--json", "."]))
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""
FILES, DATASET = 124, 4 * 5 * MIB + 120 * 100_000
in_any_cache = pytest.mark.parametrize("cache", ["default", "named", "in an array"])


class Element:
    def __init__(self, tasks, store, number, cache, *options):
        self.tasks = tasks
        variables = slurm_task(job=10**7 + 10 * os.getpid() + number) if cache == "in an array" else {}
        options += () if variables else ("--job", f"job{number}")
        options += ("--cache", f"{tasks.folder}/named:256M") if cache == "named" else ()
        command = "cistern", "run", "--in-place", store.path, *options, "--", sys.executable, "-c", OBEY
        self.process = tasks.spawn(*command, cwd=store.path, env=variables)

    def begin(self, line):
        print(line, file=self.process.stdin, flush=True)

    def result(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def do(self, line):
        self.begin(line)
        return self.result()

    def end(self):
        return self.tasks.finish(self.process)

    def kill(self):
        daemon = self.do("status()")["pid"]
        os.kill(parent_of(daemon), 9)
        wait_for(lambda: daemon not in self.tasks.daemons(), "the daemon to die")
        self.process.kill()
        self.process.wait()


@pytest.fixture
def dataset(store):
    (store.disk / "set").mkdir()
    for index in range(FILES):
        name = f"set/{index:03}"
        size = 5 * MIB if index % 31 == 0 else 100_000
        (store.disk / name).write_bytes(hashlib.sha1(name.encode()).digest()[:8] + blob(index, size - 8))
    age(*store.disk.glob("set/*"), store.disk / "set")
    return store


@in_any_cache
@pytest.mark.sampled(3)
def test_four_jobs_at_once_read_the_dataset_once(tasks, dataset, cache):
    jobs = [Element(tasks, dataset, number, cache) for number in range(4)]
    for job in jobs:
        job.do("0")
    dataset.set(latency_us=1000)
    for job in jobs:
        job.begin("read()")
    assert [job.result() for job in jobs] == [FILES] * 4
    statuses = [job.do("status()") for job in jobs]
    assert sum(status["read_bytes"]["backing"] for status in statuses) <= 1.05 * DATASET
    assert sum(status["neighbour_bytes"] for status in statuses) >= 2.9 * DATASET
    for job in jobs:
        job.end()


@in_any_cache
@pytest.mark.sampled(3)
def test_what_a_job_has_read_serves_the_others_after_its_end_or_death(tasks, dataset, cache):
    first, second = (Element(tasks, dataset, number, cache, "--no-fill") for number in range(2))
    assert (second.do("0"), first.do("read(0.5)")) == (0, FILES // 2)
    first.end()
    assert second.do("read()") == FILES
    third = Element(tasks, dataset, 2, cache)
    third.do("0")
    second.kill()
    fourth = Element(tasks, dataset, 3, cache)
    assert (fourth.do("read()"), third.do("read()")) == (FILES, FILES)
    assert dataset.counts()["read_bytes"] <= 1.25 * DATASET
    third.end()
    fourth.end()
    assert cache != "default" or not [*tasks.scratch.rglob("chunks-*"), *tasks.scratch.rglob("segment-*")]


def test_a_damaged_chunk_of_another_job_is_read_from_the_store(tasks, dataset):
    first, second = (Element(tasks, dataset, number, "named") for number in range(2))
    first.do("read()")
    for file in *tasks.folder.rglob("chunks-*"), *tasks.folder.rglob("segment-*"):
        file.write_bytes(b"x" * file.stat().st_size)
    assert second.do("read()") == FILES


def test_undrained_writes_stay_apart_in_one_cache_and_are_recovered_from_it(tasks, store):
    jobs = [Element(tasks, store, number, "named", "--drain-every", "1h") for number in range(3)]
    for number, job in enumerate(jobs):
        job.do(f"open('out{number}', 'w').write('saved')")
    assert [job.do("glob.glob('out*')") for job in jobs] == [["out0"], ["out1"], ["out2"]]
    for job in jobs[1:]:
        job.kill()
    Element(tasks, store, 3, "named").end()
    tasks.run("cistern", "recover", "--cache", tasks.folder / "named")
    assert sorted(file.name for file in store.disk.glob("out*")) == ["out1", "out2"]
    jobs[0].end()
    assert [file.read_text() for file in store.disk.glob("out*")] == ["saved"] * 3


@pytest.mark.parametrize("size", ["", ":64M"])
@pytest.mark.sampled(2)
def test_caches_on_one_disk_claim_no_more_than_it_has_or_than_was_given(mount_tmpfs, tasks, dataset, size):
    disk = mount_tmpfs(tasks.folder / "small", "100M")
    folders = [disk / ("one" if size else f"own{number}") for number in range(4)]
    jobs = [Element(tasks, dataset, number, "", "--cache", f"{folders[number]}{size}") for number in range(4)]
    limit = (64 if size else 80) * MIB

    def total(key):
        return sum(job.do("status()")["cache"]["tiers"][0][key] for job in jobs)

    for job in jobs:
        job.do("0")
    wait_for(lambda: total("capacity_bytes") <= limit, "the caches to agree")
    assert [job.do("read()") for job in jobs] == [FILES] * 4
    wait_for(lambda: max(total("capacity_bytes"), total("used_bytes")) <= limit, "the caches to agree")
    for job in jobs:
        job.end()


def test_several_directories_are_covered_with_one_budget(tasks, store):
    places = [store.path / name for name in ("data", "runs", "more")]
    for place in places:
        place.mkdir()
    (places[0] / "elsewhere").symlink_to(places[1])
    script = 'echo saved > "$1/elsewhere/file"; sleep 1.5; for place; do cistern status --json "$place"; done'
    covering = [word for place in (*places, places[1] / "inner") for word in ("--in-place", place)]
    result = tasks.run("cistern", "run", *covering, "--cache", ":96M", "--", "sh", "-ec", script, "sh", *places)
    statuses = [json.loads(line) for line in result.stdout.splitlines()]
    assert [status["mount_point"] for status in statuses] == [str(place) for place in places]
    assert sum(status["cache"]["capacity_bytes"] for status in statuses) <= 96 * MIB
    assert ((store.disk / "runs/file").read_text(), result.stderr) == ("saved\n", "")
    refusal = cistern("run", "--in-place", places[0], "--in-place", "--quiet", "--", "true", check=False)
    assert (refusal.returncode, "put a directory right after each" in refusal.stderr) == (2, True)
