package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (p *process) groupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "group",
		Short: "Manage, move and pause consumer groups",
		Long: `Manage, move and pause consumer groups.

A group belongs to one topic. Its members share the topic's messages, and each group gets them all.`,
		Example: `  silt group create orders billing
  silt group list orders`,
	}
	command.AddCommand(
		p.groupCreateCommand(), p.groupListCommand(), p.groupShowCommand(), p.groupUpdateCommand(), p.groupDeleteCommand(), p.groupSeekCommand(),
		p.groupPauseCommand("pause", "Stop giving a group's members messages", "Paused", true),
		p.groupPauseCommand("resume", "Give a paused group's members messages again", "Resumed", false),
	)
	return command
}

func (p *process) groupCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create TOPIC GROUP",
		Short: "Create a group",
		Example: `  silt group create orders billing
  silt group create orders alerts --from latest --lease 5m
  silt group create orders refunds --filter 'returned || cancelled' --max-attempts 5 --backoff 10s`,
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
		created, err := s.admin.CreateGroup(ctx, &siltv1.CreateGroupRequest{Topic: args[0], Name: args[1], Settings: settings, FromLatest: from == latest})
		if err != nil {
			return err
		}
		return s.report(created.GetGroup(), "Created group %q of topic %q.", args[1], args[0])
	}, completeTopics)
	return command
}

func (p *process) groupUpdateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "update TOPIC GROUP",
		Short: "Change a group's settings, keeping those not named",
		Example: `  silt group update orders billing --lease 2m --max-attempts 5
  silt group update orders billing --filter '*' --sql ''`,
		Args: takes("TOPIC", "GROUP"),
	}
	settings := groupSettingsFlags(command)
	command.PreRunE = func(*cobra.Command, []string) error {
		if proto.Size(settings) == 0 {
			return usagef("nothing to change; give a setting, such as --lease")
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		// The API replaces a filter whole.
		if tags, sql := command.Flags().Changed("filter"), command.Flags().Changed("sql"); tags != sql {
			group, err := s.getGroup(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			if present := group.GetSettings().GetFilter(); tags {
				settings.Filter.Sql = present.GetSql()
			} else {
				settings.Filter.Tags = present.GetTags()
			}
		}
		return s.updateGroup(ctx, args[0], args[1], settings, "Updated")
	}, completeTopics, completeGroups)
	return command
}

func (s *session) updateGroup(ctx context.Context, topic, name string, settings *siltv1.GroupSettings, verb string) error {
	updated, err := s.admin.UpdateGroup(ctx, &siltv1.UpdateGroupRequest{Topic: topic, Name: name, Settings: settings})
	if err != nil {
		return err
	}
	return s.report(updated.GetGroup(), "%s group %q of topic %q.", verb, name, topic)
}

// groupPauseCommand makes pause or resume.
func (p *process) groupPauseCommand(name, short, done string, paused bool) *cobra.Command {
	command := &cobra.Command{
		Use:     name + " TOPIC GROUP",
		Short:   short,
		Example: "  silt group " + name + " orders billing",
		Args:    takes("TOPIC", "GROUP"),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		return s.updateGroup(ctx, args[0], args[1], &siltv1.GroupSettings{Paused: &paused}, done)
	}, completeTopics, completeGroups)
	return command
}

func (p *process) groupSeekCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "seek TOPIC GROUP earliest|latest|OFFSET|TIME",
		Short:      "Move a group back or forward",
		SuggestFor: []string{"reset", "rewind", "skip"},
		Long: `Move a group back or forward, even while it has members.

What is before the new position counts as settled, and what is from it on as
never delivered. A time names the first message stored at or after it.`,
		Example: `  silt group seek orders billing earliest
  silt group seek orders billing '2h ago'
  silt group seek orders billing 1500 --queue 3`,
		Args: takes("TOPIC", "GROUP", "POSITION"),
	}
	var (
		to    *siltv1.Selection
		queue *uint32
	)
	command.Flags().Var(optionalNumber(&queue, 0), "queue", "move only in this queue")
	command.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if to, err = parseStart(args[2]); err != nil {
			return usagef("invalid position %q: %w", args[2], err)
		}
		to.Queue = queue
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		moved, err := s.admin.Seek(ctx, &siltv1.SeekRequest{Topic: args[0], Name: args[1], To: to})
		if err != nil {
			return err
		}
		return s.report(moved.GetGroup(), "Moved group %q of topic %q; its lag is %s.", args[1], args[0], lagText(moved.GetGroup()))
	}, completeTopics, completeGroups, func(context.Context, *session, []string, string) []string { return []string{earliest, latest} })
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
