package main

import (
	"slices"

	"sievefs/bench/programs"
	"sievefs/internal/bench"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// row is one workload, and what is expected of sievefs on it.
type row struct {
	name    string // "table/workload"
	title   string
	job     job
	peers   []string // besides direct access and the two modes
	targets []target

	// maxWrites is a target for shared mode's backing writes per 1,000 of the program's; zero is none.
	maxWrites float64

	serverDelay int  // µs added to each read, write and fsync on the server
	localDisk   bool // in place of GlusterFS
	twoNodes    bool
	oneCPU      bool // the daemon and the workers share one processor
	noDirect    bool // the job has no meaning without a mount
	options     []string

	contenders []string // those that the command line selects
}

func (r row) allContenders() []string {
	names := []string{direct, shared, exclusive}
	if r.twoNodes {
		names = []string{direct, shared}
	}
	if r.noDirect {
		names = names[1:]
	}
	return append(names, r.peers...)
}

// target is the least speed-up of a mode over another contender.
type target struct {
	mode, against string
	ratio         float64
}

func bothModes(against string, ratio float64) []target {
	return []target{{shared, against, ratio}, {exclusive, against, ratio}}
}

func sharedOverDirect(ratio float64) []target { return []target{{shared, direct, ratio}} }

func allRows() []row {
	return slices.Concat(
		smallWriteRows(), largeAndSparseWriteRows(), twoNodeRows(), fioRows(),
		readRows(), programRows(), variationRows(), operationRows(),
	)
}

// smallRecords is the headline pattern.
func smallRecords(change func(*bench.Pattern)) patternJob {
	p := bench.Pattern{Record: 64, Stride: 256, Count: 16 * kib}
	change(&p)
	return patternJob(p)
}

func smallWriteRows() []row {
	return []row{
		{
			name: "write/new", title: "64 B, stride 256, new file",
			job:       patternJob{Record: 64, Stride: 256, Count: 32 * kib},
			peers:     []string{bindfs, mergerfs, writeback, rclone, romio},
			targets:   []target{{shared, direct, 4}, {exclusive, direct, 40}, {exclusive, writeback, 1.3}, {exclusive, romio, 0.8}},
			maxWrites: 1,
		},
		{
			name: "write/existing", title: "64 B, stride 256, existing file",
			job:       patternJob{Record: 64, Stride: 256, Count: 32 * kib, Access: bench.Update},
			peers:     []string{writeback, rclone, romio},
			targets:   []target{{shared, direct, 4}, {exclusive, direct, 25}},
			maxWrites: 1,
		},
		{
			name: "write/four-new", title: "64 B, four processes, new file",
			job:   smallRecords(func(p *bench.Pattern) { p.Workers = 4 }),
			peers: []string{writeback}, targets: sharedOverDirect(4),
		},
		{
			name: "write/four-existing", title: "64 B, four processes, existing file",
			job:     smallRecords(func(p *bench.Pattern) { p.Workers, p.Access = 4, bench.Update }),
			targets: sharedOverDirect(4),
		},
		{
			name: "write/backward", title: "64 B, stride 256, backwards",
			job:     smallRecords(func(p *bench.Pattern) { p.Order = bench.Backward }),
			targets: sharedOverDirect(3.5),
		},
		{
			name: "write/shuffled", title: "64 B, stride 256, shuffled",
			job:     smallRecords(func(p *bench.Pattern) { p.Order = bench.Shuffled }),
			targets: sharedOverDirect(3.5),
		},
		{
			name: "write/8", title: "8 B, stride 41",
			job: patternJob{Record: 8, Stride: 41, Count: 16 * kib}, targets: sharedOverDirect(3.5),
		},
		{
			name: "write/200", title: "200 B, stride 777",
			job: patternJob{Record: 200, Stride: 777, Count: 16 * kib}, targets: sharedOverDirect(3.5),
		},
		{
			name: "write/1000", title: "1,000 B, stride 3,001",
			job: patternJob{Record: 1000, Stride: 3001, Count: 10_000}, targets: sharedOverDirect(3.5),
		},
	}
}

func largeAndSparseWriteRows() []row {
	return []row{
		{
			name: "write/4k-12k", title: "4 KiB, stride 12 KiB",
			job:   patternJob{Record: 4 * kib, Stride: 12 * kib, Count: 6000},
			peers: []string{writeback, romio}, targets: []target{{exclusive, writeback, 2}},
		},
		{
			name: "write/4k-16k", title: "4 KiB, stride 16 KiB",
			job:   patternJob{Record: 4 * kib, Stride: 16 * kib, Count: 6000},
			peers: []string{writeback}, targets: []target{{exclusive, writeback, 2}},
		},
		{
			name: "write/sparse", title: "64 B, stride 64 KiB",
			job:     patternJob{Record: 64, Stride: 64 * kib, Count: 6000},
			peers:   []string{writeback, romio},
			targets: []target{{shared, direct, 0.9}, {shared, romio, 1.3}, {exclusive, direct, 0.7}},
		},
		{
			name: "write/sequential", title: "1 MiB sequential writes",
			job:   patternJob{Record: mib, Stride: mib, Count: 384},
			peers: []string{mergerfs, writeback}, targets: bothModes(direct, 0.9),
		},
	}
}

func twoNodeRows() []row {
	return []row{
		{
			name: "write/two-nodes", title: "64 B, stride 256, two nodes", twoNodes: true,
			job: patternJob{Record: 64, Stride: 256, Count: 16 * kib, Workers: 2}, targets: sharedOverDirect(6),
		},
		{
			name: "write/two-nodes-early", title: "64 B, two nodes, one finishes early", twoNodes: true,
			job:     patternJob{Record: 64, Stride: 256, Count: 32 * kib, Workers: 2, QuitsEarly: true},
			targets: sharedOverDirect(6),
		},
	}
}

func fioRows() []row {
	return []row{
		{name: "write/fio-strided", title: "fio: 64 B, stride 256", job: fioStrided{}, targets: sharedOverDirect(4)},
		{name: "write/fio-random", title: "fio: 256 B at random, verified", job: fioRandom{}, targets: sharedOverDirect(3.5)},
	}
}

func readRows() []row {
	return []row{
		{
			name: "read/sequential", title: "1 MiB sequential reads",
			job:   patternJob{Record: mib, Stride: mib, Count: 384, Access: bench.Read},
			peers: []string{bindfs}, targets: bothModes(direct, 0.9),
		},
		{
			name: "read/dense", title: "Read 64 B, stride 256",
			job:   patternJob{Record: 64, Stride: 256, Count: 512 * kib, Access: bench.Read},
			peers: []string{bindfs}, targets: bothModes(direct, 0.9),
		},
		{
			name: "read/sparse", title: "Read 64 B, stride 64 KiB",
			job:     patternJob{Record: 64, Stride: 64 * kib, Count: 4 * kib, Access: bench.Read},
			targets: bothModes(direct, 0.9),
		},
		{
			name: "read/sparse-delayed", title: "Read 64 B, stride 64 KiB, server 1 ms slower", serverDelay: 1000,
			job:   patternJob{Record: 64, Stride: 64 * kib, Count: kib, Access: bench.Read},
			peers: []string{bindfs}, targets: bothModes(direct, 4),
		},
		{
			name: "read/far-delayed", title: "Read 64 B, stride 1 MiB, server 1 ms slower", serverDelay: 1000,
			job:     patternJob{Record: 64, Stride: mib, Count: 256, Access: bench.Read},
			targets: bothModes(direct, 4),
		},
	}
}

func programRows() []row {
	var rows []row
	for _, p := range programs.All() {
		rows = append(rows, row{name: "programs/" + p.Name, title: p.Title, job: &programJob{program: p}})
	}
	return rows
}

// The targets for the programs taken together.
func programMeanTargets() []target  { return []target{{shared, direct, 1.8}, {exclusive, direct, 3}} }
func worstProgramTargets() []target { return bothModes(direct, 0.85) }

func variationRows() []row {
	return []row{
		{
			name: "other/small-files", title: "Create, stat, read and unlink 4 KiB files", job: smallFiles{},
			peers: []string{bindfs, mergerfs}, targets: bothModes(bindfs, 1),
		},
		{
			name: "other/many-files", title: "64 B, stride 256, 128 files at once",
			job: patternJob{Record: 64, Stride: 256, Count: 128, Files: 128},
		},
		{
			name: "other/over-budget", title: "1,000 B, stride 2,048, ten times a 4 MiB budget", options: []string{"memory=4MiB"},
			job: patternJob{Record: 1000, Stride: 2 * kib, Count: 20 * kib},
		},
		{
			name: "other/over-budget-shuffled", title: "1,000 B, shuffled, ten times a 4 MiB budget", options: []string{"memory=4MiB"},
			job: patternJob{Record: 1000, Stride: 4 * kib, Count: 10 * kib, Order: bench.Shuffled},
		},
		{
			name: "other/one-cpu", title: "64 B, stride 256, one CPU", oneCPU: true,
			job: patternJob{Record: 64, Stride: 256, Count: 16 * kib},
		},
		{
			name: "other/local-disk", title: "64 B, stride 256, local disk", localDisk: true,
			job: patternJob{Record: 64, Stride: 256, Count: 64 * kib}, peers: []string{writeback},
		},
	}
}

func operationRows() []row {
	peers := []string{bindfs}
	crowd := &crowd{}
	return []row{
		{name: "ops/mount", title: "mount", job: mountJob{}, peers: peers, noDirect: true},
		{name: "ops/unmount", title: "unmount", job: mountJob{timeUnmount: true}, peers: peers, noDirect: true},
		{name: "ops/create", title: "create, write 64 B and close", job: createOp(), peers: peers},
		{name: "ops/open", title: "open and close", job: openOp(), peers: peers},
		{name: "ops/stat", title: "stat", job: statOp(), peers: peers},
		{name: "ops/rename", title: "rename", job: renameOp(), peers: peers},
		{name: "ops/lock", title: "fcntl lock and unlock", job: lockOp()},
		{name: "ops/fsync", title: "write 4 KiB and fsync", job: fsyncOp(), peers: peers},
		{name: "ops/append", title: "append 64 B", job: appendOp(), peers: peers},
		{name: "ops/mmap", title: "dirty one mapped page", job: mmapOp(), peers: peers},
		{name: "ops/list", title: "list 50,000 entries", job: listJob{crowd}, peers: peers},
		{name: "ops/stats", title: "`sievefs stats` with 10,000 open files", job: statsJob{crowd}, noDirect: true},
	}
}
