"""Each function is one way for memory to grow, or only to seem to: growth.py CASE [FOLDER]

A case is a generator, and is advanced a hundred times a second.
"""

import ctypes
import gc
import itertools
import math
import mmap
import multiprocessing
import os
import random
import resource
import select
import subprocess
import sys
import threading
import time

KIB, MIB = 1 << 10, 1 << 20
M_MMAP_THRESHOLD = -3
libc = ctypes.CDLL(None)
libc.syscall.restype = ctypes.c_void_p
kept = []


def every(ticks):
    for tick in itertools.count():
        if tick % ticks == 0:
            yield tick // ticks
        else:
            yield None


def heap():
    while True:
        kept.append(bytearray(20 * KIB))  # heap
        yield


def two_leaks():
    while True:
        kept.append(bytearray(30 * KIB))  # larger
        kept.append(bytearray(3 * KIB))  # smaller
        yield


def small_objects():
    for tick in itertools.count():
        kept.append(tuple((tick * 1.5, row + 0.5) for row in range(200)))  # small_objects
        yield


def among_temporaries():
    while True:
        for _ in range(20):
            len([(row + 0.5, row + 1.5) for row in range(16)])  # temporaries
            kept.extend([(random.random(), random.random()) for _ in range(32)])  # kept_pairs
        yield


def raw_mappings():
    arguments = [ctypes.c_long(n) for n in (9, 0, 32 * KIB, 3, 0x22, -1, 0)]
    while True:
        ctypes.memset(libc.syscall(*arguments), 1, 32 * KIB)  # raw_mappings
        yield


def replaced_block():
    # Small and seldom, or on a busy machine it would always be copying, and so hold two.
    block = b"x" * (2 * MIB)
    for turn in every(25):
        if turn is not None:
            block = block + b"y" * (100 * KIB)  # replaced_block
        yield


def threads():
    for turn in every(5):
        if turn is not None:
            threading.Thread(target=len, args=[""]).start()
            threading.Thread(target=time.sleep, args=[999], daemon=True).start()  # threads
        yield


def busy_threads():
    def wait_with_a_buffer():
        buffer = bytearray(200 * KIB)
        threading.Event().wait()
        return buffer

    for turn in every(5):
        if turn is not None:
            threading.Thread(target=wait_with_a_buffer, daemon=True).start()  # busy_threads
        yield


def processes():
    for turn in every(40):
        if turn is not None:
            subprocess.run(["true"])
            nap = [sys.executable, "-S", "-c", "import time; time.sleep(999)"]
            kept.append(subprocess.Popen(nap))  # processes
        yield


def tmpfs_files():
    for tick in itertools.count():
        with open(f"{sys.argv[2]}/scratch", "wb", 0) as file:
            file.write(b"x" * (64 * KIB))
        os.unlink(file.name)
        with open(f"{sys.argv[2]}/{tick}", "wb", 0) as file:
            file.write(b"x" * (16 * KIB))  # tmpfs_files
        yield


def segments():
    resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
    for turn in every(4):
        if turn is not None:
            fd = os.memfd_create("batch")
            os.ftruncate(fd, 64 * KIB)
            kept.append(mmap.mmap(fd, 64 * KIB))  # segments
            kept[-1].write(b"x" * (64 * KIB))
            os.close(fd)
        yield


def fill(advice):
    buffer = mmap.mmap(-1, 400 * MIB, mmap.MAP_PRIVATE)
    buffer.madvise(advice)
    while True:
        buffer.write(b"x" * (32 * KIB))  # filling
        with mmap.mmap(-1, 256 * KIB, mmap.MAP_PRIVATE) as transient:
            transient.write(b"x" * (256 * KIB))
        yield


def mapped_by_a_busy_malloc():
    libc.mallopt(M_MMAP_THRESHOLD, 128 * KIB)
    while True:
        kept.append(bytearray(256 * KIB))
        kept.append(bytearray(40 * KIB))
        for _ in range(300):
            bytearray(900)
        yield


def filling():
    return fill(mmap.MADV_NOHUGEPAGE)


def filling_huge_pages():
    return fill(mmap.MADV_HUGEPAGE)


def copied():
    names = [f"{i:0200d}" for i in range(1_000_000)]
    gc.freeze()
    if os.fork():
        yield from itertools.repeat(None)
    while True:
        for _ in range(8):
            len(names[random.randrange(len(names))])  # copied
        yield


def file_cache():
    with open(f"{sys.argv[2]}/table.bin", "w+b") as file:
        file.truncate(4 << 30)
        table = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    while True:
        table.read(64 * KIB)
        yield


def spawned_worker():
    multiprocessing.get_context("spawn").Process(target=run, args=[heap, False]).start()
    yield from itertools.repeat(None)


def detached_helper():
    yield
    input()
    if not os.fork():
        if os.fork():
            os._exit(0)
        run(heap, False)
    os.wait()
    yield from itertools.repeat(None)


def epoch_workers():
    while True:
        if not os.fork():
            for _ in itertools.islice(heap(), 300):
                time.sleep(0.01)
            os._exit(0)
        yield
        os.wait()


def warming_cache():
    for tick in itertools.count():
        while len(kept) < 2000 * (1 - math.exp(-tick / 500)):
            kept.append(bytearray(20 * KIB))
        yield


def comes_back():
    for _ in heap():
        yield
        if select.select([sys.stdin], [], [], 0)[0]:
            break
    kept.clear()
    yield from itertools.repeat(None)


def on_request():
    while not select.select([sys.stdin], [], [], 0)[0]:
        yield
    yield from heap()


def figures():
    import matplotlib

    matplotlib.use("Agg")
    matplotlib.rcParams["figure.max_open_warning"] = 0
    from matplotlib import pyplot

    for turn in every(20):
        if turn is not None:
            pyplot.subplots()  # figures
        yield


def idle():
    return itertools.repeat(None)


def run(case, is_main=True):
    began = None
    for tick, _ in enumerate(case()):
        if began is None and is_main:
            print("READY", flush=True)
        began = began or time.monotonic()
        time.sleep(max(began + tick / 100 - time.monotonic(), 0))


if __name__ == "__main__":
    run(globals()[sys.argv[1]])
