"""Seeded random changes on three nodes, against the same on a plain directory."""

import os
import random

import pytest

from harness import MIB, blob, snapshot

NAMES = "abc"


def random_change(chance):
    def name():
        return "/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3])))

    first, second = name(), name()
    data = blob(chance.random(), chance.choice([0, 10, 5000, 5000, 3 * MIB]))
    offset, mode = chance.randrange(20_000), chance.choice([0o700, 0o755])

    def write(root, how):
        with open(root / first, how) as file:
            file.seek(offset if how == "r+b" else 0, os.SEEK_CUR)
            file.write(data)

    changes = {
        "write": lambda root: write(root, "wb"),
        "append": lambda root: write(root, "ab"),
        "patch": lambda root: write(root, "r+b"),
        "truncate": lambda root: os.truncate(root / first, offset),
        "read": lambda root: hash((root / first).read_bytes()),
        "list": lambda root: sorted(os.listdir(root / first)),
        "mkdir": lambda root: os.mkdir(root / first),
        "rmdir": lambda root: os.rmdir(root / first),
        "unlink": lambda root: os.unlink(root / first),
        "rename": lambda root: os.rename(root / first, root / second),
        "chmod": lambda root: os.chmod(root / first, mode),
    }
    kind = chance.choice([*changes, "write", "mkdir", "rename", "rename", "rmdir", "unlink"])
    return f"{kind} {first} {second}", changes[kind]


def outcome(change, root):
    try:
        return change(root)
    except OSError as error:
        return os.strerror(error.errno)


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_random_changes_on_any_node_give_what_a_plain_directory_gives(start, store, folder, seed):
    chance, plain = random.Random(seed), folder / "plain"
    plain.mkdir()
    for _ in range(100):
        _, change = random_change(chance)
        assert outcome(change, plain) == outcome(change, store.disk)
    nodes = list(start(3))
    for step in range(1, 1201):
        what, change = random_change(chance)
        assert outcome(change, chance.choice(nodes).path) == outcome(change, plain), f"step {step}: {what}"
        if step == 800:
            nodes.pop(chance.randrange(3)).unmount()
        if chance.random() < 0.01 or step == 1200:
            nodes[0].drain()
            assert snapshot(store.disk, times=False) == snapshot(plain, times=False), f"after step {step}"
    assert all(snapshot(node.path) == snapshot(store.disk) for node in nodes)
