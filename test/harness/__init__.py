"""Real daemons, mounts and a slow backing store, for the tests, the demo and the benchmark."""

from .guest import NOBODY, Guest, as_user
from .hosts import Hosts
from .job import Job, Node, cistern
from .slow_store import SlowStore
from .support import BUILD, MIB, blob, detach, evict, is_mounted, snapshot, wait_for, workspace

__all__ = [
    "BUILD",
    "MIB",
    "NOBODY",
    "Guest",
    "Hosts",
    "Job",
    "Node",
    "SlowStore",
    "as_user",
    "blob",
    "cistern",
    "detach",
    "evict",
    "is_mounted",
    "snapshot",
    "wait_for",
    "workspace",
]
