package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (p *process) lookupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "lookup [TOPIC] (--id ID | --key KEY | --offset N | --position N)",
		Short:      "Find messages, and what became of them in each group",
		SuggestFor: []string{"find", "search", "query"},
		Long: `Find messages, on disk or in the bucket, and say what became of them in each group.

It changes nothing, and fails if it finds none. Only --position needs no TOPIC.`,
		Example: `  silt lookup orders --key order-17
  silt lookup orders --id 5f0c1e7a9b3d4c28a1e6f04b7d92c355 --json
  silt lookup orders --queue 2 --offset 1500
  silt lookup orders --key customer-7 --since '1d ago'`,
		Args: takes("[TOPIC]"),
	}
	var (
		request          = &siltv1.LookupRequest{PageSize: pageSize}
		id, key          string
		queue            *uint32
		offset, position *uint64
	)
	flags := command.Flags()
	flags.Var(textFlag("ID", &id, notEmpty), "id", "the messages with this id")
	flags.Var(textFlag("KEY", &key, notEmpty), "key", "the messages with this key or ordering key")
	flags.Var(optionalNumber(&offset, 0), "offset", "the message at this offset")
	flags.Var(optionalNumber(&queue, 0), "queue", "the queue of --offset (default 0)")
	flags.Var(optionalNumber(&position, 0), "position", "the message at this position in the store")
	flags.Var(onSet(timeFlag, func(since time.Time) { request.Since = timestamppb.New(since) }), "since", "with --id or --key, only messages stored at or after this time")
	flags.Var(onSet(timeFlag, func(until time.Time) { request.Until = timestamppb.New(until) }), "until", "with --id or --key, only messages stored before this time")
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		request.Topic = optionalArgument(args)
		switch {
		case countChanged(flags, "id", "key", "offset", "position") != 1:
			return usagef("give one of --id, --key, --offset and --position")
		case queue != nil && offset == nil:
			return usagef("--queue goes with --offset")
		case countChanged(flags, "since", "until") > 0 && id == "" && key == "":
			return usagef("--since and --until go with --id or --key")
		case position != nil:
			request.By = &siltv1.LookupRequest_Position{Position: *position}
		case request.Topic == "":
			return usagef("missing TOPIC")
		case offset != nil:
			request.By = &siltv1.LookupRequest_Place{Place: &siltv1.Place{Queue: *cmp.Or(queue, new(uint32)), Offset: *offset}}
		case id != "":
			request.By = &siltv1.LookupRequest_Id{Id: id}
		default:
			request.By = &siltv1.LookupRequest_Key{Key: key}
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, _ []string) error {
		total := 0
		found := allPages(func(token string) ([]*siltv1.Found, string, error) {
			request.PageToken = token
			page, err := s.admin.Lookup(ctx, request)
			if total += len(page.GetFound()); err == nil && total == 0 && page.GetNextPageToken() == "" {
				err = errors.New("found no such message")
			}
			return page.GetFound(), page.GetNextPageToken(), err
		})
		return printList(s, found, []string{"TOPIC", "QUEUE", "OFFSET", "ID", "TIME", "BODY", "FATE"}, foundRow, foundObject)
	}, completeTopics)
	return command
}

func foundRow(found *siltv1.Found) []string {
	stored := found.GetMessage()
	queue, offset, fate := fmt.Sprint(stored.GetQueue()), offsetText(stored.GetOffset()), fatesText(found.GetFates())
	if handle := found.GetRecallHandle(); handle != "" {
		queue, offset, fate = "-", "-", fmt.Sprintf("due %s, recall handle %s", localTime(stored.GetMessage().GetDue()), handle)
	}
	return []string{found.GetTopic(), queue, offset, stored.GetMessage().GetId(), localTime(stored.GetTime()), bodyCell(stored), fate}
}

func fatesText(fates []*siltv1.Fate) string {
	texts := make([]string, len(fates))
	for i, fate := range fates {
		if texts[i] = fate.GetGroup() + ": " + printer.Word(fate.GetState()); fate.GetAttempts() > 0 {
			texts[i] += " (" + human.Plural(fate.GetAttempts(), "attempt") + ")"
		}
	}
	return cmp.Or(strings.Join(texts, ", "), "no groups")
}

func foundObject(found *siltv1.Found) any {
	fates := make([]any, len(found.GetFates()))
	for i, fate := range found.GetFates() {
		fates[i] = printer.Plain(fate)
	}
	extra := map[string]any{"topic": found.GetTopic(), "fates": fates}
	if handle := found.GetRecallHandle(); handle != "" {
		extra["recallHandle"] = handle
	}
	return printer.Listed{Stored: found.GetMessage(), Extra: extra}
}
