"""A Django project in one file. Its template calls the hot function."""

import functools
import sys

import planted
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import HttpResponse
from django.template import Context, Engine
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="unused",
)


def view(request, prefix, seed):
    template = Engine().from_string("{% if seed >= 0 %}{{ result }}{% endif %}")
    return HttpResponse(
        template.render(Context({"seed": seed, "result": functools.partial(planted.work, seed)}))
    )


urlpatterns = [path("<prefix>/<int:seed>", view)]
execute_from_command_line(sys.argv)
