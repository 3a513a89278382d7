package shard

const pageLines = 16

// lineIndex gives the line of each message that is in one. Neighbours share a page, which keeps the map within the processor's cache.
type lineIndex struct {
	pages map[uint64]*linePage
	size  int
}

type linePage struct {
	lines [pageLines]*line
	used  int
}

func (x *lineIndex) get(offset uint64) *line {
	if page := x.pages[offset/pageLines]; page != nil {
		return page.lines[offset%pageLines]
	}
	return nil
}

// add is for a message that is in no line.
func (x *lineIndex) add(offset uint64, l *line) {
	page := x.pages[offset/pageLines]
	if page == nil {
		if x.pages == nil {
			x.pages = map[uint64]*linePage{}
		}
		page = &linePage{}
		x.pages[offset/pageLines] = page
	}
	page.lines[offset%pageLines], page.used, x.size = l, page.used+1, x.size+1
}

// remove is for one that is.
func (x *lineIndex) remove(offset uint64) {
	page := x.pages[offset/pageLines]
	if page.lines[offset%pageLines], page.used, x.size = nil, page.used-1, x.size-1; page.used == 0 {
		delete(x.pages, offset/pageLines)
	}
}
