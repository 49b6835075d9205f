package supervisor

import (
	"maps"
	"os"

	"github.com/softrdma/softrdma/internal/host/control"
)

const remoteShellName = "rsh"

// remoteShell stands in for ssh: "rsh [-OPTION]... NODE WORD...". It finds the program and the socket beside itself.
const remoteShell = `#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
node=$1
shift
exec "${0%/*}/softrdma" exec --in "${0%/*}/` + controlSocket + `" "$node" -- /bin/sh -c "$*"
`

func (s *supervisor) writeRemoteShell() error {
	program, err := os.Executable()
	if err == nil {
		err = os.Symlink(program, s.folder.join("softrdma"))
	}
	if err != nil {
		return err
	}
	return s.folder.write(remoteShellName, []byte(remoteShell), 0o555)
}

// mpiDefaults suit MPI to nodes that share one machine.
var mpiDefaults = map[string]string{
	// Each node would bind its first rank to the same first core.
	"OMPI_MCA_hwloc_base_binding_policy":    "none",
	"PRTE_MCA_hwloc_default_binding_policy": "none",
	// No node can tell that the machine has more ranks than cores.
	"OMPI_MCA_mpi_yield_when_idle": "1",
	// Debian's Open MPI would use TCP: its settings rule UCX out, and UCX is chosen only for Mellanox's devices.
	"OMPI_MCA_pml":             "",
	"OMPI_MCA_pml_ucx_devices": "any",
	// The remote shell passes the environment on. If Hydra did too, every rank would get the first node's.
	"HYDRA_ENV": "none",
}

// suitMPI adds what MPI's launchers and UCX need on a node.
func (s *supervisor) suitMPI(e *control.Environment) {
	rsh := s.folder.join(remoteShellName)
	maps.Copy(e.Set, map[string]string{
		"OMPI_MCA_plm_rsh_agent": rsh, // Open MPI 4
		"PRTE_MCA_plm_ssh_agent": rsh, // Open MPI 5
		"HYDRA_LAUNCHER":         "rsh",
		"HYDRA_LAUNCHER_EXEC":    rsh,
	})
	e.Defaults = maps.Clone(mpiDefaults)
	if s.cluster.site == nil { // UCX would find that the nodes are one machine, and use shared memory
		e.Defaults["UCX_TLS"] = "^sm"
	}
}
