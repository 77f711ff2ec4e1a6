"""A toy shop: one thread takes orders while another writes invoices. docs/report.md shows its report."""

import json
import random
import threading
import time
import zlib

import pyprof

archive = []


def make_order(number):
    lines = [{"sku": f"item-{random.randrange(10_000):05}", "count": 1} for _ in range(600)]
    return json.dumps({"number": number, "lines": lines})


def distinct_items(order):
    seen = []
    for line in json.loads(order)["lines"]:
        if line["sku"] not in seen:
            seen.append(line["sku"])
    return seen


def take_orders():
    for batch in range(4):
        with pyprof.scope("orders"):
            for number in range(150):
                archive.append(distinct_items(make_order(150 * batch + number)))
        time.sleep(0.1)


def send_invoices():
    for _ in range(3):
        time.sleep(0.3)
        with pyprof.scope("invoices"):
            for number in range(80):
                zlib.compress(json.dumps(json.loads(make_order(number)), indent=1).encode())


if __name__ == "__main__":
    threading.Thread(target=send_invoices).start()
    take_orders()
