package row

import (
	"bytes"
	"errors"
)

const (
	maxIntervalMonths = 10_000 * 12
	maxIntervalDays   = 3_660_000
	maxIntervalHours  = 87_840_000
)

// writeInterval checks the canonical form, in which an INTERVAL also travels.
func (e *Encoder) writeInterval(col *column, v *value) error {
	c := cursor{rest: v.bytes}
	c.minus()
	years := c.number(1, 9)
	c.expect('-')
	months := c.number(1, 2)
	c.expect(' ')
	c.minus()
	days := c.number(1, 10)
	c.expect(' ')
	c.minus()
	micros := c.clock(9, 999_999_999, 59)
	switch {
	case !c.done() || months > 11:
		return errors.New("want Y-M D H:M:S; each of the three parts may have a sign")
	case years*12+months > maxIntervalMonths || days > maxIntervalDays || micros > maxIntervalHours*3600*microsPerSecond:
		return errRange
	}
	text := v.bytes
	if point := bytes.IndexByte(text, '.'); point >= 0 {
		text = text[:min(len(text), point+1+6)]
	}
	e.out = col.appendBytes(e.out, text)
	return nil
}
