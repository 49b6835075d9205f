package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/lab"
)

// exitUntestable is the status with which "git bisect run" skips a commit.
const exitUntestable = 125

// kernelFlags are the flags of every command that boots the lab.
type kernelFlags struct {
	kernel, console string
	args            []string
	bisect          bool
}

var kernelFlagNames = []string{"kernel", "kernel-arg", "console", "bisect"}

func (f *kernelFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.kernel, "kernel", "", "boot this `KERNEL`: a series or a suite of Debian's, a .deb file or an image (default "+lab.DefaultKernel+")")
	flags.StringArrayVar(&f.args, "kernel-arg", nil, "add `ARG` to the kernel's command line, such as slub_debug=FZP; may repeat")
	flags.StringVar(&f.console, "console", "", "write all that the guest's kernel prints to `FILE`")
	flags.BoolVar(&f.bisect, "bisect", false, "exit with status 125 if the kernel does not boot, so that git bisect run skips it")
}

// apply puts the flags in a guest's description.
func (f *kernelFlags) apply(config *lab.Config) error {
	config.Kernel, config.KernelArgs, config.ConsoleLog = f.kernel, f.args, f.console
	return checkOutputName("console", f.console)
}

// bootResult gives an error of [lab.Start] its exit status.
func (f *kernelFlags) bootResult(err error) error {
	if _, ok := errors.AsType[*lab.BootError](err); ok && f.bisect {
		return &exitError{status: exitUntestable, err: err}
	}
	return err
}

// showWarnings prints the reports of a guest's kernel, and returns the failure that they are.
func showWarnings(w io.Writer, reports []string) error {
	for _, report := range reports {
		fmt.Fprintf(w, "softrdma: the guest's kernel reports:\n%s\n", report)
	}
	if len(reports) == 0 {
		return nil
	}
	return failed(errors.New("the guest's kernel reported a fault of its own: --allow-warnings lets such a run pass"))
}
