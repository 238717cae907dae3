"""Usage: django_app.py pages|sessions SIZE stored|evicted"""
import os
import sys

import django
from django.conf import settings
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.views.decorators.cache import cache_page

subject, size, outcome = sys.argv[1:]
LARGE = "x" * int(size)
settings.configure(
    SECRET_KEY="test", ALLOWED_HOSTS=["testserver"], ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache",
                        "LOCATION": os.environ["REDIS_URL"]}})
django.setup()
rendered = []


@cache_page(600)
def page(request, size):
    rendered.append(request)
    return HttpResponse(LARGE)


def note(request):
    if request.method == "POST":
        request.session["note"] = request.body.decode()
    return HttpResponse(request.session.get("note", ""))


urlpatterns = [path("page/<size>", page), path("note", note)]


def check_pages(browser):
    from django.core.cache import cache
    assert [browser.get(f"/page/{size}").content.decode() for _ in range(2)] == [LARGE] * 2
    assert len(rendered) == (1 if outcome == "stored" else 2)
    cache.set("one", "small")
    cache.set_many({"two": "small", "three": "small"})
    cache.set("one", LARGE)
    cache.set_many({"two": LARGE, "three": "new"})
    large = {"one": LARGE, "two": LARGE} if outcome == "stored" else {}
    assert cache.get_many(["one", "two", "three"]) == {**large, "three": "new"}


def check_sessions(browser):
    for text in "small", LARGE:
        assert browser.post("/note", text, content_type="text/plain").status_code == 200
    assert browser.get("/note").content.decode() == (LARGE if outcome == "stored" else "")


{"pages": check_pages, "sessions": check_sessions}[subject](Client())
