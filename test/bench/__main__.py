"""Runs the benchmarks that are named, or all. Exits with 1 if a target is missed."""

import sys

from . import caching, speed
from .figures import missed

SUITES = {"speed": speed, "caching": caching}

for suite in sys.argv[1:] or SUITES:
    SUITES[suite].main()
sys.exit(1 if missed else 0)
