"""Loads a library once it is told to, and keeps 30 blocks from it."""

import ctypes
import sys

print("READY", flush=True)
input()
plugin = ctypes.CDLL(sys.argv[1])
for _ in range(30):
    plugin.plugin_keep(777)  # culprit
print("DONE", flush=True)
input()
