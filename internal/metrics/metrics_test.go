package metrics

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sievefs/internal/stats"
)

type fixedMount struct {
	snapshot stats.Snapshot
	done     chan struct{}
}

func (m *fixedMount) Snapshot(uint32) stats.Snapshot { return m.snapshot }
func (m *fixedMount) Done() <-chan struct{}          { return m.done }

func get(t *testing.T, m Mount, path string) *httptest.ResponseRecorder {
	t.Helper()
	answer := httptest.NewRecorder()
	handler(m).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return answer
}

func TestEveryTotalIsExported(t *testing.T) {
	m := &fixedMount{}
	totals := reflect.ValueOf(&m.snapshot.Totals).Elem()
	for i := range totals.NumField() {
		totals.Field(i).SetInt(int64(700 + i))
	}
	m.snapshot.LockWaitNanos *= int64(time.Second)
	body := get(t, m, "/metrics").Body.String()
	for i := range totals.NumField() {
		require.Contains(t, body, "_total "+strconv.Itoa(700+i)+"\n", totals.Type().Field(i).Name)
	}
}

func TestHistogramsKeepTheirBuckets(t *testing.T) {
	var set stats.Set
	set.Observe(stats.PhaseRead, 50*time.Microsecond)
	set.Observe(stats.PhaseRead, time.Minute)
	body := get(t, &fixedMount{snapshot: stats.Snapshot{Phases: set.Phases()}}, "/metrics").Body.String()
	require.Contains(t, body, `sievefs_read_duration_seconds_bucket{le="6.4e-05"} 1`)
	require.Contains(t, body, `sievefs_read_duration_seconds_bucket{le="+Inf"} 2`)
	require.Contains(t, body, "sievefs_write_duration_seconds_count 0")
}

func TestHealthFailsWhenTheMountDoes(t *testing.T) {
	m := &fixedMount{done: make(chan struct{})}
	require.Equal(t, http.StatusOK, get(t, m, "/healthz").Code)
	m.snapshot.FailingFiles = 1
	require.Equal(t, http.StatusServiceUnavailable, get(t, m, "/healthz").Code)
	m.snapshot.FailingFiles = 0
	close(m.done)
	require.Equal(t, http.StatusServiceUnavailable, get(t, m, "/healthz").Code)
}
