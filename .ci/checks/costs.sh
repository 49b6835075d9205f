# What many objects cost the supervisor. The scripts compare CPU times, so they run alone.
alone+=(teardown_cost destroy_cost registration_cost)

cost() { user env INSIDE=1 bash "$work/tools/strain/$1"; }

check_teardown_cost() { cost teardown-stalls-others; }
check_destroy_cost() { cost destroy-cost; }
check_registration_cost() { cost registration-cost; }
