package cli

import (
	"encoding/json"
	"io"
	"iter"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// pageSize is the most that the server gives in a page.
const pageSize = 1000

// Tables show the start of bodies and errors; --json has them whole.
const (
	bodyCellWidth  = 40
	errorCellWidth = 60
)

// allPages yields the items of a list, asking for one page after another.
func allPages[T any](page func(token string) (items []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for token := ""; ; {
			items, next, err := page(token)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}

// mapped yields what convert makes of each item.
func mapped[T, U any](items iter.Seq2[T, error], convert func(T) (U, error)) iter.Seq2[U, error] {
	return func(yield func(U, error) bool) {
		for item, err := range items {
			var converted U
			if err == nil {
				converted, err = convert(item)
			}
			if !yield(converted, err) {
				return
			}
		}
	}
}

// printList prints a table, or with --json what object makes of each item, one a line.
func printList[T any](s *session, items iter.Seq2[T, error], header []string, row func(T) []string, object func(T) any) error {
	var table display.Table
	table.Add(header...)
	for item, err := range items {
		if err != nil {
			return err
		}
		if !s.json {
			table.Add(row(item)...)
		} else if err := s.printJSON(object(item)); err != nil {
			return err
		}
	}
	if s.json {
		return nil
	}
	return outputError(table.Print(s.stdout))
}

// show prints tables, or with --json the result that they describe.
func (s *session) show(result any, tables ...*display.Table) error {
	if s.json {
		return s.printJSON(result)
	}
	for i, table := range tables {
		if i > 0 {
			if _, err := io.WriteString(s.stdout, "\n"); err != nil {
				return outputError(err)
			}
		}
		if err := table.Print(s.stdout); err != nil {
			return outputError(err)
		}
	}
	return nil
}

// report says on stderr what was done, or with --json prints its result.
func (s *session) report(result any, format string, args ...any) error {
	if s.json {
		return s.printJSON(result)
	}
	s.notef(format, args...)
	return nil
}

func (p *process) printJSON(value any) error {
	if message, ok := value.(proto.Message); ok {
		value = printer.Plain(message)
	}
	encoder := json.NewEncoder(p.stdout)
	encoder.SetEscapeHTML(false)
	return outputError(encoder.Encode(value))
}

// bodyCell gives the start of a body, for a table.
func bodyCell(stored *siltv1.StoredMessage) string {
	return display.Clip(string(printer.Body(stored)), bodyCellWidth)
}

// orNone writes a setting, or "none" for zero.
func orNone[T comparable](value T, format func(T) string) string {
	var zero T
	if value == zero {
		return "none"
	}
	return format(value)
}

func durationText(duration *durationpb.Duration) string { return human.Duration(duration.AsDuration()) }

// offsetText leaves out the thousands marks, so that the offset can be pasted into --from.
func offsetText(offset uint64) string { return strconv.FormatUint(offset, 10) }

func localTime(moment *timestamppb.Timestamp) string {
	return moment.AsTime().Local().Format(time.RFC3339)
}
