// Package filter selects messages by tag and by an SQL92 condition on their properties,
// with the meaning that RocketMQ gives both. docs/filters.md describes the languages.
package filter

import (
	"slices"
	"strings"

	"github.com/siltmq/silt/pkg/batch"
)

// The limits on a filter.
const (
	// MaxBytes limits the tag expression and the SQL, each.
	MaxBytes = 64 << 10
	MaxTags  = 1024
	// MaxDepth limits the nesting of parentheses, signs, NOT and chained comparisons. AND and OR do not count.
	MaxDepth = 256
	// MaxListLength limits one IN list.
	MaxListLength = 4096
)

// longestShown is how many characters of each part String gives.
const longestShown = 256

// Filter passes the messages that pass both its tags and its SQL. It is immutable. A nil Filter passes everything.
type Filter struct {
	tags      set // nil passes any tag, or none
	tagText   string
	sql       statement
	tagHashes []uint32
}

// Parse compiles a tag expression and an SQL condition, either of which may be blank.
// It gives nil if they plainly pass everything. An error is a refusal.Invalid or a refusal.TooLarge.
func Parse(tags, sql string) (*Filter, error) {
	var (
		f   Filter
		err error
	)
	if f.tags, f.tagText, err = parseTags(tags); err != nil {
		return nil, err
	}
	if f.sql, err = parseSQL(sql); err != nil {
		return nil, err
	}
	if f.tags == nil && f.sql.root == nil {
		return nil, nil
	}
	f.tagHashes = bothRequired(f.tags, requiredTags(f.sql.root)).hashes()
	return &f, nil
}

// Match reports whether a message with these admitted attributes passes. It does not allocate.
func (f *Filter) Match(attributes batch.Encoded) bool {
	if f == nil {
		return true
	}
	if f.tags != nil && !f.tags.has(view(attributes.Tag())) {
		return false
	}
	return f.sql.root == nil || f.sql.root.test(attributes) == yes
}

// TagHashes gives, sorted, the batch.TagHash of the tags of which a match must have one.
// It is nil if any tag, or none, may match, and never empty otherwise. The caller must not change it.
func (f *Filter) TagHashes() []uint32 {
	if f == nil {
		return nil
	}
	return slices.Clip(f.tagHashes)
}

// Tags gives the tag expression sorted and without repeats, or "" if every message passes it.
func (f *Filter) Tags() string {
	if f == nil {
		return ""
	}
	return f.tagText
}

// SQL gives the condition as written, less the space around it, or "" if there is none.
func (f *Filter) SQL() string {
	if f == nil {
		return ""
	}
	return f.sql.text
}

// Equal reports whether the filters differ only in white space, comments, the case of keywords and the order of tags.
func (f *Filter) Equal(other *Filter) bool {
	if f == nil || other == nil {
		return f == other
	}
	return f.tagText == other.tagText && f.sql.canonical == other.sql.canonical
}

// String describes the filter on one line, for messages. It cuts a long one short.
func (f *Filter) String() string {
	if f == nil {
		return "no filter"
	}
	var parts []string
	if f.tagText != "" {
		parts = append(parts, "tags "+quote(f.tagText, longestShown))
	}
	if f.sql.text != "" {
		parts = append(parts, "SQL "+quote(f.sql.text, longestShown))
	}
	return strings.Join(parts, " and ")
}
