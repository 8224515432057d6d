"""`zarr_job.py ARRAY create|check`, or `ARRAY fill PART`: an array of 20,000 chunks, which two nodes fill."""

import sys

import numpy
import zarr

path, action, *part = sys.argv[1:]
ROWS, CHUNK = 800, 8
whole = numpy.arange(1, 1 + ROWS * 1600, dtype="int32").reshape(ROWS, 1600)

if action == "create":
    zarr.create_array(path, shape=whole.shape, chunks=(CHUNK, CHUNK), dtype=whole.dtype)
elif action == "fill":
    # Both write into every folder.
    columns = slice(800 * int(part[0]), 800 * (int(part[0]) + 1))
    zarr.open_array(path, mode="r+")[:, columns] = whole[:, columns]
else:
    array = zarr.open_array(path, mode="r")
    numpy.testing.assert_array_equal(array[:], whole)
    print(array.nchunks_initialized)
