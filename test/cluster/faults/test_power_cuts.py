"""A power cut, played by killing the daemons, emptying what was not synced, and changing the kernel's boot id."""

import errno
import os
import uuid

import pytest

from checkpoints import visible
from checks import QUICK, write_synced
from harness import cistern, detach


@pytest.mark.parametrize("then", ["nothing", "an earlier file is synced", "a later file is synced"])
def test_a_file_that_it_takes_holds_back_no_synced_file_before_it(start, store, folder, then):
    a, b = job = start(2, *QUICK, "--copies", 1, apart=True)
    store.set(fail_create=errno.EIO)
    (a / "ck").mkdir()
    write_synced(a / "ck/first", b"synced")
    if then != "nothing":
        (a / "ck/second").write_bytes(b"synced once the other node has gone")
    (b / "ck/lost").write_bytes(b"not synced")
    b.crash()
    if then != "nothing":
        a.await_members(1)
        with open(a / ("ck/second" if "earlier" in then else "ck/behind"), "ab") as file:
            os.fsync(file.fileno())
    a.crash()
    job.each(lambda node: detach(node.path))
    (blob,) = b.blobs()
    os.truncate(blob, 0)
    store.set(fail_create=0)

    (folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
    script = f'mount --bind {folder / "boot_id"} /proc/sys/kernel/random/boot_id; exec "$@"'
    rebooted = "unshare", "-rm", "sh", "-ec", script, "sh"
    result = cistern("recover", "--cache", a.cache, "--cache", b.cache, prefix=rebooted, check=False)
    assert visible(store.disk / "ck") == (["first"] if then == "nothing" else ["first", "second"])
    assert "ck/lost" in result.stdout + result.stderr
    # A file that was synced is never set aside unasked.
    assert ("recover --give-up" in result.stderr) == ("later" in then)
