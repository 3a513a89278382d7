package tiering

// Probe says which messages a reader wants: those that pass every field that is set. The zero value wants all.
type Probe struct {
	// TagHashes are batch.TagHash of the tags of which a message must have one.
	TagHashes []uint32
	// ID is a message's own id or its generated one. Key is one of its keys or its ordering key.
	ID, Key string
}

// IsLookup reports whether the probe has an id or a key, which few messages share.
func (p Probe) IsLookup() bool { return p.ID != "" || p.Key != "" }
