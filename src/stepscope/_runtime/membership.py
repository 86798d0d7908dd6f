"""What a rank tells the `stepscope run` above it, which answers with the name of their run."""

import json
import socket
from typing import Any, NamedTuple

from stepscope._runtime.interruptions import tolerate

PATIENCE_SECONDS = 5.0


class Member(NamedTuple):
    run: str  # as its environment has it
    rank: int
    size: int
    pid: int
    launch: str  # the call of `srun` or `mpirun` that it is a part of
    addresses: list[str]  # where its job meets, the most lasting first
    is_elastic: bool  # another node may take its rank over


def ask(path: str, member: Member | None) -> str:
    """Empty if nobody answers, as on another host. With no member, it ends the service."""
    with tolerate(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_SECONDS)
        connection.connect(path)
        send(connection, member)
        return str(receive(connection))
    return ""


def send(connection: socket.socket, message: object) -> None:
    no_sigpipe = getattr(socket, "MSG_NOSIGNAL", 0)  # the job may have made that signal fatal
    connection.sendall(f"{json.dumps(message)}\n".encode(), no_sigpipe)


def receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as lines:
        return json.loads(lines.readline())
