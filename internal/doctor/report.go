package doctor

import (
	"fmt"
	"strings"
	"time"

	"sievefs/internal/options"
	"sievefs/internal/view"
)

// A small write through the mount costs roughly this much, whatever the store. A store whose own
// small writes are not clearly slower has nothing to gain.
const (
	sharedWrite    = 10 * time.Microsecond // a trip to the daemon
	exclusiveWrite = 2 * time.Microsecond  // a copy into the kernel's cache
	clearly        = 2
)

// Report returns the facts, the verdict and the advice, wrapped to width.
func (f Findings) Report(width int) (lines []string) {
	add := func(label, text string) {
		lines = append(lines, view.Paragraph(fmt.Sprintf("%-12s", label), text, width)...)
	}
	add("directory", f.Dir)
	add("filesystem", f.Profile.Type)
	add("locks", f.locks())
	add("gaps", f.gaps())
	if f.SpeedErr == nil {
		add("latency", f.latency())
		add("bandwidth", f.bandwidth())
	}
	add("host", fmt.Sprintf("Linux %s, %d CPU(s)", f.Kernel, f.CPUs))
	if f.MountErr != nil {
		add("FUSE", f.MountErr.Error())
	} else {
		add("FUSE", "/dev/fuse works, and this user mounts "+f.Mounting)
	}
	lines = append(lines, "")
	add("verdict", f.verdict())
	for _, advice := range f.advice() {
		add("advice", advice)
	}
	return lines
}

func (f Findings) locks() string {
	switch {
	case f.Speed.LockErr != nil:
		return fmt.Sprintf("a range lock failed: %v", f.Speed.LockErr)
	case f.Profile.LocksReach:
		return "usable: " + f.Profile.LockReason
	}
	return "not relied on: " + f.Profile.LockReason
}

func (f Findings) rewritesGaps() (bool, string) {
	yes, why := f.Profile.RewritesGaps(f.Options)
	switch {
	case yes && f.Speed.DirectErr != nil:
		return false, "the store cannot be read with O_DIRECT"
	case yes && f.Speed.LockErr != nil && f.Options.Mode != options.ModeExclusive:
		return false, "the store refuses range locks"
	}
	return yes, why
}

func (f Findings) gaps() string {
	yes, why := f.rewritesGaps()
	if yes {
		return "will be rewritten: " + why
	}
	return "will not be rewritten: " + why
}

func (f Findings) latency() string {
	text := fmt.Sprintf("%s for a small write, %s with a sync", view.Duration(f.Speed.SmallWrite), view.Duration(f.Speed.Sync))
	if f.Speed.LockErr != nil {
		return text
	}
	return fmt.Sprintf("%s, %s for a lock", text, view.Duration(f.Speed.Lock))
}

func (f Findings) bandwidth() string {
	writing := view.Size(int64(f.Speed.WriteRate)) + "/s writing"
	if f.Speed.DirectErr != nil {
		return fmt.Sprintf("%s; reading with O_DIRECT failed: %v", writing, f.Speed.DirectErr)
	}
	return fmt.Sprintf("%s, %s/s reading", writing, view.Size(int64(f.Speed.ReadRate)))
}

func (f Findings) verdict() string {
	through := sharedWrite
	if f.Options.Mode == options.ModeExclusive {
		through = exclusiveWrite
	}
	costs := fmt.Sprintf("a small write takes %s here, and roughly %s through a mount in %s mode.",
		view.Duration(f.Speed.SmallWrite), view.Duration(through), f.Options.Mode)
	rewrites, _ := f.rewritesGaps()
	switch {
	case !f.Profile.Remote:
		return "sievefs will not help: the filesystem is local, and the kernel's cache already gathers small writes."
	case f.SpeedErr != nil:
		return "unknown, since the store could not be measured."
	case f.Options.Mode == options.ModeAtomic:
		return "sievefs will not help with speed: atomic mode sends each write to the store, under a lock."
	case f.Speed.SmallWrite < clearly*through:
		return "sievefs will not help with speed: " + costs
	case !rewrites:
		return "sievefs will help little as it is: it can join only records that touch, since gaps will not be rewritten."
	}
	return "sievefs should speed up small strided writes: " + costs
}

func (f Findings) advice() (list []string) {
	if !f.Profile.Remote {
		return nil
	}
	switch {
	case f.Speed.LockErr != nil && f.Options.Locks != options.LocksNone:
		list = append(list, "Start the store's lock service. If it has none, mount with --locks none.")
	case !f.Profile.LocksReach && f.Options.Locks == options.LocksAuto:
		list = append(list, lockAdvice(f.Profile.Type)+"If only this host writes here, mount with --locks trust.")
	}
	if f.Options.Mode == options.ModeShared && f.Speed.SmallWrite >= clearly*exclusiveWrite {
		list = append(list, "If one node at a time writes each file, --mode exclusive is much faster.")
	}
	if f.Profile.Type == "fuse.glusterfs" {
		list = append(list,
			"A restarted GlusterFS server forgets locks silently, unless you run `gluster volume set VOLUME client.strict-locks on`.",
			"Two GlusterFS caches can show a node stale data for a second. If nodes read each other's writes, "+
				"run `gluster volume set VOLUME performance.quick-read off` and the same for performance.stat-prefetch.")
	}
	if f.Profile.LocksReach && f.Options.Locks == options.LocksAuto {
		list = append(list, "On a cluster, mount the directory over itself on every node, so that no program can bypass the locks.")
	}
	if f.CPUs < 2 {
		list = append(list, "With one CPU the daemon cannot poll, so each call costs more. Give it a second.")
	}
	return list
}

func lockAdvice(fsType string) string {
	switch {
	case strings.HasPrefix(fsType, "nfs"):
		return "Mount the store without nolock and local_lock. "
	case fsType == "lustre":
		return "Mount the store with flock. "
	}
	return ""
}
