package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (s *session) groups(ctx context.Context, topic string) iter.Seq2[*siltv1.Group, error] {
	return allPages(func(token string) ([]*siltv1.Group, string, error) {
		page, err := s.admin.ListGroups(ctx, &siltv1.ListGroupsRequest{Topic: topic, PageSize: pageSize, PageToken: token})
		return page.GetGroups(), page.GetNextPageToken(), err
	})
}

func (s *session) getGroup(ctx context.Context, topic, name string) (*siltv1.Group, error) {
	found, err := s.admin.GetGroup(ctx, &siltv1.GetGroupRequest{Topic: topic, Name: name})
	return found.GetGroup(), err
}

func (p *process) groupListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "list [TOPIC]",
		Short:      "List the groups of a topic, or of all topics",
		SuggestFor: []string{"ls"},
		Example: `  silt group list
  silt group list orders --json | jq 'select(.lag > 1000)'`,
		Args: takes("[TOPIC]"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		header := []string{"TOPIC", "GROUP", "LAG", "LEASED", "MEMBERS", "LEASE", "RETRYING", "STUCK", "STATE"}
		return printList(s, s.groups(ctx, optionalArgument(args)), header, func(group *siltv1.Group) []string {
			return []string{
				group.GetTopic(), group.GetName(), lagText(group), human.Count(group.GetLeased()), human.Count(group.GetMembers()),
				durationText(group.GetSettings().GetLease()), human.Count(group.GetRetrying()), human.Count(group.GetStuck()), stateText(group),
			}
		}, func(group *siltv1.Group) any { return group })
	}, completeTopics)
	return command
}

func optionalArgument(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// lagText gives a range while some of the lag has yet to be tested against the filter.
func lagText(group *siltv1.Group) string {
	if group.GetUncounted() == 0 {
		return human.Count(group.GetLag())
	}
	return fmt.Sprintf("%s to %s (still counting)", human.Count(group.GetLag()-group.GetUncounted()), human.Count(group.GetLag()))
}

func stateText(group *siltv1.Group) string {
	if group.GetSettings().GetPaused() {
		return "paused"
	}
	return "active"
}

func (p *process) groupShowCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "show TOPIC GROUP",
		Short:      "Show a group's settings and position",
		SuggestFor: []string{"get", "describe", "info"},
		Example: `  silt group show orders billing
  silt group show orders billing --json | jq .lag`,
		Args: takes("TOPIC", "GROUP"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		group, err := s.getGroup(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		topic, err := s.getTopic(ctx, args[0])
		if err != nil {
			return err
		}
		var queues display.Table
		queues.Add("QUEUE", "ACKED BELOW")
		for i := range min(len(group.GetAckedBelow()), len(topic.GetQueues())) {
			queues.Add(queueText(topic.GetQueues()[i]), offsetText(group.GetAckedBelow()[i]))
		}
		return s.show(group, groupSummary(group), &queues)
	}, completeTopics, completeGroups)
	return command
}

func groupSummary(group *siltv1.Group) *display.Table {
	settings := group.GetSettings()
	var table display.Table
	table.Add("Group", group.GetName())
	table.Add("Topic", group.GetTopic())
	table.Add("Namespace", group.GetNamespace())
	table.Add("Created", localTime(group.GetCreated()))
	table.Add("State", stateText(group))
	table.Add("Lag", lagText(group))
	table.Add("Leased", human.Count(group.GetLeased()))
	table.Add("Retrying", human.Count(group.GetRetrying()))
	table.Add("Stuck", human.Count(group.GetStuck()))
	table.Add("Pins", human.Size(group.GetPinnedBytes()))
	table.Add("Members", human.Count(group.GetMembers()))
	table.Add("Lease", durationText(settings.GetLease()))
	table.Add("Tag filter", cmp.Or(settings.GetFilter().GetTags(), "none"))
	table.Add("SQL filter", cmp.Or(settings.GetFilter().GetSql(), "none"))
	order := "by key"
	if settings.GetOrdered() {
		order = "by queue"
	}
	table.Add("Order", order)
	table.Add("Max attempts", orNone(settings.GetMaxAttempts(), human.Count))
	table.Add("Back-off", fmt.Sprintf("%s, doubling up to %s", durationText(settings.GetBackoff()), durationText(settings.GetMaxBackoff())))
	deadLetters := []string{"to " + settings.GetDeadLetterTopic()}
	if settings.GetDeadLetterOrdered() {
		deadLetters = append(deadLetters, "ordered messages too")
	}
	if settings.GetDeadLetterDropped() {
		deadLetters = append(deadLetters, "expired and dropped messages too")
	}
	table.Add("Dead letters", strings.Join(deadLetters, "; "))
	table.Add("Idle expiry", orNone(settings.GetIdleExpiry().AsDuration(), human.Duration))
	return &table
}
