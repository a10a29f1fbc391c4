"""One rank that speaks NCCL's socket transport, and also writes to a storage server.

Like NCCL, it listens on a port that the kernel chooses, closes the listener once its peer has come,
and sends the magic, the socket's type and its index in three writes. Data then flows one way.
It prints its port, reads its peer's, and prints a line once all its connections carry data.
"""

import argparse
import mmap
import socket
import struct
import threading
import time

TENSOR = bytes(range(256)) * 1024


def send_tensors(peer: str, port: int, magic: int) -> None:
    channel = socket.create_connection((peer, port))
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for field in (struct.pack("<Q", magic), struct.pack("<I", 3), b"\0"):
        channel.sendall(field)
    while True:
        channel.sendall(struct.pack("<I", len(TENSOR)))
        channel.sendall(TENSOR)


def receive_tensors(channel: socket.socket) -> None:
    while channel.recv(1 << 16):
        pass


def write_checkpoints(store: socket.socket) -> None:
    while True:
        store.sendall(TENSOR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--library", required=True, help="a file to map, as NCCL's would be")
    parser.add_argument("--magic", type=lambda text: int(text, 0), default=0x564AB9F2FC4B9D6C)
    parser.add_argument("--store", type=int, nargs="*", default=[], help="ports on the peer")
    args = parser.parse_args()

    with open(args.library, "rb") as library, mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ):
        with socket.create_server(("", 0)) as listener:
            print(listener.getsockname()[1], flush=True)
            sending = (args.peer, int(input()), args.magic)
            threading.Thread(target=send_tensors, args=sending, daemon=True).start()
            channel, _ = listener.accept()
        threading.Thread(target=receive_tensors, args=(channel,), daemon=True).start()
        for port in args.store:
            store = socket.create_connection((args.peer, port))
            store.recv(1)
            threading.Thread(target=write_checkpoints, args=(store,), daemon=True).start()
        time.sleep(0.2)
        print("running", flush=True)
        time.sleep(300)


if __name__ == "__main__":
    main()
