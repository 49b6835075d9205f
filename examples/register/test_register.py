"""The register loses a node, a rail and the network.

    softrdma cluster --nodes 4 --devices 2 -- python3 test_register.py

pytest runs it too. It needs a C compiler and Debian's librdmacm-dev, and softrdma in PATH.
"""

import subprocess
import tempfile
import unittest
from pathlib import Path
from subprocess import PIPE
from typing import IO

REPLICAS = ["node2", "node3", "node4"]
RAILS = ["rxe0", "rxe1"]
LIBRARIES = ["-lrdmacm", "-libverbs"]


def ctl(*words: str) -> str:
    """Change the cluster. The change is in force when this returns."""
    return subprocess.check_output(["softrdma", "ctl", *words], text=True).strip()


def addresses(node: str) -> str:
    """Return the node's address on each rail, as the client takes them."""
    return ",".join(ctl("address", f"{node}/{rail}") for rail in RAILS)


class RegisterTest(unittest.TestCase):
    programs: Path

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.programs = Path(folder.name)
        for name in "replica", "client":
            source, program = Path(__file__).with_name(f"{name}.c"), cls.programs / name
            subprocess.check_call(["cc", "-Wall", "-o", program, source, *LIBRARIES])

    def start(self, node: str, program: str, *args: str) -> tuple[IO[str], IO[str]]:
        """Run a program on a node until the test ends. Return its input and output."""
        command = ["softrdma", "exec", node, "--", str(self.programs / program), *args]
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.terminate)
        assert process.stdin and process.stdout
        return process.stdin, process.stdout

    def start_replica(self, node: str) -> None:
        _, output = self.start(node, "replica")
        self.assertEqual(output.readline(), "ready\n")

    def ask(self, line: str) -> str:
        print(line, file=self.requests, flush=True)
        return self.answers.readline().strip()

    def setUp(self) -> None:
        # Undo whatever an earlier test has broken.
        ctl("heal")
        for node in ["node1", *REPLICAS]:
            ctl("start", node)
            ctl("up", node)
        for node in REPLICAS:
            self.start_replica(node)
        replicas = [addresses(node) for node in REPLICAS]
        self.requests, self.answers = self.start("node1", "client", *replicas)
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
