package options

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func parse(args ...string) (*Settings, error) {
	s := NewSettings()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	s.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	return s, s.CheckUnknown(false)
}

func mustParse(t *testing.T, args ...string) *Settings {
	t.Helper()
	s, err := parse(args...)
	require.NoError(t, err, "%q", args)
	return s
}

func TestEachOptionSetsItsOwnField(t *testing.T) {
	s := mustParse(t, strings.Fields(`--mode atomic --sieve-writes always --sieve-reads never --locks trust
		--window 8k --read-window 16k --align 512 --max-gap 100 --cycle 32k --queue-depth 3 --memory 2m --max-age 1m --poll 1ms
		--allow-other --read-only --daemon --hints h --listen :1 --log-level warn --log-format json --log-file l`)...)
	require.Len(t, s.given, len(s.Table()))
	s.given = nil
	require.Equal(t, &Settings{
		Options: Options{
			Mode: ModeAtomic, SieveWrites: SieveAlways, SieveReads: SieveNever, Locks: LocksTrust,
			Window: 8 << 10, ReadWindow: 16 << 10, Align: 512, MaxGap: 100, Cycle: 32 << 10, QueueDepth: 3,
			Memory: 2 << 20, MaxAge: time.Minute, Poll: time.Millisecond, AllowOther: true, ReadOnly: true,
		},
		Daemon: true, Hints: "h", Listen: ":1", LogLevel: "warn", LogFormat: LogJSON, LogFile: "l",
	}, s)
}

func TestDocumentedDefaultsAreTheRealOnes(t *testing.T) {
	s := NewSettings()
	s.Memory = memoryUnder(1 << 40)
	for _, o := range s.Table() {
		documented, _, _ := strings.Cut(strings.TrimPrefix(o.Default, "none"), ",")
		require.Equal(t, documented, s.Values()[o.Name], o.Name)
	}
}

func TestMemoryShrinksUnderASmallCgroupLimit(t *testing.T) {
	for limit, want := range map[uint64]int64{1<<64 - 1: 256 << 20, 1 << 30: 256 << 20, 128 << 20: 32 << 20, 1: 1 << 20} {
		require.Equal(t, want, memoryUnder(limit))
	}
}

func TestValuesAreReadAsPeopleTypeThem(t *testing.T) {
	for clean, spellings := range map[string][]string{
		"--window=4194304":      {"--window=4M", "--window=4m", "--window=4MiB", "--window=4Mi", "--window= 4 MB ", "-oind_wr_buffer_size=4096k"},
		"--window=1536k":        {"--window=1.5M"},
		"--window=auto":         {"-owindow=4m,window=Automatic"},
		"--sieve-writes=always": {"--sieve_writes=ALWAYS", "-oromio_ds_write=Enable", "-o, Sieve-Writes = enable ,"},
		"--poll=off":            {"--poll=0", "--poll=OFF", "--poll=0s"},
		"--poll=50us":           {"--poll=50µs", "--poll=50 US"},
		"--allow-other":         {"-oallow_other", "--allow_other=yes", "-odefaults,allow-other=1,_netdev,nofail,x-systemd.requires=a.mount"},
		"--read-only":           {"-oro", "-orw,read_only"},
		"--read-only=off":       {"-oro,rw"},
	} {
		for _, spelling := range spellings {
			require.Equal(t, mustParse(t, clean).Options, mustParse(t, spelling).Options, spelling)
		}
	}
}

func TestWrongValueNamesTheOptionAndWhatItAccepts(t *testing.T) {
	for arg, want := range map[string]string{
		"--mode=fast":         "mode takes shared, exclusive or atomic",
		"--window=4095":       "window takes a size from 4KiB to 64MiB, or auto",
		"--cycle=65M":         "cycle takes a size from 4KiB to 64MiB",
		"--memory=256":        "memory takes a size from 1MiB",
		"--memory=1e30":       "memory takes a size",
		"--max-gap=-1":        "max-gap takes a size",
		"--max-gap=0":         "max-gap takes a size from 1B",
		"--max-age=5":         "max-age takes a time with its unit, from 1ms to 24h",
		"--queue-depth=1.5":   "queue-depth takes a whole number from 1 to 1024",
		"--listen=9477":       "listen takes host:port",
		"--allow-other=maybe": "allow-other takes on or off",
		"-omode":              "mode needs a value: shared",
		"-owindwo=4m":         `unknown option "windwo"`,
		"-oro=no":             `unknown option "ro"`,
		"-oremount":           "unmount, and mount",
		"-odrop_privileges":   "only through mount(8)",
	} {
		_, err := parse(arg)
		require.ErrorContains(t, err, want, arg)
	}
}

func TestListKeepsGenericOptionsAndSkipsForeignOnes(t *testing.T) {
	s := NewSettings()
	require.NoError(t, s.SetList("noexec,cb_nodes=4,suid,novel,exec"))
	require.NoError(t, s.CheckUnknown(true))
	require.Equal(t, []string{"noexec", "suid", "exec"}, s.Generic)
	require.Equal(t, []Skipped{{"cb_nodes", "-o", doesNotApply}, {"novel", "-o", doesNotApply}}, s.Skipped)
}

func TestCommandLineComesBeforeEnvironmentAndThatBeforeHints(t *testing.T) {
	s := mustParse(t, "--window=8k")
	env := map[string]string{"SIEVEFS_WINDOW": "16k", "SIEVEFS_READ_WINDOW": "32k", "SIEVEFS_HINTS": "testdata/romio.hints"}
	require.NoError(t, s.ReadEnvironment(func(name string) string { return env[name] }))
	require.NoError(t, s.ReadHintsFile())
	require.Equal(t, []int64{8 << 10, 32 << 10, 1 << 20}, []int64{s.Window, s.ReadWindow, s.Align})
}

func TestWrongVariableIsNamed(t *testing.T) {
	err := NewSettings().ReadEnvironment(func(string) string { return "x" })
	require.ErrorContains(t, err, `"x" in SIEVEFS_MODE`)
}

// requireRoundTrip checks that the values are within their limits, and print as what they are.
func requireRoundTrip(t *testing.T, s *Settings) {
	t.Helper()
	again := NewSettings()
	for _, o := range again.Table() {
		require.NoError(t, again.set(o, s.Values()[o.Name]))
	}
	require.Equal(t, s.Options, again.Options)
}

func FuzzList(f *testing.F) {
	for _, seed := range []string{"rw,mode=exclusive,dev", "window=4097,poll=1500ns,max-age=10h", "=,,align=.,memory=1e9", "max_gap=nan1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		s := NewSettings()
		_ = s.SetList(list) // a refusal must leave valid values too
		requireRoundTrip(t, s)
	})
}
