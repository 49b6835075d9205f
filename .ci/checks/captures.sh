# "softrdma analyze" against real captures with known answers.
# packages: tshark
beside+=(captures)

check_captures() { "$TOOLS/check-captures" "$work/softrdma"; }
