package draft

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func TestSuffixDraftsFromEarlierReplies(t *testing.T) {
	s := newSpeller(t, Settings{Fixed: true, Depth: 5, Kinds: []Kind{Suffix}}, NewRecaller(letter))
	s.tree.memory.replies.add(1, []int32("SECRETS"), []int32("a red hat"))
	s.tree.memory.replies.add(2, nil, []int32("big cats"))
	for text, want := range map[string]string{
		"my re":     "d hat",
		"a ca":      "ts", // and not on into what lies next
		"SEC":       "",
		"XYZ12 XYZ": "12 XY", // without ngram, it reads the request too
	} {
		s.End(s.tree)
		require.Equal(t, want, s.draft(text), text)
	}
}

func TestRepliesAreBounded(t *testing.T) {
	var log replyLog
	reply := func(i int32) []int32 { return slices.Repeat([]int32{i}, volumeTokens/3) }
	for i := range int32(5) {
		log.add(uint64(i), nil, reply(i))
		log.add(uint64(i), nil, reply(i)[:9])
	}
	require.Empty(t, log.replyTo(1))
	require.Equal(t, reply(2), log.replyTo(2))
	log.add(9, nil, make([]int32, 2*volumeTokens))
	require.Len(t, log[0].text, volumeTokens)
}

func TestAFullTableKeepsWhatWasUpdatedLast(t *testing.T) {
	var table successorTable
	for key := range uint64(maxEntries) {
		table.update(key)
	}
	table.update(0).rows = 7
	table.update(maxEntries)
	require.Len(t, table.entries, maxEntries/2+1)
	require.Nil(t, table.find(1))
	require.EqualValues(t, 7, table.find(0).rows)
}

func TestScopesAreBounded(t *testing.T) {
	var all memories
	busy := all.of(kv.Scope{})
	for i := range 2 * maxScopes {
		require.Zero(t, all.of(kv.NewScope("", strconv.Itoa(i))).bytes())
		require.Same(t, busy, all.of(kv.Scope{}))
		all.trim()
	}
	require.Len(t, all, maxScopes)

	full := make([]entry, maxEntries)
	for _, m := range all {
		m.recycled.entries = full
	}
	all.trim()
	require.Len(t, all, maxMemoryBytes/busy.bytes())
	require.Contains(t, all, busy)
	require.NotEqual(t, kv.NewScope("ab", "c"), kv.NewScope("a", "bc"))
}

func TestAShortlistTellsNoScopeOfAnother(t *testing.T) {
	const size, rare = 50_000, 40_007
	tok, err := tokenizer.New(tokenizer.Tiny(size))
	require.NoError(t, err)
	s := newShortlist(newBridge(tok, tok, size, size).columns, size, tok)
	common := slices.Clone(s.cut())
	s.begin(kv.NewScope("a", ""), []int32{rare}, true)
	s.begin(kv.NewScope("a", ""), nil, false)
	require.Len(t, s.cut(), len(common)+1)
	s.begin(kv.NewScope("b", ""), nil, false)
	require.Nil(t, s.cut())
	s.begin(kv.NewScope("b", ""), nil, true)
	require.Equal(t, common, s.cut())
}

func TestRestoreDropsWhatMakesNoSense(t *testing.T) {
	restored := func(times timings, e entry, spare ...byte) (timed, filed bool) {
		data, err := binary.Append(nil, binary.LittleEndian, times)
		require.NoError(t, err)
		s := newSpeller(t, Settings{})
		s.Restore(Saved{append(data, spare...), append(encodeEntries([]entry{{key: 1, rows: 1}, e}), spare...)})
		return s.rounds > 0, s.tree.memory.recycled.find(1) != nil
	}
	following := func(token int32, probability float64) entry {
		return entry{rows: 1, successors: [successors]successor{{token, float32(probability)}}}
	}
	good, nan := timings{Pass: shape{0, 0.1}, StepShare: 0.1}, math.NaN()
	timed, filed := restored(good, following('a', 1))
	require.True(t, timed && filed)
	timed, filed = restored(good, following('a', 1), 0)
	require.False(t, timed || filed)

	for _, bad := range []struct {
		timings
		entry
	}{
		{timings{Pass: shape{0, nan}}, following(letters, 1)},
		{timings{Pass: shape{0, 9}}, following(-1, 1)},
		{timings{Step: shape{0, math.Inf(-1)}}, following('a', nan)},
		{timings{StepShare: -1}, following('a', -1)},
		{timings{Found: [2][2]float64{{2, 1}}}, entry{rows: float32(nan)}},
		{timings{Found: [2][2]float64{{1e9, 1e9}}}, entry{}},
	} {
		timed, filed := restored(bad.timings, bad.entry)
		require.False(t, timed || filed, "%+v", bad)
	}
}
