// Package dashboard embeds the web page that package httpapi serves. The source is in
// src, and "npm run build" writes the bundle to dist, which is committed so that
// go install needs no Node.js.
package dashboard

import (
	"embed"
	"io/fs"
)

//go:embed dist
var embedded embed.FS

// Files contains index.html, at its root, and the files to which it refers by relative URLs.
// They contain no data about any queue, so a server may send them before sign-in.
var Files, _ = fs.Sub(embedded, "dist") // Sub fails only for an invalid directory name.
