package row

import (
	"errors"
	"fmt"
	"time"
	_ "time/tzdata" // The image has no zone files.
)

const (
	microsPerSecond = 1_000_000
	secondsPerDay   = 86_400
	microsPerDay    = secondsPerDay * microsPerSecond

	// 0001-01-01 and 9999-12-31.
	minDay, maxDay       = -719_162, 2_932_896
	minMicros, maxMicros = minDay * microsPerDay, (maxDay+1)*microsPerDay - 1

	maxCachedZones = 1024
)

// wantedForms tells the sender of a refused value what each type takes.
var wantedForms = map[columnType]error{
	typeDate:      errors.New("want a date of the years 1 to 9999, as YYYY-MM-DD or days since 1970"),
	typeTime:      errors.New("want HH:MM:SS, or BigQuery's packed integer"),
	typeDatetime:  errors.New("want YYYY-MM-DD HH:MM:SS with no time zone, or BigQuery's packed integer"),
	typeTimestamp: errors.New("want a time of the years 1 to 9999, as YYYY-MM-DD HH:MM:SS with an optional zone, or microseconds since 1970"),
}

// writeTemporal writes a DATE, TIME, DATETIME or TIMESTAMP.
func (e *Encoder) writeTemporal(c *column, v *value) error {
	var n, picos int64
	var err error
	if v.kind == textValue {
		n, picos, err = e.parseTemporal(c.kind, v.bytes)
	} else {
		n, err = e.integerForm(c.kind, v)
	}
	if c.picoseconds {
		e.scratch = time.UnixMicro(n).UTC().AppendFormat(e.scratch[:0], "2006-01-02T15:04:05.000000")
		e.scratch = fmt.Appendf(e.scratch, "%06dZ", picos)
		e.out = c.appendBytes(e.out, e.scratch)
	} else {
		e.out = c.appendVarint(e.out, n)
	}
	return err
}

// integerForm checks a number that stands for a time.
func (e *Encoder) integerForm(t columnType, v *value) (int64, error) {
	n, err := e.integer(v)
	if err != nil {
		return 0, wantedForms[t]
	}
	if !v.unitKnown {
		if err := checkUnit(t, n); err != nil {
			return 0, err
		}
	}
	if !validTemporal(t, n) {
		return 0, wantedForms[t]
	}
	return n, nil
}

// checkUnit refuses a number that is far more likely a count since 1970 in
// another unit than the integer form of its column.
func checkUnit(t columnType, n int64) error {
	const year2001, year2101 = 978_307_200, 4_133_980_800
	for i, unit := range [...]string{"seconds", "milliseconds", "microseconds", "nanoseconds"} {
		perSecond := int64(powersOfTen[3*i])
		if seconds := n / perSecond; seconds < year2001 || seconds >= year2101 || t == typeTime || t == typeTimestamp && perSecond == microsPerSecond {
			continue
		}
		meant := time.Unix(n/perSecond, 0).UTC().Format(time.RFC3339)
		return fmt.Errorf("it looks like %s since 1970, which would be %s; %w", unit, meant, wantedForms[t])
	}
	if t == typeDatetime && n>>46 < 100 {
		return fmt.Errorf("as a packed integer it falls before the year 100; %w", wantedForms[t])
	}
	return nil
}

func validTemporal(t columnType, n int64) bool {
	switch t {
	case typeDate:
		return minDay <= n && n <= maxDay
	case typeTimestamp:
		return minMicros <= n && n <= maxMicros
	case typeTime:
		return n == packTime(unpack(n|packedEpoch).UnixMicro()%microsPerDay) && n >= 0
	}
	// A field out of its range carries over, and so packs differently.
	civil := unpack(n)
	return 1 <= civil.Year() && civil.Year() <= 9999 && n == packDatetime(civil.UnixMicro())
}

// The packed form has, from the top, 14 bits of year, 4 of month, 5 of day, 5 of
// hour, 6 of minute, 6 of second and 20 of microseconds. TIME has no date.
const packedEpoch = 1970<<46 | 1<<42 | 1<<37

func packTime(micros int64) int64 {
	s := micros / microsPerSecond
	return s/3600<<32 | s/60%60<<26 | s%60<<20 | micros%microsPerSecond
}

func packDatetime(micros int64) int64 {
	year, month, day := time.UnixMicro(micros).UTC().Date()
	return int64(year)<<46 | int64(month)<<42 | int64(day)<<37 | packTime((micros-minMicros)%microsPerDay)
}

func unpack(n int64) time.Time {
	return time.Date(int(n>>46), time.Month(n>>42&15), int(n>>37&31), int(n>>32&31), int(n>>26&63), int(n>>20&63), int(n&(1<<20-1))*1000, time.UTC)
}

// parseTemporal returns the integer form of a text, and the picoseconds that this leaves out.
func (e *Encoder) parseTemporal(t columnType, text []byte) (n, picos int64, err error) {
	c := cursor{rest: text}
	var micros int64
	if t != typeTime {
		micros = c.date()
	}
	timeFollows := len(c.rest) > 1 && isDigit(c.rest[1])
	if t == typeTime || t != typeDate && timeFollows && (c.accept(' ') || c.accept('T') || c.accept('t')) {
		micros += c.clock(2, 23, 60) // a leap second runs into the next minute
	}
	if t == typeTimestamp && !c.bad && len(c.rest) > 0 {
		offset, err := e.zoneOffset(&c, micros/microsPerSecond)
		if err != nil {
			return 0, 0, err
		}
		micros -= offset * microsPerSecond
	}
	switch {
	case !c.done() || micros < minMicros || micros > maxMicros:
		return 0, 0, wantedForms[t]
	case t == typeDate:
		return micros / microsPerDay, 0, nil
	case t == typeTime:
		return packTime(micros % microsPerDay), c.picos, nil
	case t == typeDatetime:
		return packDatetime(micros), c.picos, nil
	}
	return micros, c.picos, nil
}

// date reads YYYY-[M]M-[D]D as microseconds since 1970.
func (c *cursor) date() int64 {
	year := int(c.number(4, 4))
	c.expect('-')
	month := time.Month(c.number(1, 2))
	c.expect('-')
	date := time.Date(year, month, int(c.number(1, 2)), 0, 0, 0, 0, time.UTC)
	c.bad = c.bad || date.Month() != month // a day that the month lacks carries over
	return date.UnixMicro()
}

// zoneOffset reads a time zone, and returns how many seconds it is ahead of UTC
// when its clocks show wall.
func (e *Encoder) zoneOffset(c *cursor, wall int64) (int64, error) {
	spaced := c.accept(' ')
	switch {
	case len(c.rest) == 1 && (c.accept('Z') || c.accept('z')):
		return 0, nil
	case len(c.rest) > 0 && (c.rest[0] == '+' || c.rest[0] == '-'):
		sign, minutes := c.sign(), c.number(1, 2)*60
		if c.accept(':') || len(c.rest) == 2 {
			extra := c.number(1, 2)
			minutes, c.bad = minutes+extra, c.bad || extra > 59
		}
		c.bad = c.bad || minutes > 14*60
		return sign * minutes * 60, nil
	case !spaced || len(c.rest) == 0:
		return 0, wantedForms[typeTimestamp]
	}
	zone := e.zones[string(c.rest)]
	if zone == nil {
		name := string(c.rest)
		var err error
		zone, err = time.LoadLocation(name)
		if err != nil || zone == time.Local {
			return 0, fmt.Errorf("there is no time zone %s", quote(name))
		}
		if len(e.zones) == maxCachedZones {
			clear(e.zones)
		}
		e.zones[name] = zone
	}
	c.rest = nil

	// A time that a clock change skips or repeats takes the offset from before
	// the change; time.Date leaves that choice open.
	at := func(instant int64) int64 {
		_, offset := time.Unix(instant, 0).In(zone).Zone()
		return int64(offset)
	}
	before := at(wall - secondsPerDay)
	if after := at(wall - before); at(wall-after) == after {
		return after, nil
	}
	return before, nil
}

// appendTemporal spells an integer form.
func appendTemporal(dst []byte, t columnType, n int64) []byte {
	switch t {
	case typeDate:
		return time.Unix(n*secondsPerDay, 0).UTC().AppendFormat(dst, time.DateOnly)
	case typeTime:
		return unpack(n|packedEpoch).AppendFormat(dst, "15:04:05.999999")
	case typeDatetime:
		return unpack(n).AppendFormat(dst, "2006-01-02T15:04:05.999999")
	}
	return time.UnixMicro(n).UTC().AppendFormat(dst, "2006-01-02T15:04:05.999999Z")
}
