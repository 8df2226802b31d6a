package httpapi

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	sessionLifetime = 24 * time.Hour
	// maxRevokedSessions bounds memory. Beyond it, signing out only deletes the browser's cookie.
	maxRevokedSessions = 10_000
)

// sessionSigner issues sessions of the form EXPIRY.NONCE.MAC, keyed by a token's digest. They need
// no storage, so they survive a restart, work on every replica, and end when the token changes.
type sessionSigner struct {
	mu sync.Mutex
	// revoked holds the sessions that signed out of this handler, and when each can be forgotten.
	revoked map[string]time.Time
}

func signPayload(payload string, c credential) string {
	mac := hmac.New(sha256.New, c.digest[:])
	mac.Write([]byte(payload))
	return payload + "." + hex.EncodeToString(mac.Sum(nil))
}

func issueSession(c credential) string {
	return signPayload(strconv.FormatInt(time.Now().Add(sessionLifetime).Unix(), 10)+"."+rand.Text(), c)
}

func (s *sessionSigner) verifySession(session string, credentials []credential) Access {
	payload, _, _ := strings.CutLast(session, ".")
	expiryText, _, _ := strings.Cut(payload, ".")
	expiry, err := strconv.ParseInt(expiryText, 10, 64)
	s.mu.Lock()
	_, isRevoked := s.revoked[session]
	s.mu.Unlock()
	if err != nil || isRevoked || time.Now().Unix() >= expiry {
		return NoAccess
	}
	for _, c := range credentials {
		if hmac.Equal([]byte(session), []byte(signPayload(payload, c))) {
			return c.access
		}
	}
	return NoAccess
}

func (s *sessionSigner) revokeSession(session string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(s.revoked, func(_ string, expiry time.Time) bool { return now.After(expiry) })
	if s.revoked == nil {
		s.revoked = map[string]time.Time{}
	}
	if len(s.revoked) < maxRevokedSessions {
		s.revoked[strings.Clone(session)] = now.Add(sessionLifetime)
	}
}

// getCookieName depends on the port, because a browser shares cookies among all ports of a host.
func getCookieName(r *http.Request) string {
	digest := sha256.Sum256([]byte(r.Host))
	return "delayq_session_" + hex.EncodeToString(digest[:4])
}

// setCookie sets no Path. The browser then uses the request's directory, PREFIX/v1, which
// is correct even if a proxy has removed the prefix.
func (c *call) setCookie(value string, maxAge int) {
	http.SetCookie(c.w, &http.Cookie{
		Name: getCookieName(c.r), Value: value, MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: c.r.TLS != nil || strings.HasPrefix(c.r.Header.Get("Origin"), "https://"),
	})
}

func (h *Handler) createSession(c *call) error {
	var request struct {
		Token string `json:"token"`
	}
	if err := c.readOptions(&request); err != nil {
		return err
	}
	if h.authorizer.external != nil {
		return newProblem(codeUnauthorized, "this server has no tokens: sign in to the application that contains it")
	}
	found := h.authorizer.findCredential(strings.TrimSpace(request.Token))
	if found.access == NoAccess {
		return newProblem(codeUnauthorized, "the token is wrong").withField("token")
	}
	c.setCookie(issueSession(found), int(sessionLifetime.Seconds()))
	c.caller = caller{found.access, "cookie"}
	return getSession(c)
}

func getSession(c *call) error {
	return c.writeJSON(map[string]any{"read_only": c.caller.access == ReadOnly, "method": c.caller.method})
}

func (h *Handler) deleteSession(c *call) error {
	for _, cookie := range c.r.CookiesNamed(getCookieName(c.r)) {
		if h.authorizer.sessions.verifySession(cookie.Value, h.authorizer.credentials) != NoAccess {
			h.authorizer.sessions.revokeSession(cookie.Value)
		}
	}
	c.setCookie("", -1)
	return c.writeNoContent()
}
