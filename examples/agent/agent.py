"""The agent protocol of "softrdma conform", as docs/reference/agent-protocol.md specifies it.

    serve(MyDriver(), "127.0.0.1", 18791)

It needs only the standard library, and knows nothing of any device.
"""

from __future__ import annotations

import hmac
import ipaddress
import itertools
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping
from typing import TypedDict

from driver import Attr, Destination, Driver, Span, Unsupported, Work

VERSION = 2
PORT = 18791
MAX_LINE = 4 << 20
MIN_TOKEN = 16
HANDSHAKE_SECONDS = 30
IDLE_SECONDS = 300

Message = Mapping[str, object]


class SpanMessage(TypedDict, total=False):
    region: int
    offset: int
    length: int
    key: int


class RemoteMessage(TypedDict, total=False):
    address: str
    key: int


class WorkMessage(TypedDict, total=False):
    id: int
    op: str
    spans: list[SpanMessage]
    inline: str
    remote: RemoteMessage
    imm: int
    invalidate: int
    operand: str
    compare: str
    to: Destination
    fenced: bool
    solicited: bool
    unsignaled: bool


class QPMessage(TypedDict, total=False):
    transport: str
    srq: int


class Call(TypedDict, total=False):
    call: str
    object: int
    data: str
    offset: int
    access: list[str]
    iova: str
    other_pd: bool
    duration_ns: str
    qp: QPMessage
    steps: list[Attr]
    work: WorkMessage


def decode_work(work: WorkMessage) -> Work:
    remote = work.get("remote", {})
    return Work(
        id=work["id"],
        op=work["op"],
        spans=[Span(s["region"], s["offset"], s["length"], s.get("key")) for s in work.get("spans", [])],
        inline=bytes.fromhex(work.get("inline", "")),
        remote_address=int(remote.get("address", "0"), 0),
        remote_key=remote.get("key", 0),
        imm=work.get("imm"),
        invalidate=work.get("invalidate"),
        operand=int(work.get("operand", "0"), 0),
        compare=int(work.get("compare", "0"), 0),
        to=work.get("to"),
        fenced=work.get("fenced", False),
        solicited=work.get("solicited", False),
        unsignaled=work.get("unsignaled", False),
    )


class Agent:
    """Turns the lines of one caller into calls of a driver."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.handles = itertools.count(1)

    def answer(self, line: bytes) -> Message:
        try:
            reply = self.carry_out(json.loads(line))
        except Unsupported as lack:
            reply = {"error": str(lack), "unsupported": True}
        except Exception as error:  # noqa: BLE001 - whatever a driver raises fails one case, and not the run
            reply = {"error": f"{type(error).__name__}: {error}"}
        now = self.driver.now()
        return reply if now is None else {**reply, "time_ns": str(now)}

    def carry_out(self, call: Call) -> Message:
        driver, data = self.driver, bytes.fromhex(call.get("data", ""))
        match call["call"]:
            case "reset":
                driver.reset()
            case "poll":
                return {"completions": driver.poll(), "events": driver.events()}
            case "wait":
                driver.wait(int(call.get("duration_ns", "0"), 0))
            case "close":
                driver.close(call["object"])
            case "register":
                region, iova = next(self.handles), int(call.get("iova", "0"), 0)
                address, key = driver.register(region, data, call.get("access", []), iova, call.get("other_pd", False))
                return {"object": region, "remote": {"address": hex(address), "key": key}}
            case "load":
                return {"data": driver.load(call["object"]).hex()}
            case "store":
                driver.store(call["object"], call.get("offset", 0), data)
            case "create-srq":
                driver.create_srq(srq := next(self.handles))
                return {"object": srq}
            case "create-qp":
                qp = next(self.handles)
                return {"object": qp, "qpn": driver.create_qp(qp, call["qp"]["transport"], call["qp"].get("srq"))}
            case "modify":
                for step in call["steps"]:
                    driver.modify(call["object"], step)
            case "query":
                return {"attr": driver.query(call["object"])}
            case "post-send":
                driver.post_send(call["object"], decode_work(call["work"]))
            case "post-recv":
                driver.post_receive(call["object"], decode_work(call["work"]))
            case other:
                raise Unsupported(f"the agent has no call {other!r}")
        return {}


def refusal(hello: object, token: str, challenge: str) -> str | None:
    if not isinstance(hello, dict) or hello.get("suite") != VERSION:
        return f"it speaks version {VERSION}, and the caller another"
    proof = hmac.new(token.encode(), challenge.encode(), "sha256").hexdigest()
    if token and not hmac.compare_digest(str(hello.get("proof")).encode(), proof.encode()):
        return "the token is wrong or missing"
    return None


def session(driver: Driver, connection: socket.socket, token: str) -> None:
    def send(message: Message) -> None:
        connection.sendall(json.dumps(message).encode() + b"\n")

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(HANDSHAKE_SECONDS)
    with connection.makefile("rb") as lines:
        challenge = secrets.token_hex()
        send({"agent": VERSION, "challenge": challenge})
        if error := refusal(json.loads(lines.readline(MAX_LINE)), token, challenge):
            send({"error": error})
            return
        send({"info": driver.info()})
        connection.settimeout(IDLE_SECONDS)
        agent = Agent(driver)
        try:
            while (line := lines.readline(MAX_LINE)).endswith(b"\n"):
                send(agent.answer(line))
        finally:
            driver.reset()


def serve(driver: Driver, address: str = "127.0.0.1", port: int = PORT) -> None:
    """Answer callers, one at a time and for ever. Beyond loopback, $SOFTRDMA_AGENT_TOKEN must hold a token."""
    token, ip = os.environ.get("SOFTRDMA_AGENT_TOKEN", ""), ipaddress.ip_address(address)
    if len(token) < MIN_TOKEN and (token or not ip.is_loopback):
        sys.exit(f"set $SOFTRDMA_AGENT_TOKEN to {MIN_TOKEN} characters or more, at both ends")
    with socket.create_server((address, port), family=socket.AF_INET6 if ip.version == 6 else socket.AF_INET) as server:
        print(f"the agent listens on {address}, port {server.getsockname()[1]}", flush=True)
        while True:
            connection, _ = server.accept()
            with connection:
                try:
                    session(driver, connection, token)
                except (OSError, ValueError, RecursionError) as error:
                    print(f"lost a caller: {error}", file=sys.stderr)
