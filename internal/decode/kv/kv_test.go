package kv

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// cells stands in for a backend. A slot holds a hash of the text up to its
// token, as keys and values depend on all of that.
type cells [ref.MaxPools]map[int]uint64

func extend(hash uint64, token int32) uint64 { return hash*1099511628211 + uint64(token) + 1 }

// run makes a batch's moves and writes, and checks what each row would attend to.
func (c cells) run(t *rapid.T, cache *ref.Cache, free []*frame, b *ref.Batch, texts [][]int32) {
	for _, move := range b.Moves {
		c[move.Pool][int(move.To)] = c[move.Pool][int(move.From)]
	}
	for _, f := range free { // as if each had been used again at once
		for cell := range ref.PageSize {
			delete(c[ref.WindowPool], int(f.id)*ref.PageSize+cell)
		}
	}
	for layer, state := range cache.Layers {
		pool := cache.PoolOf(layer)
		for i := range b.Rows {
			var hash uint64
			for _, token := range texts[i] {
				hash = extend(hash, token)
			}
			c[pool][b.Slot(pool, &b.Rows[i], int(b.Rows[i].Position))] = hash
		}
		for i := range b.Rows {
			var hash uint64
			for position, token := range texts[i] {
				if hash = extend(hash, token); position >= b.Rows[i].First(state.Window) && c[pool][b.Slot(pool, &b.Rows[i], position)] != hash {
					t.Fatalf("row %d finds another text at position %d of layer %d", i, position, layer)
				}
			}
		}
	}
}

// mixed has a layer that sees everything, and one with a window.
func mixed(window int) *model.Config {
	return &model.Config{Layers: 2, KVHeads: 1, HeadDim: 2, PerLayer: []model.Layer{{}, {State: model.State{Window: window}}}}
}

type open struct {
	*Sequence
	text  []int32
	nodes [][]int32 // the text down to each
}

func (o *open) textAt(n Node) []int32 {
	if n == Base {
		return o.text
	}
	return o.nodes[n]
}

func TestEveryRowFindsItsOwnText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		load := Load{Context: 1000, Requests: rapid.IntRange(1, 3).Draw(t, "requests"), Rows: 70}
		cache := NewCache(mixed(rapid.SampledFrom([]int{0, 1, 20, 64, 100}).Draw(t, "window")), load)
		cache.Pages = rapid.SampledFrom([]int{1, 2, 3, 5, 8, 16, cache.Pages}).Draw(t, "pages")
		program := &ref.Program{Cache: cache, MaxRows: 100}
		pool, memory, known := NewPool(cache), cells{{}, {}}, [][]int32{nil}
		var sequences []*open
		var batch Batch
		pick := func() int {
			if len(sequences) == 0 {
				t.Skip("nothing is open")
			}
			return rapid.IntRange(0, len(sequences)-1).Draw(t, "sequence")
		}
		t.Repeat(map[string]func(*rapid.T){
			"open": func(t *rapid.T) {
				text := rapid.SampledFrom(known).Draw(t, "text")
				text = text[:len(text)-rapid.IntRange(0, len(text)).Draw(t, "cut")]
				cached := pool.Cached(text)
				if s := pool.Open(text, len(text)+rapid.SampledFrom([]int{1, 300}).Draw(t, "unread"), 0); s != nil {
					require.Equal(t, cached, s.Len())
					sequences = append(sequences, &open{Sequence: s, text: text[:cached]})
				}
			},
			"grow": func(t *rapid.T) {
				o, count := sequences[pick()], rapid.SampledFrom([]int{70, 1, 2, 30, 70}).Draw(t, "count")
				if !o.Reserve(count) {
					return
				}
				parent := Node(len(o.nodes) - 1 - rapid.IntRange(0, len(o.nodes)).Draw(t, "parent"))
				tokens := slices.Repeat([]int32{rapid.Int32Range(0, 1).Draw(t, "token")}, count)
				for i := range tokens {
					o.nodes = append(o.nodes, slices.Concat(o.textAt(parent), tokens[:i+1]))
				}
				batch.Reset()
				batch.Chain(o.Sequence, parent, tokens)
				require.NoError(t, program.Check(batch.Seal(pool)))
				memory.run(t, cache, pool.frames.free, &batch.Batch, o.nodes[len(o.nodes)-count:])
			},
			"commit": func(t *rapid.T) {
				o := sequences[pick()]
				last := Node(len(o.nodes) - 1 - rapid.IntRange(0, len(o.nodes)).Draw(t, "last"))
				o.Commit(last)
				o.text, o.nodes = o.textAt(last), nil
				require.Equal(t, len(o.text), pool.Cached(o.text))
				known = append(known, o.text)
			},
			"close": func(*rapid.T) {
				i := pick()
				sequences[i].Close()
				sequences = slices.Delete(sequences, i, i+1)
			},
			"read": func(t *rapid.T) {
				o := sequences[pick()]
				o.Commit(Base)
				if o.nodes = nil; !o.Reserve(70) {
					return
				}
				for range 70 {
					o.text = append(slices.Clip(o.text), 0)
					o.nodes = append(o.nodes, o.text)
				}
				batch.Reset()
				last := batch.Chain(o.Sequence, Base, repeated(0, 70))
				require.NoError(t, program.Check(batch.Seal(pool)))
				memory.run(t, cache, pool.frames.free, &batch.Batch, o.nodes)
				o.Commit(last)
				o.nodes, known = nil, append(known, o.text)
			},
			"": func(t *rapid.T) {
				require.LessOrEqual(t, pool.InUse()+pool.Idle(), pool.Size())
				f := &pool.frames
				require.Equal(t, f.touched, f.inUse+f.idle.Len()+len(f.free))
				require.LessOrEqual(t, f.touched, f.size)
			},
		})
		for _, o := range sequences {
			o.Close()
		}
		require.Zero(t, pool.InUse()+pool.frames.inUse)
	})
}

// read puts a text into the cache, and closes its sequence.
func read(pool *Pool, text []int32) {
	s := pool.Open(text, len(text), 0)
	s.Commit(new(Batch).Chain(s, Base, text[s.Len():]))
	s.Close()
}

func repeated(token int32, count int) []int32 { return slices.Repeat([]int32{token}, count) }

func TestTheLeastRecentlyUsedTextGoesFirstFromItsEnd(t *testing.T) {
	pool := NewPool(ref.NewCache(&model.Config{Layers: 1, KVHeads: 1, HeadDim: 2}, 4))
	a, b := repeated(1, 128), repeated(2, 128)
	read(pool, a)
	read(pool, b)
	read(pool, a)
	read(pool, repeated(3, 10))
	require.Equal(t, 128, pool.Cached(a))
	require.Equal(t, 64, pool.Cached(b))
	require.Empty(t, pool.TakeMoves(nil), "a chain is committed where it lies")

	pool.Forget()
	require.Zero(t, pool.Cached(a))
}

func TestFinishedTextsDoNotTouchAllTheMemory(t *testing.T) {
	cache := ref.NewCache(&model.Config{Layers: 128, KVHeads: 64, HeadDim: 128}, 1000)
	pool := NewPool(cache)
	for token := range int32(100) {
		read(pool, repeated(token, 100))
	}
	require.EqualValues(t, idleBytes, int64(pool.Idle())*cache.PageBytes(ref.FullPool))
}
