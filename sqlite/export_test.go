package sqlite

// SimulateCrash stops the handle and leaves the file as a killed process does. It replaces Close.
func (q *Queue) SimulateCrash() {
	h := q.handle
	h.endLifetime()
	h.live.close()
	h.dead.close()
	if h.session.stopped != nil {
		<-h.session.stopped
	}
	h.file.Release()
}
