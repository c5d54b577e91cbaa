package row

// A cursor reads the text form of a value. A fault sets bad, so that a parser
// reads straight through and asks once.
type cursor struct {
	rest []byte
	bad  bool
	// picos is the part of the last clock that lay beyond its microseconds.
	picos int64
}

func (c *cursor) done() bool { return !c.bad && len(c.rest) == 0 }

func (c *cursor) accept(b byte) bool {
	if len(c.rest) == 0 || c.rest[0] != b {
		return false
	}
	c.rest = c.rest[1:]
	return true
}

func (c *cursor) expect(b byte) {
	if !c.accept(b) {
		c.bad = true
	}
}

// minus reads an optional sign.
func (c *cursor) minus() bool { return !c.accept('+') && c.accept('-') }

// sign reads an optional sign as 1 or -1.
func (c *cursor) sign() int64 {
	if c.minus() {
		return -1
	}
	return 1
}

func (c *cursor) digits() []byte {
	n := 0
	for n < len(c.rest) && isDigit(c.rest[n]) {
		n++
	}
	digits := c.rest[:n]
	c.rest = c.rest[n:]
	return digits
}

// number reads from least to most digits.
func (c *cursor) number(least, most int) int64 {
	var n int64
	size := 0
	for ; size < most && size < len(c.rest) && isDigit(c.rest[size]); size++ {
		n = n*10 + int64(c.rest[size]-'0')
	}
	c.rest, c.bad = c.rest[size:], c.bad || size < least
	return n
}

// clock reads H:M:S[.F] as microseconds, and cuts off any further digits.
func (c *cursor) clock(hourDigits int, maxHour, maxSecond int64) int64 {
	hour := c.number(1, hourDigits)
	c.expect(':')
	minute := c.number(1, 2)
	c.expect(':')
	second := c.number(1, 2)
	micros := ((hour*60+minute)*60 + second) * microsPerSecond
	if c.accept('.') {
		micros += c.millionths(1)
		c.picos = c.millionths(0)
		c.digits()
	}
	c.bad = c.bad || hour > maxHour || minute > 59 || second > maxSecond
	return micros
}

// millionths reads from least to six digits of a fraction.
func (c *cursor) millionths(least int) int64 {
	before := len(c.rest)
	n := c.number(least, 6)
	return n * int64(powersOfTen[6-(before-len(c.rest))])
}

func isDigit(c byte) bool { return c-'0' <= 9 }
