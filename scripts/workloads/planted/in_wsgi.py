"""A WSGI application that waits a little and then computes. The path ends in a number."""

import time

import planted


def application(environ, start_response):
    time.sleep(0.002)
    body = b"%d" % planted.work(int(environ["PATH_INFO"].rpartition("/")[2]))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
