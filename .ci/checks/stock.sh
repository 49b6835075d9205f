# Debian's RDMA programs and rdma-core's own tests, under "softrdma run".
# packages: ibverbs-providers ibverbs-utils rdmacm-utils perftest qperf ucx-utils libfabric-bin openmpi-bin python3-mpi4py python3-pyverbs
beside+=(apps_on_lo apps_on_ethernet scenarios pyverbs mpi_on_two_hosts ${PREFIX:+second_rdma_core})

check_scenarios() { user softrdma run -q -- "$(compile scenarios)" | totals '43 passed, 0 failed'; }

check_pyverbs() { user softrdma run -q -- pyverbs-suite | passes "$work/ci/checks/pyverbs-44.txt"; }

# apps COUNT PATTERN ADDRESS RUN-FLAG...: COUNT cases of stock-apps match the pattern, and all pass.
# The clients of qperf and perftest -R do not wait for their server's rdma_listen. Such a case gets a second try only if
# the run says that nothing listened. That try delays the client's REQ, since the race would often be lost again.
apps() {
  local out said=$work/tmp/said.$$ racer racy=()
  out=$(user softrdma run "${@:4}" -- stock-apps "$3" "$2" 2>"$said") || true
  cat "$said"
  for racer in qperf:qperf perftest-cm:ib_write_bw; do
    if grep -q "^FAIL ${racer%:*}:" <<<"$out" && grep -q "^softrdma: ${racer#*:}\[.*REJECTED: nothing listens" "$said"; then
      echo "retry of ${racer%:*}: its client called before its server listened"
      racy+=("${racer%:*}")
    fi
  done
  totals "$(($1 - ${#racy[@]})) passed, ${#racy[@]} failed" <<<"$out"
  for racer in "${racy[@]}"; do
    user softrdma run "${@:4}" --fault delay=500ms,op=cm-req,dir=out -- stock-apps "$3" "^$racer\$" | totals '1 passed, 0 failed'
  done
}

check_apps_on_lo() { apps 36 . 127.0.0.1; }

check_apps_on_ethernet() {
  cable
  apps 36 . 198.18.0.1 --addr 198.18.0.1
}

check_second_rdma_core() {
  local scenarios second=(env LD_LIBRARY_PATH="$PREFIX/lib" PATH="$PREFIX/bin:$work:$work/tools:/usr/bin:/bin")
  scenarios=$(compile scenarios)
  user "${second[@]}" ldd "$scenarios" | grep -F "$PREFIX/lib/libibverbs"
  user "${second[@]}" softrdma run -q -- "$scenarios" | totals '43 passed, 0 failed'
  user "${second[@]}" softrdma run -- stock-apps 127.0.0.1 '^(verbs|cm)-' | totals '17 passed, 0 failed'
}

# One rank on each of two hosts. In place of ssh, mpirun leaves its daemon's command line in a pipe.
check_mpi_on_two_hosts() {
  cable
  mkfifo -m 666 "$work/remote-shell"
  printf '#!/bin/sh\nshift; echo "$*" >"%s"; exec tail --pid=$PPID -f /dev/null\n' "$work/remote-shell" >"$work/agent"
  chmod 755 "$work/agent"
  unshare --net --uts "$0" --inside second_host $$ &
  user timeout 120 softrdma run --addr 198.18.0.1 -- mpirun --host 198.18.0.1,198.18.0.2 --bind-to none \
    --mca plm_rsh_agent "$work/agent" --mca btl self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    -x UCX_NET_DEVICES=rxe0:1 -x UCX_TLS=rc_verbs,ud_verbs,self /usr/bin/python3 -c '
from mpi4py.MPI import COMM_WORLD as world
assert world.allreduce([world.rank] * 500000) == [0] * 500000 + [1] * 500000
counter = lambda name: int(open("/sys/class/infiniband/rxe0/ports/1/" + name).read())
gids = world.allgather(open("/sys/class/infiniband/rxe0/ports/1/gids/1").read())
assert gids[0] != gids[1] and 4 * counter("counters/port_rcv_data") > 500000'
  wait $!
}

# second_host PID: take eth1 from that process's namespace, and run what mpirun asks for.
check_second_host() {
  hostname second
  nsenter --net="/proc/$1/ns/net" ip link set eth1 netns $$
  ip addr add 198.18.0.2/24 dev eth1
  ip link set eth1 up
  user timeout 120 softrdma run --addr 198.18.0.2 -- sh "$work/remote-shell"
}
