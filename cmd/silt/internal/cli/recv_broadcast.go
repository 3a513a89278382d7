package cli

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// These two values of --broadcast are no names, so that SILT_BROADCAST works as other switches do.
const (
	broadcastOn  = "true"
	broadcastOff = "false"
)

// broadcast is the flags of a consumer that gets every message.
type broadcast struct {
	// name is empty for a plain member of the group.
	name       string
	madeUp     bool
	idleExpiry time.Duration
	// nameAt counts the arguments before the flag.
	nameAt int
}

func (b *broadcast) addFlags(flags *pflag.FlagSet) {
	flags.VarPF(&parsedFlag{kind: "NAME", set: func(name string) error {
		b.name, b.nameAt = name, flags.NArg()
		return notEmpty(name)
	}}, "broadcast", "", "get every message from now on, instead of a share; with a name, go on from where that name stopped").NoOptDefVal = broadcastOn
	flags.Var(positiveDurationFlag(&b.idleExpiry), "idle-expiry", "how long the position of a --broadcast name outlives its consumer (default 1h)")
}

// takeName gives the arguments without the NAME of `--broadcast NAME`. The flag library takes an optional value only after "=".
func (b *broadcast) takeName(args []string) []string {
	if b.name != broadcastOn || len(args) < 2 || b.nameAt >= len(args) || args[b.nameAt] == "" {
		return args
	}
	b.name = args[b.nameAt]
	return slices.Concat(args[:b.nameAt], args[b.nameAt+1:])
}

func (b *broadcast) check() error {
	switch b.name {
	case broadcastOn:
		b.name, b.madeUp = strings.ToLower(rand.Text()), true
	case broadcastOff:
		b.name = ""
	}
	if b.name == "" && b.idleExpiry != 0 {
		return usagef("--idle-expiry goes with --broadcast; for a shared group, use 'silt group update'")
	}
	return nil
}
