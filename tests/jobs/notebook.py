"""Runs cells in a real ipykernel, which is its child. Each line of input is a cell, in JSON."""

import json
import sys
import tempfile

from jupyter_client.manager import KernelManager

with tempfile.TemporaryDirectory() as folder:
    manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
    manager.start_kernel()  # It ends with this process.
    client = manager.client()
    client.start_channels()
    client.wait_for_ready()
    print("READY", flush=True)
    print("KERNEL", manager.provisioner.pid, flush=True)
    for line in sys.stdin:
        reply = client.execute(json.loads(line), reply=True)["content"]
        print("DONE", reply["status"], reply["execution_count"], flush=True)
    manager.shutdown_kernel(now=True)
