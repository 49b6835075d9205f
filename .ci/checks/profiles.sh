# An adapter's habits, and the stock programs under each profile, less those that need what its adapter lacks.
beside+=(connectx profile_{connectx,e810,bnxt,rxe,strict})

check_connectx() { user env GID=3 softrdma run -q --profile connectx -- "$(compile connectx)" | totals '9 passed, 0 failed'; }

# profile_apps PROFILE NAME...: the named cases of stock-apps. UCX and libfabric need more locked memory than the usual
# 8 MiB, as on an adapter, and a user with no privilege cannot raise the limit.
profile_apps() {
  local pattern
  pattern=$(IFS='|' && echo "^(${*:2})\$")
  apps $(($# - 1)) "$pattern" 127.0.0.1 --profile "$1,memlock=no"
}

on_every_adapter=(verbs-{devinfo,rc-new-post-api,ud-events} perftest-{send_bw,read_bw} cm-{rping,rsocket} libfabric-msg)

check_profile_connectx() { apps 36 . 127.0.0.1 --profile connectx,memlock=no; }

# No UC, SRQs (which UCX needs) or atomics, and too few inline bytes for the defaults of perftest's latency tests.
check_profile_e810() { profile_apps e810 "${on_every_adapter[@]}" cm-multicast libfabric-rdm; }

# No UC or multicast.
check_profile_bnxt() { profile_apps bnxt "${on_every_adapter[@]}" verbs-srq perftest-atomic_bw ucx-tag; }

# libfabric's RDM endpoints want a larger CQ than rxe has.
check_profile_rxe() { profile_apps rxe "${on_every_adapter[@]}" verbs-{uc,srq} ucx-tag; }

check_profile_strict() { profile_apps strict "${on_every_adapter[@]}"; }
