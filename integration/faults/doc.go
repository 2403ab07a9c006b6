// Package faults tests the real binary on a backing store that fails, stalls and fills up.
//
//	test ──▶ sievefs ──▶ faulty store ──▶ plain directory
//	  └──── faults, by RPC ───┘
//
// The store is a FUSE filesystem in a process of its own. It caches nothing, so each system call
// that the daemon makes is one request that can be failed. Tests judge from the plain directory.
//
// No test here runs in parallel or starts a process while it has a file open on a mount, since the
// child, in closing its copy of the descriptor, would flush the file, or stall with it.
package faults
