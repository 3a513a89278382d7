//go:build !linux

package dir

import (
	"context"
	"os"
)

func writeDirect(context.Context, *os.File, []byte) (int, error) { return 0, nil }
