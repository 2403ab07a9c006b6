// Package control lets commands talk to the daemon of a mount, knowing only the mountpoint.
//
// A request is a getxattr call on the mount's root, and the value is the JSON answer. The kernel
// vouches for the caller's uid, the call crosses container boundaries as the mount does, and for a
// name under "system." the kernel asks for no attributes first, so a stalled store cannot delay it.
package control

const (
	// StatsAttr answers with a stats.Snapshot.
	StatsAttr = "system.sievefs.stats"
	// FlushAttr sends all buffered data to the store, makes it durable, and answers with a FlushReport.
	FlushAttr = "system.sievefs.flush"
	// MaxAnswer is the kernel's limit for the value of an extended attribute.
	MaxAnswer = 64 << 10
)

// FlushReport is the outcome of flushing a whole mount.
type FlushReport struct {
	FailedFiles int    `json:"failed_files"`    // files whose data is still only in memory
	Error       string `json:"error,omitempty"` // the cause for one of them, without its name
	LostBytes   int64  `json:"lost_bytes"`      // given up since the mount began
}
