# rdma_cm under load, and the tests of the newest rdma-core, which need RDMA netlink.
beside+=(newer_pyverbs exit_disconnects_all)
alone+=(connect_cost) # it compares CPU times

prepare_newer_pyverbs() {
  "$TOOLS/newer-pyverbs" "$work/newer"
  chmod -R a+rX "$work/newer"
}

check_newer_pyverbs() {
  user softrdma run -q -- "$work/newer/python" "$work/tools/pyverbs-suite" --gid 1 | passes "$work/ci/checks/pyverbs-65.txt"
}

# The scripts make a network namespace unless INSIDE says that they have one.
check_exit_disconnects_all() { user env INSIDE=1 bash "$work/tools/strain/exit-disconnects-all"; }
check_connect_cost() { user env INSIDE=1 bash "$work/tools/strain/connect-cost"; }
