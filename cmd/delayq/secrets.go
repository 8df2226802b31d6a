package main

import (
	"io"
	"regexp"
	"strconv"
	"strings"
)

const passwordMask = "xxxxx"

// credentialsPattern captures the end of the user name and the password in
// USER:PASSWORD@HOST, with or without a scheme.
var credentialsPattern = regexp.MustCompile(`(?s)^(?:[^:]*:/+)?[^:]*?([^:]{0,3}:)(.+)@`)

// urlPasswordPattern finds the password of a URL that is not from the command line, as in an input line.
var urlPasswordPattern = regexp.MustCompile(`(:/+[^:/\s]*:).*@`)

// secretMasker removes from diagnostics the passwords that the command line
// contains. A parser can quote any argument, and may escape or truncate it.
type secretMasker []secret

// secret is a password and the text that precedes it in its argument.
type secret struct{ prefix, password string }

func newSecretMasker(args []string) (m secretMasker) {
	for _, arg := range args {
		if strings.HasPrefix(arg, "-") { // the value of --flag=value is also quoted alone
			_, value, _ := strings.Cut(arg, "=")
			m = append(m, newSecretMasker([]string{value})...)
		}
		quoted := strconv.Quote(arg)
		for _, form := range []string{arg, quoted[1 : len(quoted)-1]} {
			if match := credentialsPattern.FindStringSubmatch(form); match != nil {
				m = append(m, secret{match[1], match[2]})
			}
		}
	}
	return m
}

func (m secretMasker) maskText(text string) string {
	for _, s := range m {
		text = strings.ReplaceAll(text, s.password+"@", passwordMask+"@")
	}
	// What remains is truncated: the prefix, then only the start of a password.
	var masked strings.Builder
	for i := 0; i < len(text); {
		if length := m.matchTruncated(text[:i], text[i:]); length > 0 && !strings.HasPrefix(text[i:], passwordMask) {
			masked.WriteString(passwordMask)
			i += length
		} else {
			masked.WriteByte(text[i])
			i++
		}
	}
	return masked.String()
}

// matchTruncated returns the length of the longest password prefix at the start of after, among the
// secrets whose prefix field is a suffix of before.
func (m secretMasker) matchTruncated(before, after string) (longest int) {
	for _, s := range m {
		if !strings.HasSuffix(before, s.prefix) {
			continue
		}
		length := 0
		for length < min(len(after), len(s.password)) && after[length] == s.password[length] {
			length++
		}
		longest = max(longest, length)
	}
	return longest
}

// maskingWriter masks each write separately.
type maskingWriter struct {
	io.Writer
	secrets secretMasker
}

func (w maskingWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.Writer, w.secrets.maskText(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
