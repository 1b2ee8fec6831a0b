"""Answers with the fault that the request names, on the listening socket that is its stdin."""

import gzip
import json
import socket
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

HTML = "text/html"
TRACE = """  File "shop.py", line 1, in &lt;module&gt;\nKeyError: 'email'"""


def page(title, text):
    style = "p { color: red }" * 5000
    return (
        f"<!DOCTYPE html>\n<html><head><title>{title}</title>\n<style>{style}</style></head>\n"
        f"<body><nav>Home</nav><script>let a = '<p>';</script><div>\n<h1>{text}</h1>\n</div>\n"
        "<footer>Shop</footer></body>\n</html>"
    )


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, media, body, **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Type": media, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def problem(self, **fields):
        self.reply(422, "application/problem+json", json.dumps(fields, indent=2))

    def do_POST(self):
        fault, order = self.rfile.read(int(self.headers["Content-Length"])).decode().split()
        closed = page("Shop", f"Order {order} is closed")
        {
            "stock-a": lambda: self.send_error(500, "The ledger is closed"),
            "stock-b": lambda: self.send_error(500, "The bank is down"),
            "title-a": lambda: self.reply(500, HTML, page("Down for maintenance", "Sorry")),
            "title-b": lambda: self.reply(500, HTML, page("Database error", "Sorry")),
            "text": lambda: self.reply(500, HTML, page("Shop", f"No order {order} &amp; no cart")),
            "debug": lambda: self.reply(500, HTML, page("Shop", f"<pre>{TRACE}</pre>Sorry")),
            "gzip": lambda: self.reply(
                500, HTML, gzip.compress(closed.encode()), Content_Encoding="gzip"
            ),
            "deflate": lambda: self.reply(
                500, "text/plain", zlib.compress(b"no stock"), Content_Encoding="deflate"
            ),
            "bomb": lambda: self.reply(
                500, "text/plain", gzip.compress(b"full " * (1 << 22)), Content_Encoding="gzip"
            ),
            "latin": lambda: self.reply(
                500, "text/plain; charset=ISO-8859-2", "účet je zrušen".encode("iso-8859-2")
            ),
            "utf-16": lambda: self.reply(
                500, "text/plain", "kein Zugriff möglich".encode("utf-16")
            ),
            "binary": lambda: self.reply(500, "image/png", bytes(range(int(order) % 50, 256))),
            "empty": lambda: self.reply(404, HTML, ""),
            "lines-a": lambda: self.reply(400, "text/plain", "out of stock\nwe are sorry"),
            "lines-b": lambda: self.reply(400, "text/plain", "out of range\nwe are sorry"),
            "xml": lambda: self.reply(
                400, "application/xml", f"<Error><Code>NoSuchKey</Code><Id>{order}</Id></Error>"
            ),
            "problem-a": lambda: self.problem(title="No credit", instance=f"/orders/{order}"),
            "problem-b": lambda: self.problem(title="No address", instance=f"/orders/{order}"),
            "list-a": lambda: self.problem(errors={"email": ["is blank"]}),
            "list-b": lambda: self.problem(errors={"email": ["is taken"]}),
            "field-a": lambda: self.problem(detail=[{"loc": ["body", "email"], "input": order}]),
            "field-b": lambda: self.problem(detail=[{"loc": ["body", "phone"], "input": order}]),
            "sign-in": lambda: self.reply(302, HTML, closed, Location=f"/login?token=t{order}"),
            "not-http": lambda: self.wfile.write(b"220 mail.example.com ESMTP\r\n\r\n"),
            "hang-up": lambda: None,
        }[fault]()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=0)
server.serve_forever()
