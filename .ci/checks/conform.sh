# The conformance suite through the Python agents, and against a static QP.
# packages: python3-pyverbs ibverbs-providers
beside+=(conform_python conform_python_strict conform_static fpga_guide)

copy_agent() { cp -r "$(dirname "$0")/../examples/agent" "$work/$1" && chmod -R a+rX "$work/$1"; }
prepare_conform_python() { copy_agent python-agent; }
prepare_conform_python_strict() { copy_agent python-agent-strict; }

# verdicts LEAST: pass a report on, and fail unless the run was whole, that many cases passed, and none failed or was excused.
verdicts() { awk -v least="$1" '{ print } / passed, 0 failed, 0 known deviations, [0-9]+ skipped$/ { for (i = 1; i < NF; i++) if ($(i + 1) == "passed,") n = $i } END { exit !(n >= least) }'; }

# through_python FOLDER RUN-FLAG...: the agent and the suite are both inside the run, so the agent ends with the shell.
through_python() {
  user softrdma run -q --addr 127.0.0.1 "${@:2}" -- bash -c '
    coproc { exec /usr/bin/python3 -B "$0/pyverbs_agent.py"; }
    trap "kill $COPROC_PID" EXIT
    read -r <&"${COPROC[0]}"
    softrdma conform --target 127.0.0.1 --addr 127.0.0.2 --addr 127.0.0.3' "$work/$1"
}

check_conform_python() { through_python python-agent | verdicts 390; }

# An adapter without UC, atomics or SRQs.
check_conform_python_strict() { through_python python-agent-strict --profile strict | verdicts 310; }

check_conform_static() {
  user bash -c '
    set -e
    qp=(--qpn 0x11 --psn 0xfffff0 --rkey 0x1234 --va 0x10000 --length 1048576 --remote-qpn 0x22)
    orders=$(mktemp -u) said=$(mktemp)
    mkfifo "$orders"
    softrdma peer "${qp[@]}" --addr 127.0.0.1 --remote 127.0.0.2 --script - <>"$orders" >"$said" 2>&1 &
    trap "kill $!" EXIT
    until grep -q ^ready "$said"; do kill -0 $!; sleep 0.05; done
    softrdma conform --target static:127.0.0.1 --addr 127.0.0.2 "${qp[@]}" --reaction-time 20ms >"$0/static-plain"
    softrdma conform --target static:127.0.0.1 --addr 127.0.0.2 "${qp[@]}" --reaction-time 20ms --read-depth 4 --reset "
      n=\$(grep -c \"done: reset\" $said); echo reset >$orders
      until [ \$(grep -c \"done: reset\" $said) -gt \$n ]; do sleep 0.02; done" >"$0/static-reset"' "$work/tmp" || true
  verdicts 50 <"$work/tmp/static-plain"
  verdicts 100 <"$work/tmp/static-reset"
}

prepare_fpga_guide() {
  mkdir -p "$work/guide/examples" && copy_agent guide/examples/agent
  sed -n '/^```sh$/,/^```$/{/^```/!p}' "$(dirname "$0")/../docs/guides/fpga.md" >"$work/guide/commands"
  chmod -R a+rwX "$work/guide"
}

# The guide's commands, in their order. A loaded machine needs longer than its pause for the agent to start.
check_fpga_guide() {
  cd "$work/guide"
  user bash -c 'sleep() { until grep -q ":4967 0*:0000 0A" /proc/net/tcp; do command sleep 0.05; done; }
    source commands' >said 2>&1 || true
  cat said
  grep -q 'the ICRC has the wrong byte order' said
  grep -q '^done: WRITE 4096 bytes' said
  [[ $(grep -Ec ': (4[0-9]|[5-9][0-9]) passed, 0 failed, 0 known deviations, [0-9]+ skipped$' said) == 3 ]]
}
