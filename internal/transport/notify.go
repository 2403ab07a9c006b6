package transport

import (
	"encoding/binary"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// InvalidateAttributes makes the kernel ask for a node's attributes again. It never blocks.
func (s *Server) InvalidateAttributes(node uint64) error {
	return s.notify(fuse.NOTIFY_INVAL_INODE, fuse.NotifyInvalInodeOut{Ino: node, Off: -1})
}

// InvalidatePages makes the kernel write a node's dirty pages, and drop its pages and attributes.
// A length of zero reaches to the end. It waits for READs and WRITEs, so hold nothing that they need.
func (s *Server) InvalidatePages(node uint64, offset, length int64) error {
	s.countInvalidating(+1)
	defer s.countInvalidating(-1)
	return s.notify(fuse.NOTIFY_INVAL_INODE, fuse.NotifyInvalInodeOut{Ino: node, Off: offset, Length: length})
}

// InvalidateName makes the kernel drop a directory entry. It waits for requests on the directory.
func (s *Server) InvalidateName(parent uint64, name string) error {
	return s.notify(fuse.NOTIFY_INVAL_ENTRY, fuse.NotifyInvalEntryOut{Parent: parent, NameLen: uint32(len(name))}, append([]byte(name), 0))
}

// Prune asks the kernel to forget those of the nodes that are not in use. It reports false before Linux 6.18.
func (s *Server) Prune(nodes []uint64) bool {
	if !s.cantPrune.Load() && errors.Is(s.notify(fuse.NOTIFY_PRUNE, fuse.NotifyPruneOut{Count: uint32(len(nodes))}, nodes), unix.EINVAL) {
		s.cantPrune.Store(true)
	}
	return !s.cantPrune.Load()
}

// notify succeeds if the kernel has nothing to invalidate, or is gone.
func (s *Server) notify(code int32, parts ...any) error {
	_, err := s.tell(code, parts...)
	return err
}

// tell is notify that also reports whether the kernel acted.
func (s *Server) tell(code int32, parts ...any) (acted bool, err error) {
	message := make([]byte, headerSize, 2*headerSize+binary.Size(parts[0]))
	for _, part := range parts {
		if message, err = binary.Append(message, binary.NativeEndian, part); err != nil {
			return false, err
		}
	}
	*as[fuse.OutHeader](message) = fuse.OutHeader{Length: uint32(len(message)), Status: -code}
	if err = s.send(message); errors.Is(err, unix.ENOENT) || s.ended() {
		return false, nil
	}
	return err == nil, err
}
