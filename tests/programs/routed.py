"""A service in Flask and FastAPI. Each route has its own function, and one request in a hundred is slow.

Every application notes its requests' lengths by its own clock, in times.PID.
"""

import asyncio
import os
import time

import pyprof


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(300):
            pass


def price_items():
    spin(0.002)


def render_user():
    spin(0.001)


def rebuild_index():
    spin(0.12)


def resize_image():
    spin(0.002)


def list_items(number):
    price_items()
    if number % 100 == 99:
        rebuild_index()


def note(path, start):
    with open(f"times.{os.getpid()}", "a") as times:
        times.write(f"{path.split('/')[1]} {time.monotonic() - start}\n")


def timed_wsgi(app):
    def timed(environ, start_response):
        start = time.monotonic()
        body = app(environ, start_response)
        note(environ["PATH_INFO"], start)
        return body

    return timed


def timed_asgi(app):
    async def timed(scope, receive, send):
        start = time.monotonic()
        await app(scope, receive, send)
        if scope["type"] == "http":
            note(scope["path"], start)

    return timed


def flask_app():
    import flask

    app = flask.Flask(__name__)

    @app.get("/items/<int:number>")
    def items(number):
        time.sleep(0.001)
        list_items(number)
        return "items"

    @app.get("/users/<name>")
    def user(name):
        render_user()
        time.sleep(0.002)
        render_user()
        return "user"

    @app.get("/images/<name>")
    def image(name):
        return (resize_image() or "part" for _ in range(2))

    # The first request imports and sorts under locks, for which the others would wait.
    app.test_client().get("/absent")
    app.wsgi_app = pyprof.wsgi(timed_wsgi(app.wsgi_app))
    return app


def fastapi_app():
    import fastapi

    app, router = fastapi.FastAPI(), fastapi.APIRouter()

    async def render_part():
        await asyncio.sleep(0.002)
        render_user()

    @app.get("/items/{number}")
    async def items(number: int):
        await asyncio.sleep(0.001)
        list_items(number)

    @router.get("/{name}")
    async def user(name: str):
        await asyncio.gather(render_part(), render_part())

    @app.get("/images/{name}")
    def image(name: str):  # It runs in a pool of threads.
        resize_image()

    app.include_router(router, prefix="/users")
    return pyprof.asgi(timed_asgi(app))
