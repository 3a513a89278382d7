package batch

import (
	"encoding/binary"
	"fmt"

	"github.com/siltmq/silt/pkg/refusal"
)

// Verify checks the checksum, and that every message lies inside the batch.
func (b Batch) Verify() error {
	if b.checksum() != le.Uint32(b[atChecksum:]) {
		return refusal.Invalid.Errorf("packed batch fails its checksum")
	}
	if unknown := b[atOptions] &^ (optionSequenced | optionAttributes); unknown != 0 {
		return refusal.Invalid.Errorf("packed batch has unsupported options %#x", unknown)
	}
	count := b.Count()
	if count == 0 || count*entrySize(b.hasAttributes()) > len(b)-HeaderSize {
		return refusal.Invalid.Errorf("packed batch of %d bytes cannot hold %d messages", len(b), count)
	}
	contents := b.Contents()
	var previous uint32
	for ends := contents.ends; len(ends) >= endSize; ends = ends[endSize:] {
		end := le.Uint32(ends)
		if end < previous {
			return refusal.Invalid.Errorf("packed batch has a message that ends before it starts")
		}
		previous = end
	}
	if int64(previous) != int64(len(contents.payloads)) {
		return refusal.Invalid.Errorf("packed batch lists %d bytes of messages but holds %d", previous, len(contents.payloads))
	}
	return contents.verifyFlags()
}

func (c *Contents) verifyFlags() error {
	for i, flags := range c.flags {
		if flags&^flagAttributes != 0 {
			return refusal.Invalid.Errorf("message %d has unsupported flags %#x", i, flags)
		}
		if flags != 0 {
			payload := c.payloads[c.start(i):c.start(i+1)]
			if length, size := binary.Uvarint(payload); size <= 0 || length > uint64(len(payload)-size) {
				return refusal.Invalid.Errorf("message %d has attributes that run past its end", i)
			}
		}
	}
	return nil
}

// Admit is Verify for a batch that comes from outside: it also checks every limit and attribute.
func (b Batch) Admit(maxBodyBytes int) error {
	if err := CheckSize(b.Count(), len(b), maxBodyBytes); err != nil {
		return err
	}
	if err := b.Verify(); err != nil {
		return err
	}
	if origin := b.Origin(); origin.Sequence+uint64(b.Count()) < origin.Sequence {
		return refusal.Invalid.Errorf("packed batch's sequence numbers overflow")
	}
	if !b.hasAttributes() && len(b) <= maxBodyBytes {
		return nil
	}
	contents := b.Contents()
	for i := range b.Count() {
		if err := contents.admit(i, maxBodyBytes); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}

func (c *Contents) admit(i, maxBodyBytes int) error {
	body, attributes := c.At(i)
	if err := CheckBody(len(body), maxBodyBytes); err != nil || c.flags == nil {
		return err
	}
	if err := attributes.check(); err != nil {
		return err
	}
	if attributes.tagHash() != le.Uint32(c.tagHashes[i*tagHashSize:]) {
		return refusal.Invalid.Errorf("the directory's tag hash is not the tag's")
	}
	return nil
}
