# "softrdma cluster", "exec" and "ctl", as test scripts and MPI jobs use them.
# packages: rdmacm-utils ibverbs-utils perftest busybox-static socat openmpi-bin python3-mpi4py mpich libmpich-dev
beside+=(cluster cluster_without_namespaces mpich_on_a_cluster)
alone+=(mpi_through_a_partition incast_on_a_cluster)

# /dev/net/tun is hidden, so the nodes get veth devices. The other checks take the machine as it is.
check_cluster() { unshare --mount "$work/ci/check-run" --inside cluster_without_tun | totals '23 passed, 0 failed'; }
check_cluster_without_tun() {
  [[ ! -d /dev/net ]] || mount -t tmpfs none /dev/net
  user check-cluster softrdma
}

check_cluster_without_namespaces() { user check-cluster softrdma --no-namespaces | totals '18 passed, 0 failed'; }

# The job fails unless each rank has a host of its own, and the data came over both of its devices.
check_mpich_on_a_cluster() {
  mpicc.mpich -o "$work/mpich-job" -x c - <<'END'
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
enum { COUNT = 1 << 20 };
static int mine[COUNT], sum[COUNT];
int main(int argc, char **argv) {
    int rank, size, number;
    char name[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) mine[i] = rank + i;
    MPI_Allreduce(mine, sum, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) if (sum[i] != size * (size - 1) / 2 + size * i) return 1;
    if (gethostname(name, sizeof name) || sscanf(name, "node%d", &number) != 1 || number != rank + 1) return 2;
    if (system("for d in mlx5_0 mlx5_1; do [ $(cat /sys/class/infiniband/$d/ports/1/counters/port_rcv_data) -gt 100000 ] || exit; done")) return 3;
    return MPI_Finalize();
}
END
  chmod 755 "$work/mpich-job"
  user timeout 120 softrdma cluster --nodes 4 --device mlx5_0 --device mlx5_1 -- mpiexec.mpich -hosts node1,node2,node3,node4 "$work/mpich-job"
}

# Half of 16 nodes are cut off for 0.3 s in the middle of the job. The ranks go on until they have seen that happen.
check_mpi_through_a_partition() {
  user timeout 240 softrdma cluster --nodes 16 -- mpirun --host "$(seq -s, -f node%g 16)" /usr/bin/python3 -c '
import array, json, subprocess
from mpi4py import MPI
world = MPI.COMM_WORLD
def round(n):
    mine, total = array.array("i", [world.rank + n] * 20000), array.array("i", [0] * 20000)
    world.Allreduce(mine, total)
    assert set(total) == {120 + 16 * n}
round(0)
if world.rank == 0:
    cut = subprocess.Popen("softrdma ctl partition $(seq -f node%g 9 16) && sleep 0.3 && softrdma ctl heal", shell=True)
n = 1
while world.bcast(world.rank == 0 and cut.poll() is None):
    round(n := n + 1)
round(n + 1)
if world.rank == 0:
    devices = json.loads(subprocess.check_output(["softrdma", "stat", "--json"]))["devices"]
    assert cut.returncode == 0 and len(devices) == 16 and all(d["counters"]["bytes-received"] > 80000 for d in devices)
    lost = sum(d["port"]["cut"] for d in devices)
    assert lost > 0
    print(n + 1, "rounds were right, and the partition stopped", lost, "packets")'
}

# 15 nodes write into node1 on 8 QPs each, beside as many busy loops as there are processors.
# Each writes for 3 s, so that the senders overlap although they start one after another.
check_incast_on_a_cluster() {
  local hog
  for _ in $(seq "$(nproc)"); do
    timeout 240 sh -c 'while :; do :; done' &
    hog+=" $!"
  done
  trap "kill $hog" EXIT
  user timeout 240 softrdma cluster --nodes 16 -- bash -ec '
    bench="ib_write_bw -x 1 -F -q 8 -s 65536 -D 3 -t 16 --use_old_post_send"
    for n in $(seq 2 16); do $bench -p $((7000 + n)) >/dev/null & jobs+=" $!"; done
    until (($(ss -Hltn | wc -l) == 15)); do sleep 0.05; done
    for n in $(seq 2 16); do softrdma exec node$n -- $bench -p $((7000 + n)) node1 >/dev/null & jobs+=" $!"; done
    for job in $jobs; do wait $job; done
    softrdma stat --json | /usr/bin/python3 -c "
import json, sys
devices = json.load(sys.stdin)[\"devices\"]
received, dropped = devices[0][\"counters\"][\"bytes-received\"], devices[0][\"port\"][\"dropped\"]
paused = [d[\"port\"][\"paused\"] for d in devices[1:]]
print(\"node1 received\", received, \"bytes and lost\", dropped, \"packets. Seconds for which each sender was paused:\", paused)
assert received >= 15 * 8 * 16 * 65536 and dropped == 0 and sum(seconds > 0 for seconds in paused) >= 8"'
}
