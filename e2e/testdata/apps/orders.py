"""A WSGI application for gunicorn. An order takes 50 to 200 ms, and its ID is logged."""

import json
import os
import random
import time


def app(environ, start_response):
    body = environ["wsgi.input"].read()
    if environ["REQUEST_METHOD"] == "POST":
        time.sleep(random.uniform(0.05, 0.2))
        with open(os.environ["ORDERS_LOG"], "a") as log:
            print(json.loads(body)["message"]["messageId"], file=log)
    start_response("204 No Content", [])
    return []
