package cm

import (
	"errors"
	"slices"

	"github.com/softrdma/softrdma/verbs"
)

// regions are those that the application registered through an endpoint, which closes the ones that it leaves open.
type regions struct {
	list []*verbs.MR
	kept int // how many were open at the last look
}

func (r *regions) register(pd *verbs.PD, buf []byte, access verbs.Access) (*verbs.MR, error) {
	mr, err := pd.Register(buf, access)
	if err != nil {
		return nil, err
	}
	if len(r.list) > 2*r.kept { // a closed region would keep its buffer alive
		r.list = slices.DeleteFunc(r.list, func(mr *verbs.MR) bool {
			_, err := mr.WriteAt(nil, 0)
			return errors.Is(err, verbs.ErrClosed)
		})
		r.kept = len(r.list)
	}
	r.list = append(r.list, mr)
	return mr, nil
}

func (r *regions) close() error {
	var errs []error
	for _, mr := range r.list {
		errs = append(errs, mr.Close())
	}
	*r = regions{}
	return firstFailure(errs)
}
