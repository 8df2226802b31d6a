package memory

import (
	"slices"

	"github.com/delayq/delayq"
)

const (
	slotBits  = 8
	maxSlots  = 1 << slotBits
	maxPages  = 1 << (32 - slotBits)
	pageBytes = 8 << 10 // the maximum memory that one live record retains
	slotAlign = 8
	// Each slot size has one class of pages with blobs and one without.
	classCount = 2 * (maxRecordBytes/slotAlign + 2)
)

// recordRef is a page number and a slot index in that page.
type recordRef uint32

// noRef is the null reference. Page number 0 is never allocated.
const noRef recordRef = 0

func (r recordRef) page() int { return int(r >> slotBits) }
func (r recordRef) slot() int { return int(r % maxSlots) }

// page is an array of slots of equal size.
type page struct {
	data      []byte
	slotSize  uint16
	slotCount uint16
	liveCount uint16
	usedCount uint16 // slots at or above this index have never been allocated
	nextFree  uint16 // head of the free list, which ends at usedCount
	number    uint32
	openIndex uint32 // index in slabAllocator.openPages, while the page has a free slot
	class     uint16
	blobs     *[maxSlots]string
}

func (p *page) getSlot(slot int) record {
	start := slot * int(p.slotSize)
	return p.data[start : start+int(p.slotSize)]
}

func (p *page) getRef(slot int) recordRef { return recordRef(p.number<<slotBits) | recordRef(slot) }

// isSparse reports whether over three quarters of the slots are free.
func (p *page) isSparse() bool { return 4*p.liveCount < p.slotCount }

// slabAllocator allocates records. It reuses freed slots, and releases empty pages to the
// garbage collector.
type slabAllocator struct {
	pages           []*page
	freePageNumbers []uint32 // numbers of released pages
	openPages       [classCount][]*page
	// emptyPages caches the pages that became empty most recently, so that a frequently empty
	// queue does not allocate a page for each message.
	emptyPages     [4]*page
	nextEmptyIndex int
	usedBytes      int64
	sink           byte // prevents the compiler from eliminating the loads in prefetchRecords
}

// hasCapacity reports whether enough page numbers remain for n more records.
func (s *slabAllocator) hasCapacity(n int) bool {
	return len(s.pages)-len(s.freePageNumbers)+n/(pageBytes/(maxRecordBytes+slotAlign))+classCount < maxPages
}

// addRecord stores m in stateWaiting with attempt 1.
func (s *slabAllocator) addRecord(seq uint64, due int64, m *delayq.Message, blob string) recordRef {
	body, class, flags := m.Body, 0, byte(stateWaiting)
	if blob != "" {
		body, class, flags = nil, 1, flags|blobFlag
		if len(m.Header) > 0 {
			flags |= headerFlag
		}
	}
	size := keyOffset + len(body)
	if m.Key != "" {
		size += len(m.Key) + dueBytes
	}
	if m.Type != "" {
		size, flags = size+1+len(m.Type), flags|typeFlag
	}
	if m.Cron != "" {
		size, flags = size+1+len(m.Cron)+instantBytes, flags|cronFlag
	}
	class += 2 * int(uint(size+slotAlign-1)/slotAlign)
	p, slot := s.allocateSlot(class)
	rec := p.getSlot(slot)
	rec.setSeq(seq)
	rec.setID(seq)
	rec[keyLenOffset], rec[bodyLenOffset], rec[flagsOffset] = byte(len(m.Key)), byte(len(body)), flags
	rec.setWaiting(1, 0)
	if m.Key != "" {
		copy(rec[keyOffset:], m.Key)
		rec.setDue(due)
	}
	content := rec[:keyOffset+len(m.Key)]
	content = append(content, body...)
	if m.Type != "" {
		content = append(append(content, byte(len(m.Type))), m.Type...)
	}
	if m.Cron != "" {
		_ = append(append(content, byte(len(m.Cron))), m.Cron...)
	}
	if blob != "" {
		p.blobs[slot] = blob
	}
	s.usedBytes += computeMessageSize(m, blob)
	return p.getRef(slot)
}

// getFillPage returns the page in which class allocates, which stays the same until it is full.
func (s *slabAllocator) getFillPage(class int) *page {
	if len(s.openPages[class]) == 0 {
		s.addPage(class)
	}
	return s.openPages[class][0]
}

func (s *slabAllocator) allocateSlot(class int) (p *page, slot int) {
	p = s.getFillPage(class)
	slot = int(p.nextFree)
	if p.nextFree < p.usedCount {
		p.nextFree = uint16(p.getSlot(slot).id())
	} else {
		p.usedCount++
		p.nextFree++
	}
	if p.liveCount++; p.liveCount == p.slotCount {
		s.markPageClosed(p)
	}
	return p, slot
}

// shouldMoveRecord reports whether the record at r is in a sparse page that is not being filled.
func (s *slabAllocator) shouldMoveRecord(r recordRef) bool {
	p := s.pages[r.page()]
	return p.isSparse() && p != s.getFillPage(int(p.class))
}

// moveRecord moves the record at r to the page that is being filled, and returns its new reference.
func (s *slabAllocator) moveRecord(r recordRef) recordRef {
	source := s.pages[r.page()]
	target, slot := s.allocateSlot(int(source.class))
	copy(target.getSlot(slot), source.getSlot(r.slot()))
	if source.blobs != nil {
		target.blobs[slot] = source.blobs[r.slot()]
	}
	s.usedBytes += s.getSize(r)
	s.freeRecord(r)
	return target.getRef(slot)
}

// getRecord returns the record at r, which must exist.
func (s *slabAllocator) getRecord(r recordRef) record { return s.pages[r.page()].getSlot(r.slot()) }

// findRecord returns the record at r if its sequence number is seq, and otherwise nil. The
// slot or the page number may have been reused.
func (s *slabAllocator) findRecord(r recordRef, seq uint64) record {
	if p := s.pages[r.page()]; p != nil && r.slot() < int(p.usedCount) {
		if rec := p.getSlot(r.slot()); rec.seq() == seq {
			return rec
		}
	}
	return nil
}

// prefetchRecords reads the first and last byte of each entry's record, to load it into
// the CPU cache.
func (s *slabAllocator) prefetchRecords(entries []entry) {
	var sum byte
	for i := range entries {
		r := entries[i].Value
		if p := s.pages[r.page()]; p != nil && r.slot() < int(p.usedCount) {
			rec := p.getSlot(r.slot())
			sum += rec[0] + rec[len(rec)-1]
		}
	}
	s.sink = sum
}

// readBlob returns the blob of the record at r, for use after the lock is released.
func (s *slabAllocator) readBlob(r recordRef) string {
	flags := &s.getRecord(r).fields()[flagsOffset]
	if *flags&blobReadFlag != 0 {
		*flags |= blobSharedFlag
	}
	*flags |= blobReadFlag
	return s.getBlob(r)
}

func (s *slabAllocator) getBlob(r recordRef) string { return s.pages[r.page()].blobs[r.slot()] }

// getSize returns the bytes that the record at r counts toward max_bytes.
func (s *slabAllocator) getSize(r recordRef) int64 {
	rec := s.getRecord(r)
	if rec.hasFlag(blobFlag) {
		return rec.size() + int64(len(s.getBlob(r)))
	}
	return rec.size()
}

func (s *slabAllocator) freeRecord(r recordRef) {
	p := s.pages[r.page()]
	rec := p.getSlot(r.slot())
	s.usedBytes -= rec.size()
	if p.blobs != nil {
		s.usedBytes -= int64(len(p.blobs[r.slot()]))
		p.blobs[r.slot()] = ""
	}
	rec.setSeq(0)
	rec.setID(uint64(p.nextFree))
	p.nextFree = uint16(r.slot())
	if p.liveCount == p.slotCount {
		s.markPageOpen(p)
	}
	if p.liveCount--; p.liveCount == 0 {
		s.cacheEmptyPage(p)
	}
}

func (s *slabAllocator) addPage(class int) {
	size := class / 2 * slotAlign
	slotCount := min(pageBytes/size, maxSlots)
	p := &page{data: make([]byte, slotCount*size), slotSize: uint16(size), slotCount: uint16(slotCount), class: uint16(class)}
	if class%2 == 1 {
		p.blobs = new([maxSlots]string)
	}
	if n := len(s.freePageNumbers) - 1; n >= 0 {
		p.number, s.freePageNumbers = s.freePageNumbers[n], s.freePageNumbers[:n]
	} else {
		if s.pages == nil {
			s.pages = []*page{nil}
		}
		p.number, s.pages = uint32(len(s.pages)), append(s.pages, nil)
	}
	s.pages[p.number] = p
	s.markPageOpen(p)
}

func (s *slabAllocator) markPageOpen(p *page) {
	p.openIndex = uint32(len(s.openPages[p.class]))
	s.openPages[p.class] = append(s.openPages[p.class], p)
}

func (s *slabAllocator) markPageClosed(p *page) {
	openPages := s.openPages[p.class]
	n := len(openPages) - 1
	openPages[p.openIndex], openPages[n].openIndex = openPages[n], p.openIndex
	openPages[n] = nil
	s.openPages[p.class] = openPages[:n]
}

// cacheEmptyPage adds p to emptyPages, and releases the evicted page if it is still empty.
func (s *slabAllocator) cacheEmptyPage(p *page) {
	if slices.Contains(s.emptyPages[:], p) {
		return
	}
	evicted := s.emptyPages[s.nextEmptyIndex]
	s.emptyPages[s.nextEmptyIndex], s.nextEmptyIndex = p, (s.nextEmptyIndex+1)%len(s.emptyPages)
	if evicted != nil && evicted.liveCount == 0 {
		s.markPageClosed(evicted)
		s.pages[evicted.number] = nil
		s.freePageNumbers = append(s.freePageNumbers, evicted.number)
	}
}
