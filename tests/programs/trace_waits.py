"""Makes slow system calls on a socket and a FIFO, and touches pages on one line. Prints the socket's port."""

import mmap
import os
import socket
import threading
import time

PAGES = 20000


def await_reply(connection):
    return connection.recv(1)


def await_writer():
    os.close(os.open("the fifo", os.O_RDONLY))


def touch():
    memory = mmap.mmap(-1, PAGES * 4096, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for at in range(0, len(memory), 4096):
        memory[at] = 1  # the faults


def answer(connection):
    time.sleep(0.6)
    connection.send(b"x")
    time.sleep(0.4)
    os.close(os.open("the fifo", os.O_WRONLY))


server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
os.mkfifo("the fifo")
threading.Thread(target=answer, args=(server.accept()[0],)).start()
await_reply(client)
await_writer()
touch()
print(server.getsockname()[1])
