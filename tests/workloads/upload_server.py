"""Takes one upload, by plain HTTP or TLS, and prints a line once it listens and once it reads."""

import argparse
import http.server
import ssl


class Sink(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self) -> None:
        self.rfile.read(1 << 16)
        print("reading", flush=True)
        while self.rfile.read(1 << 16):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--pem", help="a key and its certificate")
    args = parser.parse_args()

    # HTTPServer would look up its own name, and the lab has no DNS.
    server = http.server.HTTPServer(("", args.port), Sink, bind_and_activate=False)
    server.socket.bind(("", args.port))
    server.server_activate()
    if args.pem:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(args.pem)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.handle_request()


if __name__ == "__main__":
    main()
