package dir

import (
	"context"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/siltmq/silt/tiering/bucket"
	"github.com/siltmq/silt/tiering/drivers/checked"
)

func (d driver) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		root, err := d.enter()
		if err != nil {
			yield(bucket.Object{}, err)
			return
		}
		defer root.Close()
		listing{files: root.FS(), prefix: prefix, after: after, yield: yield}.walk(ctx, "")
	}
}

type listing struct {
	files         fs.FS
	prefix, after string
	yield         func(bucket.Object, error) bool
}

// walk lists the keys under parent, which is empty or ends in a slash. It reports whether to go on.
func (l listing) walk(ctx context.Context, parent string) bool {
	entries, err := fs.ReadDir(l.files, path.Clean(parent))
	if err != nil {
		return l.skipIfAbsent(err)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(keyPart(a), keyPart(b)) })
	for _, entry := range entries {
		if ctx.Err() != nil || checked.IsKey(entry.Name()) && !l.visit(ctx, parent+keyPart(entry), entry) {
			return false
		}
	}
	return true
}

func (l listing) visit(ctx context.Context, key string, entry fs.DirEntry) bool {
	matches, follows := strings.HasPrefix(key, l.prefix), key > l.after
	if entry.IsDir() {
		wanted := (matches || strings.HasPrefix(l.prefix, key)) && (follows || strings.HasPrefix(l.after, key))
		return !wanted || l.walk(ctx, key)
	}
	if !matches || !follows {
		return true
	}
	info, err := entry.Info()
	if err != nil {
		return l.skipIfAbsent(err)
	}
	return l.yield(bucket.Object{Key: key, Size: info.Size()}, nil)
}

// skipIfAbsent passes over what was deleted during the listing, and ends it on any other error.
func (l listing) skipIfAbsent(err error) bool {
	if !isAbsent(err) {
		l.yield(bucket.Object{}, err)
	}
	return isAbsent(err)
}

// keyPart gives a directory its slash, which decides its place in byte order.
func keyPart(entry fs.DirEntry) string {
	if entry.IsDir() {
		return entry.Name() + "/"
	}
	return entry.Name()
}
