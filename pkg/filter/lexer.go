package filter

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	tokenEnd    tokenKind = iota
	tokenSyntax           // a keyword or a symbol
	tokenName
	tokenNumber
	tokenString
	tokenMistake // it ends the tokens, and its text says what is wrong
)

type token struct {
	kind tokenKind
	text string // as written, but keywords and numbers are in upper case
	at   int    // byte offset in the source
}

func (t token) is(syntax string) bool { return t.kind == tokenSyntax && t.text == syntax }

// unquoted gives the text that a string token stands for.
func (t token) unquoted() string { return strings.ReplaceAll(t.text[1:len(t.text)-1], "''", "'") }

var (
	keywords = []string{"AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"}
	symbols  = []string{"<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"}
)

const (
	curlyQuotes  = "‘’‚‛“”„‟"
	noArithmetic = "arithmetic is not supported"
	nameRule     = "a name holds only ASCII letters, digits, _ and $"
)

// habits are the spellings of other languages, tried in order.
var habits = []struct{ text, advice string }{
	{"!=", "write <> instead of !="},
	{"==", "write = instead of =="},
	{"=>", "write >= instead of =>"},
	{"=<", "write <= instead of =<"},
	{"!", "write NOT instead of !"},
	{"&", "write AND instead of & or &&"},
	{"|", "write OR instead of | or ||; a list such as A || B belongs in the tag filter"},
	{`"`, "double quotes are not supported; put a string in single quotes, and a name in none"},
	{"`", "backquotes are not supported; put a string in single quotes, and a name in none"},
	{"[", "write a list in parentheses: IN ('a', 'b')"},
	{".", "unexpected dot; " + nameRule},
	{"/*", "this comment has no closing */"},
	{"*", "unexpected *; " + noArithmetic + ", and it is an empty filter that passes every message"},
	{"/", noArithmetic},
	{"%", noArithmetic},
}

// tokenize ends with a tokenEnd or a tokenMistake. The parser reports a mistake
// only on reaching it, so that the first error in the text is the one named.
func tokenize(text string) []token {
	var tokens []token
	for end := 0; ; {
		at := skipBlanks(text, end)
		if at == len(text) {
			return append(tokens, token{kind: tokenEnd, at: end})
		}
		kind, spelling := scan(text[at:])
		tokens = append(tokens, token{kind, spelling, at})
		if kind == tokenMistake {
			return tokens
		}
		end = at + len(spelling)
	}
}

// skipBlanks passes over white space and comments.
func skipBlanks(text string, at int) int {
	for {
		at += leadingSpace(text[at:])
		switch rest := text[at:]; {
		case strings.HasPrefix(rest, "--"):
			length := strings.IndexAny(rest, "\r\n")
			if length < 0 {
				return len(text)
			}
			at += length
		case strings.HasPrefix(rest, "/*"):
			_, after, closed := strings.Cut(rest[len("/*"):], "*/")
			if !closed {
				return at
			}
			at = len(text) - len(after)
		default:
			return at
		}
	}
}

// scan reads the token that text starts with.
func scan(text string) (tokenKind, string) {
	if text[0] == '\'' {
		return scanString(text)
	}
	if length := numberLength(text); length > 0 {
		return tokenNumber, strings.ToUpper(text[:length])
	}
	if name := text[:len(text)-len(strings.TrimLeftFunc(text, isNamePart))]; name != "" {
		if upper := strings.ToUpper(name); slices.Contains(keywords, upper) {
			return tokenSyntax, upper
		}
		return tokenName, name
	}
	for _, habit := range habits {
		if strings.HasPrefix(text, habit.text) {
			return tokenMistake, habit.advice
		}
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(text, symbol) {
			return tokenSyntax, symbol
		}
	}
	r, _ := utf8.DecodeRuneInString(text)
	unexpected := "unexpected character " + quote(string(r), 1)
	switch {
	case strings.ContainsRune(curlyQuotes, r):
		return tokenMistake, string(r) + " is a curly quote; put a string in straight single quotes (')"
	case unicode.IsLetter(r):
		return tokenMistake, unexpected + "; " + nameRule + ", and a string needs single quotes"
	}
	return tokenMistake, unexpected
}

func isNamePart(r rune) bool {
	return r == '_' || r == '$' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
}

// numberLength measures the numeric literal that text starts with, if any.
func numberLength(text string) int {
	whole, rest := cutDigits(text, false)
	if whole != "" && rest != "" && rest[0]|lowerCase == 'l' {
		return len(whole) + 1
	}
	fraction, rest := cutFraction(rest, false)
	if whole == "" && fraction == "" {
		return 0
	}
	if rest != "" && rest[0]|lowerCase == 'e' {
		unsigned, _ := cutSign(rest[1:])
		if exponent, after := cutDigits(unsigned, false); exponent != "" {
			rest = after
		}
	}
	return len(text) - len(rest)
}

func scanString(text string) (tokenKind, string) {
	for i := 1; i < len(text); i++ {
		if strings.HasPrefix(text[i:], "''") {
			i++
		} else if text[i] == '\'' {
			return tokenString, text[:i+1]
		}
	}
	if strings.ContainsAny(text, curlyQuotes) {
		return tokenMistake, "this string has no closing '; a curly quote does not close it"
	}
	return tokenMistake, "this string has no closing '; write a quote within a string as ''"
}
