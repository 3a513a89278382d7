package report

import "cmp"

// figure is a number taken or derived from the results. It knows whether everything it
// rests on was measured, so that a target is never judged against some of its peers.
type figure struct {
	value  float64
	source string
	gap    gap
}

// gap says why a figure has no value. Of two gaps, the greater is reported.
type gap int

const (
	noGap gap = iota
	notRun
	failed
)

func constant(value float64) figure { return figure{value: value} }

func (r *Results) median(key Key, metric Metric) figure {
	return r.pick(key, metric, func(s Spread) float64 { return s.Median })
}

func (r *Results) worst(key Key, metric Metric) figure {
	return r.pick(key, metric, func(s Spread) float64 { return s.Max })
}

func (r *Results) pick(key Key, metric Metric, choose func(Spread) float64) figure {
	if spread, ok := r.find(key).spread(metric); ok {
		return figure{value: choose(spread), source: key.System + " " + key.Workload}
	}
	if r.HasFailed(key) {
		return figure{gap: failed}
	}
	return figure{gap: notRun}
}

func (r *Results) medians(systems []string, workload string, size int, metric Metric) []figure {
	figures := make([]figure, len(systems))
	for i, system := range systems {
		figures[i] = r.median(Key{system, workload, size}, metric)
	}
	return figures
}

func (f figure) times(factor float64) figure {
	f.value *= factor
	return f
}

func highest(figures ...figure) figure { return extreme(figures, +1) }

func lowest(figures ...figure) figure { return extreme(figures, -1) }

func extreme(figures []figure, direction int) figure {
	best, widest := figures[0], noGap
	for _, f := range figures {
		widest = max(widest, f.gap)
		if cmp.Compare(f.value, best.value) == direction {
			best = f
		}
	}
	best.gap = widest
	return best
}
