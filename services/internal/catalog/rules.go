package catalog

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// Defaults and limits of catalog entries.
const (
	DefaultNamespace = "default"
	DefaultRetention = 7 * 24 * time.Hour
	DefaultLease     = 30 * time.Second

	MaxNameBytes = 255
	MaxQueues    = 1024
	MinLease     = 100 * time.Millisecond
	MaxLease     = 12 * time.Hour
)

// CheckName refuses a name that could not be typed, shown or stored. What says what it names.
func CheckName(what, name string) error {
	switch {
	case name == "":
		return refusal.Invalid.Errorf("the %s name is empty", what)
	case len(name) > MaxNameBytes:
		return refusal.TooLarge.Errorf("%s name of %d bytes is over the limit of %d bytes", what, len(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsRune(name, utf8.RuneError):
		return refusal.Invalid.Errorf("%s name %q is not valid UTF-8", what, name)
	case strings.ContainsFunc(name, isControl):
		return refusal.Invalid.Errorf("%s name %q has a control character", what, name)
	case strings.TrimSpace(name) != name:
		return refusal.Invalid.Errorf("%s name %q starts or ends with white space", what, name)
	}
	return nil
}

// isControl leaves out the joiners, which Persian and the Indic scripts need.
func isControl(r rune) bool {
	return r == '\uFEFF' || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// CheckLease refuses a lease outside the limits.
func CheckLease(lease time.Duration) error {
	if lease < MinLease || lease > MaxLease {
		return refusal.Invalid.Errorf("lease of %s is outside the limits of %s to %s", lease, MinLease, MaxLease)
	}
	return nil
}

// CheckTopic refuses a topic that breaks a limit.
func CheckTopic(topic *Topic) error {
	switch {
	case topic.GetQueues() == 0 || topic.GetQueues() > MaxQueues:
		return refusal.TooLarge.Errorf("%d queues are outside the limits of 1 to %d", topic.GetQueues(), MaxQueues)
	case topic.GetRetention() < 0 || topic.GetMaxAge() < 0:
		return refusal.Invalid.Errorf("retention and maximum age cannot be negative")
	}
	if err := CheckName("namespace", topic.GetNamespace()); err != nil {
		return err
	}
	return CheckName("topic", topic.GetName())
}

// CheckGroup refuses a group that breaks a limit.
func CheckGroup(group *Group) error {
	if err := CheckName("group", group.GetName()); err != nil {
		return err
	}
	return CheckLease(time.Duration(group.GetLease()))
}

// SetTopicSettings copies the settings that are present into a topic that is not yet in the catalog.
func SetTopicSettings(topic *Topic, settings *siltv1.TopicSettings) {
	if retention := settings.GetRetention(); retention != nil {
		topic.Retention = int64(retention.AsDuration())
	}
	if maxAge := settings.GetMaxAge(); maxAge != nil {
		topic.MaxAge = int64(maxAge.AsDuration())
	}
	if settings != nil && settings.MaxBytes != nil {
		topic.MaxBytes = settings.GetMaxBytes()
	}
}

// SetGroupSettings is like SetTopicSettings.
func SetGroupSettings(group *Group, settings *siltv1.GroupSettings) {
	if lease := settings.GetLease(); lease != nil {
		group.Lease = int64(lease.AsDuration())
	}
}
