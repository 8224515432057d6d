"""The conda environment with Apptainer, Orbax, zarr and NumPy."""

import pytest

from harness import UNPACKED

PREFIX = UNPACKED / "conda-real"
PYTHON = PREFIX / "bin/python"
needs_programs = pytest.mark.skipif(not PYTHON.exists(), reason="needs what `tools/dev test --real` installs")
