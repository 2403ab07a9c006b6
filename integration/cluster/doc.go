// Package cluster tests two mounts of one directory, each on its own client of a real store.
//
// Each top-level test starts a store and runs the scenarios that apply to it as subtests. For
// GlusterFS and NFS it runs this test binary again, inside scripts/testbed or scripts/nfs-guest.
// What has arrived is judged from the server's own directory, never through a client's cache.
//
//	go test ./integration/cluster -run 'NFS3/append'
//	go test ./integration/cluster -run 'GlusterFS/interleaved' -soak 15m -timeout 20m
//
// A soak repeats the chosen scenarios with fresh seeds. A failure names its seed, for -seed.
package cluster
