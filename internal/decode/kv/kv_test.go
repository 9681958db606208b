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

func hashOf(text []int32) (hash uint64) {
	for _, token := range text {
		hash = extend(hash, token)
	}
	return hash
}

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
	for layer, state := range cache.Layers[:2] {
		pool := cache.PoolOf(layer)
		for i := range b.Rows {
			c[pool][b.Slot(pool, &b.Rows[i], int(b.Rows[i].Position))] = hashOf(texts[i])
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
	sure  int       // of those, how many cannot be rejected
}

func (o *open) textAt(n Node) []int32 {
	if n == Base {
		return o.text
	}
	return o.nodes[n]
}

// drawNode picks one that a draft may lie below, or a commit end at.
func (o *open) drawNode(t *rapid.T) Node {
	return Node(len(o.nodes) - 1 - rapid.IntRange(0, len(o.nodes)-o.sure).Draw(t, "node"))
}

// grow adds a chain of text or of drafts if there is room, and returns the text of each new row.
func (o *open) grow(t *rapid.T, b *Batch) [][]int32 {
	tokens := repeated(rapid.Int32Range(0, 1).Draw(t, "token"), rapid.SampledFrom([]int{70, 1, 2, 30, 1}).Draw(t, "count"))
	parent := Node(o.sure - 1)
	switch isText := o.sure == len(o.nodes) && rapid.IntRange(0, 2).Draw(t, "kind") < 2; {
	case isText && o.ReserveText(len(tokens)):
		b.Extend(o.Sequence, tokens...)
		o.sure += len(tokens)
	case !isText && o.Reserve(len(tokens)):
		parent = o.drawNode(t)
		b.Chain(o.Sequence, parent, tokens)
	default:
		return nil
	}
	for i := range tokens {
		o.nodes = append(o.nodes, slices.Concat(o.textAt(parent), tokens[:i+1]))
	}
	return o.nodes[len(o.nodes)-len(tokens):]
}

// drawCache has a window or none, and perhaps a recurrent layer, with few snapshots and entries.
func drawCache(t *rapid.T) *ref.Cache {
	config := mixed(rapid.SampledFrom([]int{0, 1, 20, 64, 100, 0}).Draw(t, "window"))
	if rapid.Bool().Draw(t, "recurrent") {
		config.Layers, config.Width, config.Recurrence.Taps = 3, 1, 2
		config.PerLayer = append(config.PerLayer, model.Layer{State: model.State{Kind: model.Recurrent}})
	}
	cache := NewCache(config, Load{Context: 1000, Requests: rapid.IntRange(1, 3).Draw(t, "requests"), Rows: 70})
	cache.Pages = rapid.SampledFrom([]int{cache.Pages, 1, 2, 3, 5, 8, 16}).Draw(t, "pages")
	cache.Snapshots, cache.Journal = ref.Quota{Least: rapid.IntRange(1, 8).Draw(t, "snapshots")}, ref.Quota{Least: 100}
	return cache
}

func TestEveryRowFindsItsOwnText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cache := drawCache(t)
		program := &ref.Program{Cache: cache, MaxRows: 1000}
		pool, memory, known := NewPool(cache), cells{{}, {}}, [][]int32{nil}
		recurrent := states{map[int32]uint64{}, map[int32][2]uint64{}}
		var sequences []*open
		var batch Batch
		pick := func(t *rapid.T) int {
			if len(sequences) == 0 {
				t.Skip("nothing is open")
			}
			return rapid.IntRange(0, len(sequences)-1).Draw(t, "sequence")
		}
		commit := func(t *rapid.T, o *open) {
			last := o.drawNode(t)
			o.Commit(last)
			o.text, o.nodes, o.sure = o.textAt(last), nil, 0
			if known = append(known, o.text); !cache.Recurrent() {
				require.Equal(t, len(o.text), pool.Cached(Scope{}, o.text))
			}
		}
		pass := func(t *rapid.T) {
			var texts [][]int32
			batch.Reset()
			for range rapid.IntRange(1, 5).Draw(t, "chains") {
				texts = append(texts, sequences[pick(t)].grow(t, &batch)...)
			}
			require.NoError(t, program.Check(batch.Seal(pool)))
			memory.run(t, cache, pool.frames.free, &batch.Batch, texts)
			recurrent.run(t, &batch.Batch, texts)
		}
		t.Repeat(map[string]func(*rapid.T){
			"open": func(t *rapid.T) {
				text := rapid.SampledFrom(known).Draw(t, "text")
				text = text[:len(text)-rapid.IntRange(0, len(text)).Draw(t, "cut")]
				cached := pool.Cached(Scope{}, text)
				if s := pool.Open(Scope{}, text, len(text)+rapid.SampledFrom([]int{1, 300, 20}).Draw(t, "unread"), 0); s != nil {
					require.Equal(t, cached, s.Len())
					s.Mark(cached + rapid.IntRange(0, 80).Draw(t, "mark"))
					sequences = append(sequences, &open{Sequence: s, text: text[:cached]})
				}
			},
			"pass":   pass,
			"commit": func(t *rapid.T) { commit(t, sequences[pick(t)]) },
			"round": func(t *rapid.T) {
				pass(t)
				for _, o := range sequences {
					commit(t, o)
				}
			},
			"close": func(t *rapid.T) {
				i := pick(t)
				sequences[i].Close()
				sequences = slices.Delete(sequences, i, i+1)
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
		pool.Forget()
		require.Equal(t, []int{pool.snapshots.touched, pool.journal.touched}, []int{len(pool.snapshots.free), len(pool.journal.free)})
	})
}

// read puts a text into the cache, and closes its sequence.
func read(pool *Pool, text []int32) {
	s := pool.Open(Scope{}, text, len(text), 0)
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
	require.Equal(t, 128, pool.Cached(Scope{}, a))
	require.Equal(t, 64, pool.Cached(Scope{}, b))
	require.Empty(t, pool.TakeMoves(nil), "a chain is committed where it lies")

	pool.Forget()
	require.Zero(t, pool.Cached(Scope{}, a))
}

func TestFinishedTextsDoNotTouchAllTheMemory(t *testing.T) {
	cache := ref.NewCache(&model.Config{Layers: 128, KVHeads: 64, HeadDim: 128}, 1000)
	pool := NewPool(cache)
	for token := range int32(100) {
		read(pool, repeated(token, 100))
	}
	require.EqualValues(t, idleBytes, int64(pool.Idle())*cache.PageBytes(ref.FullPool))
}
