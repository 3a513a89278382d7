package client

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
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

	// calls goes over HTTP/1.1, which costs far less CPU a byte. streams goes over HTTP/2, which two-way streams need.
	calls, streams siltv1connect.QueueServiceClient
	admin          siltv1connect.AdminServiceClient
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

	var http1, http2 http.Protocols
	http1.SetHTTP1(true)
	http2.SetHTTP2(true)
	http2.SetUnencryptedHTTP2(true)
	options := connect.WithClientOptions(
		connect.WithCodec(codec{namespace: l.namespace}),
		connect.WithAcceptCompression("gzip", nil, nil),
		connect.WithReadMaxBytes(maxResponseBytes),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(l.retryCalls)),
	)
	calls := &http.Client{Transport: l.transport(&http1)}
	l.calls = siltv1connect.NewQueueServiceClient(calls, l.url, options)
	l.admin = siltv1connect.NewAdminServiceClient(calls, l.url, options)
	l.streams = siltv1connect.NewQueueServiceClient(joiningClient{&http.Client{Transport: l.transport(&http2)}}, l.url, options)
}

func (l *link) transport(protocols *http.Protocols) *http.Transport {
	http2 := wire.HTTP2()
	http2.SendPingTimeout, http2.PingTimeout = probeAfter, probeAfter
	return &http.Transport{
		Protocols:           protocols,
		HTTP2:               http2,
		DialContext:         l.dial,
		TLSHandshakeTimeout: dialTimeout,
		DisableCompression:  true,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     idleTimeout,
	}
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: net.KeepAliveConfig{
		Enable: true, Idle: probeAfter, Interval: probeAfter / keepAliveProbes, Count: keepAliveProbes,
	}}
	ctx, cancel := l.bind(ctx)
	defer cancel(nil)
	conn, err := dialer.DialContext(ctx, network, address)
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

// converse runs a two-way stream, opened under ctx, until it ends, and says why.
// It gives each response to receive on a goroutine of its own, while talk writes
// requests. An error from either ends the stream; talk must return when ctx ends.
func converse[Request, Response any](
	ctx context.Context, end context.CancelCauseFunc,
	stream *connect.BidiStreamForClientSimple[Request, Response],
	talk func() error, receive func(*Response) error,
) error {
	listening := make(chan struct{})
	go func() {
		defer close(listening)
		for {
			response, err := stream.Receive()
			if err == nil {
				err = receive(response)
			}
			if err != nil {
				end(err)
				return
			}
		}
	}()
	// The transport does not watch the context while it waits for the next request.
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(closed)
		_ = stream.CloseRequest()
		_ = stream.CloseResponse()
	})
	// A write to a broken stream says nothing of the cause, which the listener is about to learn.
	if err := talk(); errors.Is(err, ErrInvalid) {
		end(err)
	}
	<-listening
	<-closed
	return context.Cause(ctx)
}
