package cluster

import (
	"flag"
	"math/rand/v2"
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

var (
	seed = flag.Uint64("seed", 1, "seed of the scenarios' random choices")
	soak = flag.Duration("soak", 0, "repeat the scenarios with fresh seeds for this long")
)

// stores is a set of kinds of store.
type stores uint

const (
	defaultGluster stores = 1 << iota
	coherentGluster
	nfs3
	nfs4
	sshfs
	localDisk

	gluster = defaultGluster | coherentGluster
	nfs     = nfs3 | nfs4
	// locking stores have locks that reach every node.
	locking = gluster | nfs
	// coherent stores also show one node what another has just written.
	coherent = coherentGluster | nfs
)

type scenario func(*testing.T, *cluster)

func (s scenario) name() string {
	return strings.TrimPrefix(path.Ext(runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()), ".")
}

var scenarios = []struct {
	run scenario
	on  stores
}{
	{interleavedRecordsSurviveByDefault, locking},
	{interleavedRecordsSurviveWhenEveryGapIsRewritten, locking | localDisk},
	{interleavedRecordsSurviveBesideAnExactWriter, locking},
	{interleavedRecordsSurviveWithoutLocks, sshfs},
	{interleavedRecordsSurviveOnNolockMounts, nfs3}, // version 4 ignores the option
	{truncationIsNotUndoneByAnotherNodesFlush, locking},
	{punchedHolesAreNotFilledByAnotherNodesFlush, gluster | nfs4},
	{everySafeguardIsMissedWhenRemoved, defaultGluster},

	{outsiderWithRangeLocksKeepsItsBytes, locking | localDisk},
	{steadyOutsiderWithoutLocksKeepsItsBytes, coherentGluster | localDisk},
	{outsidersWholeFileLockCostsNoData, locking},

	{counterUnderALockMissesNoIncrement, coherent},
	{locksExcludeOtherNodesUntilClose, locking},
	{deadProcessFreesItsLockForOtherNodes, locking},
	{flockedFileIsStillSieved, locking},

	{openSeesWhatAnotherNodeClosed, coherent},
	{openSeesWhatAnotherNodePutInPlace, coherent},
	{appendedLinesAreNeitherLostNorTorn, locking | sshfs | localDisk},
	{appendedLinesAreWholeInAtomicMode, locking},
	{followerOfAnAppendedLogSeesNoZeros, gluster | localDisk},
	{followerOfASequentialFileSeesNoZeros, localDisk},
	{fileThatIsReadWhileItIsWrittenKeepsItsEnd, defaultGluster},
	{atomicWritesAreNeverMixed, coherent},
	{idleWritesArriveWithinMaxAge, coherent},
	{unlockDeliversWritesAndMappedStores, coherent},
	{unlockWaitsForPagesThatAreOnTheirWay, coherent},

	{exclusiveMountAndOtherWritersRefuseEachOther, locking},
	{exclusiveMountsThatTakeTurnsKeepEachOthersBytes, locking},
	{exclusiveWriterIsToldOfAChangeFromOutside, coherent | localDisk},

	{sqliteKeepsEveryRowFromTwoNodes, coherentGluster},
	{mpiProgramWritesAndReadsItsColumns, coherentGluster},

	{killedDaemonLosesNoConfirmedByte, defaultGluster},
	{pausedServerOnlyDelays, defaultGluster},
	{restartedServerLosesNoConfirmedByte, defaultGluster},
	{restartedServerLosesNoConfirmedLine, defaultGluster},
	{idleWritersFileIsUsableAfterARestart, defaultGluster},
}

// runScenarios gives each scenario that applies to the store an empty directory on it.
func runScenarios(t *testing.T, store cluster) {
	t.Helper()
	runAll := func(seed uint64) {
		for _, s := range scenarios {
			if s.on&store.kind != 0 {
				t.Run(s.run.name(), func(t *testing.T) { s.run(t, store.subdirectory(t, seed)) })
			}
		}
	}
	deadline := time.Now().Add(*soak)
	runAll(*seed)
	for !t.Failed() && time.Now().Before(deadline) {
		runAll(rand.Uint64())
	}
}
