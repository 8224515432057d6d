"""`cistern plan` and `cistern order`."""

import os
import subprocess
import time

import pytest

from harness import BUILD, MIB, Dataset, cistern, wait_for


def lines(names):
    return "".join(f"{name}\n" for name in names)


def plan(node, names):
    return cistern("plan", node.path, "-", input=lines(names))


def order(node, text):
    return cistern("order", node.path, "-", input=text).stdout.splitlines()


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_plan_is_prefetched_and_nothing_else(start, store, nodes):
    data = Dataset(store.disk, "data", 200, 30_000, 4)
    (store.disk / "alias").symlink_to("data")
    job = start(nodes, "--read-source", "peers")
    planned = data.shuffled(0)[:120]
    plan(job[0], [name.replace("data", "alias") for name in planned])
    wait_for(lambda: data.held(job[0], planned) == 120, "the prefetch")
    with store.paused():
        data.read(job[0], planned[:50])
    wait_for(lambda: job[0].status()["plan"]["read"] == 50, "the reads to count")
    assert "50 of 120 reads" in cistern("status", job[0].path).stdout
    assert job.total("read_bytes", "backing") == 120 * data.size
    plan(job[0], [])
    assert job[0].status()["plan"] is None


def test_a_plan_larger_than_the_cache_stays_just_ahead_and_fetches_nothing_twice(start, store):
    data = Dataset(store.disk, "data", 120, MIB)
    (node,) = start(1, cache="16M")
    for epoch, cached in enumerate([0, 15]):
        names = data.shuffled(epoch)
        before = node.read_bytes("backing")
        plan(node, names)
        wait_for(lambda: node.status()["plan"]["reached"] >= 32, "the prefetch")
        time.sleep(0.7)
        assert node.status()["plan"]["reached"] < 60
        data.read(node, names)
        assert 120 - cached <= (node.read_bytes("backing") - before) / MIB <= 120 - cached * 0.8
        time.sleep(0.7)


def test_the_weightiest_files_are_loaded_and_stay(start, store):
    data = Dataset(store.disk, "data", 60, MIB)
    (node,) = start(1, cache="16M")
    data.read(node)
    plan(node, [f"{name};{index},5" for index, name in enumerate(data.names)])
    wait_for(lambda: data.held(node, data.names[-15:]) == 15, "the weightiest")
    for _ in range(4):
        data.read(node, data.names[:20])
    assert data.held(node, data.names[-15:]) == 15


def test_a_weighty_file_that_a_lighter_one_overtakes_still_gets_its_place(slow_disk, plan_job, store):
    data = Dataset(store.disk, "data", 40, MIB)
    (node,) = job = plan_job(1)
    node.cache = slow_disk.path / "cache"
    job.mount(cache="16M")
    slow_disk.set(latency_us=3000)
    for turn in range(12):
        names = data.shuffled(turn)
        plan(node, [f"{name};{index + 1}" for index, name in enumerate(names)])
        wait_for(lambda names=names: data.held(node, names[-15:]) == 15, "the weightiest", 10)


def test_order_puts_this_nodes_files_first_by_segment_then_those_of_peers_and_loses_none(start, store):
    data = Dataset(store.disk, "data", 90, MIB // 2)
    a, b = start(2, "--no-fill", "--read-source", "peers", cache="64M")
    data.read(a, data.names[:30])
    data.read(b, data.names[30:50])
    (a / "written").write_bytes(b"x")
    names = [*data.shuffled(0), "written", data.names[0], "gone"]
    done = cistern("order", a.path, "-", input=lines(names))
    assert "line 93: gone: No such file" in done.stderr
    ordered = done.stdout.splitlines()
    assert sorted(ordered) == sorted(names)
    here = [name for name in names if name == "written" or (name != "gone" and data.held(a, [name]))]
    assert sorted(ordered[: len(here)]) == sorted(here)
    assert ordered[len(here) : 52] == [name for name in names if name in data.names[30:50] and name not in here]
    assert ordered[52:] == [name for name in names if name in (*data.names[50:], "gone")]

    segments = [file.read_bytes() for file in (a.cache / "cistern-cache/data").glob("segment-*")]
    starts = [(store.disk / name).read_bytes()[:64] for name in ordered[: len(here)] if name != "written"]
    holders = [next(index for index, segment in enumerate(segments) if start in segment) for start in starts]
    assert holders == sorted(holders, key=holders.index)
    assert len(set(holders)) > 1


def test_a_list_as_a_spreadsheet_saves_it_is_read_right_with_any_kind_of_path(start, store, folder):
    names = ["plain", "semi;colon", 'quo"te', "x,1", os.fsdecode(b"\xff\\x41"), "cold"]
    for name in names:
        (store.disk / name).write_bytes(b"data")
    (node,) = start(1, "--no-fill")
    (folder / "link").symlink_to(node.path)
    rows = [
        "cold;1",
        "./plain;0,5",
        f'"{node / names[1]}";2',
        f'"{store.path}/quo""te";3',
        f"{folder}/link/x,1;4",
        f"{names[4]};5",
    ]
    (folder / "list.csv").write_bytes(b"\xef\xbb\xbf" + os.fsencode("\r\n".join(["Path;Weight", "", *rows, ""])))
    for name in names[:-1]:
        (node / name).read_bytes()
    time.sleep(0.2)
    done = cistern("order", node.path, folder / "list.csv", errors="surrogateescape")
    assert (done.stdout.splitlines(), done.stderr) == ([*rows[1:], rows[0]], "")
    assert order(node, "label,path\n1,cold\n2,plain\n") == ["label,path", "2,plain", "1,cold"]


@pytest.mark.parametrize("command", ["plan", "order"])
def test_a_bad_list_is_refused_by_its_line_and_leaves_the_plan_as_it_was(start, store, folder, command):
    (store.disk / "file.bin").write_bytes(b"data")
    (node,) = start(1)
    plan(node, ["file.bin"])
    with open(folder / "huge", "wb") as file:
        file.truncate(3 << 30)
    (folder / "long").write_bytes(b"f\n" * 20_000_001)
    for file, text, cause in [
        ("-", "file.bin,1\nfile.bin,much\n", "line 2: 'much' is no weight"),
        ("-", "file.bin\n\n../outside\n", "line 3: ../outside is not in the mount"),
        ("-", "/etc/passwd\n", "line 1: /etc/passwd is not in the mount"),
        (folder / "absent", None, "absent: No such file"),
        (folder, None, "Is a directory"),
        (folder / "huge", None, "at most 20000000 lines and 2.0 GiB"),
        (folder / "long", None, "at most 20000000 lines"),
    ]:
        refused = cistern(command, node.path, file, input=text, check=False)
        assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
        assert cause in refused.stderr
    assert node.status()["plan"]["files"] == 1
    assert "none of the list's files" in cistern("order", node.path, "-", input="a.bin\nb.bin", check=False).stderr
    assert "by weight" in plan(node, ["file.bin,3"]).stdout
    assert "in order" in cistern("plan", node.path, "-", "--no-weights", input="file.bin,3").stdout


@pytest.mark.slow
@pytest.mark.deadline(400)
def test_ten_million_lines_work(start, store, folder):
    data = Dataset(store.disk, "data", 20, 1000)
    (node,) = start(1, "--no-fill")
    data.read(node, data.names[:10])
    with open(folder / "list", "w") as file:
        file.writelines(f"./data/{index % 20_000}/{index}.jpg\n" for index in range(10_000_000 - 20))
        file.write(lines(f"./{name}" for name in data.names))
    with open(folder / "ordered", "wb") as ordered:
        subprocess.run(
            [BUILD / "cistern", "order", node.path, folder / "list"], stdout=ordered, check=True, timeout=200
        )
    assert (folder / "ordered").stat().st_size == (folder / "list").stat().st_size
    with open(folder / "ordered") as ordered:
        assert [next(ordered).strip() for _ in range(11)] == [
            f"./{name}" for name in (*data.names[:10], "data/0/0.jpg")
        ]
    cistern("plan", node.path, folder / "list")
    assert node.status()["plan"]["files"] == 10_000_000
