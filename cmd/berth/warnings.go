package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"
)

// warningsOf returns a logger that prints a plain line to the command's standard error.
func warningsOf(command *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(warningWriter{command}, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch a.Key {
			case slog.TimeKey, slog.LevelKey:
				return slog.Attr{}
			case slog.MessageKey:
				a.Key = "warning"
			}
			return a
		},
	}))
}

// warningWriter finds the stream late, since a command has none until it has a parent.
type warningWriter struct{ *cobra.Command }

func (w warningWriter) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(w.ErrOrStderr(), "berth: %s", line)
	return len(line), err
}
