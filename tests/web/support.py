"""A way to start `serve` as a real process, and to send it requests."""

import json
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support import start


class Server:
    def __init__(self, process):
        self.process = process
        self.url = process.stdout.readline().strip()
        assert self.url, process.stderr.read()

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", urlsplit(self.url).port, timeout=60))

    def ask(self, path, body=None, **headers):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            return answer_on(connection)

    def health(self):
        return self.ask("/health")[1]


def answer_on(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read())


@contextmanager
def serving(model, *flags, **options):
    arguments = "-q", "serve", "--model", model, "--port=0", *flags
    with start(*arguments, stdout=subprocess.PIPE, **options) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
