"""Checks that includes point one way: down the layers, and never sideways."""

import re
import sys
from pathlib import Path

# Each folder may include itself and those that it names, with all that they may include.
BELOW: dict[str, list[str]] = {
    "transport/runtime": [],
    "transport": ["transport/runtime"],
    "transport/ucx": ["transport"],
    "meta/cluster": ["transport"],
    "meta/journal": ["meta/cluster"],
    "meta/shard": ["meta/journal"],
    "fs/backing": ["meta/shard"],
    "fs/store": ["transport"],
    "fs/cache": ["fs/backing", "fs/store"],
    "fs/buffer": ["fs/backing", "fs/store"],
    "fs/rhythm": ["meta/journal"],
    "fs/drain": ["fs/buffer", "fs/cache", "fs/rhythm"],
    "fs/vfs": ["fs/drain"],
    "fs/prefetch": ["fs/vfs"],
    "fs/fuse": ["fs/vfs"],
    "daemon/control": ["transport/runtime"],
    "daemon/report": ["daemon/control"],
    "daemon/node": ["daemon/report", "fs/fuse", "fs/prefetch", "transport/ucx"],
    "daemon": ["daemon/node", "fs/fuse", "fs/prefetch", "transport/ucx"],
    "tools/cistern/bench": ["transport/runtime"],
    "tools/cistern": ["daemon/control", "tools/cistern/bench"],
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
    if folder not in BELOW:
        return [f"{file}: its folder has no place among the layers"]
    faults = []
    for quote, name in INCLUDE.findall(text):
        if quote == '"' and str(Path(name).parent) not in reachable(folder):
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
