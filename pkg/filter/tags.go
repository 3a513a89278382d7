package filter

import (
	"maps"
	"slices"
	"strings"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
)

type set map[string]struct{}

func (s set) has(text string) bool {
	_, ok := s[text]
	return ok
}

func (s set) hashes() []uint32 {
	var hashes []uint32
	for tag := range s {
		hashes = append(hashes, batch.TagHash([]byte(tag)))
	}
	slices.Sort(hashes)
	return slices.Compact(hashes)
}

// parseTags gives a nil set for an expression that passes everything.
func parseTags(text string) (tags set, canonical string, err error) {
	s, err := newSource("tag", text)
	if whole := trimSpace(s.text); err != nil || whole == "" || whole == "*" {
		return nil, "", err
	}
	tags = set{}
	start := 0
	for part := range strings.SplitSeq(s.text, "||") {
		tag, at := trimSpace(part), start+leadingSpace(part)
		start += len(part) + len("||")
		if tag == "" {
			continue
		}
		if err := checkTag(s, tag, at); err != nil {
			return nil, "", err
		}
		if tags[tag] = struct{}{}; len(tags) > MaxTags {
			return nil, "", s.refuse(refusal.TooLarge, at, "over the limit of %d tags", MaxTags)
		}
	}
	if len(tags) == 0 {
		return nil, "", s.invalid(leadingSpace(s.text), "|| has no tag beside it; write * for every message")
	}
	// The canonical form is what gets stored, so it must parse again although it may be longer.
	canonical = strings.Join(slices.Sorted(maps.Keys(tags)), " || ")
	return tags, canonical, s.checkLength(len(canonical))
}

// checkTag refuses the slips that would otherwise match nothing, in silence.
func checkTag(s source, tag string, at int) error {
	switch bar := strings.IndexByte(tag, '|'); {
	case bar >= 0:
		return s.invalid(at+bar, "tags are separated by ||, not |; for a tag that holds a |, use SQL: TAGS = 'a|b'")
	case tag == "*":
		return s.invalid(at, "* means every message and must stand alone; remove it, or the rest")
	case len(tag) > batch.MaxLabelBytes:
		return s.refuse(refusal.TooLarge, at, "tag of %d bytes is over the limit of %d bytes", len(tag), batch.MaxLabelBytes)
	}
	return nil
}

// requiredTags gives tags of which a message needs one for n to be TRUE, or nil if it finds no such bound.
func requiredTags(n *node) set {
	if n == nil {
		return nil
	}
	var tags set
	switch n.op {
	case opIn:
		if n.args[0].op == opTag {
			return n.list
		}
	case opEqual:
		for i, side := range n.args {
			if other := n.args[1-i]; side.op == opTag && other.isLiteral(kindText) {
				return set{other.literal.text: {}}
			}
		}
	case opAnd:
		for _, term := range n.args {
			tags = bothRequired(tags, requiredTags(term))
		}
	case opOr:
		tags = set{}
		for _, term := range n.args {
			required := requiredTags(term)
			if required == nil {
				return nil
			}
			maps.Copy(tags, required)
		}
	}
	return tags
}

// bothRequired intersects two bounds. If they share no tag it gives the smaller,
// which is as true, and which no reader can mistake for the lack of a bound.
func bothRequired(a, b set) set {
	if a == nil || b != nil && len(b) < len(a) {
		a, b = b, a
	}
	if b == nil {
		return a
	}
	shared := set{}
	for tag := range a {
		if b.has(tag) {
			shared[tag] = struct{}{}
		}
	}
	if len(shared) == 0 {
		return a
	}
	return shared
}
