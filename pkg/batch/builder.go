package batch

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/siltmq/silt/pkg/bufpool"
)

// Builder packs messages into a batch. The zero value is empty and ready.
type Builder struct {
	data []byte
	ends []byte
	// These stay empty until a message has attributes.
	flags, tagHashes []byte
}

// Count gives the number of messages added.
func (b *Builder) Count() int { return len(b.ends) / endSize }

// Size gives the length that Finish would return.
func (b *Builder) Size() int {
	return max(len(b.data), HeaderSize) + b.Count()*entrySize(len(b.flags) > 0)
}

// SizeWith gives at least the length that Finish would return after one more Add.
func (b *Builder) SizeWith(body []byte, attributes Encoded) int {
	size := max(len(b.data), HeaderSize) + len(body) + (b.Count()+1)*entrySize(len(b.flags) > 0 || len(attributes) > 0)
	if len(attributes) > 0 {
		size += binary.MaxVarintLen32 + len(attributes)
	}
	return size
}

// Grow makes room for a batch of size bytes, so that Add need not move it.
func (b *Builder) Grow(size int) {
	if size > cap(b.data) {
		b.data = bufpool.Grow(b.data, size-len(b.data))
	}
}

// Add copies a message in. The caller keeps to the limits.
func (b *Builder) Add(body []byte, attributes Encoded) {
	if len(attributes) == 0 && len(b.data) > 0 && len(body) <= cap(b.data)-len(b.data) {
		b.addBody(body)
		return
	}
	b.Grow(b.SizeWith(body, attributes))
	if len(b.data) == 0 {
		b.data = b.data[:HeaderSize]
	}
	if len(attributes) > 0 {
		b.padColumns()
		b.flags = append(b.flags, flagAttributes)
		b.tagHashes = le.AppendUint32(b.tagHashes, attributes.tagHash())
		b.data = append(binary.AppendUvarint(b.data, uint64(len(attributes))), attributes...)
	}
	b.addBody(body)
}

func (b *Builder) addBody(body []byte) {
	b.data = append(b.data, body...)
	b.ends = le.AppendUint32(b.ends, uint32(len(b.data)-HeaderSize))
}

// padColumns gives the messages without attributes their zero entries.
func (b *Builder) padColumns() {
	missing := b.Count() - len(b.flags)
	b.flags = append(b.flags, make([]byte, missing)...)
	b.tagHashes = append(b.tagHashes, make([]byte, missing*tagHashSize)...)
}

// Finish returns the batch, in a buffer from bufpool, and empties the builder. It needs at least one message.
func (b *Builder) Finish(origin Origin) Batch {
	var options byte
	if len(b.flags) > 0 {
		b.padColumns()
		options = optionAttributes
	}
	b.Grow(b.Size())
	packed := Batch(append(append(append(b.data, b.ends...), b.flags...), b.tagHashes...))
	packed.finish(b.Count(), options, Stamp{}, origin)
	*b = Builder{ends: b.ends[:0], flags: b.flags[:0], tagHashes: b.tagHashes[:0]}
	return packed
}

func (b Batch) finish(count int, options byte, stamp Stamp, origin Origin) {
	le.PutUint32(b, uint32(len(b)))
	le.PutUint32(b[atVersion:], version)
	le.PutUint32(b[atCount:], uint32(count)|uint32(options)<<24)
	b.SetStamp(stamp)
	b.SetOrigin(origin)
}

// fit gives how many messages from index first on, of at most count, fit in maxBytes, but at least one, and their size as a batch.
func (b Batch) fit(first, count, maxBytes int) (fitting, size int) {
	contents := b.Contents()
	sizeOf := func(count int) int {
		return HeaderSize + int(contents.start(first+count)-contents.start(first)) + count*entrySize(b.hasAttributes())
	}
	if sizeOf(count) > maxBytes {
		count = max(1, sort.Search(count, func(n int) bool { return sizeOf(n+1) > maxBytes }))
	}
	return count, sizeOf(count)
}

// RangeSize gives the length that AppendRange would add.
func (b Batch) RangeSize(from, to uint64, maxBytes int) int {
	_, size := b.fit(int(from-b.Stamp().Offset), int(min(to, b.End())-from), maxBytes)
	return size
}

// AppendRange appends to dst a batch of the messages with offsets in [from, to),
// stopping early rather than add more than maxBytes, but taking at least one.
// They keep their offsets, time and ids. It returns the offset after the last one taken.
func (b Batch) AppendRange(dst []byte, from, to uint64, maxBytes int) ([]byte, uint64) {
	stamp, origin, contents := b.Stamp(), b.Origin(), b.Contents()
	first := int(from - stamp.Offset)
	count, size := b.fit(first, int(min(to, b.End())-from), maxBytes)
	if count == b.Count() {
		return append(dst, b...), b.End()
	}

	start, base, last := len(dst), contents.start(first), first+count
	dst = slices.Grow(dst, size)[:start+HeaderSize]
	dst = append(dst, contents.payloads[base:contents.start(last)]...)
	for i := first; i < last; i++ {
		dst = le.AppendUint32(dst, contents.start(i+1)-base)
	}
	if b.hasAttributes() {
		dst = append(dst, contents.flags[first:last]...)
		dst = append(dst, contents.tagHashes[first*tagHashSize:last*tagHashSize]...)
	}
	stamp.Offset = from
	origin.Sequence += uint64(first)
	Batch(dst[start:]).finish(count, b[atOptions], stamp, origin)
	return dst, from + uint64(count)
}
