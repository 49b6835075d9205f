package conformance_test

import (
	"context"
	"fmt"
	"log"

	"github.com/softrdma/softrdma/conformance"
	"github.com/softrdma/softrdma/wire"
)

// Two cases of your own, run against softrdma. The second states a rule that is wrong.
func Example() {
	cases := []conformance.Case{{
		Name: "mine/retry",
		Rule: "A SEND goes again after a sequence NAK.",
		Run: func(t *conformance.T) {
			qp, b := t.RC(), t.Buffer(100)
			send := qp.Post(conformance.Work{Local: b})
			qp.Expect(conformance.Send(0, b.Bytes()))
			qp.Inject(conformance.Nak(0, wire.NakSequence))
			qp.Expect(conformance.Send(0, b.Bytes()))
			qp.Inject(conformance.Ack(0))
			send.Succeeds()
		},
	}, {
		Name: "mine/wrong",
		Rule: "A SEND needs no receive.",
		Run: func(t *conformance.T) {
			qp := t.RC()
			qp.Inject(conformance.Send(0, t.Data(8)))
			qp.Expect(conformance.Ack(0))
		},
	}}

	target, err := conformance.Self(nil)
	if err != nil {
		log.Fatal(err)
	}
	report, err := target.Run(context.Background(), cases, nil)
	if target.Close(); err != nil {
		log.Fatal(err)
	}
	for _, result := range report.Cases {
		fmt.Println(result)
	}
	// Output:
	// PASS  mine/retry
	// FAIL  mine/wrong
	//       rule: A SEND needs no receive.
	//           0.000 ms           device  move the RC QP to RTS
	//           0.000 ms  peer --> device  RC_SEND_ONLY psn=0 bytes=8
	//           0.010 ms  peer <-- device  RC_ACK psn=0 RNR NAK (wait 640µs) msn=0
	//       expected RC_ACK psn=0 ACK, saw RC_ACK psn=0 RNR NAK (wait 640µs) msn=0
}
