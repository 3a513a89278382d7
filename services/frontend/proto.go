package frontend

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
)

// maxValues limits the fields, list items and map entries of a request. Each
// takes two bytes to send and some hundred to decode, so the limit on bytes is not enough.
const maxValues = 8 * batch.MaxMessages

var errTooManyValues = refusal.TooLarge.Errorf("the request is over the limit of %d values; split it", maxValues)

// protoCodec is the wire codec with that limit.
type protoCodec struct{ wire.Codec }

func (c protoCodec) Unmarshal(data []byte, value any) error {
	message, err := wire.AsMessage(value)
	if err != nil {
		return err
	}
	if len(data) > maxValues && countValues(data, message.ProtoReflect().Descriptor()) > maxValues {
		return errTooManyValues
	}
	return c.Codec.Unmarshal(data, value)
}

// countValues stops soon after maxValues, and at malformed bytes, which decoding then refuses.
func countValues(data []byte, descriptor protoreflect.MessageDescriptor) (count int) {
	for len(data) > 0 && count <= maxValues {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		count++
		if field := descriptor.Fields().ByNumber(number); kind == protowire.BytesType && field != nil && field.Message() != nil && !field.IsMap() {
			_, _, tagSize := protowire.ConsumeTag(data)
			nested, _ := protowire.ConsumeBytes(data[tagSize:])
			count += countValues(nested, field.Message())
		}
		data = data[size:]
	}
	return count
}
