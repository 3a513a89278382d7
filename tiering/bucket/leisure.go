package bucket

import (
	"context"
	"time"
)

type leisureKey struct{}

// WithLeisure lets the writes made under a context go slowly for as long as isUnhurried says.
// A driver that shares the log's disk uses that to keep out of the way of its syncs.
func WithLeisure(ctx context.Context, isUnhurried func() bool) context.Context {
	return context.WithValue(ctx, leisureKey{}, isUnhurried)
}

// IsUnhurried reports whether a write may go slowly just now.
func IsUnhurried(ctx context.Context) bool {
	isUnhurried, _ := ctx.Value(leisureKey{}).(func() bool)
	return isUnhurried != nil && ctx.Err() == nil && isUnhurried()
}

const (
	// Removals are spaced out only if there are so few that it holds up nothing for long.
	mostSpaced, spacing = 64, 3
	longestSpace        = 200 * time.Millisecond
)

// SpaceOut rests after one of so many removals of local files, which began at a time, if there is no hurry.
// A disk that discards the blocks as they are freed holds up every sync meanwhile.
func SpaceOut(ctx context.Context, removals int, began time.Time) {
	if removals <= mostSpaced && IsUnhurried(ctx) {
		time.Sleep(min(spacing*time.Since(began), longestSpace))
	}
}
