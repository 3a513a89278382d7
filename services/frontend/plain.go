package frontend

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// pack makes one batch of plain messages, and gives their ids.
func pack(messages []*siltv1.Message, maxBodyBytes int) (batch.Batch, []string, error) {
	size := batch.HeaderSize
	for _, message := range messages {
		size += len(message.GetBody()) + len(message.GetText())
	}
	var builder batch.Builder
	builder.Grow(min(size, batch.MaxBytes(maxBodyBytes)))
	origin, ids := batch.Origin{Producer: batch.NewProducerID()}, make([]string, 0, min(len(messages), batch.MaxMessages))
	var encoded batch.Encoded
	for i, message := range messages {
		if i == batch.MaxMessages {
			break
		}
		body, attributes, err := split(message, maxBodyBytes)
		if err == nil {
			encoded, err = attributes.Encode(encoded[:0])
		}
		if err != nil && len(messages) > 1 {
			return nil, nil, fmt.Errorf("message %d: %w", i, err)
		} else if err != nil {
			return nil, nil, err
		}
		builder.Add(body, encoded)
		if ids = append(ids, attributes.ID); attributes.ID == "" {
			ids[i] = origin.MessageID(i)
		}
	}
	if err := batch.CheckSize(len(messages), builder.Size(), maxBodyBytes); err != nil {
		return nil, nil, err
	}
	return builder.Finish(origin), ids, nil
}

func split(message *siltv1.Message, maxBodyBytes int) (body []byte, attributes batch.Attributes, err error) {
	if len(message.ProtoReflect().GetUnknown()) > 0 {
		return nil, attributes, refusal.Invalid.Errorf("the message has a field that this server does not support")
	}
	if body = message.GetBody(); message.GetText() != "" {
		if len(body) > 0 {
			return nil, attributes, refusal.Invalid.Errorf("the message has both body and text; give one")
		}
		body = []byte(message.GetText())
	}
	attributes = batch.Attributes{ID: message.GetId(), Tag: message.GetTag(), Keys: message.GetKeys()}
	if count := len(message.GetProperties()) + len(message.GetTypedProperties()); count > 0 {
		attributes.Properties = make(map[string]any, count)
	}
	for name, value := range message.GetProperties() {
		attributes.Properties[name] = value
	}
	for name, typed := range message.GetTypedProperties() {
		value := fromTyped(typed)
		if _, repeated := attributes.Properties[name]; repeated || value == nil {
			return nil, attributes, refusal.Invalid.Errorf("property %q must have exactly one value", name)
		}
		attributes.Properties[name] = value
	}
	return body, attributes, batch.CheckBody(len(body), maxBodyBytes)
}

func fromTyped(typed *siltv1.TypedValue) any {
	switch value := typed.GetValue().(type) {
	case *siltv1.TypedValue_BoolValue:
		return value.BoolValue
	case *siltv1.TypedValue_IntValue:
		return value.IntValue
	case *siltv1.TypedValue_DoubleValue:
		return value.DoubleValue
	case *siltv1.TypedValue_BytesValue:
		return value.BytesValue
	}
	return nil
}

func setProperty(message *siltv1.Message, name string, value any) {
	typed := &siltv1.TypedValue{}
	switch value := value.(type) {
	case string:
		if message.Properties == nil {
			message.Properties = map[string]string{}
		}
		message.Properties[name] = value
		return
	case bool:
		typed.Value = &siltv1.TypedValue_BoolValue{BoolValue: value}
	case int64:
		typed.Value = &siltv1.TypedValue_IntValue{IntValue: value}
	case float64:
		typed.Value = &siltv1.TypedValue_DoubleValue{DoubleValue: value}
	case []byte:
		typed.Value = &siltv1.TypedValue_BytesValue{BytesValue: value}
	}
	if message.TypedProperties == nil {
		message.TypedProperties = map[string]*siltv1.TypedValue{}
	}
	message.TypedProperties[name] = typed
}

// unpack gives visit each message of packed batches. Their bodies are parts of packed.
func unpack(packed []byte, visit func(*siltv1.StoredMessage) error) error {
	for len(packed) > 0 {
		b, rest, err := batch.Cut(packed)
		if err != nil {
			return err
		}
		stamp, origin, contents := b.Stamp(), b.Origin(), b.Contents()
		stored := timestamppb.New(time.Unix(0, stamp.Time))
		for i := range b.Count() {
			message, err := join(contents.At(i))
			if err != nil {
				return err
			}
			if message.GetId() == "" {
				message.Id = origin.MessageID(i)
			}
			if err := visit(&siltv1.StoredMessage{Message: message, Offset: new(stamp.Offset + uint64(i)), Time: stored}); err != nil {
				return err
			}
		}
		packed = rest
	}
	return nil
}

// join undoes split.
func join(body []byte, encoded batch.Encoded) (*siltv1.Message, error) {
	attributes, err := encoded.Decode()
	message := &siltv1.Message{Body: body, Id: attributes.ID, Tag: attributes.Tag, Keys: attributes.Keys}
	for name, value := range attributes.Properties {
		setProperty(message, name, value)
	}
	return message, err
}

// label fills in what packed batches do not say of their messages, one message after another.
type label func(*siltv1.StoredMessage)

func fromQueue(queue uint32) label {
	return func(message *siltv1.StoredMessage) { message.Queue = &queue }
}

func underLeases(leases []*siltv1.Lease) label {
	var labelled uint32
	return func(message *siltv1.StoredMessage) {
		lease := leases[0]
		message.Queue, message.Attempt, message.Redelivered = &lease.Range.Queue, lease.GetAttempt(), lease.GetRedelivered()
		message.Receipt = encodeReceipt(lease.GetRange(), message.GetOffset())
		if labelled++; labelled == lease.GetRange().GetCount() {
			leases, labelled = leases[1:], 0
		}
	}
}

// gatherPlain appends all the messages of packed batches to dst.
func gatherPlain(dst []*siltv1.StoredMessage, packed []byte, label label) ([]*siltv1.StoredMessage, error) {
	err := unpack(packed, func(message *siltv1.StoredMessage) error {
		label(message)
		dst = append(dst, message)
		return nil
	})
	return dst, err
}

// plainPerResponse keeps a streamed response of small messages within what gRPC clients take by default.
const plainPerResponse = 1024

// streamPlain gives send the messages of packed batches, some at a time.
func streamPlain(packed []byte, label label, send func([]*siltv1.StoredMessage) error) error {
	var gathered []*siltv1.StoredMessage
	err := unpack(packed, func(message *siltv1.StoredMessage) (err error) {
		label(message)
		if gathered = append(gathered, message); len(gathered) == plainPerResponse {
			err, gathered = send(gathered), gathered[:0]
		}
		return err
	})
	if err != nil || len(gathered) == 0 {
		return err
	}
	return send(gathered)
}
