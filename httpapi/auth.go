package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// Access is what a request may do.
type Access int

// The levels of access, from least to most.
const (
	// NoAccess refuses the request with status 401.
	NoAccess Access = iota
	// ReadOnly permits the requests that change no queue. They include reading every body.
	ReadOnly
	// ReadWrite permits every request.
	ReadWrite
)

// caller is the sender of an authorised request.
type caller struct {
	access Access
	// method is "token", "cookie" or "external".
	method string
}

// credential is a token's digest. Digests have one length, so comparing them reveals no token's length.
type credential struct {
	digest [sha256.Size]byte
	access Access
}

// authorizer decides the access of a request, by external or else by credentials.
type authorizer struct {
	external    func(*http.Request) Access
	credentials []credential
	sessions    sessionSigner
}

func newAuthorizer(cfg Config) (*authorizer, error) {
	switch hasToken := cfg.Token != "" || cfg.ReadToken != ""; {
	case hasToken == (cfg.Authorize != nil):
		return nil, newConfigError("choose how requests are authorised: set either Config.Token and Config.ReadToken, of which one may be empty, or Config.Authorize")
	case hasToken && cfg.Token == cfg.ReadToken:
		return nil, newConfigError("the token and the read-only token are equal")
	case strings.ContainsFunc(cfg.Token+cfg.ReadToken, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, newConfigError("a token contains whitespace or a character that is not printable ASCII")
	}
	a := &authorizer{external: cfg.Authorize}
	for access, token := range map[Access]string{ReadWrite: cfg.Token, ReadOnly: cfg.ReadToken} {
		if token != "" {
			a.credentials = append(a.credentials, credential{sha256.Sum256([]byte(token)), access})
		}
	}
	return a, nil
}

// findCredential returns the zero credential, which has NoAccess, for a wrong token.
func (a *authorizer) findCredential(token string) (found credential) {
	digest := sha256.Sum256([]byte(token))
	for _, c := range a.credentials {
		if subtle.ConstantTimeCompare(digest[:], c.digest[:]) == 1 {
			found = c
		}
	}
	return found
}

func (a *authorizer) identifyCaller(r *http.Request) caller {
	if a.external != nil {
		return caller{a.external(r), "external"}
	}
	// Another scheme, such as Basic, belongs to a proxy in front of the server.
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return caller{a.findCredential(strings.TrimSpace(token)).access, "token"}
	}
	for _, cookie := range r.CookiesNamed(getCookieName(r)) {
		if access := a.sessions.verifySession(cookie.Value, a.credentials); access != NoAccess {
			return caller{access, "cookie"}
		}
	}
	return caller{}
}

func (a *authorizer) requireAccess(r *http.Request, required Access) (caller, error) {
	switch c := a.identifyCaller(r); {
	case c.access == ReadWrite, c.access == ReadOnly && required == ReadOnly:
		return c, nil
	case c.access == ReadOnly:
		return c, newProblem(codeForbidden, "this request changes the queue, and the caller has read-only access")
	case c.method == "external":
		return c, newProblem(codeUnauthorized, "the application has not authorised this request")
	case c.method == "token":
		return c, newProblem(codeUnauthorized, "the token is wrong")
	default:
		return c, newProblem(codeUnauthorized, `send the header "Authorization: Bearer TOKEN", or sign in`)
	}
}
