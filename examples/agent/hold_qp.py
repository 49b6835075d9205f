"""Holds one QP open for "softrdma conform --target static:IP", on any device that pyverbs can open.

    /usr/bin/python3 hold_qp.py OWN-IP PEER-IP [DEVICE]

It prints the flags that describe the QP. For each line of its input, it connects the QP anew and prints them again.
"""

import sys

from driver import Attr, Path
from pyverbs_agent import RIGHTS, PyverbsDriver

REGION, QP = 1, 2
LENGTH, PSN, REMOTE_QPN, DEPTH = 65536, 0x1000, 0x77, 4


def hold(own: str, peer: str, device: str = "") -> None:
    driver = PyverbsDriver(device)
    address, key = driver.register(REGION, bytes(LENGTH), RIGHTS, iova=0, other_pd=False)
    qpn = driver.create_qp(QP, "rc", srq=None)
    ready = Attr(state="rtr", path=Path(source=own, destination=peer), mtu=1024, dest_qpn=REMOTE_QPN, recv_psn=PSN)
    ready.update({"peer_read_depth": DEPTH, "min_rnr_timer": 12})
    while True:
        for step in Attr(state="reset"), Attr(state="init", access=RIGHTS), ready:
            driver.modify(QP, step)
        region = f"--rkey {key:#x} --va {address:#x} --length {LENGTH}"
        print(f"--qpn {qpn} --psn {PSN:#x} {region} --remote-qpn {REMOTE_QPN} --read-depth {DEPTH}", flush=True)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    hold(*sys.argv[1:])
