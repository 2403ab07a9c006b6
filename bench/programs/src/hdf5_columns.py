"""Fills a contiguous, row-major HDF5 dataset column by column, then prints its values."""
import sys

import h5py
import numpy

ROWS, COLUMNS = 4000, 200
path = sys.argv[1]

with h5py.File(path, "w") as file:
    table = file.create_dataset("table", shape=(ROWS, COLUMNS), dtype="float64", track_times=False)
    for column in range(COLUMNS):
        table[:, column] = numpy.arange(column, ROWS * COLUMNS, COLUMNS) / 7

with h5py.File(path) as file:
    sys.stdout.buffer.write(file["table"][()].tobytes())
