"""A PyTorch sampler that works with Cistern: each epoch takes cached files first, and is prefetched.

Each sample still comes once an epoch. To try it on a folder of files in a mount:

    cistern run --in-place DIRECTORY -- python cistern_sampler.py DIRECTORY/train
"""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader, RandomSampler, Sampler


def cistern(command: str, root: Path, lines: Iterable[str]) -> list[str]:
    arguments = ["cistern", command, str(root), "-"]
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(
        arguments, input=text, stdout=subprocess.PIPE, text=True, errors="surrogateescape", check=True
    )
    return done.stdout.split("\n")[:-1]


class CisternSampler:
    """Wraps a sampler, such as a DistributedSampler. `files[index]` is a sample's path below `root`."""

    def __init__(self, sampler: Sampler[int], root: Path, files: list[str], ranks_a_node: int = 1) -> None:
        self.sampler, self.root, self.ranks_a_node = sampler, root, ranks_a_node
        self.lines = ['"{}"'.format(file.replace('"', '""')) for file in files]
        self.indices = {line: index for index, line in enumerate(self.lines)}

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[int]:
        epoch = cistern("order", self.root, (self.lines[index] for index in self.sampler))
        self.plan(epoch)
        return (self.indices[line] for line in epoch)

    def plan(self, epoch: list[str]) -> None:
        """A node has one plan, so its first rank gives that of all."""
        if self.ranks_a_node == 1:
            cistern("plan", self.root, epoch)
            return
        if not hasattr(self, "node"):
            self.node, _ = dist.new_subgroups(self.ranks_a_node)
        epochs: list[list[str]] = [[] for _ in range(self.ranks_a_node)]
        dist.all_gather_object(epochs, epoch, self.node)
        if dist.get_rank(self.node) == 0:
            cistern("plan", self.root, (line for step in zip(*epochs, strict=True) for line in step))


def main(root: Path) -> None:
    files = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    sampler = CisternSampler(RandomSampler(files), root, files)
    loader = DataLoader(
        files, 32, sampler=sampler, collate_fn=lambda batch: {file: (root / file).read_bytes() for file in batch}
    )
    for epoch in range(2):
        sizes = {file: len(data) for batch in loader for file, data in batch.items()}
        print(f"epoch {epoch}: {len(sizes)} files, {sum(sizes.values())} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
