import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("processes", [1, 2])
def test_four_devices_agree_with_one(processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The processes talk on loopback, which a proxy would break.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.many_devices", str(processes), str(index), str(port)],
            cwd=Path(__file__).parents[1],
            env=environment | {"JAX_PLATFORMS": "cpu"},
        )
        for index in range(processes)
    ]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0] * processes
    finally:
        for worker in workers:
            worker.kill()
