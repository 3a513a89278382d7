package node

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// listen refuses, before binding it, an address that other machines could reach.
func listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen %q is not HOST:PORT: %w", address, err)
	}
	if !isLoopback(host) {
		return nil, fmt.Errorf("--listen %q is not a loopback address; Silt has no authentication, so it serves this machine only: use 127.0.0.1:%s", address, port)
	}
	if _, err := netip.ParseAddr(host); err != nil {
		address = net.JoinHostPort("127.0.0.1", port) // whatever a hosts file makes of localhost
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

// requireLoopbackHost keeps a web page from reaching the server through a name of its own that resolves to loopback.
func requireLoopbackHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "the Host header must be localhost or a loopback address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func newServer(handler http.Handler, logger *slog.Logger) *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	http2 := &http.HTTP2Config{
		// A stream that waits for room must leave its connection some for the others.
		MaxReceiveBufferPerStream: 2 << 20, MaxReceiveBufferPerConnection: 4 << 20,
		// A consumer that has vanished must not keep its session.
		SendPingTimeout: 30 * time.Second, PingTimeout: 30 * time.Second,
	}
	return &http.Server{
		Handler: requireLoopbackHost(handler), Protocols: protocols, HTTP2: http2,
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
}
