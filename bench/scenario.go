package main

import (
	"net"
	"net/http"
)

// scenario is one kind of delivery to measure.
type scenario struct {
	name string
	// serve is the stand-in destination. It tells the ledger of each payload
	// before it confirms it, and returns when the listener closes.
	serve func(net.Listener, *ledger) error
	// rest answers the REST calls of a destination whose own protocol is gRPC.
	rest http.HandlerFunc
	// job says how each program delivers to the stand-in at address.
	job func(address, restURL string) job
	// sidepostOnly says that no peer is set up for this job.
	sidepostOnly bool
	// file is how many messages fill a file, if the destination takes files.
	file int
}

type job struct {
	env              []string // for every program
	sidepostEnv      []string // only the destination: the rest are defaults
	forwarderArgs    []string // its mode and destination
	bentoOutstanding int
	bentoOutput      string // the settings that follow its input
}

var scenarios = []scenario{
	{name: "push", serve: servePush, rest: http.NotFound, job: pushJob},
	{name: "bigquery", serve: serveBigQuery, rest: describeTable, job: bigQueryJob},
	{name: "storage-text", serve: serveBucket(readText), rest: http.NotFound, job: textJob, file: fileMessages},
	{name: "storage-avro", serve: serveBucket(readAvro), rest: http.NotFound, job: avroJob, file: fileMessages, sidepostOnly: true},
}
