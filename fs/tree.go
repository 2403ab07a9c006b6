package fs

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"sievefs/internal/store"
	"sievefs/internal/transport"
	"sievefs/sieve"
)

// inodeKey identifies a backing inode. The type tells a reused number from the file that had it.
type inodeKey struct {
	device, inode uint64
	fileType      uint16
}

func keyOf(st *unix.Statx_t) inodeKey {
	return inodeKey{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Mode & unix.S_IFMT}
}

// link is a name in a directory.
type link struct {
	parent *node
	name   string
}

// node is a backing inode that the kernel knows. It holds no descriptor: there may be far more
// nodes than the process can have descriptors.
type node struct {
	id  uint64
	key inodeKey

	opening   sync.Mutex // held while file is set up or taken down
	file      atomic.Pointer[file]
	settledAt atomic.Uint64 // FS.activity when it last lost its last writer

	// tree.mu guards the rest.
	lookups uint64
	moves   uint64 // for a directory: how many renames and removals it has seen
	links   []link
	group   uint32
	times   *sieve.Times // from when it was last open, if it was written
	// For exclusive.go: the stamp of the content that the kernel knows, and the mtime that it shows for it.
	believed    store.Stamp
	kernelMtime unix.StatxTimestamp
}

func (n *node) isDir() bool     { return n.key.fileType == unix.S_IFDIR }
func (n *node) isRegular() bool { return n.key.fileType == unix.S_IFREG }

// tree is the nodes, by each of the ways in which they are found.
type tree struct {
	root *node

	mu     sync.Mutex
	lastID uint64
	byID   map[uint64]*node
	byKey  map[inodeKey]*node
	byLink map[link]*node
}

func newTree(root *unix.Statx_t) *tree {
	n := &node{id: fuse.FUSE_ROOT_ID, key: keyOf(root), lookups: 1, group: root.Gid}
	return &tree{root: n, lastID: n.id, byID: map[uint64]*node{n.id: n, transport.RootID: n}, byKey: map[inodeKey]*node{}, byLink: map[link]*node{}}
}

// get never returns nil for an ID from the kernel, which names only the nodes that it holds.
func (t *tree) get(id uint64) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *tree) child(l link) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byLink[l]
}

// enterLocked returns the node for what was found at l, and counts one more lookup of it.
// A known node is replaced if outdated says so, or if it is closed and has lost its last name:
// its number may be another file's by now.
func (t *tree) enterLocked(l link, st *unix.Statx_t, outdated func(*node) bool) *node {
	key := keyOf(st)
	n := t.byKey[key]
	if n == nil || outdated(n) || len(n.links) == 0 && !n.isOpen() || n.isDir() && n.isAncestorLocked(l.parent) {
		t.lastID++
		n = &node{id: t.lastID, key: key, believed: store.StampOf(st), kernelMtime: st.Mtime}
		t.byID[n.id], t.byKey[key] = n, n
	}
	n.lookups++
	n.group = st.Gid
	if l.parent != nil {
		t.linkLocked(n, l)
	}
	return n
}

// isAncestorLocked guards against cycles, which bind mounts and other nodes' renames could make.
func (n *node) isAncestorLocked(of *node) bool {
	for ; of != n; of = of.links[0].parent {
		if of == nil || len(of.links) == 0 {
			return false
		}
	}
	return true
}

func (t *tree) linkLocked(n *node, l link) {
	if t.byLink[l] == n {
		return
	}
	t.unlinkLocked(l)
	if n.isDir() && len(n.links) > 0 { // it has been moved behind our back
		t.unlinkLocked(n.links[0])
	}
	t.byLink[l], n.links = n, append(n.links, l)
}

func (t *tree) unlinkLocked(l link) *node {
	n := t.byLink[l]
	if n != nil {
		delete(t.byLink, l)
		n.links = slices.DeleteFunc(n.links, func(other link) bool { return other == l })
	}
	return n
}

// unlink forgets the name l, if it is still n's.
func (t *tree) unlink(n *node, l link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.parent.moves++
	if t.byLink[l] == n {
		t.unlinkLocked(l)
	}
}

func (t *tree) rename(from, to link, exchange bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	from.parent.moves++
	to.parent.moves++
	moved, replaced := t.unlinkLocked(from), t.unlinkLocked(to)
	if moved != nil {
		t.linkLocked(moved, to)
	}
	if replaced != nil && exchange {
		t.linkLocked(replaced, from)
	}
}

func (t *tree) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || n == t.root {
		return
	}
	if n.lookups -= lookups; n.lookups > 0 {
		return
	}
	delete(t.byID, id)
	t.retireLocked(n)
}

// retire makes the next lookup of n's inode number give a new node.
func (t *tree) retire(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retireLocked(n)
}

func (t *tree) retireLocked(n *node) {
	if t.byKey[n.key] == n {
		delete(t.byKey, n.key)
	}
	for len(n.links) > 0 {
		t.unlinkLocked(n.links[0])
	}
}

// route is a way from the backing directory to a node.
type route struct {
	path string
	last link
}

// route returns the newest of n's names that leads to the root.
func (t *tree) route(n *node) (route, bool) {
	if n == t.root {
		return route{path: "."}, true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, last := range slices.Backward(n.links) {
		names, dir := []string{last.name}, last.parent
		for ; len(dir.links) > 0; dir = dir.links[0].parent {
			names = append(names, dir.links[0].name)
		}
		if dir == t.root {
			slices.Reverse(names)
			return route{strings.Join(names, "/"), last}, true
		}
	}
	return route{}, false
}

// groupsAlong returns the groups that own the nodes and the directories above them.
func (t *tree) groupsAlong(nodes []*node) (groups []uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range nodes {
		for groups = append(groups, n.group); len(n.links) > 0; groups = append(groups, n.group) {
			n = n.links[0].parent
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// update calls change with the fields that tree.mu guards.
func (t *tree) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}
