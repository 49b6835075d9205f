package backend

import "github.com/softrdma/softrdma/internal/base/refusal"

func errForeign(what string) error {
	return refusal.Invalid("the %s is closed or belongs to another device", what)
}
