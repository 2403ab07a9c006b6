// Package metrics serves a mount's statistics to Prometheus, and its health to whoever supervises it.
// It reads them only when asked, so it costs an idle mount nothing.
package metrics

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"sievefs/internal/stats"
)

// Mount is what is being observed.
type Mount interface {
	Snapshot(viewer uint32) stats.Snapshot
	Done() <-chan struct{}
}

// noUser is a uid that nobody can have, and so sees no file names.
const noUser = ^uint32(0)

// patience is how long a client may keep a connection without using it.
const patience = time.Minute

// Serve answers /metrics and /healthz in the background until stop is called.
func Serve(listener net.Listener, mount Mount, log *zap.Logger) (stop func()) {
	server := &http.Server{Handler: handler(mount), ReadTimeout: patience, WriteTimeout: patience, ErrorLog: zap.NewStdLog(log)}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		log.Debug("stopped listening", zap.Error(server.Serve(listener)))
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
}

func handler(mount Mount) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(mount.Snapshot(noUser), out) }),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: namespace}),
	)
	mux := http.NewServeMux()
	// A compressor would take more memory than the whole answer.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if problem := problemOf(mount); problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	return mux
}

func problemOf(mount Mount) string {
	select {
	case <-mount.Done():
		return "the connection to the kernel is gone"
	default:
	}
	if n := mount.Snapshot(noUser).FailingFiles; n > 0 {
		return fmt.Sprintf("files that cannot be flushed: %d", n)
	}
	return ""
}
