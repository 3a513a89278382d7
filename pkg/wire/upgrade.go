package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

// protocol is what a POST to a streaming procedure asks, over HTTP/1.1, to upgrade to.
const protocol = "silt-stream/1"

// StatusError is an HTTP answer other than the upgrade.
type StatusError int

func (e StatusError) Error() string {
	return fmt.Sprintf("HTTP status %d %s instead of an upgrade to %s", int(e), http.StatusText(int(e)), protocol)
}

// Open turns a new connection into a direct stream of the procedure at url. It closes conn if that fails.
func Open[In, Out any](ctx context.Context, conn net.Conn, url string, limits Limits) (*Stream[In, Out], error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	reader := bufio.NewReader(conn)
	if err := askToUpgrade(ctx, conn, reader, url, limits.Silence); err != nil {
		_ = conn.Close() // the first error is the cause
		return nil, err
	}
	return newStream[In, Out](conn, reader, limits), nil
}

func askToUpgrade(ctx context.Context, conn net.Conn, reader *bufio.Reader, url string, silence time.Duration) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)
	if err := errors.Join(conn.SetReadDeadline(time.Now().Add(silence)), request.Write(conn)); err != nil {
		return err
	}
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols || response.Header.Get("Upgrade") != protocol {
		return StatusError(response.StatusCode)
	}
	return nil
}

// WantsUpgrade reports whether a request asks for a direct stream. A web page cannot make one that does.
func WantsUpgrade(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Method == http.MethodPost && r.Header.Get("Upgrade") == protocol
}

// Accept answers such a request, and takes its connection over.
func Accept[In, Out any](w http.ResponseWriter, limits Limits) (*Stream[In, Out], error) {
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", protocol)
	w.WriteHeader(http.StatusSwitchingProtocols)
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	return newStream[In, Out](conn, buffered.Reader, limits), nil
}
