// Package programs holds six ordinary jobs done by real, unmodified programs. The benchmark times
// them, and the integration tests compare their results with those on a plain directory.
package programs

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Program is one job. Its commands are for bash, and run in a local directory that holds src/.
type Program struct {
	Name  string
	Title string

	prepare string // compiles, or makes the input; never touches the filesystem under test
	job     string // leaves its result in $FILE, and prints what it reads back from there
}

// Debian's own interpreter is the one that sees Debian's modules.
const python = "/usr/bin/python3 "

const (
	copyIn  = `dd if=input of="$FILE" bs=4M status=none; `
	readOut = `; dd if="$FILE" bs=4M status=none`
)

// All returns the programs.
func All() []Program {
	return []Program{
		{
			Name: "fortran", Title: "Fortran: out-of-core transpose",
			prepare: "gfortran -O1 -o transpose transpose.f90",
			job:     `./transpose "$FILE"` + readOut,
		},
		{
			Name: "hdf5", Title: "h5py: a dataset, column by column",
			job: python + `hdf5_columns.py "$FILE"`,
		},
		{
			Name: "netcdf", Title: "netCDF-3: record variables, one by one",
			job: python + `netcdf_records.py "$FILE"`,
		},
		{
			Name: "segy-headers", Title: "segyio: update every trace header",
			prepare: python + "segy.py create input",
			job:     copyIn + python + `segy.py locate "$FILE"` + readOut,
		},
		{
			Name: "segy-slices", Title: "segyio: read every time slice",
			prepare: python + "segy.py create input",
			job:     copyIn + python + `segy.py slices "$FILE"`,
		},
		{
			Name: "sqlite", Title: "SQLite: scattered updates in WAL mode",
			prepare: "sqlite3 -bail input <accounts.sql; sqlite3 -bail <updates.sql >batches.sql",
			job: copyIn + `sqlite3 -bail "$FILE" <batches.sql; dd if="$FILE" of=output bs=4M status=none; ` +
				`sqlite3 output 'PRAGMA integrity_check; SELECT * FROM account ORDER BY id'`,
		},
	}
}

//go:embed src
var sources embed.FS

// Prepare fills the empty local directory work with all that Run needs.
func (p Program) Prepare(ctx context.Context, work string) error {
	src, err := fs.Sub(sources, "src")
	if err != nil {
		return err
	}
	if err := os.CopyFS(work, src); err != nil {
		return err
	}
	_, err = p.shell(ctx, p.prepare, work, "")
	return err
}

// Run does the job on a new file with an absolute path, and returns a checksum of what the program
// read back. That checksum, and the bytes of the file, are the same on any correct filesystem.
func (p Program) Run(ctx context.Context, work, file string) (string, error) {
	return p.shell(ctx, p.job, work, file)
}

func (p Program) shell(ctx context.Context, script, work, file string) (string, error) {
	var stderr strings.Builder
	sum := sha256.New()
	cmd := exec.CommandContext(ctx, "bash", "-euc", script)
	cmd.Dir, cmd.Env = work, append(os.Environ(), "FILE="+file)
	cmd.Stdout, cmd.Stderr = sum, &stderr
	cmd.WaitDelay = orphanPatience
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w: %s", p.Name, err, strings.TrimSpace(stderr.String()))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}

// orphanPatience bounds the wait for a program that is stuck after its shell was killed.
const orphanPatience = 5 * time.Second
