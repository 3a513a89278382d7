package client

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
)

// codec is the wire codec, except that it fills in a request's empty namespace,
// and reports a request that cannot be encoded as invalid, so that it is not retried.
type codec struct {
	wire.Codec
	namespace string
}

func (c codec) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

func (c codec) MarshalAppend(dst []byte, value any) ([]byte, error) {
	if request, ok := value.(proto.Message); ok && c.namespace != "" {
		value = c.withNamespace(request)
	}
	encoded, err := c.Codec.MarshalAppend(dst, value)
	if err != nil {
		return nil, refusal.Invalid.Errorf("%v", err)
	}
	return encoded, nil
}

// withNamespace leaves the caller's request as it is.
func (c codec) withNamespace(request proto.Message) proto.Message {
	original := request.ProtoReflect()
	field := original.Descriptor().Fields().ByName("namespace")
	if field == nil || original.Has(field) {
		return request
	}
	filled := original.New()
	filled.Set(field, protoreflect.ValueOfString(c.namespace))
	proto.Merge(filled.Interface(), request)
	return filled.Interface()
}
