package cli

import (
	"encoding/json"
	"io"
	"iter"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/cmd/silt/internal/display"
)

// pageSize is the most that the server gives in a page.
const pageSize = 1000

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

// printList prints a table, or with --json one object a line.
func printList[T proto.Message](s *session, items iter.Seq2[T, error], header []string, row func(T) []string) error {
	var table display.Table
	table.Add(header...)
	for item, err := range items {
		if err != nil {
			return err
		}
		if !s.json {
			table.Add(row(item)...)
		} else if err := s.printJSON(item); err != nil {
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
		value = plainValue(message.ProtoReflect())
	}
	encoder := json.NewEncoder(p.stdout)
	encoder.SetEscapeHTML(false)
	return outputError(encoder.Encode(value))
}

// plainValue converts a message of the API for encoding/json. Protobuf's own JSON
// quotes 64-bit numbers, and to jq a string is greater than every number.
func plainValue(value any) any {
	switch value := value.(type) {
	case protoreflect.List:
		items := make([]any, value.Len())
		for i := range items {
			items[i] = plainValue(value.Get(i).Interface())
		}
		return items
	case protoreflect.Message:
		switch known := value.Interface().(type) {
		case *durationpb.Duration:
			return strconv.FormatFloat(known.AsDuration().Seconds(), 'f', -1, 64) + "s"
		case *timestamppb.Timestamp:
			return known.AsTime()
		}
		object, fields := map[string]any{}, value.Descriptor().Fields()
		for i := range fields.Len() {
			object[fields.Get(i).JSONName()] = plainValue(value.Get(fields.Get(i)).Interface())
		}
		return object
	}
	return value
}

// offsetText leaves out the thousands marks, so that the offset can be pasted into --from.
func offsetText(offset uint64) string { return strconv.FormatUint(offset, 10) }

func localTime(moment *timestamppb.Timestamp) string {
	return moment.AsTime().Local().Format(time.RFC3339)
}
