import os
import socket
import time
from contextlib import suppress
from itertools import cycle, islice

# Below those that the system hands out, or another test could take one before its server binds it.
_FIRST_PORT = 20_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 24 * 500
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_ports(count):
    return [*islice(filter(_is_free, _PORTS), count)]


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
