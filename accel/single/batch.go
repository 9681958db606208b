package single

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/ref"
)

// outline is all that a batch's commands depend on. The rest is uploaded, so one
// recording serves every batch of the same outline.
type outline struct {
	sizes
	gathered []int // by slab
	legs     []leg
}

type sizes struct {
	rows       int
	spans      int // at least those of the furthest row
	tableWords int // at least those of any slab
	walkWords  int // likewise

	straight bool // the rows are a prompt: one run of a sequence, in no tree

	striped, best, timed bool
	edits                [ref.MaxPools]bool
}

// header says where things lie in what a slab uploads, after the bits of the
// wanted tiles. It is copied to the start of the scratch. The inputs follow it.
// The rows have their records once for each of the cache's pools.
type header struct{ records, turns, walks, tables, words int }

func (p *program) layHeader(rows, walkWords, tableWords int) (h header) {
	h.records = p.wantedWords
	h.turns = h.records + rows*kernel.RowWords
	if p.cache != nil {
		h.turns = h.records + len(p.cache.pools)*rows*kernel.RowWords
	}
	h.walks = h.turns + rows*p.turnWords()
	h.tables = h.walks + walkWords
	h.words = h.tables + tableWords
	return h
}

// slab is some rows of a batch, with their buffers.
type slab struct {
	header
	scratch, upload         *buffer
	firstRow, rows          int
	firstGathered, gathered int
}

func (b *slab) recordsIn(pool ref.Pool) int { return b.records + int(pool)*b.rows*kernel.RowWords }

func (b *slab) count(shape ref.Shape) int {
	if shape.Gathered {
		return b.gathered
	}
	return b.rows
}

func (b *slab) first(shape ref.Shape) int {
	if shape.Gathered {
		return b.firstGathered
	}
	return b.firstRow
}

// orScratch binds a buffer, or the scratch in place of one that is absent.
func (b *slab) orScratch(other *buffer) driver.Range {
	if other == nil {
		return b.scratch.whole()
	}
	return other.whole()
}

func (l *layout) slabs(p *program, o outline) []slab {
	slabs, before := make([]slab, len(o.gathered)), 0
	for i, gathered := range o.gathered {
		rows := min(p.slabRows, o.rows-i*p.slabRows)
		slabs[i] = slab{p.layHeader(rows, o.walkWords, o.tableWords), l.scratch[i], l.uploads[i], i * p.slabRows, rows, before, gathered}
		before += gathered
	}
	return slabs
}

// coarse rounds up to two significant bits, so that a growing size seldom changes.
func coarse(n int) int { return roundUp(n, 1<<max(bits.Len(uint(n))-2, 0)) }

func (p *program) outlineOf(b *ref.Batch) (o outline, err error) {
	o.rows, o.striped = len(b.Rows), b.Stripes != nil && len(p.direct) > 0
	o.straight = len(b.Rows) > decodingRows && isStraight(b.Rows)
	room := p.tableWords(p.slabRows)
	for rows := range slices.Chunk(b.Rows, p.slabRows) {
		o.gathered = append(o.gathered, (&ref.Batch{Rows: rows}).Count(ref.Shape{Gathered: true}))
		if room == 0 {
			continue
		}
		words := 0
		for i, row := range rows {
			o.spans = max(o.spans, int(row.Position+row.Ahead)/ref.AttentionSpan+1)
			for pool := range p.cache.Pools() {
				if words += len(row.Path); i == 0 || row.Sequence != rows[i-1].Sequence {
					words += len(b.Tables(pool)[row.Sequence])
				}
			}
		}
		if words > room || o.spans*ref.AttentionSpan > p.cache.slots() {
			return o, fmt.Errorf("a batch's sequences and paths are longer than was planned for a cache of %d pages", p.cache.Pages)
		}
		o.tableWords = max(o.tableWords, min(coarse(max(words, longestPath)), room))
	}
	if room > 0 {
		o.spans = min(coarse(o.spans), p.cache.slots()/ref.AttentionSpan)
	}
	return o, nil
}

func isStraight(rows []ref.Row) bool {
	for i := range rows {
		row := &rows[i]
		// Cells rise, and none is below its position, so the last speaks for all.
		if row.Sequence != rows[0].Sequence || row.Position != rows[0].Position+int32(i) || row.Cell(int(row.Position)) != int(row.Position) || row.Ahead > 0 {
			return false
		}
	}
	return true
}

// image returns what a slab uploads.
func (m *Machine) image(p *program, batch *ref.Batch, b *slab) ([]uint32, error) {
	m.words = resized(m.words, p.scratch.uploadWords)
	image, rows := m.words, batch.Rows[b.firstRow:][:b.rows]
	markStripes(image[:b.records], batch.Stripes)
	writeRecords(image, batch, b)
	if b.walks < b.tables {
		p.writeWalks(image[b.walks:b.tables], b)
	}
	if b.tables < b.words {
		end := b.tables
		for pool := range p.cache.Pools() {
			end = writeTables(image, end, pool, batch, b)
		}
	}
	turns := floatsOf(image[b.turns:])
	for i := range p.ropes {
		for _, row := range rows {
			p.ropes[i].write(turns, row.Position)
			turns = turns[p.ropes[i].words():]
		}
	}

	inputs := floatsOf(image[b.words:])
	for _, op := range p.Ops {
		switch op := op.(type) {
		case *ref.Input:
			shape := p.Shapes[op.Out]
			for r := range b.count(shape) {
				copy(inputs[:shape.Width], batch.Inputs[op.Index].Row(b.first(shape)+r))
				inputs = inputs[shape.Width:]
			}
		case *ref.Embed:
			m.bytes = resized(m.bytes, op.Table.RowBytes())
			for _, row := range rows {
				if err := ref.EmbedRow(inputs[:op.Table.Cols], op.Table, row.Token, m.bytes); err != nil {
					return nil, err
				}
				inputs = inputs[op.Table.Cols:]
			}
		}
	}
	return image[:len(image)-len(inputs)], nil
}

func markStripes(wanted []uint32, stripes []int32) {
	const tiles = ref.StripeSize / kernel.Tile
	clear(wanted)
	for _, stripe := range stripes {
		if bit := uint(stripe) * tiles; bit/32 < uint(len(wanted)) {
			wanted[bit/32] |= (1<<tiles - 1) << (bit % 32)
		}
	}
}

func writeRecords(image []uint32, batch *ref.Batch, b *slab) {
	gather := image[b.records+kernel.RowGather:]
	for i, row := range batch.Rows[b.firstRow:][:b.rows] {
		record := image[b.records+i*kernel.RowWords:]
		record[kernel.RowRecall], record[kernel.RowKeep] = uint32(row.Recall), uint32(row.Keep)
		// Of the rows that keep the same slot, the last wins.
		if row.Keep >= 0 && slices.ContainsFunc(batch.Rows[b.firstRow+i+1:], func(later ref.Row) bool { return later.Keep == row.Keep }) {
			record[kernel.RowKeep] = word(kernel.None)
		}
		if row.Logits {
			gather[0] = uint32(i)
			gather = gather[min(kernel.RowWords, len(gather)):]
		}
	}
}

// writeTables tells attention where each row finds its positions in a pool.
// It writes the tables from end, and returns where they end.
func writeTables(image []uint32, end int, pool ref.Pool, batch *ref.Batch, b *slab) int {
	pages := 0
	add := func(table []int32) (at uint32) {
		for i, entry := range table {
			image[end+i] = uint32(entry)
		}
		end += len(table)
		return uint32(end - len(table))
	}
	rows := batch.Rows[b.firstRow:][:b.rows]
	for i := range rows {
		row, record := &rows[i], image[b.recordsIn(pool)+i*kernel.RowWords:]
		if i == 0 || row.Sequence != rows[i-1].Sequence {
			pages = int(add(batch.Tables(pool)[row.Sequence]))
		}
		record[kernel.RowCount], record[kernel.RowStraight] = uint32(row.Position)+1, uint32(row.Straight())
		record[kernel.RowPages], record[kernel.RowPath] = uint32(pages), add(row.Path)
		record[kernel.RowSlot] = uint32(batch.Slot(pool, row, int(row.Position)))
	}
	return end
}
