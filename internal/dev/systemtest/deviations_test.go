package systemtest

// A deviation is a test that a device is known to fail. It still runs, and must fail in this very way.
type deviation struct {
	suite   string // the last element of the package's path
	test    string
	symptom string // part of the failure's message
	reason  string // with the function of the driver that shows it
}

// Tests with these symptoms wait only briefly.
const (
	silence = "context deadline exceeded" // something never happens
	varies  = ""                          // a race in the driver decides which of its faults shows first
)

const flushesItsErrors = "rxe_requester puts the QP in ERR at once, so rxe_completer reports the request that failed as flushed"

const flushICRC = "rxe_opcode gives FLUSH no payload offset, so rxe's ICRC covers its headers twice and only rxe agrees"

// pollingFreesPlaces comes from the ring that rxe's provider shares with the device, whichever device that is.
var pollingFreesPlaces = deviation{"verbs", "TestPollingFreesPlaces", "want cannot allocate memory",
	"the provider sees a place as free once the device has finished with it, polled or not"}

var runDeviations = []deviation{pollingFreesPlaces}

// rxeDeviations are those of Linux 6.12.
var rxeDeviations = []deviation{
	pollingFreesPlaces,
	{"verbs", "TestUnsignaledRequestsKeepTheirPlaces", "want cannot allocate memory",
		"do_complete frees a request's place at its ACK, signaled or not"},
	{"verbs", "TestLocalProtectionErrors/past_the_end", "ended with flushed", flushesItsErrors},
	{"verbs", "TestLocalProtectionErrors/closed_region", "ended with flushed", flushesItsErrors},
	{"verbs", "TestBadBinds", "ended with flushed", flushesItsErrors},
	{"verbs", "TestAFailedSendOnUCStopsOnlySending", "ended with flushed", flushesItsErrors + ", and has no SQE"},
	{"verbs", "TestALocalErrorWaitsForEarlierRequests", "request 1 ended with flushed", flushesItsErrors + ", and those before it too"},
	{"verbs", "TestAReceiveThatIsTooShort", "ended with remote operation error",
		"copy_data gives EINVAL for a message that is too long, which send_data_in takes for a malformed receive"},
	{"verbs", "TestAReceiveThatCannotBeWritten", "ended with local QP operation error",
		"send_data_in takes a bad key for a malformed receive"},
	{"verbs", "TestWindowsGrantOnlyTheirRange", "ended with success",
		"check_rkey holds an access against the window's region, and never against the window's own range"},
	{"verbs", "TestAReceiveNamesTheKeyInvalidated", "HasInvalidated is false",
		"do_complete sets the kernel's flag bit 0x4, where libibverbs expects 0x8"},
	{"verbs", "TestDrainingAndResuming", varies,
		"req_check_sq_drain_done counts a SEND that waits out an RNR NAK as not begun, and nothing restarts the queue on the return to RTS"},
	{"verbs", "TestAQKeyWithItsTopBitSetStandsForTheSendersOwn", silence, "init_req_packet sends a request's Q_Key as it is"},
	{"verbs", "TestAnAccessErrorRaisesAnEvent", silence, "rxe_receiver raises no event when it breaks a QP"},
	{"verbs", "TestALateReceiveIsFlushed", silence, "a receive is posted with no system call, so nothing wakes rxe_receiver to flush it"},
	{"systemtest", "TestPairing/lossy/engine_to_peer/UC_write", silence,
		"do_class_d1e_error forgets a message that lost its end only if that holds a receive, so after such a WRITE the QP takes nothing more"},
	{"systemtest", "TestPairing/lossy/peer_to_engine/RC/atomic_write", "remote access error",
		"req_retry sets the address of an ATOMIC WRITE that it sends again to 0"},
	{"systemtest", "TestPairing/lossless/engine_to_peer/RC/flush", silence, flushICRC},
	{"systemtest", "TestPairing/lossless/peer_to_engine/RC/flush", silence, flushICRC},
	{"systemtest", "TestPairing/lossy/engine_to_peer/RC/flush", silence, flushICRC},
	{"systemtest", "TestPairing/lossy/peer_to_engine/RC/flush", silence, flushICRC},
}
