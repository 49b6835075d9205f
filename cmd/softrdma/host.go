package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softrdma/softrdma/internal/engine/fault"
	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/supervisor"
)

// hostFlags are the flags that run and cluster share.
type hostFlags struct {
	device          deviceFlags
	name            string
	profileName     string
	profile         *profile.Profile // set by check
	count           int
	named           []string
	quiet, busyPoll bool
	checking        checkFlags
}

// register adds all but the device flags. The help of --device goes on with more.
func (f *hostFlags) register(cmd *cobra.Command, more string) {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVar(&f.count, "devices", 1, "make `N` devices, named rxe0, rxe1 and so on, or as the profile says")
	flags.StringVar(&f.profileName, "profile", "", "behave as an adapter: a `NAME` ("+profileNames+") with any changes, as in connectx,memlock=no, or a file with the output of 'ibv_devinfo -v'")
	flags.StringArrayVar(&f.named, "device", nil, "make a device with this `NAME`"+more+"; may repeat")
	flags.StringVar(&f.name, "name", "", "let exec and ctl find this "+cmd.Name()+" by `NAME`")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "do not explain refused calls and failed QPs")
	flags.BoolVar(&f.busyPoll, "busy-poll", false, "let a program that polls an empty CQ keep its processor")
	f.checking.register(cmd)
}

// validName is what Linux allows for a device, less what would be ambiguous in a target or a flag.
var validName = regexp.MustCompile(`^\w[\w.-]{0,62}$`)

func checkName(flag, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("--%s %q: a name has 1 to 63 letters, digits, '_', '.' or '-', and starts with neither of the last two", flag, name)
	}
	return nil
}

// A deviceSpec is one --device.
type deviceSpec struct {
	name    string
	options []string
}

// devices returns the devices that the flags ask for.
func (f *hostFlags) devices(cmd *cobra.Command) (specs []deviceSpec, err error) {
	switch count := cmp.Or(len(f.named), f.count); {
	case len(f.named) > 0 && cmd.Flags().Changed("devices"):
		return nil, errors.New("give --devices N, or --device once for each device, but not both")
	case count < 1 || count > supervisor.MaxDevices:
		return nil, fmt.Errorf("cannot make %d devices: ask for 1 to %d", count, supervisor.MaxDevices)
	case len(f.named) == 0:
		for i := range count {
			specs = append(specs, deviceSpec{name: cmp.Or(f.profile, profile.Default()).DeviceName(i)})
		}
	}
	for _, text := range f.named {
		parts := strings.Split(text, ",")
		for i := range parts {
			parts[i] = strings.TrimSpace(parts[i])
		}
		if err := checkName("device", parts[0]); err != nil {
			return nil, fmt.Errorf("%w, as in --device mlx5_0", err)
		}
		if slices.ContainsFunc(specs, func(s deviceSpec) bool { return s.name == parts[0] }) {
			return nil, fmt.Errorf("two devices are named %q: give each its own name", parts[0])
		}
		specs = append(specs, deviceSpec{parts[0], parts[1:]})
	}
	return specs, nil
}

// check finds the mistakes that can be found before anything is opened or written. A forgotten file
// name makes --pcap take the next word.
func (f *hostFlags) check(cmd *cobra.Command, command []string) error {
	_, badRule := fault.Parse(f.device.faults)
	err := checkOutputName("pcap", f.device.pcap)
	if cmd.Flags().Changed("name") {
		err = cmp.Or(err, checkName("name", f.name))
	}
	if len(command) > 0 {
		err = cmp.Or(err, supervisor.CheckCommand(command[0]))
	}
	if err = cmp.Or(err, badRule, f.checking.validate()); err == nil && cmd.Flags().Changed("profile") {
		f.profile, err = loadProfile(f.profileName, f.log(cmd.ErrOrStderr()))
	}
	return err
}

func (f *hostFlags) log(stderr io.Writer) io.Writer {
	if f.quiet {
		return io.Discard
	}
	return stderr
}

// supervise completes a configuration from the flags, has start run it, and says what the faults did.
func (f *hostFlags) supervise(
	config supervisor.Config, stderr io.Writer, start func(supervisor.Config) (supervisor.Result, error),
) (supervisor.Result, error) {
	recorder, finishRecorder, err := f.device.openRecorder(stderr)
	if err != nil {
		return supervisor.Result{}, err
	}
	defer finishRecorder()
	config.Name, config.Faults, config.Recorder, config.BusyPoll = f.name, f.device.faults, recorder, f.busyPoll
	config.Seed, config.Log = cmp.Or(f.device.seed, 1+rand.Uint64N(math.MaxUint32)), f.log(stderr)
	config.Profile = f.profile
	result, err := f.checking.supervise(config, stderr, start)
	fired := false
	for _, count := range result.Faults {
		reportFault(stderr, count.Rule, count.Fired)
		fired = fired || count.Fired > 0
	}
	if fired && result.Status != 0 && f.device.seed == 0 {
		fmt.Fprintf(stderr, "softrdma: to have the faults choose alike again, add --seed %d\n", config.Seed)
	}
	return result, err
}

// endAsCommand ends softrdma as its command ended.
func endAsCommand(result supervisor.Result, err error) error {
	if start, ok := errors.AsType[*supervisor.StartError](err); ok {
		return &exitError{status: start.Status(), err: err}
	} else if err != nil {
		return err
	}
	result.Mimic()
	return &exitError{status: result.Status}
}
