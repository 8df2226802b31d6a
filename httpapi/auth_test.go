package httpapi_test

import (
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/httpapi"
)

func (f *fixture) signIn(baseURL, token string) *http.Cookie {
	f.t.Helper()
	r := f.requireStatus(http.StatusOK, "POST "+baseURL+"/v1/session", `{"token":"`+token+`"}`)
	cookie, err := http.ParseSetCookie(r.header.Get("Set-Cookie"))
	require.NoError(f.t, err)
	return cookie
}

func (f *fixture) withCookie(name, value string) *fixture {
	return f.withHeader("Cookie", name+"="+value)
}

func TestSessionCookie(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		cookie := f.withHeader().signIn("", writeToken)
		assert.True(t, cookie.HttpOnly)
		assert.Equal(t, http.SameSiteStrictMode, cookie.SameSite)
		assert.False(t, cookie.Secure)
		assert.NotContains(t, cookie.Raw, writeToken)
		assert.True(t, f.withHeader("Origin", "https://example.com").signIn("", writeToken).Secure, "behind a TLS proxy")

		browser := f.withCookie(cookie.Name, cookie.Value)
		assert.JSONEq(t, `{"read_only":false,"method":"cookie"}`, browser.requireStatus(http.StatusOK, "GET /v1/session", "").content)
		browser.requireStatus(http.StatusCreated, "POST "+queuePath+"/messages", "{}")

		for _, forged := range []string{writeToken, "9" + cookie.Value, cookie.Value + "0", "9999999999..", ""} {
			f.withCookie(cookie.Name, forged).requireStatus(http.StatusUnauthorized, "GET /v1/session", "")
		}
		f.withHeader("Authorization", "Bearer "+cookie.Value).requireStatus(http.StatusUnauthorized, "GET /v1/session", "")

		signedOut := browser.requireStatus(http.StatusNoContent, "DELETE /v1/session", "")
		assert.Contains(t, signedOut.header.Get("Set-Cookie"), "Max-Age=0")
		browser.requireStatus(http.StatusUnauthorized, "GET /v1/session", "")
	})
}

func TestSessionKeepsItsAccessUntilExpiryOrTokenChange(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		cookie := f.signIn("", readToken)
		restarted := newFixture(t, httpapi.Config{}).withCookie(cookie.Name, cookie.Value)
		assert.Contains(t, restarted.requireStatus(http.StatusOK, "GET /v1/session", "").content, `"read_only":true`)
		restarted.requireStatus(http.StatusForbidden, "POST "+queuePath+"/messages", "{}")

		rotated := newFixture(t, httpapi.Config{Token: writeToken, ReadToken: "new"})
		rotated.withCookie(cookie.Name, cookie.Value).requireStatus(http.StatusUnauthorized, "GET /v1/session", "")

		time.Sleep(24*time.Hour - time.Second)
		restarted.requireStatus(http.StatusOK, "GET /v1/session", "")
		time.Sleep(time.Second)
		restarted.requireStatus(http.StatusUnauthorized, "GET /v1/session", "")
	})
}

func TestSessionsOfServersOnOneHostAreIndependent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		tokens := map[string]string{"http://example.com:81": "a", "http://example.com:82": "b", "http://example.com:82/admin": "c"}
		handlers := map[string]http.Handler{}
		for _, token := range tokens {
			handlers[token] = newFixture(t, httpapi.Config{Token: token}).handler
		}
		mux.Handle("/admin/", http.StripPrefix("/admin", handlers["c"]))
		mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { handlers[tokens["http://"+r.Host]].ServeHTTP(w, r) })
		browser := &fixture{t: t, client: httptest.NewTestServer(t, mux).Client(), header: http.Header{}}
		browser.client.Jar, _ = cookiejar.New(nil) // it never fails

		for baseURL, token := range tokens {
			browser.signIn(baseURL, token)
		}
		for baseURL := range tokens {
			browser.requireStatus(http.StatusOK, "GET "+baseURL+"/v1/queues", "")
		}
	})
}

func TestBearerToken(t *testing.T) {
	runWithFixture(t, httpapi.Config{Token: writeToken}, func(t *testing.T, f *fixture) {
		f.withHeader("Authorization", "bearer  "+writeToken).requireStatus(http.StatusOK, "GET /v1/queues", "")
		for _, value := range []string{"Bearer", "Bearer ", "Bearer " + writeToken[1:], "Bearer " + strings.ToUpper(writeToken), writeToken, "Basic " + writeToken} {
			r := f.withHeader("Authorization", value).requireStatus(http.StatusUnauthorized, "GET /v1/queues", "")
			assert.Contains(t, r.header.Get("WWW-Authenticate"), "Bearer")
		}
		f.withHeader().requireStatus(http.StatusUnauthorized, "POST /v1/session", `{"token":""}`)
		f.withHeader().requireStatus(http.StatusUnauthorized, "GET /v1/queues?token="+writeToken, "")
	})
}

func TestCrossOriginRequestChangesNothing(t *testing.T) {
	runWithFixture(t, httpapi.Config{}, func(t *testing.T, f *fixture) {
		cookie := f.signIn("", writeToken)
		for _, header := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://example.com:81"}} {
			page := f.withHeader("Cookie", cookie.Name+"="+cookie.Value, header[0], header[1])
			assert.Equal(t, "cross_origin", page.requireStatus(http.StatusForbidden, "POST "+queuePath+"/messages", "{}").Code)
			page.requireStatus(http.StatusForbidden, "POST /v1/session", `{"token":"`+writeToken+`"}`)
			assert.Empty(t, page.requireStatus(http.StatusOK, "GET /v1/queues", "").header.Get("Access-Control-Allow-Origin"))
		}
		assert.Zero(t, f.readStats().Ready)
	})
}

func TestAuthorizeReplacesTokens(t *testing.T) {
	authorize := func(r *http.Request) httpapi.Access {
		return map[string]httpapi.Access{"admin": httpapi.ReadWrite, "support": httpapi.ReadOnly, "unknown": 3}[r.Header.Get("Role")]
	}
	runWithFixture(t, httpapi.Config{Authorize: authorize}, func(t *testing.T, f *fixture) {
		for role, status := range map[string]int{"admin": 201, "support": 403, "unknown": 401, "": 401} {
			f.withHeader("Role", role).requireStatus(status, "POST "+queuePath+"/messages", "{}")
		}
		assert.JSONEq(t, `{"read_only":true,"method":"external"}`, f.withHeader("Role", "support").requireStatus(http.StatusOK, "GET /v1/session", "").content)
		f.requireStatus(http.StatusUnauthorized, "POST /v1/session", `{"token":""}`)
	})
}
