"""A power cut, played by killing the daemons, emptying what was not synced, and changing the kernel's boot id."""

import errno
import os
import uuid

import pytest

from checkpoints import visible
from checks import QUICK, write_synced
from harness import cistern, detach


@pytest.mark.parametrize("syncs_again", [False, True], ids=["at once", "after a further fsync"])
def test_a_file_that_it_takes_holds_back_none_that_was_synced_before(start, store, folder, syncs_again):
    a, b = job = start(2, *QUICK, "--copies", 1, apart=True)
    store.set(fail_create=errno.EIO)
    (a / "ck").mkdir()
    write_synced(a / "ck/first", b"synced")
    (b / "ck/second").write_bytes(b"not synced")
    b.crash()
    if syncs_again:
        a.await_members(1)
        write_synced(a / "ck/third", b"synced, but behind the lost one")
    a.crash()
    job.each(lambda node: detach(node.path))
    (blob,) = (b.cache / "cistern-cache/data").glob("blob-*")
    os.truncate(blob, 0)
    store.set(fail_create=0)

    (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
    script = f'mount --bind {folder / "boot_id"} /proc/sys/kernel/random/boot_id; exec "$@"'
    rebooted = "unshare", "-rm", "sh", "-ec", script, "sh"
    result = cistern("recover", "--cache", a.cache, "--cache", b.cache, prefix=rebooted, check=False)
    assert visible(store.disk / "ck") == ["first"]
    assert "ck/second" in result.stdout + result.stderr
    # A file that was synced is never set aside unasked.
    assert ("recover --give-up" in result.stderr) == syncs_again
