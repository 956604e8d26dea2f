"""A job that ends as its first line of input says. Until then it is steady."""

import ctypes
import os
import sys
import time


def crash():
    ctypes.string_at(8)  # segv


def spike():
    return b"x" * (400 << 20)  # spike


def main():
    print("READY", flush=True)
    how = input()
    if how == "segv":
        crash()
    elif how == "realloc":
        ctypes.CDLL(None).realloc(16, 100)
    elif how == "spike":
        spike()
    elif how == "refused":
        bytearray(1 << 46)  # refused
    elif how == "exception":
        raise ValueError("bad label")
    elif how == "kill":
        os.kill(os.getpid(), 9)
    time.sleep(0.1)
    sys.exit(0)


main()
