"""Checks that includes point one way: down the layers, and never sideways."""

import re
import sys
from pathlib import Path

# Each folder may include itself and those that it names, with all that they may include.
BELOW: dict[str, list[str]] = {
    "transport/base": [],
    "transport/async": ["transport/base"],
    "transport/bytes": ["transport/base"],
    "transport/rpc": ["transport/async", "transport/bytes"],
    "transport/ucx": ["transport/rpc"],
    "meta/cluster": ["transport/rpc"],
    "meta/lock": ["meta/cluster"],
    "meta/model": ["meta/cluster"],
    "meta/kv": ["meta/model"],
    "meta/journal": ["meta/kv"],
    "meta/shard": ["meta/kv"],
    "meta/ops": ["meta/journal"],
    "meta/sequencer": ["meta/ops"],
    "fs/fuse/session": ["fs/ledger"],
    "fs/bypass": ["transport/base"],
    "fs/ledger": ["meta/lock", "meta/model"],
    "fs/disk": ["transport/bytes"],
    "fs/backing": ["meta/model"],
    "fs/checkpoint": ["meta/model"],
    "fs/cache/policy": ["fs/disk", "meta/model"],
    "fs/buffer": ["fs/backing", "fs/disk"],
    "fs/cache/index": ["fs/cache/policy"],
    "fs/drain/plan": ["meta/journal"],
    "fs/backing/lookup": ["fs/backing", "meta/shard"],
    "fs/cache/upkeep": ["fs/cache/index"],
    "fs/drain/tree": ["fs/backing", "fs/drain/plan", "meta/sequencer"],
    "fs/vfs/inode": ["fs/buffer", "fs/bypass", "fs/cache/policy", "fs/ledger", "meta/shard"],
    "fs/cache/fetch": ["fs/backing/lookup", "fs/cache/index"],
    "fs/replica": ["fs/buffer", "meta/sequencer"],
    "fs/overflow": ["fs/replica"],
    "fs/vfs/coherence": ["fs/vfs/inode", "meta/journal"],
    "fs/drain/pacing": ["fs/checkpoint", "fs/drain/plan", "fs/replica"],
    "fs/drain/upload": ["fs/drain/pacing", "fs/drain/tree"],
    "fs/drain/conflict": ["fs/drain/upload", "meta/shard"],
    "fs/drain/publish": ["fs/drain/conflict"],
    "fs/vfs/read": ["fs/cache/fetch", "fs/replica", "fs/vfs/coherence"],
    "fs/drain/state": ["fs/drain/publish"],
    "fs/drain/stall": ["fs/drain/state"],
    "fs/drain": ["fs/drain/stall"],
    "fs/vfs/write": ["fs/drain", "fs/overflow", "fs/vfs/coherence"],
    "fs/vfs/names": ["fs/vfs/read", "fs/vfs/write"],
    "fs/vfs/file": ["fs/vfs/read", "fs/vfs/write", "meta/lock"],
    "fs/prefetch": ["fs/cache/upkeep", "fs/vfs/names"],
    "fs/prefetch/list": ["fs/prefetch"],
    "fs/vfs/resume": ["fs/vfs/file"],
    "fs/fuse/ops": ["fs/fuse/session", "fs/vfs/names", "fs/vfs/resume"],
    "fs/fuse": ["fs/fuse/ops"],
    "daemon/text": ["transport/base"],
    "daemon/ipc": ["daemon/text"],
    "daemon/lists": ["daemon/text"],
    "daemon/host": ["daemon/ipc"],
    "daemon/launcher": ["daemon/host"],
    "daemon/options": ["daemon/launcher"],
    "daemon/status": ["daemon/options"],
    "daemon/report": ["daemon/status"],
    "daemon/cache": ["daemon/options", "fs/cache/upkeep", "fs/drain/state"],
    "daemon/supervisor": ["daemon/options", "fs/fuse/session"],
    "daemon/startup": ["daemon/cache", "daemon/status", "daemon/supervisor", "fs/fuse", "transport/ucx"],
    "daemon/doctor": ["daemon/startup"],
    "daemon/coordination": ["daemon/ipc", "daemon/lists", "fs/drain/pacing"],
    "daemon/node": ["daemon/coordination", "daemon/startup", "fs/prefetch/list"],
    "daemon/telemetry": ["daemon/node", "daemon/report"],
    "daemon/lifecycle": ["daemon/telemetry"],
    "daemon/admin": ["daemon/lifecycle", "daemon/lists"],
    "daemon": ["daemon/admin", "daemon/doctor"],
    "tools/bypass": ["fs/bypass"],
    "tools/cistern/client": ["daemon/status"],
    "tools/cistern/bench": ["tools/cistern/client"],
    "tools/cistern/help": ["tools/cistern/client"],
    "tools/cistern/inspect": ["tools/cistern/client"],
    "tools/cistern/process": ["tools/cistern/client"],
    "tools/cistern": ["tools/cistern/help", "tools/cistern/job"],
    "tools/cistern/cache": ["daemon/lists", "tools/cistern/client"],
    "tools/cistern/job": ["tools/cistern/process"],
}

# Libraries that only one place may include.
CONFINED: dict[str, str] = {
    "fuse": "fs/fuse/",
    "hwloc": "fs/disk/locality.cpp",
    "rocksdb/": "meta/kv/database.cpp",
    "unsupported/Eigen": "fs/checkpoint/period.cpp",
    "boost/beast": "daemon/telemetry/metrics_server.cpp",
    "ucp/": "transport/ucx/",
    "ucs/": "transport/ucx/",
}

INCLUDE = re.compile(r'^(?:#include|import) (["<])([^">]+)', re.MULTILINE)


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, BELOW[folder]))


def faults_in(file: Path, text: str) -> list[str]:
    folder = str(file.parent)
    if file.name == "layer.hpp":
        return []
    if folder not in BELOW:
        return [f"{file}: its folder has no place among the layers"]
    faults = []
    for quote, name in INCLUDE.findall(text):
        if quote == '"' and Path(name).name != "layer.hpp" and str(Path(name).parent) not in reachable(folder):
            faults.append(f"{file}: {folder} may not include {name}")
        for library, place in CONFINED.items():
            if quote == "<" and name.startswith(library) and not str(file).startswith(place):
                faults.append(f"{file}: only {place} may include {name}")
    return faults


def main() -> int:
    root = Path(__file__).resolve().parents[1]
    faults = [
        fault
        for top in ("transport", "meta", "fs", "daemon", "tools")
        for path in sorted((root / top).rglob("*"))
        if path.suffix in (".cpp", ".hpp", ".proto")
        for fault in faults_in(path.relative_to(root), path.read_text())
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
