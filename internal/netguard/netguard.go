// Package netguard classifies the addresses that Sidepost listens on and delivers to.
package netguard

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// IsLoopbackHost reports whether host, a name or address without port or
// brackets, is this machine's loopback. It resolves nothing.
func IsLoopbackHost(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback()
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// DialHost returns the host at which this machine reaches a listener on host,
// which may be a wildcard.
func DialHost(host string) string {
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return "localhost"
	}
	return host
}

// Google Cloud's and AWS's IPv6 metadata servers are not link-local.
var metadataV6 = []netip.Addr{
	netip.MustParseAddr("fd20:ce::254"),
	netip.MustParseAddr("fd00:ec2::254"),
}

// Forbidden reports whether addr is link-local or a cloud's metadata server,
// which hands the machine's credentials to whoever asks.
func Forbidden(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLinkLocalUnicast() || addr.IsLinkLocalMulticast() || slices.Contains(metadataV6, addr)
}
