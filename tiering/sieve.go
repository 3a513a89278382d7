package tiering

import (
	"cmp"
	"encoding/hex"
	"math/bits"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

const (
	// leastSieved is the size below which an extent costs no more to fetch than its sieve would.
	leastSieved                        = 4 << 10
	crowdedExtents, leastSievedInCrowd = 64, 32 << 10
	maxSieveTags                       = 64

	// The Bloom filter lets through about one in 1,700 labels that it lacks.
	bytesPerLabel    = 2
	leastFilterBytes = 16
	bitsSetPerLabel  = 8
	// goldenRatio steps a hash from one bit of a label to the next.
	goldenRatio = 0x9e3779b97f4a7c15
)

// The kinds of label keep an id from passing for a key.
const (
	labelID = iota + 1
	labelKey
	labelSerial
)

// Probe says which messages a reader wants: those that pass every field that is set. The zero value wants all.
type Probe struct {
	// TagHashes are batch.TagHash of the tags of which a message must have one.
	TagHashes []uint32
	// ID is a message's own id or its generated one. Key is one of its keys or its ordering key.
	ID, Key string
}

// IsLookup reports whether the probe has an id or a key, which few messages share.
func (p Probe) IsLookup() bool { return p.ID != "" || p.Key != "" }

func (p Probe) wantsAll() bool { return len(p.TagHashes) == 0 && !p.IsLookup() }

// labelHash mixes the CRC, whose bits are linear in the label's.
func labelHash(kind uint64, label []byte) uint64 { return mix(batch.KeyHash(label) + kind*goldenRatio) }

// mix is the finaliser of SplitMix64.
func mix(hash uint64) uint64 {
	hash = (hash ^ hash>>30) * 0xbf58476d1ce4e5b9
	hash = (hash ^ hash>>27) * 0x94d049bb133111eb
	return hash ^ hash>>31
}

// serialGroup is a serial without its low byte, so that one label stands for 256 messages of a producer.
type serialGroup [len(batch.Serial{}) - 1]byte

// bloom is a Bloom filter of label hashes. One without bytes may have any.
type bloom []byte

func (f bloom) bitOf(hash uint64) (at uint64, mask byte) {
	bit, _ := bits.Mul64(hash, 8*uint64(len(f)))
	return bit / 8, 1 << (bit % 8)
}

func (f bloom) add(hash uint64) {
	for range bitsSetPerLabel {
		at, mask := f.bitOf(hash)
		f[at] |= mask
		hash *= goldenRatio
	}
}

func (f bloom) mayHave(hash uint64) bool {
	for i := 0; i < bitsSetPerLabel && len(f) > 0; i++ {
		if at, mask := f.bitOf(hash); f[at]&mask == 0 {
			return false
		}
		hash *= goldenRatio
	}
	return true
}

// sieveBuilder makes the sieves of one extent after another.
type sieveBuilder struct {
	sieve clusterv1.Sieve
	// blocks[:closed] are those of this extent. The rest are kept for their memory.
	blocks []*clusterv1.BlockSieve
	closed int

	// These are of the open block. Tags are in order, and stop growing at one too many.
	tags   []uint32
	labels []uint64
	// seen holds recent labels by their low bits, so that most repeats take no room.
	seen      [64]uint64
	lastGroup serialGroup
	hasGroup  bool
}

func (s *sieveBuilder) add(b batch.Batch) {
	origin, count, contents := b.Origin(), b.Count(), b.Contents()
	for i := 0; i < count; {
		serial := origin.Serial(i)
		s.addSerial(serial)
		i += 256 - int(serial[len(serial)-1])
	}
	if !contents.HasAttributes() {
		s.addTag(0)
		return
	}
	for i := range count {
		s.addTag(contents.TagHash(i))
		if _, attributes := contents.At(i); len(attributes) > 0 {
			s.addAttributes(attributes)
		}
	}
}

func (s *sieveBuilder) addAttributes(attributes batch.Encoded) {
	controls, labels := attributes.Controls()
	if controls.Serial != nil {
		s.addSerial(batch.Serial(controls.Serial))
	}
	s.addLabel(labelID, attributes.OwnID())
	s.addLabel(labelKey, controls.OrderKey)
	for key := range labels.Keys() {
		s.addLabel(labelKey, key)
	}
}

func (s *sieveBuilder) addTag(hash uint32) {
	if i, found := slices.BinarySearch(s.tags, hash); !found && len(s.tags) <= maxSieveTags {
		s.tags = slices.Insert(s.tags, i, hash)
	}
}

func (s *sieveBuilder) addSerial(serial batch.Serial) {
	if group := serialGroup(serial[:]); !s.hasGroup || group != s.lastGroup {
		s.lastGroup, s.hasGroup = group, true
		s.addLabel(labelSerial, s.lastGroup[:])
	}
}

func (s *sieveBuilder) addLabel(kind uint64, label []byte) {
	if len(label) == 0 {
		return
	}
	hash := labelHash(kind, label)
	if seen := &s.seen[hash%uint64(len(s.seen))]; *seen != hash || hash == 0 {
		*seen, s.labels = hash, append(s.labels, hash)
	}
}

func (s *sieveBuilder) closeBlock(span index.Span) {
	if s.closed == len(s.blocks) {
		s.blocks = append(s.blocks, &clusterv1.BlockSieve{})
	}
	block := s.blocks[s.closed]
	if block.Offset, block.Count, block.TagHashes = span.Offset, span.Count, block.TagHashes[:0]; len(s.tags) <= maxSieveTags {
		block.TagHashes = append(block.TagHashes, s.tags...)
	}
	block.Labels = append(block.Labels[:0], make([]byte, max(bytesPerLabel*len(s.labels), leastFilterBytes))...)
	for _, hash := range s.labels {
		bloom(block.Labels).add(hash)
	}
	s.closed++
	s.tags, s.labels, s.hasGroup = s.tags[:0], s.labels[:0], false
	clear(s.seen[:])
}

// finish gives the sieve of the blocks closed since the last call. It is valid until another is closed.
func (s *sieveBuilder) finish(queue uint64) *clusterv1.Sieve {
	s.sieve.Queue, s.sieve.Blocks, s.closed = queue, s.blocks[:s.closed], 0
	return &s.sieve
}

// decodeSieve gives nil for a document that is damaged or not the queue's, since blocks can be read without it.
func decodeSieve(document []byte, queue uint64) *clusterv1.Sieve {
	sieve := &clusterv1.Sieve{}
	if Decode(document, sieve) != nil || sieve.GetQueue() != queue {
		return nil
	}
	return sieve
}

// hashedProbe is a probe as sieves take it.
type hashedProbe struct {
	tags []uint32
	// Of each list that is not empty, a block must have one.
	ids, keys []uint64
}

func (p Probe) hashed() hashedProbe {
	hashed := hashedProbe{tags: p.TagHashes}
	if p.ID != "" {
		hashed.ids = append(hashed.ids, labelHash(labelID, []byte(p.ID)))
		if serial, err := hex.DecodeString(p.ID); err == nil && len(serial) == len(batch.Serial{}) {
			hashed.ids = append(hashed.ids, labelHash(labelSerial, serial[:len(serialGroup{})]))
		}
	}
	if p.Key != "" {
		hashed.keys = append(hashed.keys, labelHash(labelKey, []byte(p.Key)))
	}
	return hashed
}

// passes reports whether a block may hold a wanted message, as any may that the sieve does not list.
func (p hashedProbe) passes(sieve *clusterv1.Sieve, span index.Span) bool {
	blocks := sieve.GetBlocks()
	i, found := slices.BinarySearchFunc(blocks, span.Offset, func(block *clusterv1.BlockSieve, offset uint64) int {
		return cmp.Compare(block.GetOffset(), offset)
	})
	if !found || blocks[i].GetCount() != span.Count {
		return true
	}
	tags, labels := blocks[i].GetTagHashes(), bloom(blocks[i].GetLabels())
	hasTag := func(hash uint32) bool { return len(tags) == 0 || slices.Contains(tags, hash) }
	return noneOrAny(p.tags, hasTag) && noneOrAny(p.ids, labels.mayHave) && noneOrAny(p.keys, labels.mayHave)
}

func noneOrAny[T any](wanted []T, has func(T) bool) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, has)
}

// runAround narrows a page to the block that holds offset and its neighbours on
// both sides that the probe treats alike, so that any offset in a run gives the same run.
func runAround(page index.Page, offset uint64, sieve *clusterv1.Sieve, probe Probe) (run index.Page, passes bool) {
	if sieve == nil {
		return page, true
	}
	hashed := probe.hashed()
	first, _ := index.Locate(page.Spans, offset)
	passes, end := hashed.passes(sieve, page.Spans[first]), first+1
	for first > 0 && hashed.passes(sieve, page.Spans[first-1]) == passes {
		first--
	}
	for end < len(page.Spans) && hashed.passes(sieve, page.Spans[end]) == passes {
		end++
	}
	page.Spans = page.Spans[first:end]
	return page, passes
}
