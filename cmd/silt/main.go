// Command silt is the Silt server and its command-line client.
package main

import (
	"os"

	"github.com/siltmq/silt/cmd/silt/internal/cli"
)

func main() { os.Exit(cli.Main()) }
