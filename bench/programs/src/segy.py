"""Jobs on a SEG-Y cube: segy.py create|locate|slices FILE."""
import itertools
import sys

import numpy
import segyio
from segyio import TraceField

INLINES, CROSSLINES, SAMPLES = 100, 100, 250


def create(path):
    """Makes the cube."""
    spec = segyio.spec()
    spec.ilines, spec.xlines, spec.samples = range(1, INLINES + 1), range(1, CROSSLINES + 1), range(SAMPLES)
    spec.sorting = segyio.TraceSortingFormat.INLINE_SORTING
    spec.format = segyio.SegySampleFormat.IEEE_FLOAT_4_BYTE
    with segyio.create(path, spec) as cube:
        cube.text[0] = b"A synthetic cube".ljust(3200)  # in place of a header with today's date
        for trace, (inline, crossline) in enumerate(itertools.product(spec.ilines, spec.xlines)):
            cube.header[trace] = {TraceField.INLINE_3D: inline, TraceField.CROSSLINE_3D: crossline, TraceField.offset: 1}
            cube.trace[trace] = numpy.arange(trace * SAMPLES, (trace + 1) * SAMPLES, dtype="float32")


def locate(path):
    """Puts map coordinates into each trace's 240-byte header."""
    with segyio.open(path, "r+", ignore_geometry=True) as cube:
        for trace in range(cube.tracecount):
            north, east = divmod(trace, CROSSLINES)
            cube.header[trace] = {TraceField.CDP_X: 510_000 + 50 * east, TraceField.CDP_Y: 7_200_000 + 50 * north}


def slices(path):
    """Prints each horizontal slice, which takes four bytes from every trace."""
    with segyio.open(path) as cube:
        for sample in range(SAMPLES):
            sys.stdout.buffer.write(cube.depth_slice[sample].tobytes())


{"create": create, "locate": locate, "slices": slices}[sys.argv[1]](sys.argv[2])
