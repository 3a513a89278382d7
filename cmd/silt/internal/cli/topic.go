package cli

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (p *process) topicCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "topic",
		Short:      "Create, list, show, update and delete topics",
		SuggestFor: []string{"queue"},
		Example: `  silt topic create orders --queues 4
  silt topic list`,
	}
	command.AddCommand(p.topicCreateCommand(), p.topicListCommand(), p.topicShowCommand(), p.topicUpdateCommand(), p.topicDeleteCommand())
	return command
}

// topicSettingsFlags adds the flags, and returns a function that gives those that were set.
func topicSettingsFlags(command *cobra.Command) func() *siltv1.TopicSettings {
	var (
		retention, maxAge time.Duration
		maxBytes          int64
	)
	flags := command.Flags()
	flags.Var(durationFlag(&retention), "retention", "delete messages this old once every group has acked them; 7d on a new topic")
	flags.Var(durationFlag(&maxAge), "max-age", "delete messages this old, acked or not; 0 is no limit")
	flags.Var(sizeFlag(&maxBytes), "max-bytes", "delete a queue's oldest messages, acked or not, while it holds more; 0 is no limit")
	return func() *siltv1.TopicSettings {
		settings := &siltv1.TopicSettings{}
		if flags.Changed("retention") {
			settings.Retention = durationpb.New(retention)
		}
		if flags.Changed("max-age") {
			settings.MaxAge = durationpb.New(maxAge)
		}
		if flags.Changed("max-bytes") {
			settings.MaxBytes = new(uint64(maxBytes))
		}
		return settings
	}
}

func (p *process) topicCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create TOPIC",
		Short: "Create a topic",
		Example: `  silt topic create orders
  silt topic create clicks --queues 8 --retention 30d --max-bytes 100GiB`,
		Args: takes("TOPIC"),
	}
	queues := uint32(1)
	command.Flags().Var(numberFlag(&queues, 1, math.MaxUint32), "queues", "number of queues; each keeps its own order")
	settings := topicSettingsFlags(command)
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		created, err := s.admin.CreateTopic(ctx, &siltv1.CreateTopicRequest{Name: args[0], Queues: queues, Settings: settings()})
		if err != nil {
			return err
		}
		return s.report(created.GetTopic(), "Created topic %q.", args[0])
	})
	return command
}

func (p *process) topicListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "list",
		Short:      "List topics",
		SuggestFor: []string{"ls"},
		Example: `  silt topic list
  silt topic list --prefix orders. --json`,
		Args: takes(),
	}
	prefix := command.Flags().String("prefix", "", "only topics whose names start with `TEXT`")
	p.clientCommand(command, func(ctx context.Context, s *session, _ []string) error {
		header := []string{"TOPIC", "QUEUES", "MESSAGES", "SIZE", "GROUPS", "RETENTION"}
		return printList(s, s.topics(ctx, *prefix), header, func(topic *siltv1.Topic) []string {
			return []string{
				topic.GetName(), human.Count(len(topic.GetQueues())), human.Count(topic.GetMessages()), human.Size(topic.GetBytes()),
				human.Count(topic.GetGroups()), human.Duration(topic.GetSettings().GetRetention().AsDuration()),
			}
		})
	})
	return command
}

func (s *session) topics(ctx context.Context, prefix string) iter.Seq2[*siltv1.Topic, error] {
	return allPages(func(token string) ([]*siltv1.Topic, string, error) {
		page, err := s.admin.ListTopics(ctx, &siltv1.ListTopicsRequest{Prefix: prefix, PageSize: pageSize, PageToken: token})
		return page.GetTopics(), page.GetNextPageToken(), err
	})
}

func (p *process) topicShowCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "show TOPIC",
		Short:      "Show a topic's settings and queues",
		SuggestFor: []string{"get", "describe", "info"},
		Example: `  silt topic show orders
  silt topic show orders --json | jq .messages`,
		Args: takes("TOPIC"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		found, err := s.admin.GetTopic(ctx, &siltv1.GetTopicRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return s.show(found.GetTopic(), topicTables(found.GetTopic())...)
	}, completeTopics)
	return command
}

func topicTables(topic *siltv1.Topic) []*display.Table {
	maxAge, maxBytes := "none", "none"
	if age := topic.GetSettings().GetMaxAge().AsDuration(); age > 0 {
		maxAge = human.Duration(age)
	}
	if size := topic.GetSettings().GetMaxBytes(); size > 0 {
		maxBytes = fmt.Sprintf("%s a queue", human.Size(size))
	}
	var summary, queues display.Table
	summary.Add("Topic", topic.GetName())
	summary.Add("Namespace", topic.GetNamespace())
	summary.Add("Created", localTime(topic.GetCreated()))
	summary.Add("Messages", human.Count(topic.GetMessages()))
	summary.Add("Size", human.Size(topic.GetBytes()))
	summary.Add("Groups", human.Count(topic.GetGroups()))
	summary.Add("Retention", human.Duration(topic.GetSettings().GetRetention().AsDuration()))
	summary.Add("Max age", maxAge)
	summary.Add("Max bytes", maxBytes)
	queues.Add("QUEUE", "START", "END", "SIZE")
	for i, queue := range topic.GetQueues() {
		queues.Add(strconv.Itoa(i), offsetText(queue.GetStartOffset()), offsetText(queue.GetEndOffset()), human.Size(queue.GetBytes()))
	}
	return []*display.Table{&summary, &queues}
}

func (p *process) topicUpdateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "update TOPIC",
		Short: "Change a topic's settings, keeping those not named",
		Example: `  silt topic update orders --retention 30d
  silt topic update clicks --max-bytes 0`,
	}
	settings := topicSettingsFlags(command)
	command.Args = takes("TOPIC")
	command.PreRunE = func(*cobra.Command, []string) error {
		if proto.Size(settings()) == 0 {
			return usagef("nothing to change; give --retention, --max-age or --max-bytes")
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		updated, err := s.admin.UpdateTopic(ctx, &siltv1.UpdateTopicRequest{Name: args[0], Settings: settings()})
		if err != nil {
			return err
		}
		return s.report(updated.GetTopic(), "Updated topic %q.", args[0])
	}, completeTopics)
	return command
}

func (p *process) topicDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "delete TOPIC",
		Short:      "Delete a topic with its messages and groups, for good",
		SuggestFor: []string{"rm", "remove"},
		Example:    "  silt topic delete orders",
		Args:       takes("TOPIC"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		deleted, err := s.admin.DeleteTopic(ctx, &siltv1.DeleteTopicRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return s.report(deleted, "Deleted topic %q.", args[0])
	}, completeTopics)
	return command
}
