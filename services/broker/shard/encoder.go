package shard

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// encoder writes protobuf fields by number, for what a snapshot has one of for every topic.
// Building and marshalling those messages held the shard's lock twice as long.
type encoder struct {
	data []byte
	err  error
}

func (e *encoder) varint(field protowire.Number, value uint64) {
	if value != 0 {
		e.data = protowire.AppendVarint(protowire.AppendTag(e.data, field, protowire.VarintType), value)
	}
}

func (e *encoder) fixed64(field protowire.Number, value uint64) {
	if value != 0 {
		e.data = protowire.AppendFixed64(protowire.AppendTag(e.data, field, protowire.Fixed64Type), value)
	}
}

// varints adds to a repeated field.
func (e *encoder) varints(field protowire.Number, values ...uint64) {
	for _, value := range values {
		e.data = protowire.AppendVarint(protowire.AppendTag(e.data, field, protowire.VarintType), value)
	}
}

// begin starts a field that has a length, which end takes the result of.
func (e *encoder) begin(field protowire.Number) (start int) {
	e.data = append(protowire.AppendTag(e.data, field, protowire.BytesType), 0)
	return len(e.data)
}

func (e *encoder) end(start int) {
	length := uint64(len(e.data) - start)
	if more := protowire.SizeVarint(length) - 1; more > 0 {
		e.data = slices.Insert(e.data, start, make([]byte, more)...)
	}
	protowire.AppendVarint(e.data[:start-1], length)
}

// merge adds the fields of a message to the one being written.
func (e *encoder) merge(fields proto.Message) {
	if e.err == nil {
		e.data, e.err = proto.MarshalOptions{}.MarshalAppend(e.data, fields)
	}
}
