package frontend

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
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
		if ids = append(ids, cmp.Or(attributes.ID, attributes.DedupID)); ids[i] == "" {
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
	attributes = batch.Attributes{
		ID: message.GetId(), Tag: message.GetTag(), Keys: message.GetKeys(), OrderKey: message.GetOrderKey(), DedupID: message.GetDedupId(),
		Delay: message.GetDelay().AsDuration(), TTL: message.GetTtl().AsDuration(), Priority: int(message.GetPriority()),
	}
	if due := message.GetDue(); due != nil {
		if attributes.Due, err = checkTime("due", due); err != nil {
			return nil, attributes, err
		}
	}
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
		storedAt := timestampOf(stamp.Time)
		for i := range b.Count() {
			stored, err := join(contents.At(i))
			if err != nil {
				return err
			}
			if stored.GetMessage().GetId() == "" {
				stored.Message.Id = origin.MessageID(i)
			}
			stored.Offset, stored.Time = new(stamp.Offset+uint64(i)), storedAt
			if err := visit(stored); err != nil {
				return err
			}
		}
		packed = rest
	}
	return nil
}

// join undoes split.
func join(body []byte, encoded batch.Encoded) (*siltv1.StoredMessage, error) {
	attributes, err := encoded.Decode()
	message := &siltv1.Message{
		Body: body, Id: attributes.ID, Tag: attributes.Tag, Keys: attributes.Keys,
		OrderKey: attributes.OrderKey, DedupId: attributes.DedupID, Priority: uint32(attributes.Priority),
	}
	if !attributes.Due.IsZero() {
		message.When = &siltv1.Message_Due{Due: timestamppb.New(attributes.Due)}
	} else if attributes.Delay != 0 {
		message.When = &siltv1.Message_Delay{Delay: durationpb.New(attributes.Delay)}
	}
	if attributes.TTL != 0 {
		message.Ttl = durationpb.New(attributes.TTL)
	}
	for name, value := range attributes.Properties {
		setProperty(message, name, value)
	}
	stored := &siltv1.StoredMessage{Message: message}
	if len(attributes.Death) > 0 {
		stored.DeadLetter = &siltv1.DeadLetter{}
		err = proto.Unmarshal(attributes.Death, stored.DeadLetter)
	}
	return stored, err
}
