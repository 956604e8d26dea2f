"""Jobs of many processes: crowd.py leaking COUNT | ranks | detaching"""

import os
import subprocess
import sys
import time

kept = []


def leak():
    while True:
        kept.append(b"x" * len(sys.argv) * 4000)  # culprit
        time.sleep(0.25)


def leaking(count):
    for _ in range(int(count) - 1):
        if not os.fork():
            leak()
    print("READY", flush=True)
    leak()


def ranks():
    """Each line of stdin has the variables of one child."""
    print("READY", flush=True)
    for line in iter(input, ""):
        variables = dict(pair.split("=") for pair in line.split())
        child = subprocess.Popen([sys.executable, __file__, "leak"], env=variables)
        print("PID", child.pid, flush=True)
    time.sleep(1000)


def helper():
    kept.append(b"x" * (4 << 20))
    time.sleep(1000)


def detaching():
    print("READY", flush=True)
    while True:
        subprocess.run(["sh", "-c", f"{sys.executable} -S {__file__} helper &"])
        time.sleep(1)


globals()[sys.argv[1]](*sys.argv[2:])
