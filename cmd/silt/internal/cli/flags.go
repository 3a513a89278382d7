package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/siltmq/silt/cmd/silt/internal/human"
)

var errNotBool = errors.New("expected true or false")

// applyEnvironment gives each flag that is not on the command line the value of its variable, unless that is empty.
func (p *process) applyEnvironment(command *cobra.Command) (err error) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		variable := variableOf(flag.Name)
		text := p.getenv(variable)
		if err != nil || text == "" || flag.Changed || flag.Annotations[cobra.FlagSetByCobraAnnotation] != nil {
			return
		}
		if cause := flag.Value.Set(text); cause != nil {
			if flag.Value.Type() == "bool" {
				cause = errNotBool
			}
			err = usagef("invalid value %q in %s: %w", text, variable, cause)
		}
		flag.Changed = true
		p.fromEnvironment = append(p.fromEnvironment, flag.Name)
	})
	return err
}

func variableOf(flag string) string {
	return "SILT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// blameEnvironment points from the flags that an error names to the variables that set them.
func (p *process) blameEnvironment(err error) {
	for _, flag := range p.fromEnvironment {
		if strings.Contains(err.Error(), "--"+flag) {
			p.notef("--%s is set by %s.", flag, variableOf(flag))
		}
	}
}

// parsedFlag is a flag that hands its text to a function.
type parsedFlag struct {
	// kind stands for the value in help.
	kind, text string
	set        func(string) error
}

func (f *parsedFlag) Type() string   { return f.kind }
func (f *parsedFlag) String() string { return f.text }

func (f *parsedFlag) Set(text string) error {
	f.text = text
	return f.set(text)
}

// newFlag stores what parse makes of a flag in target. Help shows target's present value as the default, unless it is zero.
func newFlag[T comparable](kind string, target *T, parse func(string) (T, error), format func(T) string) pflag.Value {
	flag := &parsedFlag{kind: kind, set: func(text string) (err error) {
		*target, err = parse(text)
		return err
	}}
	var zero T
	if *target != zero {
		flag.text = format(*target)
	}
	return flag
}

func textFlag(kind string, target *string, check func(string) error) pflag.Value {
	return newFlag(kind, target, func(text string) (string, error) { return text, check(text) }, strconv.Quote)
}

var errEmpty = errors.New("it cannot be empty")

// notEmpty catches the unset shell variable that would otherwise pass for the flag's absence.
func notEmpty(text string) error {
	if strings.TrimSpace(text) == "" {
		return errEmpty
	}
	return nil
}

func sizeFlag[T int | int64](target *T) pflag.Value {
	return newFlag("SIZE", target, func(text string) (T, error) {
		size, err := human.ParseSize(text)
		return T(size), err
	}, human.Size[T])
}

func durationFlag(target *time.Duration) pflag.Value {
	return newFlag("DURATION", target, human.ParseDuration, human.Duration)
}

func positiveDurationFlag(target *time.Duration) pflag.Value {
	return newFlag("DURATION", target, func(text string) (time.Duration, error) {
		duration, err := human.ParseDuration(text)
		if err == nil && duration == 0 {
			err = errors.New("it must be more than zero")
		}
		return duration, err
	}, human.Duration)
}

func numberFlag[T int | uint32 | uint64](target *T, least, most T) pflag.Value {
	return newFlag("N", target, func(text string) (T, error) {
		number, err := human.ParseCount(text, uint64(least), uint64(most))
		return T(number), err
	}, human.Count[T])
}

func timeFlag(target *time.Time) pflag.Value {
	return newFlag("TIME", target, func(text string) (time.Time, error) { return human.ParseTime(text, time.Now()) }, time.Time.String)
}

// listFlag may be repeated, and takes no empty value.
func listFlag(kind string, target *[]string) pflag.Value {
	return &parsedFlag{kind: kind, set: func(text string) error {
		if text == "" {
			return errEmpty
		}
		*target = append(*target, text)
		return nil
	}}
}

// countFlag refuses zero, which stands for no limit.
func countFlag(target *int) pflag.Value { return numberFlag(target, 1, math.MaxInt) }

// countChanged gives how many of the flags are set.
func countChanged(flags *pflag.FlagSet, names ...string) (count int) {
	for _, name := range names {
		if flags.Changed(name) {
			count++
		}
	}
	return count
}
