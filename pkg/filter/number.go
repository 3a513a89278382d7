package filter

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// These parsers take what Java's take, since RocketMQ uses those. They also differ
// from strconv's in allocating nothing for a bad text, which any message may carry.

// parseAs reads text as the kind of number that it is compared with: a double, unless that is an integer literal.
func parseAs(k kind, text string) value {
	if k == kindInt32 || k == kindInt64 {
		if i, ok := parseInt(text); ok && (k == kindInt64 || i == int64(int32(i))) {
			return integer(k, i)
		}
	} else if f, ok := parseFloat(text); ok {
		return float(f)
	}
	return value{kind: kindFailure}
}

func cutSign(text string) (rest string, negative bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:], text[0] == '-'
	}
	return text, false
}

func parseInt(text string) (int64, bool) {
	text, negative := cutSign(text)
	if len(text) == 0 {
		return 0, false
	}
	var magnitude uint64
	for len(text) > 0 {
		digit, size := uint64(text[0]-'0'), 1
		if digit > 9 {
			digit, size = foreignDigit(text)
		}
		if size == 0 || magnitude > 1<<63/10 {
			return 0, false
		}
		magnitude, text = magnitude*10+digit, text[size:]
	}
	if negative {
		return -int64(magnitude), magnitude <= 1<<63
	}
	return int64(magnitude), magnitude < 1<<63
}

// foreignDigit reads a decimal digit of another script. Its size is zero if there is none.
func foreignDigit(text string) (digit uint64, size int) {
	r, size := utf8.DecodeRuneInString(text)
	for _, digits := range unicode.Digit.R16 {
		if r < rune(digits.Lo) {
			break
		}
		if r <= rune(digits.Hi) {
			return uint64(r-rune(digits.Lo)) % 10, size
		}
	}
	return 0, 0
}

func parseFloat(text string) (f float64, ok bool) {
	for len(text) > 0 && text[0] <= ' ' {
		text = text[1:]
	}
	for len(text) > 0 && text[len(text)-1] <= ' ' {
		text = text[:len(text)-1]
	}
	text, negative := cutSign(text)
	switch text {
	case "":
	case "NaN":
		f, ok = math.NaN(), true
	case "Infinity":
		f, ok = math.Inf(1), true
	default:
		f, ok = parseMagnitude(text)
	}
	if negative {
		f = -f
	}
	return f, ok
}

// lowerCase, or'ed into an ASCII letter, makes it lower case.
const lowerCase = 0x20

// parseMagnitude reads an unsigned number, decimal or hexadecimal, that may end in a type suffix.
func parseMagnitude(text string) (float64, bool) {
	if suffix := text[len(text)-1] | lowerCase; suffix == 'd' || suffix == 'f' {
		text = text[:len(text)-1]
	}
	rest, hex := text, len(text) > 2 && text[0] == '0' && text[1]|lowerCase == 'x'
	marker := byte('e')
	if hex {
		rest, marker = text[2:], 'p'
	}
	whole, rest := cutDigits(rest, hex)
	fraction, rest := cutFraction(rest, hex)
	exponent, ok := 0, len(rest) == 0 && !hex
	if len(rest) > 0 && rest[0]|lowerCase == marker {
		exponent, ok = parseExponent(rest[1:])
	}
	if !ok || len(whole)+len(fraction) == 0 {
		return 0, false
	}
	if overflows(whole, fraction, exponent, hex) {
		return math.Inf(1), true
	}
	f, _ := strconv.ParseFloat(text, 64) // the syntax and the range are checked
	return f, true
}

func cutDigits(text string, hex bool) (digits, rest string) {
	i := 0
	for i < len(text) && (text[i]-'0' < 10 || hex && (text[i]|lowerCase)-'a' < 6) {
		i++
	}
	return text[:i], text[i:]
}

func cutFraction(text string, hex bool) (digits, rest string) {
	if rest, ok := strings.CutPrefix(text, "."); ok {
		return cutDigits(rest, hex)
	}
	return "", text
}

func parseExponent(text string) (exponent int, ok bool) {
	const beyondAnyDouble = 1 << 24
	text, negative := cutSign(text)
	digits, rest := cutDigits(text, false)
	for _, digit := range digits {
		exponent = min(exponent*10+int(digit-'0'), beyondAnyDouble)
	}
	if negative {
		exponent = -exponent
	}
	return exponent, len(digits) > 0 && len(rest) == 0
}

// leastOverflow is the least number that rounds to infinity, 2^1024 - 2^970: in decimal, and
// in hexadecimal shifted left by 0 to 3 bits, to line up with the digits of any binary exponent.
var leastOverflow = func() (digits struct {
	decimal string
	hex     [4]string
}) {
	n := new(big.Int).Lsh(big.NewInt(1<<54-1), 970)
	digits.decimal = n.Text(10)
	for shift := range digits.hex {
		digits.hex[shift] = new(big.Int).Lsh(n, uint(shift)).Text(16)
	}
	return digits
}()

func overflows(whole, fraction string, exponent int, hex bool) bool {
	limit := leastOverflow.decimal
	if hex {
		limit, exponent = leastOverflow.hex[-exponent&3], (exponent+3)>>2
	}
	if len(whole)+exponent < len(limit) {
		return false
	}
	if whole = strings.TrimLeft(whole, "0"); len(whole) == 0 {
		significant := strings.TrimLeft(fraction, "0")
		if len(significant) == 0 {
			return false
		}
		exponent, fraction = exponent-(len(fraction)-len(significant)), significant
	}
	if length := len(whole) + exponent; length != len(limit) {
		return length > len(limit)
	}
	for i := range len(limit) {
		digit := byte('0')
		if i < len(whole) {
			digit = whole[i] | lowerCase
		} else if i < len(whole)+len(fraction) {
			digit = fraction[i-len(whole)] | lowerCase
		}
		if digit != limit[i] {
			return digit > limit[i]
		}
	}
	return true
}
