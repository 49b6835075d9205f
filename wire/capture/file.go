package capture

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// readerPatience is how long the reader of a pipe may keep the device waiting.
const readerPatience = 10 * time.Second

// createFile opens a file only for writing. Opened for reading too, as by [os.Create], a pipe would
// never lose its last reader, and writes would wait for ever once it was full.
func createFile(path string) (io.WriteCloser, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return nil, err
	}
	return impatientFile{file}, nil
}

type impatientFile struct{ *os.File }

func (f impatientFile) Write(data []byte) (int, error) {
	_ = f.SetWriteDeadline(time.Now().Add(readerPatience)) // only a pipe has deadlines, or needs them
	n, err := f.File.Write(data)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the reader of %s has fallen %v behind", f.Name(), readerPatience)
	}
	return n, err
}
