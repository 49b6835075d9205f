# "softrdma run --check" finds known mistakes, and raises no alarm over programs that are correct.
beside+=(misuse no_false_alarms)

check_misuse() { user /usr/bin/python3 "$work/tools/check-misuse" "$work/softrdma" | totals '26 passed, 0 failed'; }

# A finding fails the run. These programs have registration caches, and buffers that serve both ways.
check_no_false_alarms() {
  real_apps 1 gloo --check -q
  real_apps 1 mpi --check -q
  user softrdma run --check -q -- stock-apps 127.0.0.1 '^(verbs-rc|ucx|libfabric|perftest-8qp)'
}
