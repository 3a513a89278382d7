// Command silt is the Silt server and its command-line client.
package main

import (
	"os"

	"github.com/siltmq/silt/cmd/silt/internal/cli"
	"github.com/siltmq/silt/cmd/silt/internal/memory"
)

func main() {
	memory.Pace()
	os.Exit(cli.Main())
}
