"""Maps, fills and unmaps 200 MiB at every step: large_temporaries.py COUNTER, for overhead.py."""

import itertools
import mmap
import struct
import sys
import time

import numpy as np

with open(sys.argv[1], "r+b") as file:
    counter = mmap.mmap(file.fileno(), 16)
for steps in itertools.count(1):
    np.ones(200 << 20, np.uint8)
    counter[:] = struct.pack("qd", steps, time.process_time())
