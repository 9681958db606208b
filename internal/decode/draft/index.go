package draft

import (
	"iter"
	"math"
	"slices"
)

const (
	longestMatch = 64 // beyond this, a longer match says no more
	occurrences  = 12 // of a suffix that are looked at, latest first
)

// suffixLengths are those that are indexed. A match is looked for under the
// longest first, so that a long one is not lost among many short ones.
var suffixLengths = [...]int{8, 4, 2, 1}

// suffixIndex chains the places in a text at which equal suffixes end. Its zero value is empty.
type suffixIndex [len(suffixLengths)]struct {
	latest   map[uint64]int32 // by hash: the place of the token that followed
	previous []int32          // by that place: the one before, or 0
}

// extend indexes what has been added to the text, less the places before from.
func (x *suffixIndex) extend(text []int32, from int) {
	for i, length := range suffixLengths {
		chain := &x[i]
		if chain.latest == nil {
			chain.latest = make(map[uint64]int32, len(text))
		}
		chain.previous = append(chain.previous, make([]int32, max(0, from-len(chain.previous)))...)
		for place := len(chain.previous); place < len(text); place++ {
			key := hash(tail(text[:place], length))
			chain.previous = append(chain.previous, chain.latest[key])
			chain.latest[key] = int32(place)
		}
	}
}

// places yields the age and the place of each token that followed the longest indexed part of a suffix.
func (x *suffixIndex) places(suffix []int32) iter.Seq2[int, int32] {
	return func(yield func(int, int32) bool) {
		for i, length := range suffixLengths {
			place := x[i].latest[hash(tail(suffix, length))]
			if length > len(suffix) || place == 0 {
				continue
			}
			for age := 0; place > 0 && age < occurrences && yield(age, place); age++ {
				place = x[i].previous[place]
			}
			return
		}
	}
}

// rival is a token that followed some of the occurrences.
type rival struct {
	token  int32
	length int // of its longest match
	count  int
	weight float64
}

// evidence is a length of match. One that has recurred is as good as a longer one.
func (r rival) evidence() float64 { return float64(r.length) + 0.5*float64(r.count-1) }

type rivals []rival

func (all *rivals) count(token int32, length, age int) {
	if length == 0 {
		return // only the hashes were equal
	}
	i := slices.IndexFunc(*all, func(r rival) bool { return r.token == token })
	if i < 0 {
		i, *all = len(*all), append(*all, rival{token: token})
	}
	r := &(*all)[i]
	r.length, r.count = max(r.length, length), r.count+1
	r.weight += float64(length*length) / math.Sqrt(float64(1+age))
}

func (all *rivals) weight() (total float64) {
	for _, r := range *all {
		total += r.weight
	}
	return total
}

// suffix overwrites dst with the last tokens of the text that ends with the node.
func (n *Node) suffix(dst []int32) []int32 {
	dst = append(append(dst[:0], tail(n.Tree.Tokens, longestMatch)...), n.History().Path...)
	return dst[:copy(dst, tail(dst, longestMatch))]
}

// replied is the length of the reply that ends with the node.
func (n *Node) replied() int { return len(n.Tree.Tokens) - n.Tree.prompt + n.Depth }

func tail(tokens []int32, n int) []int32 { return tokens[max(0, len(tokens)-n):] }

func hash(tokens []int32) (h uint64) {
	for _, token := range tokens {
		h = (h ^ h>>29 + uint64(token) + 1) * 0x9e3779b97f4a7c15
	}
	return h
}

func commonSuffix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
