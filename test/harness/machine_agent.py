"""In a guest: runs the scripts that come from the host, each a line of JSON, and answers with how they ended."""

import contextlib
import glob
import json
import os
import subprocess
import tempfile
import threading
import time

answering = threading.Lock()


def answer(port, **message):
    unsent = json.dumps(message).encode() + b"\n"
    with answering:
        while unsent:
            unsent = unsent[os.write(port, unsent) :]


def run(port, request):
    # Files, since a daemon that it starts would keep a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        status = subprocess.call(request["command"], env=request["env"], cwd="/", **streams)
        printed = [os.pread(file.fileno(), 1 << 20, 0).decode(errors="replace") for file in (output, errors)]
    answer(port, id=request["id"], status=status, printed=printed)


def serve():
    while not (ports := glob.glob("/dev/vport*p1")):
        time.sleep(0.05)
    port = os.open(ports[0], os.O_RDWR)
    answer(port, id=0, status=0, printed=["", ""])
    for line in open(port, "rb", closefd=False):  # noqa: SIM115
        threading.Thread(target=run, args=(port, json.loads(line))).start()


if os.fork() == 0:
    serve()
# Process 1 stays to reap the daemons.
while True:
    with contextlib.suppress(ChildProcessError):
        os.wait()
