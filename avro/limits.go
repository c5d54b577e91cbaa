package avro

import "errors"

const (
	maxDepth = 10_000
	// maxNameBytes bounds a full name, whose namespace every inner type repeats.
	maxNameBytes = 512

	// A few bytes can declare any number of nulls or empty records, so values
	// are rationed. The base covers all that a 10 MB message can spell out in JSON.
	baseValues    = 1 << 22
	valuesPerByte = 16
)

var (
	errTooDeep       = errors.New("values are nested more than 10,000 deep")
	errTooManyValues = errors.New("the data expands to more than 4 million values plus 16 for each of its bytes")
)

// allowance is how many values a datum of size bytes may hold.
func allowance(size int) int { return baseValues + valuesPerByte*size }
