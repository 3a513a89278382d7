package report

import (
	"cmp"
	"slices"
)

// Spread summarises repeated runs.
type Spread struct{ Min, Median, Max float64 }

func spreadOf(values []float64) Spread {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return Spread{Min: sorted[0], Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Max: sorted[n-1]}
}

// Percentile returns the lowest of the sorted values that is no less than percent of them.
// There must be at least one value, and percent must be from 1 to 100.
func Percentile[T cmp.Ordered](sorted []T, percent int) T {
	return sorted[(len(sorted)*percent+99)/100-1]
}
