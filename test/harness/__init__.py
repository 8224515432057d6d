"""Real daemons, mounts and a slow backing store, for the tests, the demo and the benchmark."""

from .dataset import Dataset
from .guest import NOBODY, Guest, as_user
from .hosts import Hosts
from .job import Job, Node, cistern, notifier_of
from .machines import Machines
from .saving import Saver
from .slow_store import SlowStore
from .slurm import Slurm
from .support import BUILD, MIB, UNPACKED, blob, detach, evict, is_mounted, snapshot, wait_for, workspace
from .tasks import Tasks, slurm_task

__all__ = [
    "BUILD",
    "MIB",
    "NOBODY",
    "UNPACKED",
    "Dataset",
    "Guest",
    "Hosts",
    "Job",
    "Machines",
    "Node",
    "Saver",
    "SlowStore",
    "Slurm",
    "Tasks",
    "as_user",
    "blob",
    "cistern",
    "detach",
    "evict",
    "is_mounted",
    "notifier_of",
    "slurm_task",
    "snapshot",
    "wait_for",
    "workspace",
]
