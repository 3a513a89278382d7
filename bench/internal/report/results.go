// Package report gathers the benchmark's samples, and prints them beside the speed targets.
package report

import (
	"fmt"
	"slices"
)

// Key names what was measured. Size is a body's bytes, or 0 where it does not apply.
type Key struct {
	System   string `json:"system"`
	Workload string `json:"workload"`
	Size     int    `json:"size,omitempty"`
}

func (k Key) String() string {
	if k.Size == 0 {
		return k.System + " " + k.Workload
	}
	return fmt.Sprintf("%s %s %d B", k.System, k.Workload, k.Size)
}

// Sample holds the figures of one run.
type Sample map[Metric]float64

// Row holds every run of one measurement. Once a run has failed, the row gives no figure.
type Row struct {
	Key
	Samples []Sample `json:"samples,omitempty"`
	Failure string   `json:"failure,omitempty"`
}

// Results holds rows in the order in which they were first measured.
type Results struct {
	Rows []*Row
	// Observe, if set, sees each sample or failure as it is recorded.
	Observe func(Key, Sample, error)
}

// Record adds a run's sample to its row or, given an error, marks the row as failed.
func (r *Results) Record(key Key, sample Sample, err error) {
	row := r.find(key)
	if row == nil {
		row = &Row{Key: key}
		r.Rows = append(r.Rows, row)
	}
	if err == nil {
		row.Samples = append(row.Samples, sample)
	} else if row.Failure == "" {
		row.Failure = err.Error()
	}
	if r.Observe != nil {
		r.Observe(key, sample, err)
	}
}

// Failed returns the rows in which a run failed.
func (r *Results) Failed() []*Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row *Row) bool { return row.Failure == "" })
}

// HasFailed reports whether a run of the row has failed.
func (r *Results) HasFailed(key Key) bool {
	row := r.find(key)
	return row != nil && row.Failure != ""
}

func (r *Results) find(key Key) *Row {
	for _, row := range r.Rows {
		if row.Key == key {
			return row
		}
	}
	return nil
}

// spread summarises one metric over the row's runs. It reports false if there is no figure to give.
func (r *Row) spread(metric Metric) (Spread, bool) {
	if r == nil || r.Failure != "" {
		return Spread{}, false
	}
	var values []float64
	for _, sample := range r.Samples {
		if value, ok := sample[metric]; ok {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return Spread{}, false
	}
	return spreadOf(values), true
}

// Median gives the median of a metric, or false if its row failed or was not run.
func (r *Results) Median(key Key, metric Metric) (float64, bool) {
	spread, ok := r.find(key).spread(metric)
	return spread.Median, ok
}
