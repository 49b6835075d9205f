# Correct programs, real applications, limits and a container, under "softrdma run".
# packages: musl-tools fio socat g++ libgloo-dev libopenmpi-dev podman runc
beside+=(parity real_apps container)
alone+=(limits) # its script gives 2,000 round trips 9 s

check_parity() {
  local parity libraries
  parity=$(compile parity)
  for libraries in "" ${PREFIX:+"$PREFIX/lib"}; do
    user LD_LIBRARY_PATH="$libraries" softrdma run -q -- "$parity" | totals '13 passed, 0 failed'
  done
}

# real_apps COUNT PATTERN RUN-FLAG...: COUNT cases of real-apps match the pattern, and all pass.
# Gloo can abort as it ends, for the reason in docs/guides/troubleshooting.md. It is tried again only if it says so.
real_apps() {
  local count=$1 pattern=$2 race='Destructing buffer expecting completions' out status
  # real-apps quotes a failed log with tail, and the other ranks' last lines would push Gloo's message out.
  local quote="BASH_FUNC_tail%%=() { grep -a -m 1 -o '$race' log || command tail \"\$@\"; }"
  for _ in 1 2 3 4 5 6; do
    status=0
    out=$(user SETTLE=1.5 "$quote" softrdma run "${@:3}" -- real-apps 127.0.0.1 "$pattern" 2>&1) || status=$?
    grep -q "^FAIL gloo: .*$race" <<<"$out" || break
    totals "$((count - 1)) passed, 1 failed" <<<"$out"
    echo "retry of gloo: it freed a buffer before its own thread had polled the last send"
    count=1 pattern='^gloo$'
  done
  totals "$count passed, 0 failed" <<<"$out"
  return "$status"
}

check_real_apps() { real_apps 6 .; }

# The scripts make a network namespace unless INSIDE says that they have one.
check_limits() {
  INSIDE=1 SOFTRDMA=$work/softrdma "$work/tools/strain/capture-reader-leaves"
  INSIDE=1 SOFTRDMA=$work/softrdma "$work/tools/strain/address-space-limit"
}

# The container's files are this machine's /usr and /etc. It has podman's own seccomp profile.
check_container() {
  local root=$work/container state=$work/podman
  mkdir -p "$root"/{usr,etc,proc,sys,dev} "$state"
  install -d -m 1777 "$root/tmp"
  for link in bin lib lib64; do ln -s "usr/$link" "$root/$link"; done
  cp "$work/softrdma" "$root"
  cp -r /etc/libibverbs.d "$root/etc"
  unshare --mount podman --root "$state/root" --runroot "$state/run" --tmpdir "$state/tmp" --storage-driver vfs \
    --runtime runc --cgroup-manager cgroupfs --events-backend none run --rm --network none --ulimit nofile=1024 --ulimit nproc=1024 \
    --cap-drop all --security-opt no-new-privileges --user 65534:65534 --volume /usr:/usr:ro --rootfs "$root" \
    /softrdma run -- sh -ec '
      grep -x "CapBnd:.0*" /proc/self/status
      grep -x "Seccomp:.2" /proc/self/status
      ibv_rc_pingpong -g 1 & until grep -q " 0A " /proc/net/tcp /proc/net/tcp6; do sleep 0.05; done
      ibv_rc_pingpong -g 1 127.0.0.1
      wait $!'
}
