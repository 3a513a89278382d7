package report

func (r *Results) featureTargets() []Target {
	rate := func(workload string) figure { return r.median(Key{Silt, workload, LargeBody}, Rate) }
	var targets []Target
	for _, workload := range Features {
		share := 0.5
		switch workload {
		case Plain, PlainConcurrent:
			continue
		case Transactional:
			share = 0.25
		}
		targets = append(targets, judge(workload, Rate, rate(workload), AtLeast, share, rate(Plain)))
	}
	return targets
}

func (r *Results) timerTargets() []Target {
	few, many, late := Key{Silt, TimersFew, LargeBody}, Key{Silt, TimersMany, LargeBody}, Key{Silt, TimersLate, LargeBody}
	return []Target{
		judge("timers, memory from 1 to 10 million", RSS, r.worst(many, RSS), Under, 1.2, r.worst(few, RSS)).
			atScale(r.median(many, Timers), ManyTimers),
		judge("timers, lateness", LateP99, r.median(late, LateP99), Under, 1, constant(50)).
			atScale(r.median(late, Timers), ManyTimers),
	}
}

func (r *Results) topicTargets() []Target {
	limit := func(name, workload string, metric Metric, value float64) Target {
		return judge(name, metric, r.worst(Key{Silt, workload, 0}, metric), Under, 1, constant(value))
	}
	rate := func(workload string) figure { return r.median(Key{Silt, workload, LargeBody}, Rate) }
	targets := []Target{
		limit("topics, creation", TopicsCreate, Creation, 60),
		limit("topics, peak memory", TopicsPeak, RSS, 384),
		limit("topics, ready after a clean stop", TopicsStopped, Ready, 3),
		limit("topics, ready after kill -9", TopicsKilled, Ready, 3),
		limit("topics, idle", TopicsIdle, IdleCPU, 1),
		judge("topics, round-robin sends", Rate, rate(TopicsSpread), AtLeast, 0.5, rate(TopicsOne)),
	}
	for i, target := range targets {
		targets[i] = target.atScale(r.median(Key{Silt, TopicsCreate, 0}, Topics), ManyTopics)
	}
	return targets
}

// atScale keeps a run that was too small from meeting a target.
func (t Target) atScale(scale figure, needed float64) Target {
	if t.Verdict == Met && scale.value < needed {
		t.Verdict = Reduced
	}
	return t
}
