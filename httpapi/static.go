package httpapi

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // openAPIDocument
	"fmt"
	"io/fs"
	"net/http"
	"time"
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

//go:embed openapi.json
var openAPIDocument []byte

func getOpenAPI(c *call) error {
	c.writeContent(http.StatusOK, contentTypeJSON, openAPIDocument)
	return nil
}

// staticFiles holds the dashboard's files by URL path. They contain no data, so they need no token.
type staticFiles map[string]staticFile

type staticFile struct {
	name, etag string
	content    []byte
}

func loadStaticFiles(root fs.FS) (staticFiles, error) {
	files := staticFiles{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files["/"+name] = staticFile{name: name, etag: fmt.Sprintf(`"%.16x"`, sha256.Sum256(content)), content: content}
		return err
	})
	files["/"] = files["/index.html"]
	return files, err
}

// serveFile reports false, and writes nothing, unless r reads one of the files.
func (files staticFiles) serveFile(w http.ResponseWriter, r *http.Request) bool {
	file, found := files[r.URL.Path]
	if !found || r.Method != http.MethodGet && r.Method != http.MethodHead {
		return false
	}
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache") // the names have no version, so a browser must revalidate
	header.Set("ETag", file.etag)
	http.ServeContent(w, r, file.name, time.Time{}, bytes.NewReader(file.content))
	return true
}
