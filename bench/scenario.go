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
}

type job struct {
	sidepostEnv      []string // only the destination: the rest are defaults
	forwarderArgs    []string // its mode and destination
	bentoOutstanding int
	bentoOutput      string // the settings that follow its input
}

var scenarios = []scenario{
	{"push", servePush, http.NotFound, pushJob},
	{"bigquery", serveBigQuery, describeTable, bigQueryJob},
}
