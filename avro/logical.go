package avro

import "math"

// logicalBases gives the kind that each logical type other than decimal annotates.
var logicalBases = map[string]Kind{
	"uuid": String, "duration": Fixed,
	"date": Int, "time-millis": Int, "time-micros": Long,
	"timestamp-millis": Long, "timestamp-micros": Long,
	"local-timestamp-millis": Long, "local-timestamp-micros": Long,
}

// annotate applies d's logical type if it is valid. Avro says to ignore any other.
func (t *Type) annotate(d *declaration) {
	logical := stringOf(d.Logical)
	if base, known := logicalBases[logical]; known && base == t.Kind && (base != Fixed || t.Size == 12) {
		t.Logical = logical
	}
	if logical != "decimal" {
		return
	}
	precision, scale := countOf(d.Precision), 0
	if d.Scale != nil {
		scale = countOf(d.Scale)
	}
	fits := t.Kind == Bytes || t.Kind == Fixed && float64(precision) <= (8*float64(t.Size)-1)*math.Log10(2)
	if fits && precision > 0 && scale >= 0 && scale <= precision {
		t.Logical, t.Precision, t.Scale = logical, precision, scale
	}
}
