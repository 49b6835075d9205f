# Many senders and one slow receiver, on a busy machine with small socket buffers.
alone+=(incast)

# The tool's first eight runs write into a ninth, or read from it, and each fails if it loses a QP.
check_incast() {
  local small=$work/small-buffers op hogs=() status=0
  printf '#!/bin/sh\nshift\nexec %q run --link-buffer 212992 "$@"\n' "$work/softrdma" >"$small"
  chmod 755 "$small"
  for _ in 1 2; do
    timeout 120 sh -c 'while :; do :; done' &
    hogs+=($!)
  done
  for op in 0 4; do # IBV_WR_RDMA_WRITE and IBV_WR_RDMA_READ
    user env INSIDE=1 OP=$op SOFTRDMA="$small" bash "$work/tools/strain/incast" || status=1
  done
  kill "${hogs[@]}"
  return $status
}
