import os

from celery import Celery

app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task(name="measure", bind=True, acks_late=True)
def measure(task, text):
    if task.request.retries == 0:
        raise task.retry(countdown=0)
    return len(text)


@app.task(name="produce")
def produce(size):
    return "x" * size


if __name__ == "__main__":
    for size in (5, 50_000):
        assert measure.delay("x" * size).get(timeout=60) == size
    stored = produce.delay(40_000)
    assert stored.get(timeout=60) == "x" * 40_000
    assert app.AsyncResult(stored.id).result == "x" * 40_000
