"""Real daemons, mounts and a slow backing store, for the tests, the demo and the benchmark."""

from .job import Job, Node, cistern
from .slow_store import SlowStore
from .support import BUILD, MIB, blob, detach, evict, is_mounted, snapshot, wait_for, workspace

__all__ = [
    "BUILD",
    "MIB",
    "Job",
    "Node",
    "SlowStore",
    "blob",
    "cistern",
    "detach",
    "evict",
    "is_mounted",
    "snapshot",
    "wait_for",
    "workspace",
]
