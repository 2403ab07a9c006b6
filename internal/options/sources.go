package options

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/pflag"
)

// set gives an option its value.
func (s *Settings) set(o Option, text string) error {
	if !o.value.parse(strings.TrimSpace(text)) {
		return fmt.Errorf("%s takes %s", o.Name, o.Accepts())
	}
	s.given[o.Name] = true
	return nil
}

// helpWidth is what the flags' names leave of 100 columns.
const helpWidth = 58

// AddFlags defines -o and a flag for each option. Where they give an option twice, the last wins.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(canonical(name))
	})
	for _, o := range s.Table() {
		flag := flags.VarPF(flagValue{o.Argument(), func(text string) error { return s.set(o, text) }}, o.Name, "", o.Help)
		if o.Argument() == "" {
			flag.NoOptDefVal = "true"
		} else if o.Default != "none" {
			flag.Usage += " (default " + o.Default + ")"
		}
		flag.Usage = wordwrap.WrapString(flag.Usage, helpWidth)
	}
	flags.VarP(flagValue{"LIST", s.SetList}, "options", "o", "options as in fstab: mode=exclusive,allow_other,noexec")
}

type flagValue struct {
	argument string
	set      func(string) error
}

func (f flagValue) Set(text string) error { return f.set(text) }
func (f flagValue) String() string        { return "" } // the usage text has the default

func (f flagValue) Type() string {
	if f.argument == "" {
		return "bool"
	}
	return f.argument
}

// KernelOptions are those that the kernel applies to a filesystem of any type.
var KernelOptions = []string{
	"dev", "nodev", "suid", "nosuid", "exec", "noexec", "sync", "async", "dirsync", "symfollow", "nosymfollow",
	"atime", "noatime", "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime", "lazytime", "nolazytime",
}

// idleOptions are meant for mount(8) and systemd, or ask for what sievefs does anyway.
var idleOptions = []string{
	"", "defaults", "auto", "noauto", "user", "nouser", "users", "owner", "group", "nofail", "_netdev", "comment",
	"silent", "loud", "iversion", "noiversion", "default_permissions", "nonempty",
}

// hintFamilies begin the names of MPI-IO hints that have no counterpart here.
var hintFamilies = []string{"romio_", "cb_", "striping_"}

// SetList takes options as mount(8) passes them: "rw,mode=exclusive,allow_other".
// Keys that name nothing are kept for CheckUnknown.
func (s *Settings) SetList(list string) error {
	for item := range strings.SplitSeq(list, ",") {
		if err := s.setItem(item); err != nil {
			return err
		}
	}
	return nil
}

func (s *Settings) setItem(item string) error {
	key, text, hasValue := strings.Cut(item, "=")
	key = strings.ToLower(strings.TrimSpace(key))
	if o, ok := s.find(key); ok {
		switch {
		case hasValue:
			return s.set(o, text)
		case o.Argument() == "":
			return s.set(o, "on")
		}
		return fmt.Errorf("%s needs a value: %s", key, o.Accepts())
	}
	switch {
	case slices.Contains(idleOptions, key) || strings.HasPrefix(key, "x-"):
	case slices.ContainsFunc(hintFamilies, func(family string) bool { return strings.HasPrefix(key, family) }):
		s.Skipped = append(s.Skipped, Skipped{key, "-o", doesNotApply})
	case key == "drop_privileges" || key == "setuid":
		s.ForMountFuse = key
	case hasValue:
		s.unknown = append(s.unknown, key)
	default:
		return s.setGeneric(key)
	}
	return nil
}

func (s *Settings) setGeneric(key string) error {
	switch {
	case key == "ro":
		return s.setItem("read-only=on")
	case key == "rw":
		return s.setItem("read-only=off")
	case key == "remount":
		return fmt.Errorf("%s is not supported; unmount, and mount with the new options", key)
	case slices.Contains(KernelOptions, key):
		s.Generic = append(s.Generic, key)
	default:
		s.unknown = append(s.unknown, key)
	}
	return nil
}

// CheckUnknown refuses a key in -o that names nothing, or skips it if sloppy, as `mount -s` asks.
func (s *Settings) CheckUnknown(sloppy bool) error {
	if s.ForMountFuse != "" {
		return fmt.Errorf("%s works only through mount(8); use `mount -t fuse.sievefs`", s.ForMountFuse)
	}
	for _, key := range s.unknown {
		if !sloppy {
			return fmt.Errorf("unknown option %q in -o; `sievefs mount --help` lists the options", key)
		}
		s.Skipped = append(s.Skipped, Skipped{key, "-o", doesNotApply})
	}
	return nil
}

// ReadEnvironment takes the options that have no value yet from SIEVEFS_* variables. An empty one counts as unset.
func (s *Settings) ReadEnvironment(getenv func(string) string) error {
	for _, o := range s.Table() {
		text := getenv(o.Variable())
		if text == "" || s.given[o.Name] {
			continue
		}
		if err := s.set(o, text); err != nil {
			return fmt.Errorf("invalid value %q in %s: %w", text, o.Variable(), err)
		}
	}
	return nil
}
