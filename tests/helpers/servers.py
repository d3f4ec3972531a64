import socket
import subprocess
import sys
from contextlib import contextmanager

import requests


class Server:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def post(self, path, headers=None, wait=60, **body):
        return requests.post(self.url + path, json=body, headers=headers, timeout=wait)

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=60, **options)

    def execute(self, name, code, **fields):
        return self.post("/execute", {"X-Session-ID": name}, generated_code=code, **fields).json()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.url.rpartition(":")[2]))) == 0

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next(
            float(line.split()[-1]) for line in lines if line.startswith(f"dart_exec_{name} ")
        )


@contextmanager
def serving(*flags, program=("-m", "dart_exec"), **options):
    command = [sys.executable, *program, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            ready = next((line for line in process.stderr if "serving on" in line), None)
            assert ready, "the server did not start"
            yield Server(process, ready.split()[-1])
        finally:
            process.kill()
