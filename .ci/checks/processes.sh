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

check_real_apps() { user SETTLE=1.5 softrdma run -- real-apps 127.0.0.1 | totals '6 passed, 0 failed'; }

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
