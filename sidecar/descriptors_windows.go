package sidecar

// maxDescriptors is Windows's fixed limit on the handles of a process.
func maxDescriptors() int { return 1 << 24 }
