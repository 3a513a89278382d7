package miniotest

import (
	"errors"
	"os"
	"strings"
	"testing"
)

// Start launches a server that stops when the test ends. Without the minio
// program it skips the test, or fails it if the variable CI is set.
func Start(tb testing.TB) *Server {
	tb.Helper()
	server, err := Launch(tb.Context(), tb.TempDir())
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(server.Stop)
	return server
}

// Setenv applies Env to this process for the length of the test, which cannot then be parallel.
func (s *Server) Setenv(tb testing.TB) { SetenvFor(tb, s.URL()) }

// SetenvFor is Setenv for another endpoint, such as a proxy in front of a server.
func SetenvFor(tb testing.TB, endpoint string) {
	for _, setting := range envFor(endpoint) {
		name, value, _ := strings.Cut(setting, "=")
		tb.Setenv(name, value)
	}
}
