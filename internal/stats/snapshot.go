package stats

// Snapshot is what `sievefs stats --json` prints.
type Snapshot struct {
	Totals
	DirtyBytes    int64   `json:"dirty_bytes"` // written by programs and not yet on the store
	MemoryUsed    int64   `json:"memory_used"`
	MemoryLimit   int64   `json:"memory_limit"`
	OpenFiles     int     `json:"open_files"`
	FailingFiles  int     `json:"failing_files"` // open files whose last flush failed
	Mode          string  `json:"mode"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	Store         Store   `json:"store"`
	Phases        Phases  `json:"phases"`
	Files         []File  `json:"files"` // the most recently used open files, at most MaxFiles
}

// MaxFiles keeps a Snapshot quick to take and small enough for one extended attribute.
const MaxFiles = 32

// Store describes the filesystem of the backing directory.
type Store struct {
	Type           string  `json:"type"`
	Remote         bool    `json:"remote"`
	RewritesGaps   bool    `json:"rewrites_gaps"`
	Reason         string  `json:"reason"`       // why gaps are rewritten, or are not
	CallSeconds    float64 `json:"call_seconds"` // the planner's current cost of one small write
	BytesPerSecond float64 `json:"bytes_per_second"`
}

// File describes one open file.
type File struct {
	Totals
	// Path is relative to the mountpoint. It is empty unless root, or a user who has the file open, asks.
	Path       string `json:"path"`
	Inode      uint64 `json:"inode"`
	Size       int64  `json:"size"`
	DirtyBytes int64  `json:"dirty_bytes"`
	RecordSize int64  `json:"record_size"` // of the latest write
	Stride     int64  `json:"stride"`      // between the latest writes; zero if it varies
	// DirtyMap cuts Size into DirtyMapCells parts, with a digit for each: 0 is clean and 9 all dirty.
	DirtyMap string `json:"dirty_map"`
	Detour   Detour `json:"detour,omitempty"`
	Error    string `json:"error,omitempty"` // why the last flush failed
}

// DirtyMapCells is the length of File.DirtyMap.
const DirtyMapCells = 32

// Detour says what kept a file's latest flush from the fastest path.
type Detour string

// The detours.
const (
	DetourOutsideWriter Detour = "outside_writer" // a program that uses no mount is changing the file
	DetourForeignLock   Detour = "foreign_lock"   // a program elsewhere has the range locked
	DetourNoDirectIO    Detour = "no_direct_io"   // the file cannot be read with O_DIRECT
	DetourMemory        Detour = "memory"         // the writer had to wait for the budget
)
