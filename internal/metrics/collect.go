package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"sievefs/internal/stats"
)

const namespace = "sievefs"

func collect(s stats.Snapshot, out chan<- prometheus.Metric) {
	counter := func(name string, n int64, help string) {
		out <- prometheus.MustNewConstMetric(describe(name+"_total", help), prometheus.CounterValue, float64(n))
	}
	counter("app_writes", s.AppWrites, "Write requests from the kernel.")
	counter("app_write_bytes", s.AppWriteBytes, "Bytes in write requests from the kernel.")
	counter("app_reads", s.AppReads, "Read requests that the page cache did not answer.")
	counter("app_read_bytes", s.AppReadBytes, "Bytes in answers to read requests.")
	counter("backing_writes", s.BackingWrites, "Write calls on the store.")
	counter("backing_write_bytes", s.BackingWriteBytes, "Bytes written to the store.")
	counter("backing_reads", s.BackingReads, "Read calls on the store.")
	counter("backing_read_bytes", s.BackingReadBytes, "Bytes read from the store.")
	counter("sieved_spans", s.SievedSpans, "Spans written in one piece, gaps included.")
	counter("gap_read_bytes", s.GapBytesRead, "Bytes read only to be written back.")
	counter("gap_written_bytes", s.GapBytesWritten, "Bytes written although no program wrote them.")
	counter("cache_hits", s.CacheHits, "Reads answered from prefetched data.")
	counter("prefetches", s.Prefetches, "Reads of the store made on a guess.")
	counter("flush_errors", s.FlushErrors, "Flushes that failed.")
	counter("lost_bytes", s.LostBytes, "Bytes given up after their flush had failed.")
	out <- prometheus.MustNewConstMetric(describe("lock_wait_seconds_total", "Time spent getting internal locks."),
		prometheus.CounterValue, time.Duration(s.LockWaitNanos).Seconds())

	gauge := func(name string, n int64, help string) {
		out <- prometheus.MustNewConstMetric(describe(name, help), prometheus.GaugeValue, float64(n))
	}
	gauge("dirty_bytes", s.DirtyBytes, "Bytes written by programs and not yet on the store.")
	gauge("memory_used_bytes", s.MemoryUsed, "The part of the memory budget in use.")
	gauge("memory_limit_bytes", s.MemoryLimit, "The memory budget.")
	gauge("open_files", int64(s.OpenFiles), "Files that are open.")
	gauge("failing_files", int64(s.FailingFiles), "Open files whose last flush failed.")

	out <- histogram("lock_duration_seconds", s.Phases.Lock, "Time to get a lock on the store.")
	out <- histogram("read_duration_seconds", s.Phases.Read, "Time of a read call on the store.")
	out <- histogram("write_duration_seconds", s.Phases.Write, "Time of a write call on the store.")
}

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(namespace+"_"+name, help, nil, nil)
}

func histogram(name string, h stats.Histogram, help string) prometheus.Metric {
	buckets := map[float64]uint64{}
	for _, b := range h.Buckets {
		buckets[b.UpToSeconds] = b.Count
	}
	return prometheus.MustNewConstHistogram(describe(name, help), h.Count, h.Seconds, buckets)
}
