package main

import (
	"net"
	"net/http"
	"time"
)

// scenario is one kind of delivery to measure.
type scenario struct {
	name string
	// serve is the stand-in destination. It tells the ledger of each payload
	// before it confirms it, and returns when the listener closes.
	serve func(net.Listener, *ledger) error
	// rest answers the REST calls of a destination whose own protocol is gRPC. It may be nil.
	rest http.Handler
	// job says how each program delivers to the stand-in.
	job func(site) job
	// peers are those set up for this job.
	peers []string
	shape shape
	// files says that the destination takes files.
	files bool
	// most bounds the count of a scenario that is slow by nature.
	most int
	// poisoned says that the destination always refuses one message in poisonEvery.
	poisoned bool
	// window, if set, ends a run early, and its rate is that of the second half.
	window time.Duration
}

// count returns how many messages a run takes, given that it may take limit.
func (s scenario) count(limit, size int) int {
	if s.most > 0 {
		limit = min(limit, s.most)
	}
	if file := fileMessages(size); s.files { // a part of a file would wait for its time limit
		return max(file, limit/file*file)
	}
	return limit
}

// site is what a job needs to know of its run.
type site struct {
	address, restURL string // of the stand-in
	size             int    // of a payload
	source           string
	peerStreams      int // to Pub/Sub, and connections to BigQuery
}

type job struct {
	files            map[string]string // written to the folder in which the program runs
	env              []string          // for every program
	sidepostEnv      []string          // only the destination: the rest are defaults
	forwarderArgs    []string          // its mode and destination
	peerStreams      int
	bentoOutstanding int    // on each stream
	bentoOutput      string // the settings that follow its input
}

var allPeers, forwarderOnly = []string{"forwarder", "bento"}, []string{"forwarder"}

var scenarios = []scenario{
	{name: "push", serve: endpoint{}.serve, job: pushJob, peers: allPeers, most: 200_000},
	{name: "push-tls", serve: endpoint{secure: true}.serve, job: tlsJob, peers: forwarderOnly, most: 200_000},
	{name: "push-unwrapped", serve: endpoint{unwrapped: true}.serve, job: pushWith("SIDEPOST_PUSH_NO_WRAPPER=true"), most: 200_000},
	{name: "push-ordered-1", serve: endpoint{keys: 1}.serve, job: pushJob, peers: forwarderOnly, shape: shape{keys: 1}, most: 50_000},
	{name: "push-ordered-10000", serve: endpoint{keys: 10_000}.serve, job: pushJob, peers: forwarderOnly, shape: shape{keys: 10_000}, most: 200_000},
	{name: "push-filtered", serve: endpoint{}.serve, job: pushWith("SIDEPOST_MESSAGE_FILTER=" + passingFilter), most: 200_000},
	{name: "push-transformed", serve: endpoint{}.serve, job: transformJob, most: 100_000},
	{name: "push-poison", serve: endpoint{poisoned: true}.serve, job: pushJob, poisoned: true, window: 5 * time.Second, most: 200_000},
	{name: "push-slow", serve: endpoint{delay: 100 * time.Millisecond}.serve, job: pushJob, window: 10 * time.Second},
	{name: "bigquery", serve: serveBigQuery, rest: http.HandlerFunc(describeTable), job: bigQueryJob, peers: allPeers},
	{name: "bigquery-data", serve: serveDataTable, job: dataJob},
	{name: "bigquery-avro", serve: serveBigQuery, job: schemaJob("order.avsc", avroSchema), shape: shape{encode: encodeAvro}},
	{name: "bigquery-proto", serve: serveBigQuery, job: schemaJob("order.proto", protoSchema), shape: shape{encode: encodeProto}},
	{name: "storage-text", serve: serveBucket(readText), job: textJob, peers: allPeers, files: true},
	{name: "storage-avro", serve: serveBucket(readAvro), job: avroJob, files: true},
	{name: "storage-gzip", serve: serveBucket(readGzip), job: compressedJob("gzip"), peers: forwarderOnly, files: true, shape: shape{varied: true}, most: 200_000},
	{name: "storage-zstd", serve: serveBucket(readZstd), job: compressedJob("zstd"), peers: forwarderOnly, files: true, shape: shape{varied: true}, most: 200_000},
	{name: "storage-parquet", serve: serveBucket(readParquet), job: parquetJob, peers: allPeers, files: true, shape: shape{varied: true}, most: 200_000},
}
