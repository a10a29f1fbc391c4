"""A switch's exporter on 127.0.0.1:9100. Each line on stdin sets how full one buffer is."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

buffers = {"idle": "NaN", "quiet": "0", "uplink": "0"}


class Metrics(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        lines = [f'buffer{{port="{port}"}} {share}\n' for port, share in buffers.items()]
        lines += [f'many{{port="{port:0200}"}} 0\n' for port in range(5000) if self.path == "/many"]
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 9100), Metrics)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for line in sys.stdin:
        buffers["uplink"] = line.strip()
