package catalog

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// TopicSettings gives every setting of a topic as it is in force.
func TopicSettings(topic *Topic) *siltv1.TopicSettings {
	overflow := siltv1.Overflow_OVERFLOW_REFUSE
	if topic.GetDropOldest() {
		overflow = siltv1.Overflow_OVERFLOW_DROP_OLDEST
	}
	checkAfter, checkInterval, maxChecks := Checks(topic)
	return &siltv1.TopicSettings{
		Retention:     durationpb.New(time.Duration(topic.GetRetention())),
		MaxAge:        durationpb.New(time.Duration(topic.GetMaxAge())),
		MaxBytes:      new(topic.GetMaxBytes()),
		Ttl:           durationpb.New(time.Duration(topic.GetTtl())),
		MaxLength:     new(topic.GetMaxLength()),
		Overflow:      overflow,
		DedupWindow:   durationpb.New(DedupWindow(topic)),
		CheckAfter:    durationpb.New(checkAfter),
		CheckInterval: durationpb.New(checkInterval),
		MaxChecks:     &maxChecks,
	}
}

// GroupSettings is like TopicSettings.
func GroupSettings(topic *Topic, group *Group) *siltv1.GroupSettings {
	backoff, maxBackoff, maxAttempts := Retries(group)
	return &siltv1.GroupSettings{
		Lease:             durationpb.New(time.Duration(group.GetLease())),
		Filter:            &siltv1.Filter{Tags: group.GetFilterTags(), Sql: group.GetFilterSql()},
		Ordered:           new(group.GetOrdered()),
		MaxAttempts:       &maxAttempts,
		Backoff:           durationpb.New(backoff),
		MaxBackoff:        durationpb.New(maxBackoff),
		DeadLetterTopic:   new(DeadLetterTopic(topic, group)),
		DeadLetterOrdered: new(group.GetDeadLetterOrdered()),
		DeadLetterDropped: new(group.GetDeadLetterDropped()),
		Paused:            new(group.GetPaused()),
		IdleExpiry:        durationpb.New(time.Duration(group.GetIdleExpiry())),
	}
}
