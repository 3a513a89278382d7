package cli

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/filter"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// topicSettingsFlags adds the flags, which fill in the settings that it returns.
func topicSettingsFlags(command *cobra.Command) *siltv1.TopicSettings {
	s, flags := &siltv1.TopicSettings{}, command.Flags()
	flags.Var(optionalDuration(&s.Retention, durationFlag), "retention", "delete messages this old once every group has acked them; 7d on a new topic")
	flags.Var(optionalDuration(&s.MaxAge, durationFlag), "max-age", "delete messages this old, acked or not; 0 is no limit")
	flags.Var(onSet(sizeFlag[int64], func(size int64) { s.MaxBytes = new(uint64(size)) }),
		"max-bytes", "delete a queue's oldest messages, acked or not, while it holds more; 0 is no limit")
	flags.Var(optionalDuration(&s.Ttl, durationFlag), "ttl", "give no group a message that has been in its queue this long; 0 is no limit")
	flags.Var(optionalNumber(&s.MaxLength, 0), "max-length", "how many messages may wait for any one group; 0 is no limit")
	refuse, dropOldest := siltv1.Overflow_OVERFLOW_REFUSE, siltv1.Overflow_OVERFLOW_DROP_OLDEST
	flags.Var(&parsedFlag{kind: "ACTION", set: func(text string) error {
		for _, s.Overflow = range []siltv1.Overflow{refuse, dropOldest} {
			if text == printer.Word(s.Overflow) {
				return nil
			}
		}
		return errors.New("expected refuse or drop-oldest")
	}}, "overflow", "at --max-length, refuse sends (as a new topic does) or drop-oldest")
	completeFlag(command, "overflow", words(printer.Word(refuse), printer.Word(dropOldest)))
	flags.Var(optionalDuration(&s.DedupWindow, positiveDurationFlag), "dedup-window", "how long a deduplication id is remembered; 5m on a new topic")
	flags.Var(optionalDuration(&s.CheckAfter, positiveDurationFlag), "check-after", "when an undecided transaction is first checked; 6s on a new topic")
	flags.Var(optionalDuration(&s.CheckInterval, positiveDurationFlag), "check-interval", "how long after one check the next comes; 30s on a new topic")
	flags.Var(optionalNumber(&s.MaxChecks, 1), "max-checks", "park a transaction after this many checks; 15 on a new topic")
	return s
}

// groupSettingsFlags is topicSettingsFlags for a group.
func groupSettingsFlags(command *cobra.Command) *siltv1.GroupSettings {
	s, flags := &siltv1.GroupSettings{}, command.Flags()
	flags.Var(optionalDuration(&s.Lease, positiveDurationFlag), "lease", "how long a member may hold a message; 30s on a new group")
	chosen := &siltv1.Filter{}
	flags.Var(onSet(tagsFlag, func(tags string) { s.Filter, chosen.Tags = chosen, tags }), "filter", "take only messages with these tags, as in 'A || B'; '*' is all")
	flags.Var(onSet(sqlFlag, func(sql string) { s.Filter, chosen.Sql = chosen, sql }), "sql", "take only messages whose properties meet this SQL92 condition; '' is all")
	optionalSwitch(flags, &s.Ordered, "ordered", "deliver each queue in order, as if its messages had one ordering key")
	flags.Var(optionalNumber(&s.MaxAttempts, 0), "max-attempts", "give a message up after this many attempts; 16 on a new group, and 0 is no limit")
	flags.Var(optionalDuration(&s.Backoff, durationFlag), "backoff", "the wait after a first failure, which then doubles; 1s on a new group")
	flags.Var(optionalDuration(&s.MaxBackoff, durationFlag), "max-backoff", "the longest such wait; 10m on a new group")
	flags.Var(&parsedFlag{kind: "TOPIC", set: func(name string) error {
		s.DeadLetterTopic = &name
		return nil
	}}, "dead-letter-topic", "where messages that are given up go; '' is TOPIC.GROUP.dlq")
	optionalSwitch(flags, &s.DeadLetterOrdered, "dead-letter-ordered", "dead-letter an ordered message that is given up, instead of leaving its key stuck")
	optionalSwitch(flags, &s.DeadLetterDropped, "dead-letter-dropped", "dead-letter the messages that expire or that the length limit drops")
	flags.Var(optionalDuration(&s.IdleExpiry, durationFlag), "idle-expiry", "delete the group once it has had no member for this long; 0 is never")
	return s
}

func tagsFlag(target *string) pflag.Value {
	return textFlag("TAGS", target, func(tags string) error { return checkFilter(tags, "") })
}

func sqlFlag(target *string) pflag.Value {
	return textFlag("EXPR", target, func(sql string) error { return checkFilter("", sql) })
}

func checkFilter(tags, sql string) error {
	_, err := filter.Parse(tags, sql)
	return err
}

// onSet makes a flag of some kind that hands its value to store, so that a flag left out differs from a zero.
func onSet[T any](kind func(*T) pflag.Value, store func(T)) pflag.Value {
	var value T
	flag := kind(&value)
	return &parsedFlag{kind: flag.Type(), set: func(text string) error {
		err := flag.Set(text)
		store(value)
		return err
	}}
}

func optionalDuration(target **durationpb.Duration, kind func(*time.Duration) pflag.Value) pflag.Value {
	return onSet(kind, func(duration time.Duration) { *target = durationpb.New(duration) })
}

func optionalNumber[T uint32 | uint64](target **T, least T) pflag.Value {
	most := T(min(uint64(^T(0)), math.MaxInt64))
	return onSet(func(number *T) pflag.Value { return numberFlag(number, least, most) }, func(number T) { *target = &number })
}

func optionalSwitch(flags *pflag.FlagSet, target **bool, name, usage string) {
	flags.VarPF(&parsedFlag{kind: "bool", set: func(text string) error {
		on, err := strconv.ParseBool(text)
		if err != nil {
			return errNotBool
		}
		*target = &on
		return nil
	}}, name, "", usage).NoOptDefVal = "true"
}
