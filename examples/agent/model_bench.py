"""A test bench that puts the core of model.py on the Unix socket of softrdma's --socket.

python3 model_bench.py SOCKET            runs freely, with fixed numbers; SIGHUP resets the QP
python3 model_bench.py SOCKET --agent    is the agent of "softrdma conform", and supplies the clock
"""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import select
import signal
import socket
import time

import agent
import model
from driver import Attr, Driver, Info, Unsupported


class Cable:
    """Carries each Ethernet frame after its length in 4 bytes. softrdma listens at the path, and may come and go."""

    def __init__(self, path: str, core: model.Core) -> None:
        self.path, self.core, self.unread = path, core, b""
        self.connection: socket.socket | None = None

    def connected(self) -> socket.socket | None:
        if not self.connection:
            self.connection, self.unread = socket.socket(socket.AF_UNIX), b""
            if self.connection.connect_ex(self.path):
                self.hang_up()
        return self.connection

    def hang_up(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def serve(self, timeout: float | None) -> None:
        """Give the core the frames that come, and send its answers. Return after a silence, or if nothing listens."""
        while (connection := self.connected()) and select.select([connection], [], [], timeout)[0]:
            with contextlib.suppress(ConnectionError):
                if data := connection.recv(1 << 16):
                    connection.sendall(self.answers(data))
                    continue
            self.hang_up()

    def answers(self, data: bytes) -> bytes:
        self.unread, answers = self.unread + data, b""
        while len(self.unread) >= (end := 4 + int.from_bytes(self.unread[:4], "big")):
            frame, self.unread = self.unread[4:end], self.unread[end:]
            if answer := self.core.receive(frame):
                answers += len(answer).to_bytes(4, "big") + answer
        return answers


class ModelDriver(Driver):
    """Regions are parts of the core's one region."""

    def __init__(self, cable: Cable) -> None:
        self.cable, self.core, self.clock = cable, cable.core, 0
        self.reset()

    def info(self) -> Info:
        return Info(
            name="model",
            addresses=[str(ipaddress.ip_address(model.IP))],
            mtu=model.MTU,
            max_qps=1,
            abilities=["rc", "serve-write", "empty-rdma", "clock"],
            fixed=Attr(mtu=model.MTU, access=["remote-write"]),
            reaction_time_ns="1000",
        )

    def reset(self) -> None:
        self.regions: dict[int, slice] = {}
        self.free = 0

    def register(self, region: int, data: bytes, access: list[str], iova: int, other_pd: bool) -> tuple[int, int]:
        start, end = self.free, self.free + len(data)
        if end > model.LENGTH:
            raise Unsupported("the core has too little memory")
        self.regions[region], self.free = slice(start, end), end + -end % 8
        self.store(region, 0, data)
        return start, model.RKEY

    def load(self, region: int) -> bytes:
        return bytes(self.core.memory[self.regions[region]])

    def store(self, region: int, offset: int, data: bytes) -> None:
        start = self.regions[region].start + offset
        self.core.memory[start : start + len(data)] = data

    def create_qp(self, qp: int, transport: str, srq: int | None) -> int:
        return model.QPN

    def modify(self, qp: int, attr: Attr) -> None:
        if attr["state"] == "rtr":
            self.core.connect(attr["dest_qpn"], attr["recv_psn"])

    def now(self) -> int:
        return self.clock

    def wait(self, nanoseconds: int) -> None:
        self.cable.serve(timeout=0)
        self.clock += nanoseconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("socket", help="the path of softrdma's --socket")
    parser.add_argument("--agent", action="store_true")
    parser.add_argument("--swap-icrc", action="store_true", help="send the ICRC in the wrong byte order")
    arguments = parser.parse_args()
    cable = Cable(arguments.socket, model.Core("big" if arguments.swap_icrc else "little"))
    if arguments.agent:
        agent.serve(ModelDriver(cable))
    else:
        signal.signal(signal.SIGHUP, lambda *_: cable.core.connect(model.REMOTE_QPN, psn=0))
        while True:
            cable.serve(timeout=None)
            time.sleep(0.05)
