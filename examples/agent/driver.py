"""What a conformance agent needs of a device. A test bench subclasses Driver.

The names and the meanings are those of docs/reference/agent-protocol.md. A method that is not
replaced answers "unsupported", which skips the cases that call it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypedDict


class Unsupported(Exception):
    """The device lacks a feature, so the case is skipped. Any other exception fails the case."""


class Path(TypedDict, total=False):
    source: str
    destination: str
    traffic_class: int
    hop_limit: int
    flow_label: int


class Attr(TypedDict, total=False):
    """Some of a QP's attributes."""

    state: str
    notify_drained: bool
    access: list[str]
    qkey: int
    path: Path
    mtu: int
    dest_qpn: int
    send_psn: int
    recv_psn: int
    timeout: int
    retry_count: int
    rnr_retry: int
    min_rnr_timer: int
    read_depth: int
    peer_read_depth: int


class Info(TypedDict, total=False):
    name: str
    driver: str
    kernel: str
    addresses: list[str]
    mtu: int
    big_endian: bool
    abilities: list[str]
    max_qps: int
    max_queue_depth: int
    max_spans: int
    max_read_depth: int
    fixed: Attr
    reaction_time_ns: str


class Completion(TypedDict, total=False):
    id: int
    status: str
    qpn: int
    op: str
    length: int
    imm: int
    invalidated: int
    src_qpn: int


class Event(TypedDict):
    event: str
    object: int


class Destination(TypedDict):
    path: Path
    qpn: int
    qkey: int


@dataclass(frozen=True)
class Span:
    region: int
    offset: int
    length: int
    key: int | None  # in place of the region's local key


@dataclass(frozen=True)
class Work:
    id: int
    op: str
    spans: list[Span]
    inline: bytes
    remote_address: int
    remote_key: int
    imm: int | None
    invalidate: int | None
    operand: int
    compare: int
    to: Destination | None
    fenced: bool
    solicited: bool
    unsignaled: bool


class Driver:
    """One device. The agent chooses the handles, which name objects until the next reset."""

    def info(self) -> Info:
        raise NotImplementedError

    def reset(self) -> None:
        """Forget every object, and all completions and events."""
        raise NotImplementedError

    def register(self, region: int, data: bytes, access: list[str], iova: int, other_pd: bool) -> tuple[int, int]:
        """Make a region that holds data. Return the address and the key by which the peer names it."""
        raise NotImplementedError

    def load(self, region: int) -> bytes:
        raise NotImplementedError

    def store(self, region: int, offset: int, data: bytes) -> None:
        raise NotImplementedError

    def create_qp(self, qp: int, transport: str, srq: int | None) -> int:
        """Make a QP in the state "reset", and return its number."""
        raise NotImplementedError

    def modify(self, qp: int, attr: Attr) -> None:
        """Make one transition."""
        raise NotImplementedError

    def poll(self) -> list[Completion]:
        return []

    def post_send(self, qp: int, work: Work) -> None:
        raise Unsupported("the driver cannot post to a send queue")

    def post_receive(self, queue: int, work: Work) -> None:
        raise Unsupported("the driver cannot post receives")

    def query(self, qp: int) -> Attr:
        raise Unsupported("the driver cannot query a QP")

    def close(self, handle: int) -> None:
        raise Unsupported("the driver cannot close a single object")

    def create_srq(self, srq: int) -> None:
        raise Unsupported("the driver has no shared receive queues")

    def events(self) -> list[Event]:
        return []

    def now(self) -> int | None:
        """With the ability "clock", return the device's time in nanoseconds."""
        return None

    def wait(self, nanoseconds: int) -> None:
        """With the ability "clock", take in the frames that have come, and run the device for that long."""
        raise Unsupported("the driver has no clock")
