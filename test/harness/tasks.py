"""Commands that start daemons of their own, as a launcher's tasks do."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from .support import BUILD, detach


def slurm_task(job=77, step=0, nodes=1, node=0, tasks=1, **more):
    """What srun tells a task."""
    variables = {
        "SLURM_JOB_ID": job,
        "SLURM_JOB_END_TIME": int(time.time()) + 3600,
        "SLURM_STEP_ID": step,
        "SLURM_STEP_NUM_NODES": nodes,
        "SLURM_NODEID": node,
        "SLURM_STEP_TASKS_PER_NODE": f"{tasks}(x{nodes})",
    }
    return {name: str(value) for name, value in (variables | more).items()}


class Tasks:
    """All that they start is marked in its environment, and ends with `close`."""

    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.scratch.chmod(0o1777)
        self.mark = f"TEST_FOLDER={folder}"
        self.environment = os.environ | {
            "TEST_FOLDER": str(folder),
            "PATH": f"{BUILD}:{os.environ['PATH']}",
            "CISTERN_SCRATCH": str(self.scratch),
            "CISTERN_CACHE": ":256M",
            "CISTERN_LISTEN": "127.0.0.1",
            "CISTERN_QUIET": "1",
        }

    def spawn(self, *command, env=None, **how):
        how = {"stdin": -1, "stdout": -1, "stderr": -1, "cwd": self.folder, "start_new_session": True} | how
        return subprocess.Popen([str(word) for word in command], env=self.environment | (env or {}), text=True, **how)

    def run(self, *command, status=0, **how):
        return self.finish(self.spawn(*command, **how), status)

    def finish(self, process, status=0):
        output, errors = process.communicate(timeout=200)
        assert process.returncode == status, f"{process.args}: exit {process.returncode}: {errors}"
        return subprocess.CompletedProcess(process.args, status, output, errors)

    def processes(self, name=None):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_ours = os.fsencode(self.mark) in (process / "environ").read_bytes().split(b"\0")
                if is_ours and name in (None, (process / "comm").read_text().strip()):
                    found.append(int(process.name))
        return found

    def daemons(self):
        return self.processes("cisternd")

    def kill_mounts(self):
        """The supervisors first, so that no other daemon follows."""
        for name in "cistern-super", "cisternd":
            self.kill(name)

    def kill(self, name=None):
        killed = set()
        # One may fork between the look and the signal.
        while found := set(self.processes(name)) - killed:
            for process in found:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            killed |= found

    def logs(self, name):
        return "".join(log.read_text(errors="replace") for log in self.scratch.rglob(name))

    def close(self):
        self.kill()
        for line in Path("/proc/self/mounts").read_text().splitlines():
            _, target, kind, *_ = line.split()
            if kind == "fuse.cistern" and Path(target).is_relative_to(self.folder):
                detach(target)
