// Berth costs a model, places its ops on the CPU and GPUs by total cost, explains the plan, and runs it.
//
// Results go to standard output and warnings to standard error. It exits with 1 on failure and 2 on wrong usage.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/report"
	"github.com/berth/berth/passes"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// usageError is a mistake in the command line that only shows once a command has started.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "berth",
		Short: "Place a model's ops on the CPU and GPUs by total cost, and run it",
		Example: `  berth plan model.onnx --dim batch=1 --machine h100
  berth run model.onnx --dim batch=1`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = fmt.Sprintf("%s, built by %s for %s/%s", build.Main.Version, build.GoVersion, runtime.GOOS, runtime.GOARCH)
	}
	root.AddCommand(devicesCommand(), costCommand(), planCommand(), explainCommand(), runCommand(), benchCommand())
	root.AddCommand(calibrateCommand(), tuneCommand(), exportCommand())
	return root
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root, started := rootCommand(), false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprint(stderr, "berth: ")
	for line := range strings.SplitSeq(strings.TrimSpace(err.Error())+hint(err), "\n") {
		fmt.Fprintln(stderr, report.Safe(strings.ReplaceAll(line, "\t", "  ")))
	}
	if _, misused := errors.AsType[usageError](err); misused || !started {
		fmt.Fprintf(stderr, "See '%s --help'.\n", command.CommandPath())
		return 2
	}
	return 1
}

// hint returns the flags that would mend err, if there are any.
func hint(err error) string {
	unbound, ok := errors.AsType[*passes.UnboundError](err)
	if !ok {
		return ""
	}
	flags := "; add"
	for _, name := range unbound.Dims {
		flags += " --dim " + shellWord(name+"=N")
	}
	for _, name := range unbound.Inputs {
		flags += " --shape " + shellWord(name+"=AxBxC")
	}
	return flags
}

func shellWord(word string) string {
	if unsafeInName.MatchString(strings.ReplaceAll(word, "=", "")) {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return word
}

// arguments accepts the named arguments. Those in brackets are optional.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > len(names) {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return fmt.Errorf("%s is missing", names[len(args)])
		}
		return nil
	}
}

func printJSON[T any](w io.Writer, result T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}
