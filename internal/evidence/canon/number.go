package canon

import (
	"math"
	"strconv"
	"strings"
)

// A Big is a whole number beyond 64 bits, as RFC 8785 would write it if it kept
// every digit. Only ParseLoose gives one.
type Big string

// MarshalJSON writes the number as a number.
func (b Big) MarshalJSON() ([]byte, error) { return []byte(b), nil }

func (p *parser) digits() bool {
	start := p.at
	for p.at < len(p.text) && '0' <= p.text[p.at] && p.text[p.at] <= '9' {
		p.at++
	}
	return p.at > start
}

func (p *parser) number() (any, error) {
	start := p.at
	p.take("-")
	valid := p.take("0") || p.digits()
	wholeEnd := p.at
	if valid && p.take(".") {
		valid = p.digits()
	}
	if valid && (p.take("e") || p.take("E")) {
		_ = p.take("+") || p.take("-")
		valid = p.digits()
	}
	if !valid {
		return nil, p.expected("a digit")
	}
	text := p.text[start:p.at]
	if p.at == wholeEnd && len(text) < 16 {
		return strconv.ParseInt(text, 10, 64)
	}
	if d, ok := readDecimal(text); ok {
		if v, ok := d.value(p.loose); ok {
			return v, nil
		}
	}
	p.at = start
	return nil, p.fail("a number is too large or too precise to keep its value; send it as a string")
}

// A decimal is ±0.digits × 10^point. Its digits neither start nor end with 0.
type decimal struct {
	negative bool
	digits   string
	point    int
}

func readDecimal(text string) (d decimal, ok bool) {
	text, d.negative = strings.CutPrefix(text, "-")
	exponent := "0"
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		text, exponent = text[:i], text[i+1:]
	}
	whole, fraction, _ := strings.Cut(text, ".")
	significant := strings.TrimLeft(whole+fraction, "0")
	if significant == "" {
		return decimal{}, true
	}
	shift, err := strconv.ParseInt(exponent, 10, 24)
	d.digits, d.point = strings.TrimRight(significant, "0"), len(significant)-len(fraction)+int(shift)
	return d, err == nil
}

func decimalOf(f float64) decimal {
	d, _ := readDecimal(strconv.FormatFloat(f, 'e', -1, 64))
	return d
}

func (d decimal) value(loose bool) (any, bool) {
	text := d.String()
	if d.point >= len(d.digits) {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n, true
		} else if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return n, true
		} else if loose {
			return Big(text), true
		}
	}
	f, err := strconv.ParseFloat(text, 64)
	if loose && err == nil && f == math.Trunc(f) {
		return decimalOf(f).value(loose) // rounding made it whole
	}
	return f, err == nil && (loose || decimalOf(f) == d)
}

// String writes d as ECMAScript writes a number.
func (d decimal) String() string {
	var text string
	switch n := len(d.digits); {
	case n == 0:
		return "0"
	case n <= d.point && d.point <= 21:
		text = d.digits + strings.Repeat("0", d.point-n)
	case 0 < d.point && d.point <= 21:
		text = d.digits[:d.point] + "." + d.digits[d.point:]
	case -6 < d.point && d.point <= 0:
		text = "0." + strings.Repeat("0", -d.point) + d.digits
	default:
		text = strings.TrimSuffix(d.digits[:1]+"."+d.digits[1:], ".") + "e"
		if d.point > 0 {
			text += "+"
		}
		text += strconv.Itoa(d.point - 1)
	}
	if d.negative {
		return "-" + text
	}
	return text
}
