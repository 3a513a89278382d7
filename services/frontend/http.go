package frontend

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/proto/silt/v1/siltv1connect"
)

var serviceNames = []string{siltv1connect.QueueServiceName, siltv1connect.AdminServiceName}

// Register serves the API, with health checks and reflection, on mux.
func (f *Frontend) Register(mux *http.ServeMux) {
	// A request may be larger than its batch: base64 and JSON escapes make it so.
	limit := connect.WithReadMaxBytes(2 * batch.MaxBytes(f.MaxBodyBytes))
	options := connect.WithHandlerOptions(limit,
		connect.WithCodec(protoCodec{}), connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		// Clients offer gzip by default, and it is slower than any network that Silt is on.
		connect.WithCompressMinBytes(math.MaxInt),
		connect.WithInterceptors(errorMapper{f}))
	path, queues := siltv1connect.NewQueueServiceHandler(f, options)
	queues = limitInflow(queues)
	mux.Handle(path, queues)
	for _, procedure := range []string{siltv1connect.QueueServiceSendStreamProcedure, siltv1connect.QueueServiceReceiveStreamProcedure} {
		mux.Handle(procedure, withController(queues))
	}
	mux.Handle(siltv1connect.NewAdminServiceHandler(f, options))

	health := grpchealth.NewStaticChecker(serviceNames...)
	context.AfterFunc(f.draining, func() {
		for _, name := range append(serviceNames, "") {
			health.SetStatus(name, grpchealth.StatusNotServing)
		}
	})
	mux.Handle(grpchealth.NewHandler(health, limit))
	reflector := grpcreflect.NewStaticReflector(serviceNames...)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, limit))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, limit))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if f.draining.Err() != nil {
			http.Error(w, errStopping.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
}

type controllerKey struct{}

func withController(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), controllerKey{}, http.NewResponseController(w))))
	})
}

// readUntilDrained is untilDrained for a stream that the client writes to.
// A context alone does not end a blocked read, so ending this one also sets a read deadline.
func (f *Frontend) readUntilDrained(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	controller, _ := ctx.Value(controllerKey{}).(*http.ResponseController)
	ctx, cancel := f.untilDrained(ctx)
	interrupted := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = controller.SetReadDeadline(time.Unix(1, 0)) // fails only if the stream is over anyway
	})
	// The controller must not be used once the handler has returned.
	return ctx, func(cause error) {
		cancel(cause)
		<-interrupted
	}
}

// receive gives a stream's next request, or why ctx has ended.
func receive[Request, Response any](ctx context.Context, stream *connect.BidiStream[Request, Response]) (*Request, error) {
	request, err := stream.Receive()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return request, err
}

// errorMapper turns refusals into Connect errors, and logs the failures whose text clients do not get.
type errorMapper struct{ *Frontend }

func (m errorMapper) toConnect(ctx context.Context, spec connect.Spec, err error) error {
	if _, isConnect := errors.AsType[*connect.Error](err); err != nil && !isConnect && !refusal.Is(err) && ctx.Err() == nil {
		m.Logger.Error("a request failed", "procedure", spec.Procedure, "error", err)
	}
	return refusal.ToConnect(err)
}

func (m errorMapper) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		response, err := next(ctx, request)
		return response, m.toConnect(ctx, request.Spec(), err)
	}
}

func (m errorMapper) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return m.toConnect(ctx, conn.Spec(), next(ctx, conn))
	}
}

func (errorMapper) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
