"""S3 and HTTP servers on loopback that record their responses and can inject failures."""

import logging
import os
import re
import threading
from contextlib import contextmanager
from unittest import mock

KEY, SECRET = "AKIADUMMYKEY", "dummy/Secret+Key"


class Server:
    def __init__(self, application):
        self.application = application
        self.requests = []  # method, path, and bytes sent
        self.denied_pattern = self.drop_pattern = None  # patterns for the paths that fail
        self.remaining_drops = 0  # how many more connections to drop
        self.page_size = 1000  # keys in a listing
        self.on_request = lambda: None

    @property
    def bytes_sent(self):
        return sum(size for _, _, size in self.requests)

    def __call__(self, environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.on_request()
        if self.denied_pattern and re.search(
            self.denied_pattern, f"{path}?{environ['QUERY_STRING']}"
        ):
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        for key in ("QUERY_STRING", "RAW_URI", "REQUEST_URI"):
            environ[key] = environ[key].replace("max-keys=1000", f"max-keys={self.page_size}")
        body = b"".join(self.application(environ, start_response))
        self.requests.append((method, path, len(body)))
        if self.remaining_drops and len(body) > 20_000 and re.search(self.drop_pattern, path):
            self.remaining_drops -= 1
            return self._send_half(body, environ["werkzeug.socket"])
        return [body]

    @staticmethod
    def _send_half(body, connection):
        yield body[: len(body) // 2]
        connection.shutdown(2)


@contextmanager
def serve_application(application):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = Server(application)
    http_server = make_server("127.0.0.1", 0, server, threaded=True)
    server.url = f"http://127.0.0.1:{http_server.port}"
    threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        http_server.shutdown()


@contextmanager
def start_s3_server():
    """Run an S3 server with the bucket `data`, and point the AWS environment variables at it."""
    from moto.server import create_backend_app

    with serve_application(create_backend_app("s3")) as server, mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ |= {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        import boto3

        credentials = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        server.client = boto3.client("s3", "us-east-1", endpoint_url=server.url, **credentials)
        server.client.create_bucket(Bucket="data")
        yield server


def upload(server, path, key):
    """Upload a file or a directory's content to `key`, and return its URL."""
    for file in [path] if path.is_file() else filter(lambda p: p.is_file(), path.rglob("*")):
        name = key if file == path else f"{key}/{file.relative_to(path).as_posix()}"
        server.client.put_object(Bucket="data", Key=name, Body=file.read_bytes())
    server.requests.clear()
    return f"s3://data/{key}"


def start_web_server(directory, ranges=True):
    from werkzeug.exceptions import NotFound
    from werkzeug.utils import send_file

    def application(environ, start_response):
        path = directory / environ["PATH_INFO"].lstrip("/")
        response = send_file(path, environ, conditional=ranges) if path.is_file() else NotFound()
        return response(environ, start_response)

    return serve_application(application)
