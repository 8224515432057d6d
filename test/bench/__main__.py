"""Runs the suites or experiments that are named, or all. Exits with 1 if a target is missed."""

import os
import sys

from . import caching, cores, files, goodput, rhythm, scale, shapes, speed, sweeps, transfers
from .figures import missed
from .site import Site

SUITES = {
    "shapes": shapes,
    "speed": speed,
    "transfers": transfers,
    "cores": cores,
    "caching": caching,
    "files": files,
    "scale": scale,
    "rhythm": rhythm,
    "goodput": goodput,
    "sweeps": sweeps,
}
CHOICES = {experiment.__name__: [experiment] for suite in SUITES.values() for experiment in suite.EXPERIMENTS}
CHOICES |= {name: suite.EXPERIMENTS for name, suite in SUITES.items()}

names = sys.argv[1:] or SUITES
if not set(names) <= set(CHOICES):
    print(f"tools/dev bench: choose among {', '.join(CHOICES)}", file=sys.stderr)
    sys.exit(2)
for name in names:
    for experiment in CHOICES[name]:
        with Site.new() as site:
            experiment(site)
    if name == "shapes" and "PEERS" in os.environ:
        from .plot import draw

        draw(shapes.rows)
sys.exit(1 if missed else 0)
