package fs

import "slices"

// maxNodes keeps the tree to some 12 MiB. The kernel would hold on to nodes for as long as the machine
// has memory, though what it has cached of them is good for only a second.
const maxNodes = 32 << 10

// pruneIfOver asks the kernel to forget the older half of the nodes, once there are too many.
func (f *FS) pruneIfOver(nodes int) {
	const step = 1024 // nodes that are in use stay, so do not try again on every lookup
	if nodes < maxNodes || nodes%step != 0 || f.pruning.Swap(true) {
		return
	}
	go func() {
		defer f.pruning.Store(false)
		for ids := range slices.Chunk(f.tree.olderIdle(), step) {
			if !f.server.Prune(ids) {
				f.dropNames(ids)
			}
		}
	}()
}

// dropNames prunes on older kernels. It spares directories, since one in use would lose its path.
func (f *FS) dropNames(ids []uint64) {
	var links []link
	f.tree.update(func() {
		for _, id := range ids {
			if n := f.tree.byID[id]; n != nil && !n.isDir() {
				links = append(links, n.links...)
			}
		}
	})
	for _, l := range links {
		_ = f.server.InvalidateName(l.parent.id, l.name) // the node stays, at worst
	}
}

// olderIdle returns all but the newest maxNodes/2 of the nodes that are not open, children before parents.
func (t *tree) olderIdle() []uint64 {
	t.mu.Lock()
	ids := make([]uint64, 0, len(t.byID))
	for id, n := range t.byID {
		if n != t.root && n.file.Load() == nil {
			ids = append(ids, id)
		}
	}
	t.mu.Unlock()
	slices.Sort(ids)
	ids = ids[:max(0, len(ids)-maxNodes/2)]
	slices.Reverse(ids)
	return ids
}
