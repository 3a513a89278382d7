package refusal_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// overTheWire gives what a client gets when a handler fails with err.
func overTheWire(t *testing.T, err error, options ...connect.ClientOption) error {
	const procedure = "/test.Service/Fail"
	server := httptest.NewServer(connect.NewUnaryHandlerSimple(procedure, func(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
		return nil, refusal.ToConnect(err)
	}))
	defer server.Close()
	client := connect.NewClient[emptypb.Empty, emptypb.Empty](server.Client(), server.URL+procedure, options...)
	_, received := client.CallUnary(t.Context(), connect.NewRequest(&emptypb.Empty{}))
	return received
}

func TestEveryReasonKeepsItsKindAndTextOverTheWire(t *testing.T) {
	for number, name := range siltv1.Reason_name {
		if number == 0 {
			continue
		}
		kind := refusal.Kind(number)
		sent := fmt.Errorf("message 3: %w", kind.Errorf("topic %q", "订单"))
		require.True(t, refusal.Is(sent))
		require.NotZero(t, connect.CodeOf(refusal.ToConnect(sent)), "%s has no code", name)
		for _, received := range []error{
			refusal.FromFailure(refusal.ToFailure(sent)),
			refusal.FromConnect(overTheWire(t, sent)),
			refusal.FromConnect(overTheWire(t, sent, connect.WithGRPCWeb())),
		} {
			require.ErrorIs(t, received, kind)
			require.NotErrorIs(t, received, kind+1)
			require.EqualError(t, received, `message 3: topic "订单"`)
		}
	}
}

func TestTextOfOtherErrorsIsWithheld(t *testing.T) {
	private := errors.New("open /srv/private: permission denied")
	require.False(t, refusal.Is(private))
	received := overTheWire(t, private)
	require.Equal(t, connect.CodeUnavailable, connect.CodeOf(received))
	require.NotContains(t, received.Error(), "private")
	require.ErrorIs(t, refusal.FromConnect(received), refusal.Unavailable)
	require.NotContains(t, refusal.FromConnect(received).Error(), "private")
}

func TestTransportErrorsPassThrough(t *testing.T) {
	for _, err := range []error{nil, context.Canceled, context.DeadlineExceeded, connect.NewError(connect.CodeUnimplemented, errors.New("no"))} {
		require.Equal(t, err, refusal.ToConnect(err))
		require.Equal(t, err, refusal.FromConnect(err))
	}
}
