package deploy

import (
	"testing"

	"sievefs/integration/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
