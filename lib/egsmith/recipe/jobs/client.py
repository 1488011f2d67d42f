"""`python -S client.py ADDRESS COMMAND... LOG <CALL` stands in for a job that the server forks.

Snakemake waits for this process and signals it. If no server takes the job, `COMMAND... LOG` runs
in its place. It imports only what is built in, since the usual modules would treble its time.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

_KILLED = 128 + 9


def is_same_user(connection: _socket.socket) -> bool:
    """Anyone can connect to an abstract socket, or take its name once it is free."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    _, user, _ = memoryview(credentials).cast("I")
    return user == posix.geteuid()


def _is_accepted(connection: _socket.socket, address: str) -> bool:
    try:
        connection.connect(f"\0{address}")
        return is_same_user(connection) and bool(connection.recv(1))
    except OSError:
        return False


def _run_forked(connection: _socket.socket, log: str) -> int:
    request = marshal.dumps((log, sys.stdin.read(), posix.getcwdb(), posix.environ))
    outputs = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in (1, 2))
    passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, outputs)]
    connection.sendmsg([len(request).to_bytes(8)], passed)
    connection.sendall(request)
    for number in (_signal.SIGINT, _signal.SIGTERM):
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, lambda *_: connection.send(b"!"))
    status = connection.recv(1)
    return status[0] if status else _KILLED


if __name__ == "__main__":
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    server = _socket.socket(_socket.AF_UNIX)
    if not _is_accepted(server, sys.argv[1]):
        posix.execv(sys.argv[2], sys.argv[2:])
    try:
        posix._exit(_run_forked(server, sys.argv[-1]))
    except ConnectionError:
        posix._exit(_KILLED)
