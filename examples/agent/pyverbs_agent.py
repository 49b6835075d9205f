"""A conformance agent for any device that pyverbs can open.

/usr/bin/python3 pyverbs_agent.py [--device NAME] [--listen ADDRESS] [--port N]
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import argparse
import ctypes
import ipaddress
import mmap
import platform
import socket
import sys
from pathlib import Path as File

from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ, WC
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

import agent
from driver import Attr, Completion, Driver, Info, Path, Unsupported, Work

try:
    from pyverbs import libibverbs_enums as enums
except ImportError:  # its name in older releases, such as 44
    from pyverbs import enums

Mask, Opcode, SendFlag, Type = enums.ibv_qp_attr_mask, enums.ibv_wr_opcode, enums.ibv_send_flags, enums.ibv_qp_type

PORT, DEPTH, SPANS, INLINE, ROCE_V2 = 1, 64, 3, 48, 2
MAX_GIDS = 1024  # the kernel's reply must be shorter than 64 KiB

# pyverbs cannot look for an event without blocking, so "events" and "solicited" are missing.
ABILITIES = [
    *("send", "write", "read", "inline", "fence", "acks", "retry", "ack-timer"),
    *("serve-send", "serve-write", "serve-read", "immediate", "empty-rdma", "query", "states", "regions"),
]

# Each list is in the order of libibverbs's values.
STATES = ["reset", "init", "rtr", "rts", "sqd", "sqe", "error"]
RIGHTS = ["local-write", "remote-write", "remote-read", "remote-atomic"]
STATUSES = [
    *("success", "local-length", "local-qp", "other", "local-protection", "flushed", "window-bind", "bad-response"),
    *("local-access", "remote-invalid-request", "remote-access", "remote-operation"),
    *("retry-exceeded", "rnr-retry-exceeded"),
]
COMPLETED = {0: "send", 1: "write", 2: "read", 3: "compare-swap", 4: "fetch-add", 128: "receive", 129: "receive-write"}
TRANSPORTS = {"rc": Type.IBV_QPT_RC, "uc": Type.IBV_QPT_UC, "ud": Type.IBV_QPT_UD}
OPCODES = {  # by the operation, and whether it has immediate data
    ("send", False): Opcode.IBV_WR_SEND,
    ("send", True): Opcode.IBV_WR_SEND_WITH_IMM,
    ("write", False): Opcode.IBV_WR_RDMA_WRITE,
    ("write", True): Opcode.IBV_WR_RDMA_WRITE_WITH_IMM,
    ("read", False): Opcode.IBV_WR_RDMA_READ,
    ("compare-swap", False): Opcode.IBV_WR_ATOMIC_CMP_AND_SWP,
    ("fetch-add", False): Opcode.IBV_WR_ATOMIC_FETCH_AND_ADD,
}
ATTRIBUTES = {
    "state": ("qp_state", Mask.IBV_QP_STATE),
    "access": ("qp_access_flags", Mask.IBV_QP_ACCESS_FLAGS),
    "qkey": ("qkey", Mask.IBV_QP_QKEY),
    "path": ("ah_attr", Mask.IBV_QP_AV),
    "mtu": ("path_mtu", Mask.IBV_QP_PATH_MTU),
    "dest_qpn": ("dest_qp_num", Mask.IBV_QP_DEST_QPN),
    "send_psn": ("sq_psn", Mask.IBV_QP_SQ_PSN),
    "recv_psn": ("rq_psn", Mask.IBV_QP_RQ_PSN),
    "timeout": ("timeout", Mask.IBV_QP_TIMEOUT),
    "retry_count": ("retry_cnt", Mask.IBV_QP_RETRY_CNT),
    "rnr_retry": ("rnr_retry", Mask.IBV_QP_RNR_RETRY),
    "min_rnr_timer": ("min_rnr_timer", Mask.IBV_QP_MIN_RNR_TIMER),
    "read_depth": ("max_rd_atomic", Mask.IBV_QP_MAX_QP_RD_ATOMIC),
    "peer_read_depth": ("max_dest_rd_atomic", Mask.IBV_QP_MAX_DEST_RD_ATOMIC),
}


def rights(names: list[str]) -> int:
    return sum(1 << RIGHTS.index(name) for name in names)


def completion(wc: WC) -> Completion:
    status = STATUSES[wc.status] if wc.status < len(STATUSES) else "other"
    done = Completion(id=wc.wr_id, status=status, qpn=wc.qp_num)
    if status == "success":
        done.update({"op": COMPLETED[wc.opcode], "length": wc.byte_len, "src_qpn": wc.src_qp})
        if wc.wc_flags & enums.ibv_wc_flags.IBV_WC_WITH_IMM:
            done["imm"] = socket.ntohl(wc.imm_data)
    return done


class Region:
    """Memory that can still be read, and whose key can still be named, once its MR is closed."""

    def __init__(self, pd: PD, data: bytes, access: int) -> None:
        self.memory = mmap.mmap(-1, len(data), flags=mmap.MAP_PRIVATE)
        self.memory.write(data)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.mr = MR(pd, len(data), access, address=self.address)
        self.lkey: int = self.mr.lkey

    def close(self) -> None:
        self.mr.close()


class PyverbsDriver(Driver):
    def __init__(self, name: str) -> None:
        self.context = Context(name=name or get_device_list()[0].name.decode())
        self.gids: dict[str, int] = {}
        for entry in self.context.query_gid_table(MAX_GIDS):
            if entry.port_num == PORT and entry.gid_type == ROCE_V2:
                ip = ipaddress.IPv6Address(self.context.query_gid(PORT, entry.gid_index).gid)
                self.gids[str(ip.ipv4_mapped or ip)] = entry.gid_index
        self.begin()

    def begin(self) -> None:
        self.pd, self.other_pd, self.cq = PD(self.context), PD(self.context), CQ(self.context, 8 * DEPTH)
        self.queues: dict[int, QP | SRQ] = {}
        self.regions: dict[int, Region] = {}
        self.address_handles: list[AH] = []

    def reset(self) -> None:
        made = [*reversed(self.queues.values()), *self.regions.values(), *self.address_handles]
        for thing in [*made, self.cq, self.other_pd, self.pd]:
            thing.close()
        self.begin()

    def has_transport(self, transport: str) -> bool:
        """Verbs has no query for this, so make a QP."""
        try:
            self.create_qp(1, transport, srq=None)
        except PyverbsRDMAError:
            return False
        self.reset()
        return True

    def info(self) -> Info:
        device = self.context.query_device()
        description = File("/sys/class/infiniband", self.context.name, "node_desc").read_text().strip()
        atomics = ["atomic", "serve-atomic"] if device.atomic_caps else []
        transports = [transport for transport in TRANSPORTS if self.has_transport(transport)]
        return Info(
            name=self.context.name,
            driver=description,
            kernel=platform.release(),
            addresses=list(self.gids),
            mtu=128 << self.context.query_port(PORT).active_mtu,
            big_endian=sys.byteorder == "big",
            abilities=transports + ABILITIES + atomics + (["srq"] if device.max_srq else []),
            max_spans=SPANS,
            max_read_depth=device.max_qp_rd_atom,
        )

    def register(self, region: int, data: bytes, access: list[str], iova: int, other_pd: bool) -> tuple[int, int]:
        if iova:
            raise Unsupported("pyverbs cannot choose a region's address")
        made = self.regions[region] = Region(self.other_pd if other_pd else self.pd, data, rights(access))
        return made.address, made.mr.rkey

    def load(self, region: int) -> bytes:
        return bytes(self.regions[region].memory)

    def store(self, region: int, offset: int, data: bytes) -> None:
        self.regions[region].memory[offset : offset + len(data)] = data

    def close(self, handle: int) -> None:
        (self.regions.get(handle) or self.queues[handle]).close()

    def create_srq(self, srq: int) -> None:
        self.queues[srq] = SRQ(self.pd, SrqInitAttr(SrqAttr(max_wr=DEPTH, max_sge=SPANS)))

    def create_qp(self, qp: int, transport: str, srq: int | None) -> int:
        cap, shared = QPCap(DEPTH, DEPTH, SPANS, SPANS, INLINE), self.queues[srq] if srq else None
        init = QPInitAttr(qp_type=TRANSPORTS[transport], scq=self.cq, rcq=self.cq, srq=shared, cap=cap, sq_sig_all=0)
        self.queues[qp] = made = QP(self.pd, init)
        return int(made.qp_num)

    def route(self, path: Path) -> AHAttr:
        ip = ipaddress.ip_address(path["destination"])
        gid = GID(ipaddress.IPv6Address(f"::ffff:{ip}" if ip.version == 4 else ip).packed.hex(":", 2))
        hops, traffic_class = path.get("hop_limit", 64), path.get("traffic_class", 0)
        route = GlobalRoute(dgid=gid, sgid_index=self.gids[path["source"]], hop_limit=hops, traffic_class=traffic_class)
        return AHAttr(port_num=PORT, is_global=1, gr=route)

    def modify(self, qp: int, attr: Attr) -> None:
        values: dict[str, object] = {**attr, "state": STATES.index(attr["state"])}
        if "access" in attr:
            values["access"] = rights(attr["access"])
        if "path" in attr:
            values["path"] = self.route(attr["path"])
        if "mtu" in attr:
            values["mtu"] = attr["mtu"].bit_length() - 8
        native = QPAttr(port_num=PORT)
        mask = Mask.IBV_QP_PKEY_INDEX | Mask.IBV_QP_PORT if attr["state"] == "init" else 0
        for name, value in values.items():
            member, bit = ATTRIBUTES[name]
            setattr(native, member, value)
            mask |= bit
        self.queues[qp].modify(native, mask)

    def query(self, qp: int) -> Attr:
        return Attr(state=STATES[self.queues[qp].query(Mask.IBV_QP_STATE)[0].qp_state])

    def elements(self, work: Work) -> list[SGE]:
        spans = [(self.regions[span.region], span) for span in work.spans if span.length]
        elements = [SGE(r.address + s.offset, s.length, r.lkey if s.key is None else s.key) for r, s in spans]
        return elements or [SGE(0, 0, 0)]  # pyverbs refuses a request with none

    def post_receive(self, queue: int, work: Work) -> None:
        elements = self.elements(work)
        self.queues[queue].post_recv(RecvWR(work.id, len(elements), elements))

    def post_send(self, qp: int, work: Work) -> None:
        inline = ctypes.create_string_buffer(work.inline)
        elements = [SGE(ctypes.addressof(inline), len(work.inline), 0)] if work.inline else self.elements(work)
        flags = SendFlag.IBV_SEND_FENCE * work.fenced | SendFlag.IBV_SEND_INLINE * bool(work.inline)
        flags |= SendFlag.IBV_SEND_SIGNALED * (not work.unsignaled)
        opcode, imm = OPCODES[work.op, work.imm is not None], socket.htonl(work.imm or 0)
        wr = SendWR(work.id, opcode, num_sge=len(elements), imm_data=imm, sg=elements, send_flags=flags)
        wr.imm_data = imm
        if work.to:
            self.address_handles.append(AH(self.pd, attr=self.route(work.to["path"])))
            wr.set_wr_ud(self.address_handles[-1], work.to["qpn"], work.to["qkey"])
        elif work.op == "compare-swap":
            wr.set_wr_atomic(work.remote_key, work.remote_address, work.compare, work.operand)
        elif work.op == "fetch-add":
            wr.set_wr_atomic(work.remote_key, work.remote_address, work.operand)
        else:
            wr.set_wr_rdma(work.remote_key, work.remote_address)
        self.queues[qp].post_send(wr)

    def poll(self) -> list[Completion]:
        return [completion(wc) for wc in self.cq.poll(DEPTH)[1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Lets 'softrdma conform' test a device through pyverbs.")
    parser.add_argument("--device", default="", help="the device's name (default: the first)")
    parser.add_argument("--listen", default="127.0.0.1", metavar="ADDRESS")
    parser.add_argument("--port", default=agent.PORT, type=int)
    arguments = parser.parse_args()
    agent.serve(PyverbsDriver(arguments.device), arguments.listen, arguments.port)
