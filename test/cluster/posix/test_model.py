"""Seeded random calls on three nodes, against the same on a plain directory."""

import errno
import hashlib
import mmap
import os
import random
import stat

import pytest

from checks import KEEP_SIZE, PUNCH_HOLE, RENAME_NOREPLACE, STORES, assert_all_agree, fallocate, on_stores, rename2
from harness import MIB, blob, cistern, snapshot

# The imitation of Lustre takes the last for a project of its own.
NAMES = "a", "b", "project"
DESCRIPTORS = 3


def digest(data):
    return len(data), hashlib.sha1(data).hexdigest()


def describe(status):
    is_directory = stat.S_ISDIR(status.st_mode)
    return oct(status.st_mode), status.st_nlink, None if is_directory else status.st_size


class Call:
    """One random call, to be made on several trees. `held` has each tree's open descriptors."""

    def __init__(self, chance, kinds):
        self.first, self.second = ("/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3]))) for _ in range(2))
        self.data = blob(chance.random(), chance.choice([0, 10, 10, 5000, 5000, 5000, 70_000, 3 * MIB]))
        self.offset, self.mode = chance.randrange(20_000), chance.choice([0o700, 0o755])
        self.xattr, self.slot = chance.choice(["user.x", "user.y"]), chance.randrange(DESCRIPTORS)
        self.kind = chance.choice(kinds)

    def __str__(self):
        return f"{self.kind} {self.first} {self.second} {len(self.data)} at {self.offset}, slot {self.slot}"

    def outcome(self, root, held):
        self.path, self.other, self.held = root / self.first, root / self.second, held
        try:
            return getattr(self, self.kind)()
        except OSError as error:
            return errno.errorcode[error.errno]

    def with_file(self, flags, work):
        descriptor = os.open(self.path, flags, 0o644)
        try:
            return work(descriptor)
        finally:
            os.close(descriptor)

    def write(self):
        return self.with_file(os.O_WRONLY | os.O_CREAT | os.O_TRUNC, lambda file: os.write(file, self.data))

    def append(self):
        return self.with_file(os.O_WRONLY | os.O_CREAT | os.O_APPEND, lambda file: os.write(file, self.data[:5000]))

    def patch(self):
        return self.with_file(os.O_RDWR, lambda file: os.pwrite(file, self.data, self.offset))

    def store(self):
        def through_mapping(file):
            if size := os.fstat(file).st_size:
                with mmap.mmap(file, size) as mapped:
                    mapped[self.offset % size] = self.offset % 256

        return self.with_file(os.O_RDWR, through_mapping)

    def punch(self):
        return self.with_file(os.O_RDWR, lambda file: fallocate(file, PUNCH_HOLE | KEEP_SIZE, self.offset, 9000))

    def allocate(self):
        return self.with_file(os.O_RDWR, lambda file: fallocate(file, 0, self.offset, 100))

    def truncate(self):
        os.truncate(self.path, self.offset)

    def read(self):
        return digest(self.path.read_bytes())

    def stat(self):
        return describe(self.path.lstat())

    def list(self):
        return sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(self.path))

    def mkdir(self):
        os.mkdir(self.path)

    def rmdir(self):
        os.rmdir(self.path)

    def unlink(self):
        os.unlink(self.path)

    def rename(self):
        os.rename(self.path, self.other)

    def rename_without_replacing(self):
        rename2(self.path, self.other, RENAME_NOREPLACE)

    def link(self):
        os.link(self.path, self.other, follow_symlinks=False)

    def symlink(self):
        os.symlink(self.second, self.path)

    def chmod(self):
        os.chmod(self.path, self.mode)

    def set_time(self):
        os.utime(self.path, (self.offset, self.offset))
        return self.path.stat().st_mtime

    def set_xattr(self):
        os.setxattr(self.path, self.xattr, self.data[:10])

    def remove_xattr(self):
        os.removexattr(self.path, self.xattr)

    def read_xattrs(self):
        return xattrs_of(self.path)

    def hold(self):
        self.let_go()
        self.held[self.slot] = os.open(self.path, os.O_RDWR)

    def let_go(self):
        if self.slot in self.held:
            os.close(self.held.pop(self.slot))

    # A descriptor that stays open is current with other nodes' writes when it takes a lock.
    def with_held(self, work):
        if (file := self.held.get(self.slot)) is None:
            return None
        os.lockf(file, os.F_LOCK, 0)
        try:
            return work(file)
        finally:
            os.lockf(file, os.F_ULOCK, 0)

    def write_held(self):
        return self.with_held(lambda file: os.pwrite(file, self.data, self.offset))

    def read_held(self):
        return self.with_held(lambda file: (digest(os.pread(file, 4 * MIB, 0)), describe(os.fstat(file))))


def xattrs_of(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def kinds_for(store):
    kinds = [name for name in vars(Call) if not name.startswith(("_", "with_")) and name != "outcome"]
    kinds += ["write", "mkdir", "mkdir", "rename", "rename", "rmdir", "unlink", "unlink", "unlink", "read"]
    return [kind for kind in kinds if "xattr" not in kind or store.kind != "beegfs"]


def links_and_xattrs(root, store):
    paths = [os.path.join(above, name) for above, folders, files in os.walk(root) for name in folders + files]
    # Those two stores refuse some links, which then drain as copies.
    counts_links = store.kind in ("plain", "nfs")
    return {
        os.path.relpath(path, root): (counts_links and os.lstat(path).st_nlink, os.path.islink(path) or xattrs_of(path))
        for path in paths
        if ".cistern" not in path
    }


def compare(start, store, plain, seed, calls, options):
    chance, kinds = random.Random(seed), kinds_for(store)
    plain.mkdir()
    # A mount has those, but a real store may not.
    lacking = ("hold", *getattr(store, "lacks", ()))
    for _ in range(200):
        call = Call(chance, [kind for kind in kinds if kind not in lacking])
        assert call.outcome(plain, {}) == call.outcome(store.disk, {})
    nodes = list(start(3, *options))
    held_here, held_plain = {}, {}

    def let_all_go():
        for held in held_here, held_plain:
            while held:
                os.close(held.popitem()[1])

    try:
        for step in range(1, calls + 1):
            call, node = Call(chance, kinds), chance.choice(nodes)
            print(step, node.rank, call, expected := call.outcome(plain, held_plain))
            outcome = call.outcome(node.path, held_here)
            if outcome == "ESTALE" and call.kind.startswith("rename") and held_here:
                # As the manual says: within a rename, the kernel can't follow a moved directory that is in use.
                assert any([os.path.isdir(call.path), os.path.isdir(call.other)])
                outcome = call.outcome(node.path, held_here)
            assert outcome == expected, f"step {step}: {call}"
            if step == calls * 2 // 3:
                let_all_go()
                nodes.pop(chance.randrange(3)).unmount()
            if chance.random() < 0.005:
                node.drain()
            if chance.random() < 0.002:
                node.refresh()
            if chance.random() < 0.005 or step == calls:
                let_all_go()
                node.drain()
                assert snapshot(store.disk, times=False) == snapshot(plain, times=False), f"after step {step}"
                assert links_and_xattrs(store.disk, store) == links_and_xattrs(plain, store), f"after step {step}"
    finally:
        let_all_go()
    for node in nodes:
        assert snapshot(node.path, tick_ns=store.tick_ns) == snapshot(store.disk, tick_ns=store.tick_ns)


SETTINGS = [pytest.param(kind, (), marks=() if kind in ("plain", "nfs") else pytest.mark.slow) for kind in STORES]
SETTINGS += [("plain", ("--without", "all"))]
CALLS = int(os.environ.get("MODEL_CALLS", 1500))


@pytest.mark.deadline(150 + CALLS // 20)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize(("store", "options"), SETTINGS, indirect=["store"], ids=[*STORES, "old kernel"])
@pytest.mark.sampled(3)
def test_random_calls_on_any_node_give_what_a_plain_directory_gives(start, store, folder, options, seed):
    compare(start, store, folder / "plain", f"{store.kind} {options} {seed}", CALLS, options)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
@on_stores(quick=["nfs"])
def test_after_random_calls_that_race_all_nodes_and_the_store_agree(start, store, seed):
    """No model can say what each call gives, but only a path may be refused."""
    job, kinds = start(3), [kind for kind in kinds_for(store) if kind not in ("store", "symlink")]
    of_a_path = {"ENOENT", "EEXIST", "ENOTEMPTY", "ENOTDIR", "EISDIR", "EINVAL", "EPERM", "ENODATA", "ESTALE"}

    def work(node):
        chance, held = random.Random(f"{seed} {node.rank}"), {}
        try:
            for step in range(CALLS // 2):
                outcome = (call := Call(chance, kinds)).outcome(node.path, held)
                assert not isinstance(outcome, str) or outcome in of_a_path, f"{call}: {outcome}"
                if step % 250 == 80 * node.rank:
                    cistern("drain", node.path, "--timeout", 60)
        finally:
            for descriptor in held.values():
                os.close(descriptor)

    job.each(work)
    assert_all_agree(job, store)
