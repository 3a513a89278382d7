package index

import (
	"bytes"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

// Keys are big-endian, after the table's name:
//
//	'p' queue (8) end offset (8)   ->  container (16), with metaSieve a section (8), up to pageSpans spans
//	'l' container (16) number (4)  ->  up to listPages page keys, without name and 'p'
//	'c' container (16)             ->  how many lists it has (4); written last
const (
	kindPage      = 'p'
	kindList      = 'l'
	kindContainer = 'c'

	pageSpans     = 128
	listPages     = 1024
	pageKeySize   = 16
	containerSize = 16
	sectionSize   = 8

	// metaSieve is in badger's byte of user metadata.
	metaSieve = 1
)

// Container names a local segment or, with an epoch and a serial number, an object made from one.
type Container struct {
	Segment       uint64
	Epoch, Serial uint32
}

func (c Container) append(dst []byte) []byte {
	return be.AppendUint32(be.AppendUint32(be.AppendUint64(dst, c.Segment), c.Epoch), c.Serial)
}

func decodeContainer(data []byte) Container {
	return Container{Segment: be.Uint64(data), Epoch: be.Uint32(data[8:]), Serial: be.Uint32(data[12:])}
}

// Page is some consecutive spans of one queue in one container.
type Page struct {
	Container Container
	Spans     []Span
	// Sieve is that of the run that the page is part of.
	Sieve Section
}

// End gives the offset after the last message.
func (p Page) End() uint64 { return p.Spans[len(p.Spans)-1].End() }

// Table indexes objects. Its keys go queue by queue, so one seek finds an offset however many objects there are.
type Table struct{ keyspace }

// Table gives the table of that name. No name may be a prefix of another.
func (db *DB) Table(name string) *Table { return &Table{keyspace{db: db, name: name}} }

func (t *Table) listKey(container Container, number uint32) []byte {
	return be.AppendUint32(container.append(t.key(kindList)), number)
}

// Add records where a container keeps its runs. Adding it again is harmless.
func (t *Table) Add(container Container, runs []Run) error {
	return t.db.write(func(writes *badger.WriteBatch) error {
		var pageKeys []byte
		for _, run := range runs {
			for spans := range slices.Chunk(run.Spans, pageSpans) {
				key := be.AppendUint64(be.AppendUint64(t.key(kindPage), run.Queue), spans[len(spans)-1].End())
				pageKeys = append(pageKeys, key[len(key)-pageKeySize:]...)
				if err := writes.SetEntry(Page{Container: container, Spans: spans, Sieve: run.Sieve}.entry(key)); err != nil {
					return err
				}
			}
		}
		var lists uint32
		for list := range slices.Chunk(pageKeys, listPages*pageKeySize) {
			if err := writes.Set(t.listKey(container, lists), list); err != nil {
				return err
			}
			lists++
		}
		return writes.Set(container.append(t.key(kindContainer)), be.AppendUint32(nil, lists))
	})
}

// Has reports whether a container has been added.
func (t *Table) Has(container Container) bool { return t.has(container.append(t.key(kindContainer))) }

// Find gives the page that holds an offset.
func (t *Table) Find(queue, offset uint64) (page Page, found bool) {
	prefix := be.AppendUint64(t.key(kindPage), queue)
	err := t.db.view(func(txn *badger.Txn) (err error) {
		// With all versions, a deleted page ends the search instead of starting a walk over tombstones.
		it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix, AllVersions: true})
		defer it.Close()
		if it.Seek(be.AppendUint64(bytes.Clone(prefix), offset+1)); it.Valid() && !it.Item().IsDeletedOrExpired() {
			page, err = decodePage(it.Item())
		}
		return err
	})
	_, found = Locate(page.Spans, offset)
	return page, found && err == nil
}

func (p Page) entry(key []byte) *badger.Entry {
	entry := &badger.Entry{Key: key, Value: p.Container.append(make([]byte, 0, containerSize+sectionSize+3*spanFields*len(p.Spans)))}
	if p.Sieve.Length > 0 {
		entry.UserMeta, entry.Value = metaSieve, be.AppendUint32(be.AppendUint32(entry.Value, p.Sieve.Position), p.Sieve.Length)
	}
	entry.Value = AppendSpans(entry.Value, p.Spans)
	return entry
}

func decodePage(item *badger.Item) (page Page, err error) {
	head := containerSize
	if item.UserMeta() == metaSieve {
		head += sectionSize
	}
	err = item.Value(func(value []byte) error {
		if len(value) < head {
			return errIncomplete
		}
		if page.Container = decodeContainer(value); head > containerSize {
			page.Sieve = Section{Position: be.Uint32(value[containerSize:]), Length: be.Uint32(value[containerSize+4:])}
		}
		page.Spans, err = DecodeSpans(value[head:])
		return err
	})
	return page, err
}

// pageKeys gives the keys of a container's pages, in the order added, and how many lists hold them.
func (t *Table) pageKeys(txn *badger.Txn, container Container) (keys [][]byte, lists uint32, err error) {
	if lists, err = getCount(txn, container.append(t.key(kindContainer))); err != nil {
		return nil, 0, err
	}
	for number := range lists {
		list, err := get(txn, t.listKey(container, number))
		if err != nil || len(list)%pageKeySize != 0 {
			return keys, number, errIncomplete
		}
		for key := range slices.Chunk(list, pageKeySize) {
			keys = append(keys, append(t.key(kindPage), key...))
		}
	}
	return keys, lists, nil
}

// Remove forgets a container.
func (t *Table) Remove(container Container) error {
	keys := [][]byte{container.append(t.key(kindContainer))}
	_ = t.db.view(func(txn *badger.Txn) error { // of an incomplete container, remove what can be found
		pages, lists, _ := t.pageKeys(txn, container)
		keys = append(keys, pages...)
		for number := range lists {
			keys = append(keys, t.listKey(container, number))
		}
		return nil
	})
	return t.remove(keys)
}
