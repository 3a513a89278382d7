package simfs

import (
	"maps"
	"slices"
)

// SectorSize is the unit that reaches the disk whole or not at all.
const SectorSize = 512

// A sector never changes once it is stored, so that crash images can share it.
type sector [SectorSize]byte

// content is the bytes of a file. An absent sector holds zeros, as does all that lies past size.
type content struct {
	size    int64
	sectors map[int64]*sector
}

func (c *content) clone() content {
	copied := content{size: c.size, sectors: make(map[int64]*sector, len(c.sectors))}
	maps.Copy(copied.sectors, c.sectors)
	return copied
}

// edit replaces a sector with a copy, and returns that.
func (c *content) edit(index int64) *sector {
	copied := new(sector)
	if old := c.sectors[index]; old != nil {
		*copied = *old
	}
	c.sectors[index] = copied
	return copied
}

func (c *content) resize(size int64) {
	if size < c.size {
		maps.DeleteFunc(c.sectors, func(index int64, _ *sector) bool { return index*SectorSize >= size })
		if last := size / SectorSize; c.sectors[last] != nil {
			clear(c.edit(last)[size%SectorSize:])
		}
	}
	c.size = size
}

func (c *content) flip(bit int64) {
	if at := bit / 8; at < c.size {
		c.edit(at / SectorSize)[at%SectorSize] ^= 1 << (bit % 8)
	}
}

func (c *content) readAt(dst []byte, offset int64) int {
	dst = dst[:min(int64(len(dst)), max(c.size-offset, 0))]
	var zeros sector
	for done := 0; done < len(dst); {
		at := offset + int64(done)
		source := c.sectors[at/SectorSize]
		if source == nil {
			source = &zeros
		}
		done += copy(dst[done:], source[at%SectorSize:])
	}
	return len(dst)
}

// edit is one unsynced change to a file: a version of a sector or, if data is nil, a new size.
type edit struct {
	index int64
	data  *sector
	size  int64
}

type inode struct {
	visible, durable content
	unsynced         []edit
}

func newInode(initial content) *inode {
	return &inode{visible: initial.clone(), durable: initial.clone()}
}

func (n *inode) clone() *inode {
	return &inode{visible: n.visible.clone(), durable: n.durable.clone(), unsynced: slices.Clone(n.unsynced)}
}

func (n *inode) resize(size int64) {
	n.visible.resize(size)
	n.unsynced = append(n.unsynced, edit{size: size})
}

func (n *inode) writeAt(data []byte, offset int64) {
	if end := offset + int64(len(data)); len(data) > 0 && end > n.visible.size {
		n.resize(end)
	}
	for len(data) > 0 {
		index := offset / SectorSize
		target := n.visible.edit(index)
		written := copy(target[offset%SectorSize:], data)
		n.unsynced = append(n.unsynced, edit{index: index, data: target})
		data, offset = data[written:], offset+int64(written)
	}
}

// replay applies the edits that keep chooses. So a sector may end up in any
// version that it has had since the last sync, and the file with any such size.
func (c *content) replay(edits []edit, keep func() bool) {
	for _, edit := range edits {
		switch {
		case !keep():
		case edit.data == nil:
			c.resize(edit.size)
		case (edit.index+1)*SectorSize <= c.size:
			c.sectors[edit.index] = edit.data
		case edit.index*SectorSize < c.size:
			copy(c.edit(edit.index)[:c.size%SectorSize], edit.data[:])
		}
	}
}

func (n *inode) sync() {
	n.durable.replay(n.unsynced, everything)
	n.unsynced = nil
}

// failSync does as Linux does: the written sectors stay readable, but count as
// clean, so that no later sync makes them durable.
func (n *inode) failSync() {
	n.unsynced = slices.DeleteFunc(n.unsynced, func(e edit) bool { return e.data != nil })
}
