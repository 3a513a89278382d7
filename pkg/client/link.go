package client

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/proto/silt/v1/siltv1connect"
)

const (
	dialTimeout = 5 * time.Second
	// A connection is probed after this much silence, and dropped if the probe takes as long again.
	probeAfter      = 5 * time.Second
	keepAliveProbes = 5
	idleConnections = 64
	idleTimeout     = time.Minute
	// maxResponseBytes leaves room for the largest message that any server takes.
	maxResponseBytes = 2 * batch.LargestMaxBodyBytes
)

// link is the way to one server.
type link struct {
	url          string
	namespace    string
	retryTimeout time.Duration

	// ctx ends when the client has closed, and every connection with it.
	ctx   context.Context
	close context.CancelFunc

	calls siltv1connect.QueueServiceClient
	admin siltv1connect.AdminServiceClient
}

func parseServerURL(given string) (string, error) {
	address := given
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" ||
		parsed.User != nil || strings.ContainsAny(address, "?#") {
		return "", refusal.Invalid.Errorf("server address %q is neither HOST:PORT nor http[s]://HOST:PORT", given)
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}

func (l *link) open() {
	l.ctx, l.close = context.WithCancel(context.Background())

	options := connect.WithClientOptions(
		connect.WithCodec(codec{namespace: l.namespace}),
		connect.WithAcceptCompression("gzip", nil, nil),
		connect.WithReadMaxBytes(maxResponseBytes),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(l.retryCalls)),
	)
	calls := &http.Client{Transport: &http.Transport{
		DialContext: l.dial, TLSHandshakeTimeout: dialTimeout, DisableCompression: true,
		MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: idleTimeout,
	}}
	l.calls = siltv1connect.NewQueueServiceClient(calls, l.url, options)
	l.admin = siltv1connect.NewAdminServiceClient(calls, l.url, options)
}

func newDialer() *net.Dialer {
	return &net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: probeAfter, Interval: probeAfter / keepAliveProbes, Count: keepAliveProbes,
	}}
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := l.bind(ctx)
	defer cancel(nil)
	conn, err := newDialer().DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &ownedConn{Conn: conn, disown: context.AfterFunc(l.ctx, func() { _ = conn.Close() })}, nil
}

// ownedConn closes with its client. A transport can be told to close only its idle connections.
type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// bind gives a context that also ends when the client closes.
func (l *link) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { cancel(ErrClosed) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}
