package index

import (
	"bytes"
	"encoding/binary"
	"errors"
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

var (
	be = binary.BigEndian

	errIncomplete = errors.New("the index lacks part of a container")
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

// Table is one tier of one log.
type Table struct {
	db   *DB
	name string
}

// Table gives the table of that name. No name may be a prefix of another.
func (db *DB) Table(name string) *Table { return &Table{db: db, name: name} }

func (t *Table) key(kind byte) []byte {
	return append(append(make([]byte, 0, len(t.name)+24), t.name...), kind)
}

func (t *Table) listKey(container Container, number uint32) []byte {
	return be.AppendUint32(container.append(t.key(kindList)), number)
}

// Add records where a container keeps its runs. Adding it again is harmless.
func (t *Table) Add(container Container, runs []Run) error { return t.add(container, runs, true) }

// AddPart lets Find see some of a container's runs, without Has or Runs taking them for all.
func (t *Table) AddPart(container Container, runs []Run) error { return t.add(container, runs, false) }

func (t *Table) add(container Container, runs []Run, whole bool) error {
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
		if !whole {
			return nil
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
func (t *Table) Has(container Container) bool {
	return t.db.view(func(txn *badger.Txn) error {
		_, err := txn.Get(container.append(t.key(kindContainer)))
		return err
	}) == nil
}

// Containers lists the containers added.
func (t *Table) Containers() []Container {
	var containers []Container
	prefix := t.key(kindContainer)
	_ = t.db.view(func(txn *badger.Txn) error { // what cannot be read counts as missing
		it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			containers = append(containers, decodeContainer(it.Item().Key()[len(prefix):]))
		}
		return nil
	})
	return containers
}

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
	marker, err := get(txn, container.append(t.key(kindContainer)))
	if err != nil || len(marker) != 4 {
		return nil, 0, errIncomplete
	}
	for number := range be.Uint32(marker) {
		list, err := get(txn, t.listKey(container, number))
		if err != nil || len(list)%pageKeySize != 0 {
			return keys, number, errIncomplete
		}
		for key := range slices.Chunk(list, pageKeySize) {
			keys = append(keys, append(t.key(kindPage), key...))
		}
	}
	return keys, be.Uint32(marker), nil
}

func get(txn *badger.Txn, key []byte) ([]byte, error) {
	item, err := txn.Get(key)
	if err != nil {
		return nil, err
	}
	return item.ValueCopy(nil)
}

// Runs gives back what was added for a container, if all of it is there.
func (t *Table) Runs(container Container) (runs []Run, found bool) {
	err := t.db.view(func(txn *badger.Txn) error {
		keys, _, err := t.pageKeys(txn, container)
		if err != nil {
			return err
		}
		for _, key := range keys {
			item, err := txn.Get(key)
			if err != nil {
				return err
			}
			page, err := decodePage(item)
			if err != nil || page.Container != container {
				return errIncomplete
			}
			queue := be.Uint64(key[len(key)-pageKeySize:])
			if last := len(runs) - 1; last >= 0 && runs[last].Queue == queue {
				runs[last].Spans = append(runs[last].Spans, page.Spans...)
			} else {
				runs = append(runs, Run{Queue: queue, Spans: page.Spans, Sieve: page.Sieve})
			}
		}
		return nil
	})
	return runs, err == nil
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
	return t.db.write(func(writes *badger.WriteBatch) error {
		for _, key := range keys {
			if err := writes.Delete(key); err != nil {
				return err
			}
		}
		return nil
	})
}
