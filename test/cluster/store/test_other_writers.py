"""Someone else changes the same names: the later writer wins, and the other version is kept."""

import os
import shutil
import time

import pytest

from checkpoints import visible
from checks import hidden_files, on_stores, rescued
from harness import MIB, blob, cistern, slurm_task, snapshot, wait_for


def in_turn(store, *changes):
    """Nothing drains meanwhile, and each change has a later time than the one before."""
    store.set(steps=0)
    for change in changes:
        time.sleep(0.02 + store.tick_ns / 1e9)
        change()
    store.set(steps=-1)


def by_rename(path, content):
    path.with_suffix(".tmp").write_bytes(content)
    path.with_suffix(".tmp").rename(path)


def by_link(path, content):
    path.with_suffix(".tmp").write_bytes(content)
    path.unlink(missing_ok=True)
    os.link(path.with_suffix(".tmp"), path)
    path.with_suffix(".tmp").unlink()


def in_place(path, content):
    path.write_bytes(content)


def assert_mounts_show_the_store(job, store):
    job[0].refresh()
    for node in job:
        assert snapshot(node.path, times=False) == snapshot(store.disk, times=False)
    assert hidden_files(store) == []


@on_stores(quick=["plain", "lustre"])
@pytest.mark.parametrize("later", ["job", "outside"])
def test_the_later_writer_wins_however_each_writes_and_the_other_version_is_named(start, store, later):
    cases = {
        f"{ours.__name__}-{theirs.__name__}-{age}": (ours, theirs)
        for ours in (in_place, by_rename, by_link)
        for theirs in (in_place, by_rename)
        for age in ("new", "old")
    }
    for name in cases:
        if name.endswith("old"):
            (store.disk / name).write_bytes(b"first")
    job = (node,) = start(1)
    os.listdir(node.path)
    changes = [
        lambda: [ours(node / name, b"the job's") for name, (ours, _) in cases.items()],
        lambda: [theirs(store.disk / name, b"someone else's") for name, (_, theirs) in cases.items()],
    ]
    in_turn(store, *(changes if later == "outside" else reversed(changes)))
    told = cistern("drain", node.path).stderr
    winner, loser = (b"the job's", b"someone else's")[:: 1 if later == "job" else -1]
    assert {name: (store.disk / name).read_bytes() for name in visible(store.disk)} == dict.fromkeys(cases, winner)
    assert rescued(store.disk) == sorted((name, loser) for name in cases)
    assert ".cistern/rescue/default/" in told
    assert all(f".cistern/rescue/default/{name}" in node.log() for name in cases)
    assert [alert["kind"] for alert in node.status()["alerts"]] == ["conflict"]
    assert_mounts_show_the_store(job, store)
    node.unmount()
    assert len(rescued(store.disk)) == len(cases)


@pytest.mark.parametrize("later", ["job", "outside"])
def test_equal_bytes_and_new_times_or_modes_are_no_conflict(start, store, later):
    for name in "touched", "dated", "chmodded", "deleted":
        (store.disk / name).write_bytes(b"first")
    job = (node,) = start(1)
    os.listdir(node.path)

    def ours():
        for name in "equal", "touched", "dated", "chmodded":
            (node / name).write_bytes(blob(0, 5000))
        (node / "lock").touch()
        (node / "link").symlink_to("equal")
        (node / "deleted").unlink()

    def theirs():
        (store.disk / "equal").write_bytes(blob(0, 5000))
        (store.disk / "lock").touch()
        (store.disk / "link").symlink_to("equal")
        (store.disk / "chmodded").chmod(0o600)
        os.utime(store.disk / "dated", (1e9, 1e9))
        for name in "touched", "deleted":
            os.utime(store.disk / name)

    in_turn(store, *((ours, theirs) if later == "outside" else (theirs, ours)))
    node.drain()
    assert visible(store.disk) == ["chmodded", "dated", "equal", "link", "lock", "touched"]
    assert {(store.disk / name).read_bytes() for name in ("equal", "touched", "dated", "chmodded")} == {blob(0, 5000)}
    # A later rewrite could have set the same times.
    doubtful = [(name, b"first") for name in ("dated", "deleted", "touched")]
    assert rescued(store.disk) == (doubtful if later == "outside" else [])
    assert_mounts_show_the_store(job, store)


@pytest.mark.parametrize("first_to_drain", [0, 1])
def test_of_two_jobs_the_one_that_closed_last_wins_whichever_drains_first(tasks, store, first_to_drain):
    script = "mkdir -p m/ck; echo $0 > m/ck/state; ln -sfn $0 m/ck/latest; echo; cat"
    started = []
    for job in 0, 1:
        command = "cistern", "run", store.path, f"m{job}", "--", "sh", "-ec", script.replace("m/", f"m{job}/"), job
        started.append(tasks.spawn(*command, env=slurm_task(job=job + 1)))
        started[-1].stdout.readline()
    told = "".join(tasks.finish(started[job]).stderr for job in (first_to_drain, 1 - first_to_drain))
    assert ((store.disk / "ck/state").read_text(), os.readlink(store.disk / "ck/latest")) == ("1\n", "1")
    assert rescued(store.disk) == [("ck/latest", "0"), ("ck/state", b"0\n")]
    assert "ck/state was also changed outside the job" in told


def test_a_delete_spares_a_later_version_and_sets_an_earlier_one_aside(start, store):
    for name in "earlier", "later":
        (store.disk / name).write_bytes(b"first")
    job = (node,) = start(1)
    os.listdir(node.path)
    in_turn(
        store,
        lambda: by_rename(store.disk / "earlier", b"one"),
        lambda: [(node / name).unlink() for name in ("earlier", "later")],
        lambda: by_rename(store.disk / "later", b"two"),
    )
    node.drain()
    assert (visible(store.disk), rescued(store.disk)) == (["later"], [("earlier", b"one")])
    assert_mounts_show_the_store(job, store)


def test_deleting_a_tree_spares_what_others_have_put_there_and_shows_no_half_of_it(start, store):
    (store.disk / "ck/inner").mkdir(parents=True)
    for name in "a", "inner/b", "z":
        (store.disk / "ck" / name).write_bytes(b"shard")
    job = a, b = start(2, apart=True)
    list(os.walk(a.path))
    (store.disk / "ck/inner/score").write_bytes(b"theirs")
    store.set(steps=0)
    shutil.rmtree(b / "ck")

    def audit():
        assert len({(store.disk / "ck" / name).exists() for name in ("a", "inner/b", "z")}) == 1

    store.step_until(lambda: a.status()["drain"]["pending_records"] == 0, audit)
    assert sorted(snapshot(store.disk)) == ["ck", "ck/inner", "ck/inner/score"]
    assert "spares what others have put there" in cistern("drain", a.path).stderr
    assert_mounts_show_the_store(job, store)


@pytest.mark.parametrize("theirs", ["earlier", "later", "equal", "unrelated"])
def test_two_checkpoints_that_are_renamed_to_one_name_are_never_mixed(start, store, theirs):
    def save(root, content, names=("a", "b")):
        (root / content.decode()).mkdir()
        for name in names:
            (root / content.decode() / name).write_bytes(b"job" if theirs == "equal" else content)
        (root / content.decode()).rename(root / "ck")

    job = (node,) = start(1)
    os.listdir(node.path)
    changes = [
        lambda: save(node.path, b"job"),
        lambda: save(store.disk, b"other", ["score"] if theirs == "unrelated" else ["a", "b"]),
    ]
    in_turn(store, *(reversed(changes) if theirs == "earlier" else changes))
    node.drain()
    wanted = dict.fromkeys("ab", b"other" if theirs == "later" else b"job")
    if theirs == "unrelated":
        wanted["score"] = b"other"
    assert {file.name: file.read_bytes() for file in (store.disk / "ck").iterdir()} == wanted
    assert (
        rescued(store.disk)
        == {
            "earlier": [("ck/a", b"other"), ("ck/b", b"other")],
            "later": [("ck/a", b"job"), ("ck/b", b"job")],
            "equal": [],
            "unrelated": [],
        }[theirs]
    )
    assert_mounts_show_the_store(job, store)


def test_a_directory_that_someone_makes_while_the_drain_builds_it_gets_the_files_of_both(start, store):
    job = (node,) = start(1)
    (node / "cache").mkdir()
    (node / "cache/ours").write_bytes(b"ours")
    store.set(steps=0)

    def intervene():
        if any(path.is_dir() for path in hidden_files(store)) and not (store.disk / "cache").exists():
            (store.disk / "cache").mkdir()
            (store.disk / "cache/theirs").write_bytes(b"theirs")

    cistern("drain", node.path, "--timeout", 0, check=False)
    store.step_until(lambda: node.status()["drain"]["pending_records"] == 0, intervene)
    assert (sorted(os.listdir(store.disk / "cache")), rescued(store.disk)) == (["ours", "theirs"], [])
    assert_mounts_show_the_store(job, store)


def test_a_directory_keeps_its_name_against_a_file_from_either_side(start, store):
    job = (node,) = start(1)
    os.listdir(node.path)
    (store.disk / "ours").write_bytes(b"their file")
    (store.disk / "theirs").mkdir()
    (node / "ours").mkdir()
    (node / "ours/inner").write_bytes(b"inner")
    (node / "theirs").write_bytes(b"our file")
    node.drain()
    assert sorted(snapshot(store.disk)) == ["ours", "ours/inner", "theirs"]
    assert rescued(store.disk) == [("ours", b"their file"), ("theirs", b"our file")]
    assert_mounts_show_the_store(job, store)


def test_a_patch_of_a_file_that_has_been_replaced_goes_beside_it(start, store):
    (store.disk / "file").write_bytes(b"first")
    (node,) = start(1)
    with open(node / "file", "r+b") as file:
        by_rename(store.disk / "file", b"replaced")
        file.write(b"F")
    assert "file.rescued-by-cistern" in cistern("drain", node.path).stderr
    assert [(store.disk / name).read_bytes() for name in visible(store.disk)] == [b"replaced", b"F"]


@pytest.mark.slow
def test_what_holds_the_drain_for_long_is_told_to_the_job_once_with_its_remedy(tasks, store):
    script = "ls m; echo; read go; echo ours > m/file; cat"
    task = tasks.spawn("cistern", "run", "--on-conflict", "hold", store.path, "m", "--", "sh", "-ec", script)
    task.stdout.readline()
    (store.path / "file").write_bytes(b"theirs")
    print(file=task.stdin, flush=True)
    told = task.stderr.readline()
    assert all(words in told for words in ("nothing drains", "file", "move that away", "--give-up"))
    time.sleep(4)
    (store.path / "file").unlink()
    wait_for(lambda: "alert" not in tasks.run("cistern", "status", "m").stdout, "the alert to go")
    assert tasks.finish(task).stderr == ""


def test_a_log_that_the_job_and_someone_else_have_both_begun_gets_the_lines_of_both(start, store):
    job = (node,) = start(1)
    os.listdir(node.path)
    (store.disk / "log").write_text("theirs\n")
    store.set(steps=0)
    with open(node / "log", "a") as log:
        log.write("ours\n")
    others = []

    def add_a_line():
        with open(store.disk / "log", "a") as log:
            others.append(f"line{len(others)}")
            log.write(others[-1] + "\n")

    store.step_until(lambda: node.status()["drain"]["pending_records"] == 0, add_a_line)
    assert sorted((store.disk / "log").read_text().split()) == sorted(["theirs", "ours", *others])
    assert_mounts_show_the_store(job, store)


@pytest.mark.parametrize("later", ["job", "outside"])
def test_the_later_writer_wins_in_a_file_that_is_rewritten_in_place_for_its_other_names(start, store, later):
    for name in "contested", "equal", "own":
        (store.disk / name).write_bytes(b"first")
        os.link(store.disk / name, store.disk / f"{name}.link")
    job = (node,) = start(1)
    os.listdir(node.path)
    (node / "own.link").write_bytes(b"by another name")
    node.drain()
    changes = [
        lambda: [(node / name).write_bytes(b"the job's") for name in ("contested", "equal", "own")],
        lambda: [in_place(store.disk / "contested", b"someone else's"), in_place(store.disk / "equal", b"the job's")],
    ]
    in_turn(store, *(changes if later == "outside" else reversed(changes)))
    node.drain()
    winner, loser = (b"the job's", b"someone else's")[:: 1 if later == "job" else -1]
    ((name, kept),) = rescued(store.disk)
    assert ((store.disk / "contested.link").read_bytes(), name.removesuffix(".link"), kept) == (
        winner,
        "contested",
        loser,
    )
    assert_mounts_show_the_store(job, store)


def test_a_patch_stays_out_of_a_file_that_someone_has_since_written_anew(start, store):
    (store.disk / "file").write_bytes(b"first and long")
    job = (node,) = start(1)

    def patch():
        with open(node / "file", "r+b") as file:
            file.write(b"F")

    in_turn(store, patch, lambda: in_place(store.disk / "file", b"short"))
    node.drain()
    assert [(store.disk / name).read_bytes() for name in visible(store.disk)] == [b"short", b"F"]
    assert_mounts_show_the_store(job, store)


def test_an_equal_file_keeps_its_inode_and_so_the_locks_of_others(start, store):
    job = (node,) = start(1)
    os.listdir(node.path)
    with open(store.disk / "lock", "w") as held:
        in_turn(store, lambda: (node / "lock").touch(0o700))
        node.drain()
        assert (os.fstat(held.fileno()).st_nlink, os.fstat(held.fileno()).st_mode & 0o777) == (1, 0o700)
    assert_mounts_show_the_store(job, store)


def test_a_long_append_overwrites_nothing_that_others_append_meanwhile(start, store):
    (store.disk / "log").write_bytes(b"")
    (node,) = start(1)
    store.set(steps=0)
    with open(node / "log", "ab") as log:
        log.write(b"o" * 5 * MIB)
    others = []

    def add_a_line():
        others.append(b"t")
        with open(store.disk / "log", "ab") as log:
            log.write(b"t")

    cistern("drain", node.path, "--timeout", 0, check=False)
    store.step_until(lambda: node.status()["drain"]["pending_records"] == 0, add_a_line)
    joined = (store.disk / "log").read_bytes()
    assert (joined.count(b"o"), joined.count(b"t")) == (5 * MIB, len(others))


@pytest.mark.parametrize("touches", ["job", "outside"])
def test_touching_a_file_that_the_other_has_just_made_keeps_its_bytes(start, store, touches):
    job = (node,) = start(1)
    os.listdir(node.path)
    writer, toucher = (store.disk, node.path)[:: 1 if touches == "job" else -1]
    in_turn(store, lambda: (writer / "file").write_bytes(b"results"), (toucher / "file").touch)
    node.drain()
    assert ((store.disk / "file").read_bytes(), rescued(store.disk)) == (b"results", [])
    assert_mounts_show_the_store(job, store)


def test_a_rename_whose_source_changes_before_it_has_drained_is_reported(start, store):
    changes = {
        "deleted": os.unlink,
        "rewritten": lambda path: in_place(path, b"new"),
        "replaced": lambda path: by_rename(path, b"new"),
    }
    for name in changes:
        (store.disk / name).write_bytes(b"old")
    job = (node,) = start(1)
    in_turn(
        store,
        lambda: [(node / name).rename(node / f"best-{name}") for name in changes],
        lambda: [change(store.disk / name) for name, change in changes.items()],
    )
    told = cistern("drain", node.path).stderr
    assert all(
        words in told
        for words in ("best-deleted is missing", "best-rewritten has that change", "best-replaced is gone")
    )
    assert_mounts_show_the_store(job, store)
