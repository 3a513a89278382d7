package printer

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// message is what is printed of a message, whether it came through the SDK or from a listing.
type message struct {
	client.Message
	time       time.Time
	deadLetter *siltv1.DeadLetter
	// placed is false for a message that has not joined a queue yet.
	placed           bool
	queue            uint32
	offset, position uint64
}

func (e *jsonEncoder) appendRecord(dst []byte, r *client.Record) []byte {
	return e.appendMessage(dst, &message{
		Message: r.Message(),
		time:    r.Time(), deadLetter: r.DeadLetter(), placed: true, queue: r.Queue, offset: r.Offset, position: r.Position(),
	})
}

// Listed is a message of a listing. Its JSON is that of a Printer, followed by the fields of Extra, if any.
type Listed struct {
	Stored *siltv1.StoredMessage
	Extra  map[string]any
}

// MarshalJSON implements json.Marshaler.
func (l Listed) MarshalJSON() ([]byte, error) {
	object := bytes.NewBuffer(new(jsonEncoder).appendMessage(nil, storedMessage(l.Stored)))
	if len(l.Extra) == 0 {
		return append(object.Bytes(), '}'), nil
	}
	joint := object.Len()
	encoder := json.NewEncoder(object)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(l.Extra); err != nil {
		return nil, err
	}
	object.Bytes()[joint] = ',' // in place of Extra's opening brace
	return object.Bytes(), nil
}

func storedMessage(stored *siltv1.StoredMessage) *message {
	sent := stored.GetMessage()
	m := &message{
		Message: client.Message{
			Body: Body(stored), ID: sent.GetId(), Tag: sent.GetTag(), Keys: sent.GetKeys(), Properties: properties(sent),
			OrderKey: sent.GetOrderKey(), DedupID: sent.GetDedupId(), TTL: sent.GetTtl().AsDuration(), Priority: int(sent.GetPriority()),
		},
		time: stored.GetTime().AsTime(), deadLetter: stored.GetDeadLetter(),
		placed: stored.Offset != nil, queue: stored.GetQueue(), offset: stored.GetOffset(), position: stored.GetPosition(),
	}
	if sent.GetDue() != nil {
		m.Due = sent.GetDue().AsTime()
	}
	return m
}

// Body gives a listed message's body, whichever field holds it.
func Body(stored *siltv1.StoredMessage) []byte {
	if text := stored.GetMessage().GetText(); text != "" {
		return []byte(text)
	}
	return stored.GetMessage().GetBody()
}

func properties(sent *siltv1.Message) map[string]any {
	all := map[string]any{}
	for name, text := range sent.GetProperties() {
		all[name] = text
	}
	for name, typed := range sent.GetTypedProperties() {
		for _, value := range typed.ProtoReflect().Range { // the one that is set
			all[name] = value.Interface()
		}
	}
	return all
}
