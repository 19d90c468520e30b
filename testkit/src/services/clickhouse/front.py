"""ClickHouse's HTTP interface on its engine in process, which cannot listen. Queries pass through unchanged.

Usage: front.py PORT DATA_FOLDER, with the password of the user `default` in CLICKHOUSE_PASSWORD.
"""

import base64
import os
import re
import sys
import tempfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb

PORT, FOLDER, PASSWORD = int(sys.argv[1]), sys.argv[2], os.environ["CLICKHOUSE_PASSWORD"]

# The engine lives for as long as it has a connection.
FIRST = chdb._chdb.connect(FOLDER)
# Settings stay with a connection, so idle ones are kept by their settings.
IDLE = defaultdict(list)


def quoted(text, quote):
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


def run(query, database, output_format, settings):
    idle = IDLE[tuple(sorted(settings.items()))]
    try:
        connection = idle.pop()
    except IndexError:
        connection = chdb._chdb.connect(FOLDER)
        for name, value in settings.items():
            connection.query("SET " + quoted(name, "`") + " = " + quoted(value, "'"))
    try:
        connection.query("USE " + quoted(database, "`"))
        return connection.query(query, output_format).bytes()
    finally:
        idle.append(connection)


def run_with_body(query, body, *arguments):
    insert = re.fullmatch(r"(INSERT .*) (FORMAT \w+)", query, re.DOTALL)
    if not insert:
        return run(b"\n".join(part for part in (query.encode(), body) if part), *arguments)
    # Unlike a server, the engine in process ends the data that follows a statement at the first blank line.
    with tempfile.NamedTemporaryFile(dir=FOLDER, buffering=0) as data:
        data.write(body)
        source = quoted(data.name, "'")
        return run(f"{insert[1]} FROM INFILE {source} {insert[2]}", *arguments)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.read_body()
        settings = dict(parse_qsl(urlsplit(self.path).query))
        is_basic = self.headers["Authorization"] == "Basic " + base64.b64encode(f"default:{PASSWORD}".encode()).decode()
        if not is_basic and (self.headers["X-ClickHouse-User"], self.headers["X-ClickHouse-Key"]) != ("default", PASSWORD):
            return self.fail(403, "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
        query = settings.pop("query", "")
        database, output_format = settings.pop("database", "default"), settings.pop("default_format", "TSV")
        # Every answer is whole before it is sent.
        settings.pop("wait_end_of_query", None)
        try:
            answer = run_with_body(query, body, database, output_format, settings)
        except Exception as error:
            return self.fail(500, str(error))
        self.answer(200, answer)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.read(size))
            self.read(2)
        self.read(2)
        return b"".join(chunks)

    def read(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionError("the request was cut short")
        return data

    def fail(self, status, message):
        code = re.match(r"Code: (\d+)", message)
        self.answer(status, message.encode(errors="replace"), code and code[1])

    def answer(self, status, body, code=None):
        self.send_response(status)
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments):
        # Tests kill clients in the middle of requests.
        if not isinstance(sys.exc_info()[1], (ConnectionError, ValueError)):
            super().handle_error(*arguments)


server = Server(("127.0.0.1", PORT), Handler)
print("ready for queries", flush=True)
server.serve_forever()
