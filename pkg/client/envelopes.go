package client

import (
	"encoding/binary"
	"io"
	"net/http"
)

// envelopePrefixSize is the length of what precedes each message of a Connect stream: | flags (1) | length (4) |.
const envelopePrefixSize = 5

// joiningClient sends each request of a stream together with its prefix. Connect writes
// them apart, which would cost two frames, two system calls and two wake-ups of the server.
type joiningClient struct{ *http.Client }

func (c joiningClient) Do(request *http.Request) (*http.Response, error) {
	request.Body = &joinedEnvelopes{ReadCloser: request.Body}
	return c.Client.Do(request)
}

type joinedEnvelopes struct {
	io.ReadCloser
	// left is how much of the current message is unread.
	left int
}

func (e *joinedEnvelopes) Read(buffer []byte) (size int, err error) {
	if e.left == 0 {
		if size, err = io.ReadAtLeast(e.ReadCloser, buffer[:min(len(buffer), envelopePrefixSize)], envelopePrefixSize); err != nil {
			return size, err
		}
		if e.left = int(binary.BigEndian.Uint32(buffer[1:])); e.left == 0 {
			return size, nil
		}
	}
	more, err := e.ReadCloser.Read(buffer[size:min(len(buffer), size+e.left)])
	e.left -= more
	return size + more, err
}
