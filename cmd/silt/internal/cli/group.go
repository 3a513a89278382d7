package cli

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (p *process) groupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "group",
		Short: "Create, list, show, update and delete consumer groups",
		Long: `Create, list, show, update and delete consumer groups.

A group belongs to one topic. Its members share the topic's messages, and each group gets them all.`,
		Example: `  silt group create orders billing
  silt group list orders`,
	}
	command.AddCommand(p.groupCreateCommand(), p.groupListCommand(), p.groupShowCommand(), p.groupUpdateCommand(), p.groupDeleteCommand())
	return command
}

// groupSettingsFlags adds the flags, and returns a function that gives those that were set, or nil.
func groupSettingsFlags(command *cobra.Command) func() *siltv1.GroupSettings {
	var lease time.Duration
	command.Flags().Var(positiveDurationFlag(&lease), "lease", "how long a member may hold a message; 30s on a new group")
	return func() *siltv1.GroupSettings {
		if lease == 0 {
			return nil
		}
		return &siltv1.GroupSettings{Lease: durationpb.New(lease)}
	}
}

func (p *process) groupCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create TOPIC GROUP",
		Short: "Create a group",
		Example: `  silt group create orders billing
  silt group create orders alerts --from latest --lease 5m`,
		Args: takes("TOPIC", "GROUP"),
	}
	from := earliest
	command.Flags().Var(textFlag("START", &from, func(text string) error {
		if text != earliest && text != latest {
			return errors.New("expected earliest or latest")
		}
		return nil
	}), "from", "begin at the earliest message, or (latest) at the next to be sent")
	completeFlag(command, "from", words(earliest, latest))
	settings := groupSettingsFlags(command)
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		created, err := s.admin.CreateGroup(ctx, &siltv1.CreateGroupRequest{Topic: args[0], Name: args[1], Settings: settings(), FromLatest: from == latest})
		if err != nil {
			return err
		}
		return s.report(created.GetGroup(), "Created group %q of topic %q.", args[1], args[0])
	}, completeTopics)
	return command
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
		topic := ""
		if len(args) > 0 {
			topic = args[0]
		}
		header := []string{"TOPIC", "GROUP", "LAG", "LEASED", "MEMBERS", "LEASE"}
		return printList(s, s.groups(ctx, topic), header, func(group *siltv1.Group) []string {
			return []string{
				group.GetTopic(), group.GetName(), human.Count(group.GetLag()), human.Count(group.GetLeased()),
				human.Count(group.GetMembers()), human.Duration(group.GetSettings().GetLease().AsDuration()),
			}
		})
	}, completeTopics)
	return command
}

func (s *session) groups(ctx context.Context, topic string) iter.Seq2[*siltv1.Group, error] {
	return allPages(func(token string) ([]*siltv1.Group, string, error) {
		page, err := s.admin.ListGroups(ctx, &siltv1.ListGroupsRequest{Topic: topic, PageSize: pageSize, PageToken: token})
		return page.GetGroups(), page.GetNextPageToken(), err
	})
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
		found, err := s.admin.GetGroup(ctx, &siltv1.GetGroupRequest{Topic: args[0], Name: args[1]})
		if err != nil {
			return err
		}
		return s.show(found.GetGroup(), groupTables(found.GetGroup())...)
	}, completeTopics, completeGroups)
	return command
}

func groupTables(group *siltv1.Group) []*display.Table {
	var summary, queues display.Table
	summary.Add("Group", group.GetName())
	summary.Add("Topic", group.GetTopic())
	summary.Add("Namespace", group.GetNamespace())
	summary.Add("Created", localTime(group.GetCreated()))
	summary.Add("Lag", human.Count(group.GetLag()))
	summary.Add("Leased", human.Count(group.GetLeased()))
	summary.Add("Members", human.Count(group.GetMembers()))
	summary.Add("Lease", human.Duration(group.GetSettings().GetLease().AsDuration()))
	queues.Add("QUEUE", "ACKED BELOW")
	for i, offset := range group.GetAckedBelow() {
		queues.Add(strconv.Itoa(i), offsetText(offset))
	}
	return []*display.Table{&summary, &queues}
}

func (p *process) groupUpdateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "update TOPIC GROUP",
		Short:   "Change a group's settings",
		Example: "  silt group update orders billing --lease 2m",
		Args:    takes("TOPIC", "GROUP"),
	}
	settings := groupSettingsFlags(command)
	command.PreRunE = func(*cobra.Command, []string) error {
		if settings() == nil {
			return usagef("nothing to change; give --lease")
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		updated, err := s.admin.UpdateGroup(ctx, &siltv1.UpdateGroupRequest{Topic: args[0], Name: args[1], Settings: settings()})
		if err != nil {
			return err
		}
		return s.report(updated.GetGroup(), "Updated group %q of topic %q.", args[1], args[0])
	}, completeTopics, completeGroups)
	return command
}

func (p *process) groupDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "delete TOPIC GROUP",
		Short:      "Delete a group and its position",
		SuggestFor: []string{"rm", "remove"},
		Example:    "  silt group delete orders billing",
		Args:       takes("TOPIC", "GROUP"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		deleted, err := s.admin.DeleteGroup(ctx, &siltv1.DeleteGroupRequest{Topic: args[0], Name: args[1]})
		if err != nil {
			return err
		}
		return s.report(deleted, "Deleted group %q of topic %q.", args[1], args[0])
	}, completeTopics, completeGroups)
	return command
}
