// Package integration tests the real binary on real mounts of a local directory.
//
// The tests need root and the Debian packages that scripts/install-deps installs. Package rig
// starts the daemons and keeps their mounts away from the rest of the machine.
package integration
