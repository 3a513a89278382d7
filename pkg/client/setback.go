package client

import (
	"errors"
	"strings"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// maxReasonBytes is how much of an error's text the server keeps.
const maxReasonBytes = 1024

// Reject wraps the error of a handler, so that its message becomes a dead letter at once instead of being retried.
func Reject(cause error) error { return rejection{cause} }

type rejection struct{ cause error }

func (r rejection) Unwrap() error { return r.cause }

func (r rejection) Error() string {
	if r.cause == nil {
		return "rejected"
	}
	return r.cause.Error()
}

// setback is how and why messages go back to the server.
type setback struct {
	kind   setbackKind
	reason string
}

type setbackKind uint8

const (
	unseen setbackKind = iota
	retried
	rejected
)

// setbackOf retries, unless the cause is from Reject.
func setbackOf(cause error) setback {
	if cause == nil {
		return setback{kind: retried}
	}
	// A protobuf string must be valid UTF-8, before the cut and after.
	reason := strings.ToValidUTF8(cause.Error(), "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
	if _, ok := errors.AsType[rejection](cause); ok {
		return setback{kind: rejected, reason: reason}
	}
	return setback{kind: retried, reason: reason}
}

func rejectionOf(cause error) setback {
	return setback{kind: rejected, reason: setbackOf(cause).reason}
}

func (s setback) request(named ranges) *siltv1.ReleaseRequest {
	request := &siltv1.ReleaseRequest{Ranges: named.proto(), Error: s.reason}
	switch s.kind {
	case unseen:
		request.When = &siltv1.ReleaseRequest_Unseen{Unseen: true}
	case retried:
		request.When = &siltv1.ReleaseRequest_Backoff{Backoff: true}
	case rejected:
		request.When = &siltv1.ReleaseRequest_DeadLetter{DeadLetter: true}
	}
	return request
}

// returns is the messages that a subscription has yet to give back.
type returns struct {
	failed []failedRanges
	unseen ranges
}

type failedRanges struct {
	setback
	named ranges
}

func (r *returns) empty() bool { return len(r.failed) == 0 && len(r.unseen) == 0 }

// list gives where to name the messages that have had a setback. It is valid until the next call.
func (r *returns) list(s setback) *ranges {
	if s.kind == unseen {
		return &r.unseen
	}
	if len(r.failed) == 0 || r.failed[len(r.failed)-1].setback != s {
		r.failed = append(r.failed, failedRanges{setback: s})
	}
	return &r.failed[len(r.failed)-1].named
}

// requests empties the lists into as few requests as may carry them.
func (r *returns) requests() (due requests) {
	// A release, with its reason, takes about as many bytes as this many ranges.
	const releaseWeight = 32
	room := 0
	for _, failed := range append(r.failed, failedRanges{named: r.unseen}) {
		for part := range failed.named.requests() {
			if room < len(part) {
				due, room = append(due, &siltv1.ReceiveStreamRequest{}), maxRequestRanges
			}
			last := due[len(due)-1]
			last.Releases = append(last.Releases, failed.request(part))
			room -= len(part) + releaseWeight
		}
	}
	*r = returns{}
	return due
}
