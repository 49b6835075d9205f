package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Call sends one request and waits for its response. A refusal comes back as an error.
func Call(conn io.ReadWriter, request Request) (response Response, err error) {
	request.Version = Version
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		// A shepherd says nothing until it is spoken to, so the decoder cannot read too far.
		err = json.NewDecoder(conn).Decode(&response)
	}
	switch {
	case err != nil:
		return response, fmt.Errorf("the cluster or run did not answer, and may have ended: %w", err)
	case response.Error != "":
		return response, errors.New(response.Error)
	}
	return response, nil
}
