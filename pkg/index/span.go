package index

import (
	"encoding/binary"
	"errors"
	"sort"

	"github.com/siltmq/silt/pkg/batch"
)

// Span says where consecutive messages of one queue are kept: a batch in a
// local segment, or a block of batches in an object.
type Span struct {
	// Stamp is that of the first batch.
	batch.Stamp
	Count uint32
	// Size is the length of the batches.
	Size uint32
	// Position and Length give the block, or the part of a record, that holds them.
	Position, Length uint32
}

// End gives the offset after the last message.
func (s Span) End() uint64 { return s.Offset + uint64(s.Count) }

// Run is the spans of one queue in one container, in order and without gaps.
type Run struct {
	Queue uint64
	Spans []Span
	Sieve Section
}

// Section is a part of an object. One of no length stands for none.
type Section struct{ Position, Length uint32 }

// Locate gives the index of the span that holds offset.
func Locate(spans []Span, offset uint64) (int, bool) {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].End() > offset })
	return i, i < len(spans) && spans[i].Offset <= offset
}

const spanFields = 7

// AppendSpans encodes spans as signed varints: offset, time, bytes, count, size,
// position and length, each as the difference from what the span before suggests.
func AppendSpans(dst []byte, spans []Span) []byte {
	var previous Span
	for _, span := range spans {
		expected := previous.successor().fields()
		for i, value := range span.fields() {
			dst = binary.AppendVarint(dst, value-expected[i])
		}
		previous = span
	}
	return dst
}

// DecodeSpans undoes AppendSpans.
func DecodeSpans(data []byte) ([]Span, error) {
	spans := make([]Span, 0, len(data)/(2*spanFields)+1)
	var span Span
	for len(data) > 0 {
		fields := span.successor().fields()
		for i := range fields {
			delta, size := binary.Varint(data)
			if size <= 0 {
				return nil, errors.New("list of spans is cut short")
			}
			fields[i] += delta
			data = data[size:]
		}
		span = Span{
			Stamp: batch.Stamp{Offset: uint64(fields[0]), Time: fields[1], Bytes: uint64(fields[2])},
			Count: uint32(fields[3]), Size: uint32(fields[4]), Position: uint32(fields[5]), Length: uint32(fields[6]),
		}
		spans = append(spans, span)
	}
	return spans, nil
}

func (s Span) fields() [spanFields]int64 {
	return [...]int64{int64(s.Offset), s.Time, int64(s.Bytes), int64(s.Count), int64(s.Size), int64(s.Position), int64(s.Length)}
}

// successor guesses the next span: one like this, right after it.
func (s Span) successor() Span {
	s.Offset += uint64(s.Count)
	s.Bytes += uint64(s.Size)
	s.Position += s.Length
	return s
}
