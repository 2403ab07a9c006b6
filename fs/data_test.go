package fs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"sievefs/internal/options"
)

func TestAWarmWriteAllocatesNothing(t *testing.T) {
	const records, stride = 20_000, 256
	opts, dir := options.Defaults(), t.TempDir()
	opts.MaxAge, opts.Window = time.Hour, 16<<20
	f, err := New(Config{Backing: dir, Options: opts, Log: zap.NewNop()})
	require.NoError(t, err)
	var created fuse.CreateOut
	require.Equal(t, fuse.OK, f.Create(nil, &fuse.CreateIn{InHeader: fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, Flags: unix.O_WRONLY, Mode: 0o600}, "f", &created))

	in, record, refused := &fuse.WriteIn{Fh: created.Fh}, make([]byte, 64), 0
	write := func() {
		if !f.TryWrite(in, record) {
			refused++
		}
		in.Offset += stride
	}
	pass := func() {
		for in.Offset = 0; in.Offset < records*stride; {
			write()
		}
	}
	require.Zero(t, testing.AllocsPerRun(records-1, write), "into new windows")
	require.Zero(t, testing.AllocsPerRun(1, pass), "in a whole pass over them")
	require.Zero(t, refused)

	f.release(f.handles.get(created.Fh))
	st, err := os.Stat(filepath.Join(dir, "f"))
	require.NoError(t, err)
	require.EqualValues(t, (records-1)*stride+len(record), st.Size())
}
