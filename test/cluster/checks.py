"""What many of the tests ask."""

import ctypes
import errno
import os
from pathlib import Path

import pytest

from harness import snapshot

STORES = "plain", "lustre", "beegfs", "nfs"
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 1, 2, 8, 16

# For tests that wait for a node to count as lost.
QUICK = "--peer-timeout", 2

on_any_kernel = pytest.mark.parametrize("kernel", [(), ("--without", "all")], ids=["new kernel", "old kernel"])
_libc = ctypes.CDLL(None, use_errno=True)


def on_stores(*kinds, quick=STORES):
    """Those that are not `quick` are left to the full suite."""
    stores = [pytest.param(kind, marks=() if kind in quick else pytest.mark.slow) for kind in kinds or STORES]
    return pytest.mark.parametrize("store", stores, indirect=True)


def assert_all_agree(job, store):
    """Drains; the store and every node must then show what the first node did before."""
    seen = snapshot(job[0].path)
    coarse = snapshot(job[0].path, tick_ns=store.tick_ns)
    job[0].drain()
    assert snapshot(store.disk, tick_ns=store.tick_ns) == coarse
    for node in job:
        assert snapshot(node.path) == seen


def refused(code, call, *arguments):
    with pytest.raises(OSError) as raised:
        call(*arguments)
    assert errno.errorcode[raised.value.errno] == errno.errorcode[code]


def age(*paths):
    """Makes them part of an old dataset."""
    for path in paths:
        os.utime(path, (1e9, 1e9))


def _check(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename2(source, target, flags):
    here = -100
    _check(_libc.renameat2(here, os.fsencode(source), here, os.fsencode(target), flags))


def fallocate(descriptor, mode, offset, length):
    _check(_libc.fallocate(descriptor, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def copy_file_range(source, target, length):
    count = _libc.copy_file_range(source, None, target, None, ctypes.c_size_t(length), 0)
    _check(min(count, 0))
    return count


def hidden_files(store):
    return list(store.disk.rglob(".cistern-*"))


def write_synced(path, content):
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def rescued(root):
    """What the rescue folders hold: each file's path in its folder, and its bytes or its target."""
    return sorted(
        (str(Path(*path.relative_to(root).parts[3:])), os.readlink(path) if path.is_symlink() else path.read_bytes())
        for path in (root / ".cistern/rescue").rglob("*")
        if path.is_symlink() or path.is_file()
    )
