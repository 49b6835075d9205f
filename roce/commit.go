package roce

// An arrival is the completion of a receive whose bytes are still staged.
type arrival struct {
	qp         *QP
	message    uint64
	completion Completion
}

// Commit writes staged payloads to memory, and then completes and publishes all that has ended.
func (d *Device) Commit() {
	d.catchUp()
	for _, sink := range d.unpublished {
		sink.Publish()
	}
	clear(d.unpublished)
	d.unpublished = d.unpublished[:0]
}

// catchUp is Commit without the publishing. Whatever must see all earlier
// packets carried out, such as an atomic or a failure, calls it first.
func (d *Device) catchUp() {
	d.writes.run(Memory.Write)
	for i := range d.arrivals {
		a := &d.arrivals[i]
		d.completion = a.completion
		a.qp.responder.judgeArrival(a.message, &d.completion)
		a.qp.complete(a.qp.config.RecvSink)
		a.qp = nil
	}
	d.arrivals = d.arrivals[:0]
	for i := 0; i < len(d.touched); i++ { // the list may grow meanwhile
		qp := d.touched[i]
		qp.touched, d.touched[i] = false, nil
		qp.review()
	}
	d.touched = d.touched[:0]
}

// touch has the QP reviewed at the next catchUp.
func (qp *QP) touch() {
	if !qp.touched {
		qp.touched = true
		qp.device.touched = append(qp.device.touched, qp)
	}
}

// review completes what has ended, fails the QP if it must, and gives it its next turn.
func (qp *QP) review() {
	qp.requester.retire()
	qp.responder.reportFault()
	if qp.overran {
		qp.overran = false
		qp.breakDown("its completion queue overran: poll it sooner or make it larger")
	}
	qp.schedule()
}
