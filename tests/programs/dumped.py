"""Programs to be dumped. Run one by its name. Each prints "ready" when it is."""

import asyncio
import os
import select
import socketserver
import sys
import threading
import time
import zlib


def ready(more=""):
    os.write(1, f"ready{more}\n".encode())


def crowd():
    def idle():
        time.sleep(1000)

    def listen():
        select.epoll().poll(1000)

    for number in range(20):
        threading.Thread(target=idle, name=f"idler-{number}").start()
    threading.Thread(target=listen, name="listener").start()
    ready()
    os.read(0, 1)


def spin():
    count = double = 0
    ready()
    while True:
        count, double = count + 1, double + 2


def tasks():
    async def leaf():
        await asyncio.sleep(1000)

    async def serve(client):
        await leaf()

    async def main():
        kept = [asyncio.create_task(serve([number]), name=f"client-{number}") for number in range(3)]
        await asyncio.sleep(0)
        ready()
        await asyncio.gather(*kept)

    asyncio.run(main())


def task_locks():
    async def main():
        lock = asyncio.Lock()
        async with lock:
            asyncio.get_running_loop().call_soon(ready)
            await lock.acquire()

    asyncio.run(main())


def greenlets():
    import gevent

    def patient(number):
        gevent.sleep(1000)

    kept = [gevent.spawn(patient, number) for number in range(3)]
    gevent.sleep(0)
    ready()
    gevent.joinall(kept)


def server():
    """Forks for each request, and replies with a megabyte in one write, while a thread allocates."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            line = self.rfile.readline()
            rows = [{"number": number, "text": line * 3} for number in range(2000)]
            self.wfile.write(b"%d " % zlib.crc32(b"".join(row["text"] for row in rows)) + line * 100_000)

    def churn():
        while True:
            kept = {str(number): [number] * 5 for number in range(3000)}
            time.sleep(0.002 * bool(kept))

    threading.Thread(target=churn, daemon=True).start()
    with socketserver.ForkingTCPServer(("127.0.0.1", 0), Handler) as listening:
        ready(listening.server_address[1])
        listening.serve_forever()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
