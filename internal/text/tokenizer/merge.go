package tokenizer

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"unicode/utf8"
)

// merge is what two neighbouring symbols can become. Lower ranks merge first, and equal ones from the left.
type merge struct {
	rank uint32
	id   int32
}

var noMerge = merge{rank: math.MaxUint32, id: None}

func pair(left, right int32) uint64 { return uint64(uint32(left))<<32 | uint64(uint32(right)) }

// rule is a merge as a file lists it, in ids.
type rule struct{ left, right, id int32 }

// rulesPerTask is how many are looked up on one goroutine. Those lookups are most of a large vocabulary's loading.
const rulesPerTask = 8192

func (t *Tokenizer) rankByMerges(merges []string) error {
	rules := make([]rule, len(merges))
	var tasks sync.WaitGroup
	for first := 0; first < len(merges); first += rulesPerTask {
		tasks.Go(func() { t.lookUp(rules[first:min(first+rulesPerTask, len(rules))], merges[first:]) })
	}
	t.merges = make(map[uint64]merge, len(merges))
	tasks.Wait()
	for rank, r := range rules {
		if left, right, _ := strings.Cut(merges[rank], " "); left == "" || right == "" {
			return fmt.Errorf("merge %d reads %.40q, and not two tokens with a space between them", rank, merges[rank])
		}
		if r.id != None {
			t.merges[pair(r.left, r.right)] = merge{uint32(rank), r.id}
		}
	}
	return nil
}

// lookUp fills in rules. A merge that makes anything but a normal token makes None, lest it spell a control token.
func (t *Tokenizer) lookUp(rules []rule, merges []string) {
	var both []byte
	for i := range rules {
		left, right, _ := strings.Cut(merges[i], " ")
		both = t.appendBytes(both[:0], left)
		middle := len(both)
		both = t.appendBytes(both, right)
		leftID, hasLeft := t.normal[string(both[:middle])]
		rightID, hasRight := t.normal[string(both[middle:])]
		id, ok := t.normal[string(both)]
		if !ok || !hasLeft || !hasRight {
			id = None
		}
		rules[i] = rule{leftID, rightID, id}
	}
}

// rankByScore maps each score to an integer that falls as the score rises.
func (t *Tokenizer) rankByScore(scores []float32) {
	t.scoreRanks = make([]uint32, len(t.kinds))
	for id, score := range scores {
		bits := math.Float32bits(score)
		if score >= 0 {
			bits = ^bits &^ (1 << 31)
		}
		t.scoreRanks[id] = min(bits, noMerge.rank-1)
	}
}

// symbol is a stretch of a word, in a list that shrinks as neighbours merge.
type symbol struct {
	start, end int32 // byte offsets
	prev, next int32 // indices of symbols, or None
	id         int32 // None if the vocabulary lacks it
	merge      merge // with the next symbol
}

// word encodes one word by byte-pair merging. A heap keeps the cost at n log n however long the word is.
func (e *encoder) word(word string) {
	if e.wholeWords {
		if id, ok := e.normal[word]; ok {
			e.ids = append(e.ids, id)
			return
		}
	}
	if e.cut(word); len(e.symbols) == 0 {
		return
	}
	for i := range e.symbols {
		e.offer(word, int32(i))
	}
	for len(e.queue) > 0 {
		entry := e.queue.pop()
		i := int32(entry & math.MaxInt32)
		left := &e.symbols[i]
		if left.merge.rank != uint32(entry>>32) {
			continue // one of the two has merged with another since
		}
		right := &e.symbols[left.next]
		left.id, left.end, left.next, right.merge = left.merge.id, right.end, right.next, noMerge
		if left.next != None {
			e.symbols[left.next].prev = i
		}
		e.offer(word, i)
		if left.prev != None {
			e.offer(word, left.prev)
		}
	}
	e.emit(word)
}

// cut makes the first symbols: characters for SentencePiece, and otherwise bytes. Some byte-level vocabularies
// lack a few bytes; those are dropped, as they were when the model was trained.
func (e *encoder) cut(word string) {
	if e.symbols = e.symbols[:0]; cap(e.symbols) < len(word) {
		e.symbols = make([]symbol, 0, max(len(word), 2*cap(e.symbols)))
	}
	for at, size := 0, 1; at < len(word); at += size {
		id := e.byteToken[word[at]]
		if e.sentencePiece {
			_, size = utf8.DecodeRuneInString(word[at:])
			var known bool
			if id, known = e.normal[word[at:at+size]]; !known {
				id = None
			}
		} else if id == None {
			continue
		}
		i := int32(len(e.symbols))
		e.symbols = append(e.symbols, symbol{start: int32(at), end: int32(at + size), prev: i - 1, next: i + 1, id: id})
	}
	if n := len(e.symbols); n > 0 {
		e.symbols[n-1].next = None
	}
}

// offer works out the merge of a symbol with the next, and queues it.
func (e *encoder) offer(word string, i int32) {
	left := &e.symbols[i]
	left.merge = noMerge
	if left.next == None {
		return
	}
	right := &e.symbols[left.next]
	if e.scoreRanks != nil {
		if id, ok := e.normal[word[left.start:right.end]]; ok {
			left.merge = merge{e.scoreRanks[id], id}
		}
	} else if m, ok := e.merges[pair(left.id, right.id)]; ok {
		left.merge = m
	}
	if left.merge != noMerge {
		e.queue.push(uint64(left.merge.rank)<<32 | uint64(i))
	}
}

// emit writes out the symbols. One that is no token falls back to its bytes, or failing that to the unknown token,
// once for a whole run.
func (e *encoder) emit(word string) {
	for i := int32(0); i != None; i = e.symbols[i].next {
		s := e.symbols[i]
		if s.id != None {
			e.ids = append(e.ids, s.id)
			continue
		}
		for at := s.start; at < s.end; at++ {
			if id := e.byteToken[word[at]]; id != None {
				e.ids = append(e.ids, id)
			} else if n := len(e.ids); e.unknown != None && (n == 0 || e.ids[n-1] != e.unknown) {
				e.ids = append(e.ids, e.unknown)
			}
		}
	}
}

// queue is a binary min-heap of rank<<32 | symbol. container/heap would allocate for each entry.
type queue []uint64

func (q *queue) push(entry uint64) {
	*q = append(*q, entry)
	heap, i := *q, len(*q)-1
	for ; i > 0 && heap[(i-1)/2] > entry; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = entry
}

func (q *queue) pop() uint64 {
	heap, n := *q, len(*q)-1
	least, last, i := heap[0], heap[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && heap[child+1] < heap[child] {
			child++
		}
		if last <= heap[child] {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i], *q = last, heap[:n]
	return least
}
