"""The register loses a node, a rail and the network.

    softrdma cluster --nodes 4 --devices 2 -- python3 test_register.py

pytest runs it too. It needs a C compiler and Debian's librdmacm-dev, and softrdma in PATH.
"""

import subprocess
import tempfile
import unittest
from pathlib import Path

REPLICAS = ["node2", "node3", "node4"]
RAILS = ["rxe0", "rxe1"]


def ctl(*words: str) -> str:
    """Change the cluster. The change is in force when this returns."""
    return subprocess.check_output(["softrdma", "ctl", *words], text=True).strip()


class RegisterTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.programs = Path(folder.name)
        for name in "replica", "client":
            source = Path(__file__).with_name(name + ".c")
            subprocess.check_call(["cc", "-Wall", "-o", cls.programs / name, source, "-lrdmacm", "-libverbs"])

    def start(self, node: str, program: str, *args: str) -> subprocess.Popen:
        command = ["softrdma", "exec", node, "--", self.programs / program, *args]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.terminate)
        return process

    def start_replica(self, node: str) -> None:
        self.assertEqual(self.start(node, "replica").stdout.readline(), "ready\n")

    def ask(self, line: str) -> str:
        print(line, file=self.client.stdin, flush=True)
        return self.client.stdout.readline().strip()

    def setUp(self) -> None:
        # Undo whatever an earlier test has broken.
        ctl("heal")
        for node in ["node1", *REPLICAS]:
            ctl("start", node)
            ctl("up", node)
        for node in REPLICAS:
            self.start_replica(node)
        addresses = [",".join(ctl("address", f"{node}/{rail}") for rail in RAILS) for node in REPLICAS]
        self.client = self.start("node1", "client", *addresses)
        self.assertEqual(self.ask("put first"), "ok first")

    def test_a_node_dies_and_comes_back_empty(self) -> None:
        ctl("kill", "node2")
        self.assertEqual(self.ask("put second"), "ok second")
        ctl("start", "node2")
        self.start_replica("node2")
        self.assertEqual(self.ask("get"), "ok second")  # which repairs node2

        # Only node2 has the value now.
        ctl("kill", "node3")
        ctl("kill", "node4")
        ctl("start", "node4")
        self.start_replica("node4")
        self.assertEqual(self.ask("get"), "ok second")

    def test_a_rail_fails(self) -> None:
        ctl("down", "node1/rxe0")
        self.assertEqual(self.ask("put second"), "ok second")

    def test_the_network_splits(self) -> None:
        ctl("partition", "node3", "node4")
        self.assertEqual(self.ask("put lost"), "no quorum")
        ctl("heal")
        self.assertEqual(self.ask("get"), "ok first")


if __name__ == "__main__":
    unittest.main()
