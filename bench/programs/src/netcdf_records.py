"""Writes netCDF-3 record variables whole, which interleaves them on disk, then prints their values."""
import pathlib
import sys

import netCDF4
import numpy

STEPS, SENSORS, VARIABLES = 600, 256, 16
path = pathlib.Path(sys.argv[1])
names = [f"quantity{number}" for number in range(VARIABLES)]

with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as dataset:
    dimensions = dataset.createDimension("step", None), dataset.createDimension("sensor", SENSORS)
    for name in names:
        dataset.createVariable(name, "float32", dimensions)
    ramp = numpy.arange(STEPS * SENSORS, dtype="float32").reshape(STEPS, SENSORS)
    for number, name in enumerate(names):
        dataset[name][:] = ramp + number / VARIABLES

with netCDF4.Dataset("copy", memory=path.read_bytes()) as dataset:
    for name in names:
        sys.stdout.buffer.write(dataset[name][:].tobytes())
