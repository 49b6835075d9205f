package cm

// A Stage has the value of Linux's enum rdma_cm_state, which "rdma resource show cm_id" prints.
type Stage uint8

const stageDisconnect Stage = 6

var stages = [...]Stage{idle: 0, resolving: 1, addrResolved: 2, routeResolved: 4, connecting: 5, bound: 7, listening: 8, closed: 10}

// Stage says how far the ID has come.
func (id *ID) Stage() Stage {
	if id.phase == connecting && id.x.disconnected {
		return stageDisconnect
	}
	return stages[id.phase]
}

// Established reports whether the ID is connected.
func (id *ID) Established() bool { return id.in(established) }

// QPN returns the number of the QP that the ID has offered to its peer, or 0.
func (id *ID) QPN() uint32 {
	if id.x == nil {
		return 0
	}
	return id.x.local.QPN
}
