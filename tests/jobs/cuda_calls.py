"""Calls the CUDA runtime directly: cuda_calls.py LIBCUDART CASE"""

import ctypes
import itertools
import sys
import time

MIB = 1 << 20
runtime, case = ctypes.CDLL(sys.argv[1]), sys.argv[2]
block = ctypes.byref(ctypes.c_void_p())


def take(ordinal, size):
    assert runtime.cudaSetDevice(ordinal) == 0
    assert runtime.cudaMalloc(block, ctypes.c_size_t(size)) == 0


def pin():
    began = time.monotonic()
    for count in itertools.count():
        runtime.cudaHostAlloc(block, MIB // 4, 0)  # pinned
        while time.monotonic() < began + count / 16:
            time.sleep(0.001)
            # As PyTorch does around each operator, which is too often for the probes to stay on.
            for _ in range(100 if case == "pinned_restless" else 0):
                runtime.cudaSetDevice(0)


if case == "neighbour" or case.startswith("pinned"):
    take(0, 1024 * MIB)
print("READY", flush=True)
if case.startswith("pinned"):
    pin()
input()
take(0, 10 * MIB)
if case == "two":
    take(1, 20 * MIB)
print("DONE", flush=True)
input()
