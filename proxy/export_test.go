package proxy

import "fmt"

// Leftovers describes what the proxy still accounts for, if anything.
func (p *Proxy) Leftovers() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	f, keys := &p.flow, 0
	for _, k := range p.queue.keys {
		if !k.unused() || k.turnIn == nil {
			keys++
		}
	}
	others := keys + len(p.leases.receipts) + len(p.batches) + len(p.letters) + p.waits.byDue.Len() + p.running
	if f.held == (Limits{}) && f.queued == f.held && f.stalled == f.held && others == 0 {
		return ""
	}
	return fmt.Sprintf("held %v, queued %v, stalled %v, %d keys, %d records in all", f.held, f.queued, f.stalled, keys, others)
}
