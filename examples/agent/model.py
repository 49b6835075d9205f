"""A stand-in for the design under test: a RoCEv2 core with one RC QP, which serves only WRITEs.

Ethernet frames go in and out, as at a MAC's ports. It needs only the standard library.
"""

from __future__ import annotations

import struct
import zlib
from typing import Literal

MAC, IP = bytes.fromhex("020000000002"), bytes([198, 18, 0, 2])
QPN, REMOTE_QPN, RKEY, LENGTH, MTU = 17, 18, 0x1234, 65536, 1024

ARP, IPV4, UDP, PORT = b"\x08\x06", b"\x08\x00", 17, 4791
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY, ACKNOWLEDGE = 6, 7, 8, 10, 17
RESPONSES, RC_OPCODES = range(13, 19), range(32)
ACK, NAK_SEQUENCE, NAK_INVALID, NAK_ACCESS = 0x1F, 0x60, 0x61, 0x62
PSNS = 1 << 24

IP_AND_UDP, BTH, RETH = struct.Struct(">BBHHHBBH4s4sHHHH"), struct.Struct(">BBHII"), struct.Struct(">QII")
HEADERS = IP_AND_UDP.size + BTH.size


def icrc(packet: bytes) -> int:
    """The CRC-32 of eight bytes of ones and the IP packet, with ones in the fields that may change on the way."""
    masked = bytearray(packet)
    for offset in 1, 8, 10, 11, 26, 27, 32:  # the TOS, the TTL, both checksums and byte 4 of the BTH
        masked[offset] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked)


def ip_packet(destination: bytes, transport: bytes) -> bytes:
    """The packet up to its ICRC."""
    length, dont_fragment = IP_AND_UDP.size + len(transport) + 4, 0x4000

    def headers(checksum: int) -> bytes:
        ip = (0x45, 0, length, 0, dont_fragment, 64, UDP, checksum, IP, destination)
        return IP_AND_UDP.pack(*ip, 0xC000, PORT, length - 20, 0)

    return headers(-int.from_bytes(headers(0)[:20], "big") % 0xFFFF) + transport


class Core:
    def __init__(self, icrc_order: Literal["little", "big"] = "little") -> None:
        self.icrc_order = icrc_order  # "big" is a mistake that is often made
        self.memory = bytearray(LENGTH)
        self.connect(REMOTE_QPN, psn=0)

    def connect(self, remote_qpn: int, psn: int) -> None:
        self.remote_qpn, self.expected_psn, self.msn = remote_qpn, psn, 0
        self.address = self.remaining = 0  # of the WRITE in progress
        self.gap_reported = self.failed = False

    def receive(self, frame: bytes) -> bytes | None:
        """Return the frame that answers this frame, if there is one."""
        sender, ether_type, body = frame[6:12], frame[12:14], frame[14:]
        if ether_type == ARP and body[6:8] == b"\0\1" and body[24:28] == IP:
            return sender + MAC + ARP + body[:6] + b"\0\2" + MAC + IP + body[8:18]
        packet = body[: int.from_bytes(body[2:4], "big")]
        if ether_type != IPV4 or len(packet) < HEADERS + 4 or icrc(packet[:-4]).to_bytes(4, "little") != packet[-4:]:
            return None
        opcode, flags, pkey, qpn, psn = BTH.unpack_from(packet, IP_AND_UDP.size)
        version, pad = flags & 0xF, flags >> 4 & 3
        if version or pkey & 0x7FFF != 0x7FFF or qpn % PSNS != QPN or opcode not in RC_OPCODES or opcode in RESPONSES:
            return None
        if self.failed or not (answer := self.respond(opcode, psn % PSNS, packet[HEADERS : len(packet) - 4 - pad])):
            return None
        syndrome, psn = answer
        aeth = (syndrome << 24 | self.msn % PSNS).to_bytes(4, "big")
        ack = ip_packet(packet[12:16], BTH.pack(ACKNOWLEDGE, 0, 0xFFFF, self.remote_qpn, psn % PSNS) + aeth)
        return sender + MAC + IPV4 + ack + icrc(ack).to_bytes(4, self.icrc_order)

    def respond(self, opcode: int, psn: int, payload: bytes) -> tuple[int, int] | None:
        """Return the syndrome and the PSN of the acknowledgement, if there is one."""
        ahead = (psn - self.expected_psn) % PSNS
        if ahead >= PSNS // 2:  # a duplicate
            return ACK, self.expected_psn - 1
        reported, self.gap_reported = self.gap_reported, ahead > 0
        if ahead:
            return None if reported else (NAK_SEQUENCE, self.expected_psn)
        syndrome = self.write(opcode, payload)
        self.failed, self.expected_psn = syndrome != ACK, (psn + 1) % PSNS
        return syndrome, psn

    def write(self, opcode: int, payload: bytes) -> int:
        first, last = opcode in (WRITE_FIRST, WRITE_ONLY), opcode in (WRITE_LAST, WRITE_ONLY)
        if not (first or last or opcode == WRITE_MIDDLE) or first != (self.remaining == 0):
            return NAK_INVALID
        if first:
            if len(payload) < RETH.size:
                return NAK_INVALID
            (self.address, key, self.remaining), payload = RETH.unpack_from(payload), payload[RETH.size :]
            if self.remaining and (key != RKEY or self.address + self.remaining > LENGTH):
                return NAK_ACCESS
        if len(payload) != min(self.remaining, MTU) or last != (self.remaining <= MTU):
            return NAK_INVALID
        self.memory[self.address : self.address + len(payload)] = payload
        self.address, self.remaining, self.msn = (
            self.address + len(payload),
            self.remaining - len(payload),
            self.msn + last,
        )
        return ACK
