"""A library maps memory through syscall(2), as UCX's hooks do, and never unmaps it."""

import ctypes
import time

from _common import tick

EXPECT = {"kind": ["live"], "native": "^syscall$"}
SIZE = 64 << 10
syscall = ctypes.CDLL(None).syscall
syscall.restype = ctypes.c_void_p


def main():
    arguments, count = [ctypes.c_long(n) for n in (9, 0, SIZE, 3, 0x22, -1, 0)], 0
    while True:
        block = syscall(*arguments)  # culprit
        ctypes.memset(block, 1, SIZE)
        count += 1
        tick(count * SIZE)
        time.sleep(0.02)


if __name__ == "__main__":
    main()
