// Package node wires the services of one Silt process together.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/siltmq/silt/services/frontend"
)

// requestGrace is how long a stop waits for requests before it cuts their connections.
const requestGrace = 2 * time.Second

// Node is a running server.
type Node struct {
	url      string
	storage  *storage
	frontend *frontend.Frontend
	server   *http.Server
	// requests lets a stop wait for the handlers of connections that it has cut.
	requests sync.RWMutex

	failed  chan struct{}
	serving sync.WaitGroup
	// serveErr is set when serving is done.
	serveErr error

	closing  sync.Once
	closeErr error
}

// Start recovers the store and serves it.
func Start(ctx context.Context, config Config) (*Node, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	listener, err := listen(ctx, config.Listen)
	if err != nil {
		return nil, err
	}
	n := &Node{url: "http://" + listener.Addr().String(), failed: make(chan struct{})}
	if n.storage, err = openStorage(ctx, config, n.url); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	n.frontend = frontend.New(frontend.Config{
		Meta: n.storage.meta, View: &n.storage.view, Shard: n.storage.broker,
		MaxBodyBytes: config.MaxBodyBytes, AutoCreate: config.AutoCreate, Logger: config.Logger,
	})
	mux := http.NewServeMux()
	n.frontend.Register(mux)
	if config.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	n.server = newServer(n.counted(mux), config.Logger)
	n.serve(listener)
	return n, nil
}

func (n *Node) counted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !n.requests.TryRLock() {
			http.Error(w, "the server is stopping", http.StatusServiceUnavailable)
			return
		}
		defer n.requests.RUnlock()
		next.ServeHTTP(w, r)
	})
}

func (n *Node) serve(listener net.Listener) {
	stopped := make(chan struct{})
	n.serving.Go(func() {
		defer close(stopped)
		if err := n.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.serveErr = fmt.Errorf("serve: %w", err)
		}
	})
	n.serving.Go(func() {
		select {
		case <-n.storage.meta.Journal().Failed():
		case <-n.storage.broker.Journal().Failed():
		case <-stopped:
			if n.serveErr == nil {
				return
			}
		}
		n.frontend.Drain()
		close(n.failed)
	})
}

// URL gives the address that clients use.
func (n *Node) URL() string { return n.url }

// Failed is closed if the node can no longer serve, as after a failed fsync. Close then says why.
func (n *Node) Failed() <-chan struct{} { return n.failed }

// Close stops the node cleanly: it ends requests, then puts everything in the bucket, so that any
// data directory can go on from there. If ctx ends or the bucket stays down, it gives up on that with an error.
func (n *Node) Close(ctx context.Context) error {
	n.closing.Do(func() {
		n.frontend.Drain()
		grace, cancel := context.WithTimeout(ctx, requestGrace)
		defer cancel()
		if n.server.Shutdown(grace) != nil {
			_ = n.server.Close() // it can only fail to close the listener again
		}
		n.requests.Lock()
		n.serving.Wait()
		n.closeErr = cmp.Or(n.storage.close(ctx), n.serveErr)
	})
	return n.closeErr
}
