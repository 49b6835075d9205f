# "softrdma analyze" against real captures with known answers, made-up situations, and the device's own counters.
# packages: tshark jq fio qemu-system-x86 socat g++ libgloo-dev openmpi-bin libopenmpi-dev
beside+=(captures diagnoses stock_capture real_capture faults_round_trip)

check_captures() { "$TOOLS/check-captures" "$work/softrdma"; }

check_diagnoses() {
  for seed in $(seq 20); do "$TOOLS/check-diagnoses" "$work/softrdma" "$seed"; done |
    awk '/ passed, / { passed += $1; failed += $3; next } { print } END { print passed " passed, " failed " failed"; exit failed > 0 || passed == 0 }'
}

# count_of KIND REPORT: print how often the report has the kind.
count_of() { jq --arg kind "$1" '[.findings[] | select(.kind == $kind) | .count] | add // 0' "$2"; }

# agrees_with_counters SUITE PACKETS: record the suite with no faults, and fail on a finding that the device has not counted.
# The capture must hold more than that many packets. Other checks judge whether the programs pass.
agrees_with_counters() {
  local name=$work/tmp/$1 pair found counted status=0
  user softrdma run -q --pcap "$name.pcapng" -- sh -c \
    "$1 127.0.0.1 >/dev/null; cd /sys/class/infiniband/rxe0/ports/1/hw_counters && grep . *" >"$name.counters"
  "$work/softrdma" analyze --json "$name.pcapng" >"$name.json"
  rm "$name.pcapng"
  jq -c '{packets: .packets.rdma, connections: (.connections | length), icrc}' "$name.json"
  jq -e --argjson packets "$2" '.packets.rdma > $packets and (.connections | length) > 50 and .icrc.invalid == 0' "$name.json"
  for pair in sequence-nak:sequence_naks_sent rnr-nak:send_rnr_err fatal-nak:fatal_naks_sent read-retry:implied_naks \
    timeout-retransmit:completer_retry_err no-response:completer_retry_err bad-icrc:dropped_bad_icrc congestion:marked_packets \
    psn-mismatch: psn-reuse: capture-loss: wrong-port: malformed:; do
    found=$(count_of "${pair%:*}" "$name.json") counted=0
    [[ -z ${pair#*:} ]] || counted=$(grep "^${pair#*:}:" "$name.counters" | cut -d: -f2)
    ((found <= counted)) || { echo "$found of ${pair%:*}, but the device counted $counted"; status=1; }
  done
  return $status
}

# The programs that send a fixed amount reach this count. qperf sends for a time, and nothing if it loses its race.
check_stock_capture() { agrees_with_counters stock-apps 10000; }

check_real_capture() { agrees_with_counters real-apps 50000; }

# A stock program loses packets by chance, and then the same ones under the rules that its capture gives.
check_faults_round_trip() {
  local rules
  lost() { # NAME FLAGS...
    user softrdma run -q --pcap "$1.pcapng" "${@:2}" -- sh -c 'rping -s -C 40 -V & sleep 1; rping -c -C 40 -V -a 127.0.0.1 && wait $!' >&2
    "$work/softrdma" analyze --packets --json "$1.pcapng" | jq -c 'select(.comment // "" | startswith("fault: drop")) | [.opcode, .position]' | sort
  }
  lost field --fault drop=5%,op=request,attempt=1 --seed 7 >field.lost
  rules=$("$work/softrdma" analyze --as-faults field.pcapng)
  # shellcheck disable=SC2086 # the rules are words
  lost again $rules >again.lost
  test -s field.lost
  diff field.lost again.lost
}
