"""What a job's next step or attempt finds: warm caches, and its undrained checkpoints."""

import os
import shutil
import sys

import pytest

from checks import age, hidden_files
from harness import MIB, blob, slurm_task, snapshot, wait_for

PYTHON = sys.executable, "-c"
# A short header first, as `torch.save` writes it.
SAVE = """
import json, os, random, subprocess, sys
def save(step, close=True):
    rank = os.environ["SLURM_NODEID"]
    os.makedirs(f"ck/{step}", exist_ok=True)
    data = random.Random(str((step, int(rank)))).randbytes(5 << 20)
    file = open(f"ck/{step}/shard{rank}", "wb", 0)
    file.write(data[:100])
    file.write(data[100:])
    return file.close() if close else file
def status():
    return json.loads(subprocess.check_output(["cistern", "status", "--json", "."]))
def pause():
    print(flush=True)
    sys.stdin.readline()
"""


class Allocation:
    """Each of its hosts is a scratch folder, and has a name of its own."""

    def __init__(self, tasks, store, *options):
        if os.geteuid() != 0:
            pytest.skip("needs root, to name hosts")
        self.tasks, self.store, self.options = tasks, store, options

    def launch(self, hosts, script, **variables):
        def task(rank, host):
            scratch = self.tasks.scratch / host
            scratch.mkdir(exist_ok=True)
            options = [str(option).format(host=scratch) for option in self.options]
            return self.tasks.spawn(
                *("unshare", "--uts", "sh", "-c", f'hostname {host}; exec "$@"', "sh"),
                *(
                    "cistern",
                    "run",
                    "--in-place",
                    self.store.path,
                    "--peer-timeout",
                    2,
                    *options,
                    "--",
                    *PYTHON,
                    SAVE + script,
                ),
                env=slurm_task(nodes=len(hosts), node=rank, CISTERN_SCRATCH=scratch, **variables),
                cwd=self.store.path,
            )

        return [task(rank, host) for rank, host in enumerate(hosts)]

    def run(self, hosts, script, **variables):
        """Returns what rank 0 has printed on standard error."""
        return [self.tasks.finish(task).stderr for task in self.launch(hosts, script, **variables)][0]

    def kill_at_pause(self, started, condition=lambda: True):
        for task in started:
            assert task.stdout.readline() == "\n"
        wait_for(condition, "the moment to kill the job")
        # First, since a program's death closes its files.
        self.tasks.kill_mounts()
        self.tasks.kill()
        wait_for(lambda: not self.tasks.processes(), "the job to die")

    def chunks(self):
        return [*self.tasks.scratch.rglob("chunks-*"), *self.tasks.scratch.rglob("segment-*")]


def assert_saved(store, steps, ranks):
    assert sorted(os.listdir(store.disk / "ck")) == [str(step) for step in steps]
    for step in steps:
        for rank in range(ranks):
            assert (store.disk / f"ck/{step}/shard{rank}").read_bytes() == blob((step, rank), 5 * MIB)
    assert hidden_files(store) == []


def make_dataset(store):
    for name, size in ("large", 5 * MIB), ("small", 1000):
        (store.disk / name).write_bytes(blob(name, size))
        age(store.disk / name)


READ = "[open(name, 'rb').read() for name in ('large', 'small')]\n"
LOAD = "[open(f'ck/1/{name}', 'rb').read() for name in os.listdir('ck/1')]\n"


@pytest.mark.parametrize("hosts", ["abc", pytest.param("cda", id="with a spare")])
def test_the_next_step_reads_neither_dataset_nor_checkpoint_from_the_store(tasks, store, hosts):
    make_dataset(store)
    # Else a peer that is slow for a moment has the store asked too.
    job = Allocation(tasks, store, "--read-source", "peers")
    # A node that ended before the others had read would take its cache away.
    report = "print(status()['read_bytes']['backing'], end=''); pause()"
    job.run("abc", READ + "save(1); open(f'ck/1/meta{os.getpid()}', 'w').write('small')")
    started = job.launch(hosts, READ + LOAD + report, step=1)
    assert [task.stdout.readline() for task in started] == ["0\n"] * 3
    for task in started:
        tasks.finish(task)


def test_a_later_mount_removes_what_an_ended_allocation_has_read_and_nothing_undrained(tasks, store):
    make_dataset(store)
    job = Allocation(tasks, store)
    # Other tests' processes must not pass for its own.
    job.kill_at_pause(job.launch("a", READ + "save(1); pause()", job=10**7 + os.getpid()))
    assert job.chunks()
    job.run("a", "", job=78)
    assert not job.chunks()
    tasks.run("cistern", "recover", "--scratch", tasks.scratch / "a")
    assert_saved(store, [1], 1)


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("a", "a", ()),
        ("ab", "ba", ()),
        ("ab", "ba", ("--cache", "{host}/named")),
        pytest.param("abc", "dca", (), marks=pytest.mark.slow),
    ],
)
def test_a_requeue_drains_from_the_caches_that_it_finds(tasks, store, before, after, options):
    job = Allocation(tasks, store, "--drain-every", "1h", *options)
    copied = "while status()['drain']['job_unprotected_bytes']: pass\n"
    job.kill_at_pause(job.launch(before, f"save(1)\n{copied}pause()"))
    assert not (store.disk / "ck").exists()
    said = job.run(after, "assert os.listdir('ck/1')", SLURM_RESTART_COUNT=1)
    assert "ck/1/shard0" in said and "all of that is now on the backing store" in said
    assert_saved(store, [1], len(before))


@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("open_file = save(2, False); open('ck/2/other', 'w').write('x')", "ck/2/shard0"),
        pytest.param("save('2/model'); open_file = save('2/optimizer', False)", "ck/2/optimizer/shard0", id="nested"),
    ],
)
def test_a_checkpoint_with_a_file_that_was_never_closed_is_not_recovered(tasks, store, script, lost):
    job = Allocation(tasks, store, "--drain-every", "1h")
    job.kill_at_pause(job.launch("a", f"import time; save(1); time.sleep(2.5); {script}; pause()"))
    said = job.run("a", "", SLURM_RESTART_COUNT=1)
    assert f"1 lost: {lost}" in said
    assert_saved(store, [1], 1)


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param("os.system('true')", id="a child has exited"),
        pytest.param("subprocess.run(['sh', '-c', 'exec > ck/2/shard0; printf half; kill $$'])", id="killed"),
    ],
)
def test_half_a_file_does_not_pass_for_closed_when_a_process_ends(tasks, store, ending):
    job = Allocation(tasks, store, "--drain-every", "1h")
    begun = "file = save(2, False)" if "system" in ending else "save(2)"
    job.kill_at_pause(job.launch("a", f"import time; save(1); time.sleep(2.5); {begun}; {ending}; pause()"))
    assert "1 lost: ck/2/shard0" in job.run("a", "", SLURM_RESTART_COUNT=1)
    assert_saved(store, [1], 1)


@pytest.mark.parametrize("options", [(), pytest.param(("--cache", "{host}/named"), marks=pytest.mark.slow)])
def test_the_next_step_starts_from_what_a_killed_one_has_saved(tasks, store, options):
    job = Allocation(tasks, store, "--drain-every", "1h", *options)
    job.kill_at_pause(job.launch("ab", "save(1); pause()"))
    said = job.run("ba", "assert len(os.listdir('ck/1')) == 2", step=1)
    assert "all of that is now on the backing store" in said
    assert_saved(store, [1], 2)


def test_on_other_nodes_what_was_uploaded_is_published_and_the_old_caches_are_fenced(tasks, store):
    (store.disk / "ck").mkdir()
    job = Allocation(tasks, store)
    manifest = store.disk / ".cistern/slurm-77.0/manifest"
    started = job.launch("ab", "save(1); print('a line', file=open('log', 'a')); pause()")
    job.kill_at_pause(started, lambda: manifest.exists() and manifest.read_bytes().count(b"shard1") > 3)
    assert not (store.disk / "ck/1").exists()
    said = job.run("cd", "assert len(os.listdir('ck/1')) == 2", SLURM_RESTART_COUNT=1)
    assert "had uploaded" in said and "ck/1/shard0" in said
    assert_saved(store, [1], 2)

    shutil.rmtree(store.path / "ck/1")
    before = snapshot(store.disk)
    for host in "ab":
        assert "holds nothing" in tasks.run("cistern", "recover", "--scratch", tasks.scratch / host).stdout
    assert snapshot(store.disk) == before


def test_a_requeue_that_can_recover_nothing_says_what_was_left_and_clears_its_hidden_files(tasks, store):
    job = Allocation(tasks, store)
    note = store.disk / ".cistern/slurm-77.0/status"
    started = job.launch("a", "save(1); pause()")
    job.kill_at_pause(started, lambda: hidden_files(store) and note.exists() and "ck/1/shard0" in note.read_text())
    note.with_name("manifest").unlink(missing_ok=True)
    said = job.run("b", "assert not os.listdir()", SLURM_RESTART_COUNT=1)
    assert "had not drained" in said and "ck/1/shard0" in said
    assert hidden_files(store) == []


def test_a_file_that_is_closed_after_a_warning_outlasts_its_nodes(tasks, store):
    (store.disk / "ck").mkdir()
    job = Allocation(tasks, store, "--time-left", 20)
    job.kill_at_pause(job.launch("a", "import time; time.sleep(1); save(1); pause()"))
    assert not (store.disk / "ck/1").exists()
    job.run("b", "", SLURM_RESTART_COUNT=1)
    assert_saved(store, [1], 1)


def test_a_log_in_a_new_directory_holds_no_uploaded_checkpoint_back(tasks, store):
    job = Allocation(tasks, store, "--time-left", 20)
    log = "os.mkdir('logs'); log = open('logs/out', 'a', 1); print('a line', file=log); os.fsync(log)"
    job.kill_at_pause(job.launch("a", f"import time; time.sleep(1); {log}; save(1); pause()"))
    job.run("b", "", SLURM_RESTART_COUNT=1)
    assert_saved(store, [1], 1)


@pytest.mark.parametrize("host", "ab")
def test_a_requeue_never_overwrites_newer_work(tasks, store, host):
    (store.disk / "model").write_text("oldest")
    job = Allocation(tasks, store, "--time-left", 20)
    job.kill_at_pause(job.launch("a", "import time; time.sleep(1); open('model', 'w').write('old'); pause()"))
    (store.path / "model").write_text("newer")
    said = job.run(host, "assert open('model').read() == 'newer'", SLURM_RESTART_COUNT=1)
    assert "gave up" in said and ("the cause: " if host == "a" else "lost: model") in said
    assert (store.disk / "model").read_text() == "newer"
