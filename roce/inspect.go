package roce

// What a listing of a device's objects needs.

// Users returns the number of open QPs, SRQs, regions, windows and address handles of the domain.
func (pd *PD) Users() int { return pd.users }

// Extent returns the region's domain and its length.
func (mr *MR) Extent() (pd *PD, length uint64) { return mr.grant.pd, mr.grant.length }

// PD returns the domain that the queue's receives are checked against.
func (s *SRQ) PD() *PD { return s.pd }

// SRQ returns the shared queue that the QP takes its receives from, or nil.
func (qp *QP) SRQ() *SRQ { return qp.config.SRQ }
