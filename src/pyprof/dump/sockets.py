"""Finds the other end of a Unix socket, which /proc does not tell. See sock_diag(7)."""

import contextlib
import socket
import struct

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_SHOW_PEER, _PEER = 4, 2
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_QUESTION = struct.Struct("=B3xIIIII")
_ANSWER_BYTES = 16
_ATTRIBUTE = struct.Struct("=HHI")


def peer_of(inode: int) -> int | None:
    """None for a socket of another family or network namespace, and where the kernel does not answer."""
    question = _QUESTION.pack(socket.AF_UNIX, _ANY, inode & _ANY, _SHOW_PEER, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
    with (
        contextlib.suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel,
    ):
        kernel.send(header + question)
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
        _, attribute, peer = _ATTRIBUTE.unpack_from(answer, _HEADER.size + _ANSWER_BYTES)
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY and attribute == _PEER:
            return int(peer)
    return None
