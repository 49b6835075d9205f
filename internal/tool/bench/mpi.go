package bench

import (
	"context"
	"fmt"
	"os/exec"
)

// An allreduce is an MPI job in which four ranks add up arrays of integers, over and over.
type allreduce struct {
	bytes     int
	perSecond float64 // about how often
}

var (
	smallAllreduce = allreduce{8, 10e3}
	largeAllreduce = allreduce{1 << 20, 400}
)

// python is the interpreter that has the system's packages.
const python = "/usr/bin/python3"

// allreduceProgram takes the bytes and the number of sums. The ends of the array change
// each time and are checked each time. The whole array is checked after the last.
const allreduceProgram = `
import sys
from array import array
from mpi4py.MPI import COMM_WORLD as world, Wtime
length, count = int(sys.argv[1]) // 4, int(sys.argv[2])
mine, total = array("i", range(world.rank, world.rank + length)), array("i", [0] * length)
ranks = sum(range(world.size))
for i in range(-count // 10, count):
    if i == 0:
        start = Wtime()
    mine[0] = mine[-1] = i + world.rank
    world.Allreduce(mine, total)
    if not total[0] == total[-1] == world.size * i + ranks:
        sys.exit("the data arrived wrong")
took = Wtime() - start
world.Barrier()
if any(total[i] != world.size * i + ranks for i in range(1, length - 1)):
    sys.exit("the data arrived wrong")
if world.rank == 0:
    print("microseconds", took / count * 1e6)
`

// time measures one sum. Within a run the ranks may use only the device, and outside of a run only TCP.
func (a allreduce) time(where placement) measure {
	transport := "--mca pml ucx --mca pml_ucx_devices any --mca pml_ucx_tls any --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self"
	if where == noRun {
		transport = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"
	}
	return func(ctx context.Context, s *session) (float64, error) {
		if exec.CommandContext(ctx, python, "-c", "import mpi4py").Run() != nil {
			return 0, missing("mpi4py, from the package python3-mpi4py")
		}
		script := fmt.Sprintf("%smpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n 4 %s %s -c %s %d %d",
			where.whole, transport, python, quote(allreduceProgram), a.bytes, s.iterations(a.perSecond))
		values, err := s.stock(ctx, "mpirun.openmpi", "openmpi-bin", script, `microseconds ([\d.]+)`)
		return scaled(values, 1, err)
	}
}
