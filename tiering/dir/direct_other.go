//go:build !linux

package dir

import "os"

func writeDirect(*os.File, []byte) (int, error) { return 0, nil }
