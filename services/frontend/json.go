package frontend

import (
	"bytes"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/siltmq/silt/pkg/wire"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// jsonCodec differs from Connect's in three ways. It refuses a field that it does not
// know, which would otherwise look like a success. It gives bodies as text where it
// can. And it lets a file that an editor began with a byte order mark be a request.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(value any) ([]byte, error) {
	message, err := wire.AsMessage(value)
	if err != nil {
		return nil, err
	}
	for _, stored := range carried(value) {
		if m := stored.GetMessage(); len(m.GetBody()) > 0 && utf8.Valid(m.GetBody()) {
			m.Text, m.Body = string(m.GetBody()), nil
		}
	}
	return protojson.Marshal(message)
}

// carried gives the messages in a response.
func carried(response any) []*siltv1.StoredMessage {
	switch response := response.(type) {
	case interface {
		GetMessages() []*siltv1.StoredMessage
	}:
		return response.GetMessages()
	case *siltv1.LookupResponse:
		return messagesOf(response.GetFound())
	case *siltv1.ListStuckResponse:
		return messagesOf(response.GetStuck())
	case *siltv1.ListTransactionsResponse:
		return messagesOf(response.GetTransactions())
	}
	return nil
}

func messagesOf[Entry interface{ GetMessage() *siltv1.StoredMessage }](entries []Entry) (messages []*siltv1.StoredMessage) {
	for _, entry := range entries {
		messages = append(messages, entry.GetMessage())
	}
	return messages
}

func (jsonCodec) Unmarshal(data []byte, value any) error {
	message, err := wire.AsMessage(value)
	if err != nil {
		return err
	}
	if len(data) > maxValues && countJSONValues(data) > maxValues {
		return errTooManyValues
	}
	return protojson.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), message)
}

// countJSONValues counts the commas and opening brackets outside strings: one of them comes before each member and item.
func countJSONValues(data []byte) (count int) {
	for i, inString := 0, false; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case c == '\\':
			i++
		case !inString && (c == ',' || c == '{' || c == '['):
			count++
		}
	}
	return count
}
