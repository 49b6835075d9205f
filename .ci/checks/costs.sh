# What many objects cost the supervisor. The scripts compare CPU times, so they run alone.
alone+=(teardown_cost destroy_cost registration_cost)

# cost SCRIPT: take the median of three measurements, which is known as soon as two agree. On a shared machine the same
# work can take nearly twice the CPU time from one second to the next, and so a single ratio can be far off either way.
cost() {
  local within=0 beyond=0
  while ((within < 2 && beyond < 2)); do
    if user env INSIDE=1 bash "$work/tools/strain/$1"; then ((++within)); else ((++beyond)); fi
  done
  echo "$within passed, $beyond failed"
  ((within == 2))
}

check_teardown_cost() { cost teardown-stalls-others; }
check_destroy_cost() { cost destroy-cost; }
check_registration_cost() { cost registration-cost; }
