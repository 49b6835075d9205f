package roce

import "fmt"

// A lenient QP, like Linux's rxe, looks only at the bytes of a buffer that it uses.

// appendFirst appends the spans of a buffer's first n bytes. The buffer must have that many.
func appendFirst(to, buffer []Span, n uint64) []Span {
	for i := 0; n > 0; i++ {
		s := buffer[i]
		s.Length = uint32(min(uint64(s.Length), n))
		to, n = append(to, s), n-uint64(s.Length)
	}
	return to
}

// trimAtomic returns the request with only the 8 bytes of its buffer that take the result.
func (qp *QP) trimAtomic(r *SendRequest) *SendRequest {
	if !qp.toldOfAtomic {
		qp.toldOfAtomic = true
		qp.explain(fmt.Sprintf("has a %v with a buffer of %d bytes, which is probably a mistake: the result takes the first %d",
			r.Op, totalLength(r.Spans), atomicLen))
	}
	trimmed := &qp.device.trimmed
	spans := appendFirst(trimmed.Spans[:0], r.Spans, atomicLen)
	*trimmed = *r
	trimmed.Spans = spans
	return trimmed
}

// locateTrimmed is [PD.locate] for the next n bytes of a receive that has a problem as a whole.
func (r *responder) locateTrimmed(pd *PD, n uint64, problem string) ([]extent, string) {
	trimmed := &r.qp.device.trimmed
	trimmed.Spans = appendFirst(trimmed.Spans[:0], r.receive.Spans, r.offset+n)
	extents, left := pd.locate(trimmed.Spans, r.offset, n, LocalWrite)
	if left != "" {
		return nil, problem
	}
	if !r.qp.toldOfReceive {
		r.qp.toldOfReceive = true
		r.qp.explain("has a receive that is longer than its region, which is probably a mistake: " + problem)
	}
	return extents, ""
}
